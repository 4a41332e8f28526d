import importlib
import runpy
import sys
from unittest import mock

from program import ROOT

# The benchmarks have a `program` of their own, which the tests' hides. So the one function that they need is lent.
sys.path.append(str(ROOT / "benchmarks"))
with mock.patch("program.group", runpy.run_path(ROOT / "benchmarks" / "program.py")["group"], create=True):
    importlib.import_module("suites")
