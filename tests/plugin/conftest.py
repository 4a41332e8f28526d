"""KERNWRIGHT_TEST_VLLM lists interpreters that have vLLM, parted by colons. Without it, this one is tried.

The emulator is slow, so it gives those after the first only the tests that are marked `every_release`.
"""

import importlib.util
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
from program import ROOT
from served import ROUNDS, SAME_INPUTS, account, worst_error

HERE = Path(__file__).parent
_NAMED = os.environ.get("KERNWRIGHT_TEST_VLLM")
INTERPRETERS = _NAMED.split(":") if _NAMED else [sys.executable] * bool(importlib.util.find_spec("vllm"))

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "OMP_NUM_THREADS": "1",
}
ON_CPU = {
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_DISABLE_SHARED_EXPERTS_STREAM": "1",
}


def _installed(folder, on_cpu):
    """A folder that has the entry points which installing the package gives."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    if on_cpu:
        groups["vllm.platform_plugins"] = {"on_cpu": "engine:cpu_platform"}
        groups["vllm.general_plugins"]["stand_ins"] = "cpu_stand_ins:register"
    (info := folder / "kernwright-0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: kernwright\nVersion: 0\n")
    lines = [[f"[{group}]", *(f"{name} = {to}" for name, to in points.items())] for group, points in groups.items()]
    (info / "entry_points.txt").write_text("\n".join(itertools.chain(*lines)))
    return folder


class Engine:
    def __init__(self, interpreter, folder, on_cpu):
        self.interpreter, self.folder, self.on_cpu, self.numbers = interpreter, folder, on_cpu, itertools.count()
        paths = (ROOT / "python", HERE, _installed(folder, on_cpu), os.environ.get("PYTHONPATH", ""))
        self.environment = os.environ | OFFLINE | (ON_CPU if on_cpu else {})
        self.environment |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "VLLM_CACHE_ROOT": str(folder / "vllm")}
        self.cache = str(folder / "cache")  # Its own, so that other tests add no files to it.
        self.process = subprocess.Popen(
            [interpreter, HERE / "engine.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self.environment,
        )
        self.release = self.process.stdout.readline().strip()

    def options(self, **options):
        limits = {"max_num_batched_tokens": 16, "max_num_seqs": 4, "max_model_len": 128, "block_size": 16}
        memory = {"kv_cache_memory_bytes": 1 << (20 if self.on_cpu else 27), "gpu_memory_utilization": 0.02}
        compilation = (
            {"custom_ops": ["none"], "ir_enable_torch_wrap": True, "cudagraph_mode": "NONE"} if self.on_cpu else {}
        )
        if self.on_cpu and not options.get("enforce_eager"):
            compilation["backend"] = "eager"  # The graph is traced, fused and split as usual.
        if self.on_cpu:  # These passes match vLLM's own kernels.
            compilation["pass_config"] = {"fuse_norm_quant": False, "fuse_act_quant": False}
        return limits | memory | {"compilation_config": compilation} | options

    def run(self, folder, rounds, tokens=2, environment=None, **options):
        job = {"folder": str(folder), "rounds": rounds, "tokens": tokens, "options": self.options(**options)}
        job["environment"] = {"KERNWRIGHT_VLLM": "1", "KERNWRIGHT_CACHE": self.cache} | (environment or {})
        path = self.folder / f"{next(self.numbers)}.json"
        path.write_text(json.dumps(job))
        print(path, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n"
        if not path.with_suffix(".result").exists():
            raise RuntimeError(path.with_suffix(".log").read_text()[-5000:])
        return json.loads(path.with_suffix(".result").read_text()) | {"log": path.with_suffix(".log").read_text()}


@pytest.fixture(scope="session")
def _engines():
    started = {}
    yield started
    for each in started.values():
        each.process.communicate()


@pytest.fixture(params=INTERPRETERS or [None], ids=lambda path: path and Path(path).parents[1].name)
def engine(request, device, _engines, tmp_path_factory):
    if request.param is None:
        pytest.skip("needs vLLM: set KERNWRIGHT_TEST_VLLM to a Python that has it")
    if device == "cpu" and request.param != INTERPRETERS[0] and not request.node.get_closest_marker("every_release"):
        pytest.skip("the emulator runs it with the first interpreter")
    if (key := (request.param, device)) not in _engines:
        _engines[key] = Engine(request.param, tmp_path_factory.mktemp("engine"), device == "cpu")
    return _engines[key]


@pytest.fixture
def check(engine):
    """Serves a model, and checks what ran where, its logits, and that no kernel or plan was made after the start."""

    def run(folder, reference, runs, bound=SAME_INPUTS, rounds=ROUNDS, **options):
        result = engine.run(folder, rounds, **options)
        assert account(result) == runs
        assert worst_error(result, reference) < bound
        assert (result["new_files"], result["new_plans"]) == ([], 0)
        return result

    return run
