"""benchmarks/experts.py without a GPU, on peers whose times and faults are scripted."""

import os
import sys
import time
from functools import partial

import experts
import experts_peers
import experts_race
import torch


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


def crash_on_one_token(layer, tokens):
    return os._exit(3) if tokens == 1 else timed(15, 1, layer, tokens)


def absent():
    return __import__("no_such_library")


experts_race.DEVICE = "cpu"
experts_race.Lap = ScriptedLap
if "none" not in sys.argv:  # Ours runs on the emulator only where it runs alone.
    experts_race.our_call = lambda layer, config: timed(5 if config else 10, 1, layer, 0)
for name in ("is_available", "get_device_name", "synchronize", "empty_cache"):
    setattr(torch.cuda, name, lambda: "the emulator")
plain = {"slow": partial(timed, 90, 1), "fast": partial(timed, 20, 1), "wrong": partial(timed, 1, 0)}
experts_peers.PEERS = {
    "Plain": experts_peers.Peer(object, ("bf16",), plain),
    "Frail": experts_peers.Peer(object, ("bf16",), {"crash": crash_on_one_token, "hang": lambda *_: time.sleep(60)}),
    "Absent": experts_peers.Peer(absent, ("bf16",), plain),
}
sys.exit(experts.main())
