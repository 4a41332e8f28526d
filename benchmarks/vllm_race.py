"""Races vLLM with the plug-in against stock vLLM, each in a process of its own. Needs a GPU and vLLM."""

import argparse
import collections
import json
import logging
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

import torch
import vllm
from vllm_workloads import MODELS, Server, measure
from workers import Ended, Worker

CONTENDERS = {
    "stock": {"KERNWRIGHT_VLLM": "0"},
    "ours": {"KERNWRIGHT_VLLM": "1"},
    "invariant": {"KERNWRIGHT_VLLM": "1", "VLLM_BATCH_INVARIANT": "1"},
}
PATIENCE = 900

Record = dict[str, Any]


def run(model: str, contender: str, arguments: argparse.Namespace) -> Iterator[Record]:
    os.environ.update(CONTENDERS[contender])
    lines: list[str] = []
    logging.getLogger("vllm.kernwright").addFilter(lambda record: not lines.append(record.getMessage()))  # type: ignore[func-returns-value]
    start = time.perf_counter()
    server = Server(model, arguments.layers, **arguments.engine)
    if contender != "stock" and not any(re.search(r" runs attention.*linear", line) for line in lines):
        raise RuntimeError(f"the plug-in did not take over. Install Kernwright beside vLLM. It said: {lines}")
    common = {"card": torch.cuda.get_device_name(), "vllm": vllm.__version__, "model": model, "contender": contender}
    yield common | {"start_s": time.perf_counter() - start, "cache_tokens": server.cache_tokens, "lines": lines}
    if not arguments.only_start:
        yield from (common | row._asdict() for row in measure(server, arguments.profile))


def race(arguments: argparse.Namespace) -> None:
    for model in arguments.models or MODELS:
        for contender in arguments.contenders:
            worker = Worker(lambda model=model, contender=contender: run(model, contender, arguments))  # type: ignore[misc]
            while not isinstance(record := worker.receive(PATIENCE), Ended):
                with arguments.output.open("a") as file:
                    print(json.dumps(record), file=file)
            worker.close()
            if record.failure:
                print(f"{model}, {contender}: {record.failure}", flush=True)


def summarise(records: list[Record]) -> None:
    """Gives stock's time over each other contender's."""
    latest = {(each["model"], each["contender"], each.get("workload")): each for each in records}
    ratios = collections.defaultdict(list)
    for (model, contender, workload), record in latest.items():
        stock = latest.get((model, "stock", workload), record)
        if workload is None:
            room = record["cache_tokens"] / stock["cache_tokens"]
            print(
                f"{model}, {contender}: started in {record['start_s']:.0f} s, with {room:.3f} of the cache.",
                *record["lines"],
            )
            continue
        ratio = record["tokens_per_s"] / stock["tokens_per_s"]
        print(f"  {workload:10} {record['tokens_per_s']:8.0f} tokens/s  {ratio:.3f}")
        for name, microseconds in sorted(record["kernels"].items(), key=lambda each: -each[1])[:12]:
            print(f"    {microseconds:9.1f} us  {name[:100]}")
        if stock is not record:
            for group in (workload.split()[0], "all"):
                ratios[contender, group].append(ratio)
    for (contender, group), found in ratios.items():
        print(f"{contender}, {group}: {geometric_mean(found):.3f} over {len(found)}, and at worst {min(found):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS)
    parser.add_argument("--contenders", nargs="*", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("-o", "--output", type=Path, required=True, help="a file of JSON lines to add to")
    parser.add_argument("--profile", action="store_true", help="also list where a step's time goes")
    parser.add_argument("--only-start", action="store_true", help="run no workload")
    parser.add_argument("--layers", type=int, help="fewer than the model has, for a quick profile")
    parser.add_argument("--engine", type=json.loads, default={}, help="further arguments of vllm.LLM, as JSON")
    arguments = parser.parse_args()
    race(arguments)
    summarise([json.loads(line) for line in arguments.output.read_text().splitlines()])


if __name__ == "__main__":
    main()
