import importlib.util
import subprocess
import sys

import numpy as np
import pytest
from program import NO_GPU, ROOT, rows, write_table

SCRIPT = ROOT / "scripts" / "fit_rates.py"
specification = importlib.util.spec_from_file_location("fit_rates", SCRIPT)
fit_rates = importlib.util.module_from_spec(specification)
specification.loader.exec_module(fit_rates)


@pytest.fixture(scope="module")
def kernels():
    """With the program's own estimates as their times."""
    problems = [f"gemm m={m} n={n} k={k}" for m in (1, 48, 300, 4000) for n, k in ((1536, 1024), (9216, 5120))]
    return [
        {"problem": problem, "config": of["config"], "us": of["estimated_us"]}
        for problem in problems
        for of in rows("candidates", problem, env=NO_GPU)[:40]
        if not of["rejected"] and "staged" not in of["config"]
    ]


def estimates_by(source, kernels):
    with fit_rates.model_of(kernels) as estimates:
        return estimates(fit_rates.rates_in(source))


def test_the_script_reads_the_rates_that_the_program_has(kernels):
    assert estimates_by(fit_rates.RATES.read_text(), kernels) == pytest.approx([of["us"] for of in kernels], rel=1e-3)


def test_it_finds_its_way_back_from_wrong_rates_past_a_disturbed_time(kernels, tmp_path):
    source, path = fit_rates.RATES.read_text(), tmp_path / "rates.hpp"
    right = fit_rates.rates_in(source)
    path.write_text(fit_rates.with_rates(source, right * np.random.default_rng(1).uniform(0.6, 1.6, len(right))))
    times = [of["us"] for of in kernels]
    assert estimates_by(path.read_text(), kernels) != pytest.approx(times, rel=0.15)

    noise = [kernels[0] | {"us": 10 * times[0]}, kernels[1] | {"us": None}]
    subprocess.run([sys.executable, SCRIPT, write_table(tmp_path / "p", *kernels, *noise), "--rates", path], check=True)
    assert estimates_by(path.read_text(), kernels) == pytest.approx(times, rel=0.03)


def test_a_profile_without_times_changes_nothing(kernels, tmp_path):
    profile = write_table(tmp_path / "p", kernels[0] | {"us": None})
    with pytest.raises(SystemExit, match="no times"):
        fit_rates.read_timings([fit_rates.Path(profile)])
