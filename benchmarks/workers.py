"""Runs work in processes of its own, since a kernel that faults or hangs takes its process with it."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any, Generic, NamedTuple, TypeVar

Task = TypeVar("Task")
Message = TypeVar("Message")

# A fork starts in no time, with PyTorch imported. The parent must therefore never touch the GPU.
_CONTEXT = multiprocessing.get_context("fork")


class Ended(NamedTuple):
    """A worker's last message."""

    failure: str | None
    hung: bool = False


class Worker(Generic[Message]):
    """Passes on what `work` yields."""

    def __init__(self, work: Callable[[], Iterable[Message]]) -> None:
        self.pipe, sender = _CONTEXT.Pipe(duplex=False)

        def run() -> None:
            os.setpgid(0, 0)  # So that the compilers that it starts end with it.
            for message in work():
                sender.send(message)
            sender.send(Ended(None))

        sys.stdout.flush()
        self._process = _CONTEXT.Process(target=run)
        self._process.start()
        sender.close()

    def receive(self, patience: float) -> Message | Ended:
        deadline = time.monotonic() + patience
        while not self.pipe.poll(0.1):  # A compiler may keep the pipe of a dead worker open.
            if not self._process.is_alive() and not self.pipe.poll():
                return self._death()
            if time.monotonic() > deadline:
                return Ended(f"it had not finished after {patience:g} s", hung=True)
        try:
            message: Message | Ended = self.pipe.recv()
        except EOFError:
            return self._death()
        return message

    def _death(self) -> Ended:
        self._process.join(5)
        return Ended(f"its process ended with status {self._process.exitcode}")

    def close(self) -> None:
        assert self._process.pid is not None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.pipe.close()


def share_out(
    tasks: Sequence[Task], work: Callable[[Task], str | None], processes: int, seconds: float
) -> Iterator[tuple[Task, str | None]]:
    """Gives each task that ends within `seconds`, and its failure. A process that dies is replaced."""
    deadline, taken = time.monotonic() + seconds, _CONTEXT.Value("i", 0)

    def take_tasks() -> Iterator[Any]:
        while True:
            with taken.get_lock():
                index, taken.value = taken.value, taken.value + 1
            if index >= len(tasks):
                return
            yield index
            yield work(tasks[index])

    busy: dict[Worker[Any], int | None] = {Worker(take_tasks): None for _ in tasks[:processes]}
    try:
        while busy and (left := deadline - time.monotonic()) > 0:
            ready = wait([worker.pipe for worker in busy], left)
            for worker in [worker for worker in busy if worker.pipe in ready]:
                message, index = worker.receive(0), busy[worker]
                busy[worker] = message if isinstance(message, int) else None
                if index is not None:
                    yield tasks[index], message.failure if isinstance(message, Ended) else message
                if isinstance(message, Ended):
                    worker.close()
                    del busy[worker]
                    if index is not None:
                        busy[Worker(take_tasks)] = None
    finally:
        for worker in busy:
            worker.close()
