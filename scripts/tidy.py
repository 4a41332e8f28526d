"""Runs clang-tidy on every file of a build, but for those that it has already passed unchanged.

usage: tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIDY = "clang-tidy-22"


def fingerprint(entry: dict[str, str], version: bytes) -> str:
    """Covers the tool, its settings, the command, and every file that the command reads."""
    words = shlex.split(entry["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    words.remove("-c")
    rule = subprocess.check_output([*words, "-M"], cwd=entry["directory"], text=True)
    read = [Path(entry["directory"], name) for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    settings = [path for folder in Path(entry["file"]).parents if (path := folder / ".clang-tidy").exists()]
    digest = hashlib.sha256(version + " ".join(words).replace(str(ROOT), "").encode())
    for path in settings + read:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def main(build: Path, cache: Path) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([TIDY, "--version"])

    def check(entry: dict[str, str]) -> str:
        stamp = cache / fingerprint(entry, version)
        if stamp.exists():
            return "unchanged"
        done = subprocess.run([TIDY, "--quiet", "-p", build, entry["file"]], capture_output=True, text=True)
        if done.returncode != 0:
            print(done.stdout + done.stderr, flush=True)
            return "failed"
        stamp.touch()
        return "passed"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, json.loads((build / "compile_commands.json").read_text())))
    print("clang-tidy:", ", ".join(f"{results.count(kind)} {kind}" for kind in ("passed", "unchanged", "failed")))
    return 1 if "failed" in results else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
