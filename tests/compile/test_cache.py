"""The folder of binaries and verdicts, under everything that can happen to it."""

import os
import resource
import subprocess

import pytest
from program import PROGRAM

COMMAND = [PROGRAM, "compile", "gemm m=16 n=64 k=64", "--config", "family=staged tile=16x32x32 waves=1x1", "--out"]


def start(tmp_path, name, cache="cache", **options):
    env = os.environ | {"KERNWRIGHT_CACHE": str(tmp_path / cache)}
    return subprocess.Popen([*COMMAND, tmp_path / name], env=env, stdout=subprocess.DEVNULL, **options)


def binary(process):
    assert process.wait() == 0
    [path] = process.args[-1].glob("*.cubin")
    return path.read_bytes()


@pytest.fixture
def right(compiler, tmp_path):
    return binary(start(tmp_path, "right", cache="apart"))


def test_sixteen_processes_start_at_once(right, tmp_path):
    processes = [start(tmp_path, f"out{i}") for i in range(16)]
    assert {binary(process) for process in processes} == {right}
    assert sorted(path.name.split("_")[0] for path in (tmp_path / "cache").iterdir()) == ["kernel", "verdict"]


def test_a_damaged_or_exchanged_entry_is_made_again(right, tmp_path):
    binary(start(tmp_path, "out"))
    kernel, verdict = sorted((tmp_path / "cache").iterdir())
    whole = kernel.read_bytes()
    for damaged in (b"", whole[:-1], whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:], verdict.read_bytes()):
        kernel.write_bytes(damaged)
        assert binary(start(tmp_path, "out")) == right
        assert len(kernel.read_bytes()) > len(right)


def test_a_writer_that_is_cut_off_publishes_nothing(right, tmp_path):
    def with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(right) // 2, len(right) // 2))

    assert start(tmp_path, "out", preexec_fn=with_little_room, stderr=subprocess.DEVNULL).wait() != 0
    assert not list((tmp_path / "cache").glob("kernel_*"))
    (tmp_path / "cache" / ".kernwright-1-00000000").write_bytes(right[:100])  # What a killed one leaves.
    assert binary(start(tmp_path, "out")) == right


@pytest.mark.parametrize("cache", ["/proc/self", "file/cache"])
def test_a_folder_that_cannot_be_written_only_costs_time(right, tmp_path, cache):
    (tmp_path / "file").touch()
    assert binary(start(tmp_path, "out", cache=cache)) == right
