"""One engine, at one thread count, with one model, in a process of its own.

The process is stopped whenever it is not being measured, so its spinning threads take nothing from
the others.
"""

import itertools
import multiprocessing
import os
import re
import signal
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tests.bench.engines import Engine, Inputs
from tests.models.troupe import Array, Closing

Reply = TypeVar("Reply")

CACHE_LINE = 64
SAMPLE_SECONDS = 2e-4  # Short runs are timed in batches, which hides the cost of the clock.


class EngineError(Exception):
    """The engine refused the model, or died."""


@dataclass(frozen=True)
class Task:
    model: Path
    inputs: Inputs
    sizes: Mapping[str, int]
    contents: Sequence[bytes] = ()
    """Each run after the first begins by copying the next of these, if any, to the only input."""


@dataclass(frozen=True)
class FirstRun:
    """From a process that has imported the engine and holds the inputs, to its first result."""

    seconds: float
    peak_bytes: int
    outputs: list[Array]


def status_bytes(field: str) -> int:
    kibibytes = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(kibibytes) * 1024


def aligned_copy(array: Array) -> Array:
    """OpenVINO keeps inputs at the start of a cache line, so every engine gets them that way."""
    if array.dtype == object:
        return array
    room = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, -room.ctypes.data % CACHE_LINE)
    copy[...] = array
    return copy


def with_changing_input(
    run: Callable[[], object], array: Array, contents: Sequence[bytes]
) -> Callable[[], None]:
    memory, following = array.data.cast("B"), itertools.cycle(contents)

    def run_next() -> None:
        memory[:] = next(following)
        run()

    return run_next


def first_run(engine: Engine, task: Task) -> FirstRun:
    inputs = {name: aligned_copy(array) for name, array in task.inputs.items()}
    resident, start = status_bytes("VmRSS"), time.perf_counter()
    engine.load(task.model, inputs, task.sizes)
    engine.run()
    seconds = time.perf_counter() - start
    peak_bytes = status_bytes("VmHWM") - resident
    if task.contents:
        (array,) = inputs.values()
        engine.run = with_changing_input(engine.run, array, task.contents)
        engine.run()  # The results show that the engine sees the change.
    return FirstRun(seconds, peak_bytes, engine.results())


def median_seconds(engine: Engine, duration: float) -> float:
    run, clock = engine.run, time.perf_counter

    def sample(runs: int) -> float:
        start = clock()
        for _ in range(runs):
            run()
        return (clock() - start) / runs

    sample(1)  # Wakes the threads and refills the caches.
    batch = max(1, int(SAMPLE_SECONDS / sample(1)))
    samples, deadline = [sample(batch)], clock() + duration
    while clock() < deadline:
        samples.append(sample(batch))
    return statistics.median(samples)


def serve(connection: Connection, kind: type[Any], threads: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Standard output belongs to the report.
    try:
        engine = kind(threads)
        while True:
            connection.send(connection.recv()(engine))
    except Exception as error:  # Each engine has its own exception types.
        connection.send(EngineError(f"{kind.name}: {' '.join(str(error).split())[:300]}"))


class Contestant(Closing):
    def __init__(self, engine: type[Any], threads: int) -> None:
        """`engine` has a `name`, and is made with the number of threads."""
        self.engine = engine
        self.name = f"{engine.name}, {threads} thread{'s' * (threads > 1)}"
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, engine, threads))
        self.process.start()
        theirs.close()

    def ask(self, request: Callable[[Any], Reply]) -> Reply:
        """Calls `request` on the engine, in its process."""
        assert self.process.pid
        os.kill(self.process.pid, signal.SIGCONT)
        try:
            self.connection.send(request)
            reply: Reply | EngineError = self.connection.recv()
        except (EOFError, ConnectionError):
            raise EngineError(f"{self.name}: the process died") from None
        os.kill(self.process.pid, signal.SIGSTOP)
        if isinstance(reply, EngineError):
            raise reply
        return reply

    def start(self, task: Task) -> FirstRun:
        return self.ask(partial(first_run, task=task))

    def median_seconds(self, duration: float) -> float:
        return self.ask(partial(median_seconds, duration=duration))

    def close(self) -> None:
        self.process.kill()
        self.process.join()
