"""Runs the race of layers that the first argument names without a GPU, on peers whose times and faults are scripted."""

import importlib
import os
import sys
import time
from functools import partial

import layers_race
import layers_trial
import torch
from layers import Peer


class ScriptedLap:
    def __init__(self, call, batches):
        self.microseconds = lambda: getattr(call, "us", 10)


def timed(us, last_token_times, layer, tokens):
    def call(batch):
        out = layer.reference(batch)
        out[-1] *= last_token_times
        return out

    call.us = us
    return call


def ours(layer, config):
    return timed(5 if config else 11 if layer.model.weights == "nvfp4" else 10, 1, layer, 0)


def crash_on_one_token(layer, tokens):
    return os._exit(3) if tokens == 1 else timed(15, 1, layer, tokens)


def hang(layer, tokens):
    print(f"Process {os.getpid()} hangs.", flush=True)
    time.sleep(60)


def absent():
    return __import__("no_such_library")


layers_trial.DEVICE = "cpu"
layers_trial.Lap = ScriptedLap
for name in ("is_available", "get_device_name", "synchronize", "empty_cache"):
    setattr(torch.cuda, name, lambda: "the emulator")
plain = {"slow": partial(timed, 90, 1), "fast": partial(timed, 20, 1), "wrong": partial(timed, 1, 0)}
peers = {
    "Plain": Peer(object, ("bf16", "gptq", "awq"), plain),
    "Frail": Peer(object, ("bf16",), {"crash": crash_on_one_token, "hang": hang}),
    "Broken": Peer(object, ("gptq", "awq"), {"crash": lambda *_: os._exit(4)}),
    "Absent": Peer(absent, ("bf16",), plain),
}
race = importlib.import_module(sys.argv.pop(1)).RACE._replace(peers=peers)
# Ours runs on the emulator only where it runs alone.
sys.exit(layers_race.main(race if "none" in sys.argv else race._replace(our_call=ours), None))
