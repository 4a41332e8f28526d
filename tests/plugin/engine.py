"""Runs jobs on vLLM's engine, in an interpreter that has vLLM. Each line of its input names a job's file.

A job has a model's `folder`, the engine's `options`, an `environment`, and `rounds` of prompts that are each served
together. Its result and its log go beside it. Importing vLLM takes longer than a job, so each is forked after that.
"""

import importlib
import json
import logging
import multiprocessing
import os
import sys
from pathlib import Path


def cpu_platform():
    return "cpu_platform.Platform"


LINES = []
logging.getLogger("vllm.kernwright").addFilter(lambda record: LINES.append(record.getMessage()) or True)


def cached_files():
    return {str(path) for path in Path(os.environ["KERNWRIGHT_CACHE"]).rglob("*")}


def answer(output):
    steps = output.outputs[0].logprobs
    return {
        "prompt": output.prompt_token_ids,
        "tokens": list(output.outputs[0].token_ids),
        "logits": [[step[token].logprob for token in sorted(step)] for step in steps],
        "cached": output.num_cached_tokens,
    }


def run(job):
    from vllm import LLM, SamplingParams

    from kernwright._launch import _place_for_plan
    from kernwright._native import launches

    fixed = {"skip_tokenizer_init": True, "logprobs_mode": "raw_logits", "max_logprobs": -1, "disable_log_stats": False}
    llm = LLM(job["folder"], **fixed | job["options"])
    sampling = SamplingParams(temperature=0, max_tokens=job["tokens"], ignore_eos=True, detokenize=False, logprobs=-1)
    before, plans, answers = cached_files(), _place_for_plan.cache_info().misses, []
    with launches() as launched:
        for prompts in job["rounds"]:
            given = [each if isinstance(each, dict) else {"prompt_token_ids": each} for each in prompts]
            outputs = llm.generate(given, sampling, use_tqdm=False)
            answers += map(answer, outputs)
    drafts = [each.value for each in llm.get_metrics() if each.name == "vllm:spec_decode_num_draft_tokens"]
    result = {"answers": answers, "lines": LINES, "new_files": sorted(cached_files() - before), "drafts": sum(drafts)}
    result["new_plans"] = _place_for_plan.cache_info().misses - plans
    result["launched"] = [each.sizes for each in launched]
    llm.llm_engine.engine_core.shutdown()
    return result


def run_file(path):
    with path.with_suffix(".log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    job = json.loads(path.read_text())
    os.environ.update(job["environment"])
    path.with_suffix(".result").write_text(json.dumps(run(job)))


def preload():
    """A fork could not use CUDA once it has started. vLLM goes first, since it has PyTorch count cards without that."""
    parts = ("entrypoints.llm", "compilation.backends", "model_executor.model_loader", "v1.worker.gpu_worker")
    for name in (*(f"vllm.{part}" for part in parts), "torch._inductor.compile_fx"):
        importlib.import_module(name)
    return sys.modules["vllm"].__version__


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    print(preload(), file=answers, flush=True)
    for line in sys.stdin:
        child = multiprocessing.get_context("fork").Process(target=run_file, args=(Path(line.strip()),))
        child.start()
        child.join(300)
        child.kill()
        print("done", file=answers, flush=True)
