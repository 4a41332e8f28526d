import subprocess
import sys

import pytest
from program import ROOT


@pytest.mark.parametrize(
    ("folder", "header", "allowed"),
    [
        ("top", "low/x.hpp", True),
        ("low", "top/x.hpp", False),
        ("side", "mid/x.hpp", False),
        ("low", "../top/x.hpp", False),
    ],
)
def test_includes_point_one_way(tmp_path, folder, header, allowed):
    (tmp_path / "CMakeLists.txt").write_text("layer(low)\nlayer(mid low)\nlayer(side low)\nlayer(top mid)\n")
    for name in ("low", "mid", "side", "top"):
        (tmp_path / name).mkdir()
    (tmp_path / folder / "x.cpp").write_text(f'#include "{header}"\n')
    done = subprocess.run([sys.executable, ROOT / "scripts" / "check_layers.py", tmp_path], capture_output=True)
    assert (done.returncode == 0) == allowed


@pytest.mark.parametrize(("other", "allowed"), [("kw::recipe", False), ("kw::tile", True)])
def test_no_two_headers_define_one_class(tmp_path, other, allowed):
    (tmp_path / "CMakeLists.txt").write_text("layer(low)\n")
    (tmp_path / "low").mkdir()
    for name, namespace in (("x.hpp", "kw::recipe"), ("y.hpp", other)):
        (tmp_path / "low" / name).write_text(
            f"namespace {namespace} {{\nclass Rows {{\n}};\n}}  // namespace {namespace}\n"
        )
    done = subprocess.run([sys.executable, ROOT / "scripts" / "check_layers.py", tmp_path], capture_output=True)
    assert (done.returncode == 0) == allowed
