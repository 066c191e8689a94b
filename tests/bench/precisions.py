"""One model in float32 and at the precision `fast`, beside the peers in both of their forms."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.bench.contestant import FirstRun
from tests.bench.engines import Inputs, OpenVinoDefault, Troupe, TroupeFast
from tests.bench.floors import floor_microseconds
from tests.bench.harness import PEERS, Bench, Row, contestants, cost_row, make_task


def error(run: FirstRun, exact: FirstRun) -> float:
    """Of the first output, by length."""
    got, wanted = run.outputs[0].astype(np.float64), exact.outputs[0]
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def measure(bench: Bench, name: str, model: Path, inputs: Inputs) -> dict[str, Row]:
    others = (TroupeFast, OpenVinoDefault)
    with make_task(model, inputs) as task, contestants(name, task, others=others) as started:
        figures = bench.time_in_turns(started)
        floor = floor_microseconds(task)
    medians = {who: statistics.median(times) for who, times in figures.items()}
    times = {who.engine: time for who, time in medians.items()}
    runs = {who.engine: run for who, run in started.items()}
    in_float32 = {who.name: time for who, time in medians.items() if who.engine in PEERS}
    at_default = {who.name: time for who, time in medians.items() if who.engine is OpenVinoDefault}
    errors = " against ".join(f"{error(runs[e], runs[Troupe]):.1e}" for e in others if e in runs)
    fast = cost_row(f"{name}, fast", times[TroupeFast], in_float32 | at_default, "us")
    return {
        "float32": replace(cost_row(name, times[Troupe], in_float32, "us"), floor=floor),
        "fast": replace(fast, note=f"error {errors}"),
        "fast against float32": cost_row(
            f"{name}, fast against float32", times[TroupeFast], in_float32, "us"
        ),
    }


def compare_precisions(bench: Bench, cases: Iterable[tuple[str, Path, Inputs]]) -> None:
    rows = defaultdict(list)
    for case in cases:
        for kind, row in measure(bench, *case).items():
            bench.report(row)
            rows[kind].append(row)
    for kind, of_kind in rows.items():
        bench.report_mean(kind, of_kind)
