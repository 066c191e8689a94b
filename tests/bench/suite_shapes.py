"""Random shapes against their floors, worst first, to find those that no kernel suits."""

import time

import numpy as np

from tests.bench.contestant import aligned_copy
from tests.bench.engines import Inputs
from tests.bench.floors import work_of
from tests.bench.harness import Bench, Row, make_task
from tests.bench.shapes import FROM_APPLICATIONS, Shape, random_shapes
from tests.models.running import Call, Model, Runtime

SHAPES = 100
ROUND_SECONDS = 0.005


def least_microseconds(model: Model, inputs: Inputs, rounds: int) -> float:
    """The least, as a floor is, which also leaves out most of what other processes disturb."""
    with model, Call(model, {name: aligned_copy(x) for name, x in inputs.items()}) as call:
        times: list[float] = []
        deadline = time.process_time() + rounds * ROUND_SECONDS
        while len(times) <= rounds or time.process_time() < deadline:
            start = time.perf_counter()
            call.run()
            times.append(time.perf_counter() - start)
    return 1e6 * float(np.min(times))


def run(bench: Bench) -> None:
    rows = []
    with Runtime(bench.workers) as runtime:
        tiny, inputs = Shape("MatMul", (1, 1), 1).build()
        call = least_microseconds(runtime.load(tiny.SerializeToString()), inputs, bench.rounds)
        for shape in FROM_APPLICATIONS + random_shapes(bench.seed, SHAPES):
            if not bench.wants(str(shape)):
                continue
            with make_task(*shape.build()) as task:
                ours = least_microseconds(runtime.load(task.model), task.inputs, bench.rounds)
                work = work_of(task)
            floor = call + work.floor_microseconds(bench.workers)
            rows.append(Row(str(shape), ours, floor, f"floor; {work.methods}", "us", floor / ours))
    for row in sorted(rows, key=lambda row: row.speedup):
        bench.report(row)
