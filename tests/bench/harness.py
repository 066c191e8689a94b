"""What a suite calls. A suite is a module suite_NAME.py with `def run(bench: Bench) -> None`."""

import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from tests.bench.contestant import Contestant, EngineError, FirstRun, Task
from tests.bench.engines import Engine, Inputs, OnnxRuntime, OpenVino, Troupe
from tests.models.reference import assert_agree
from tests.models.troupe import Array

WORKERS = 2
ISA = os.environ.get("TROUPE_CPU_ISA")
# OpenVINO can be held to an instruction set as troupe is. ONNX Runtime cannot.
PEERS: list[type[Engine]] = [OpenVino] if ISA else [OnnxRuntime, OpenVino]
if ISA:
    os.environ["ONEDNN_MAX_CPU_ISA"] = ISA.upper()
ROUND_SECONDS = 0.1


@dataclass(frozen=True)
class Row:
    """`speedup` is above 1 when troupe wins."""

    name: str
    troupe: float
    peer: float
    peer_name: str
    unit: str
    speedup: float
    floor: float | None = None
    """The least that the machine allows, in the same unit, where that has been worked out."""
    note: str = ""


def cost_row(name: str, troupe: float, peers: Mapping[str, float], unit: str) -> Row:
    """A row for a figure where less is better, against the best of the peers."""
    peer_name, peer = min(peers.items(), key=lambda entry: entry[1])
    return Row(name, troupe, peer, peer_name, unit, peer / troupe)


def named_sizes(model: Path, inputs: Inputs) -> dict[str, int]:
    return {
        dim.dim_param: size
        for port in onnx.load(model, load_external_data=False).graph.input
        if port.name in inputs
        for dim, size in zip(port.type.tensor_type.shape.dim, inputs[port.name].shape, strict=False)
        if dim.dim_param
    }


@contextmanager
def make_task(model: Path | onnx.ModelProto, inputs: Inputs) -> Iterator[Task]:
    with tempfile.TemporaryDirectory() as folder:
        if not isinstance(model, Path):
            onnx.save(model, Path(folder) / "model.onnx")
            model = Path(folder) / "model.onnx"
        yield Task(model, inputs, named_sizes(model, inputs))


@contextmanager
def contestants(
    name: str,
    task: Task,
    within: float = 1e-4,
    others: Sequence[type[Engine]] = (),
    expected: Sequence[Array] | None = None,
) -> Iterator[dict[Contestant, FirstRun]]:
    """troupe, then each peer and other that can run the task.

    troupe must agree with `expected`, or else with the first peer.
    """
    with ExitStack() as stack:
        started = {}
        engines: list[type[Engine]] = [Troupe, *PEERS, *others]
        for engine in engines:
            is_ours = issubclass(engine, Troupe)
            for threads in (WORKERS,) if is_ours else (1, WORKERS):
                contestant = stack.enter_context(Contestant(engine, threads))
                try:
                    started[contestant] = contestant.start(task)
                except EngineError as error:
                    if is_ours:
                        raise
                    print(f"{name}: left out {error}", file=sys.stderr)
        ours, theirs, *_ = started.values()
        assert_agree(ours.outputs, expected or theirs.outputs, within)
        yield started


@dataclass
class Bench:
    only: str
    rounds: int
    report: Callable[[Row], None]
    seed: int = 0
    workers: int = WORKERS

    def wants(self, name: str) -> bool:
        """Whether the user asked for the row of this name."""
        return self.only.lower() in name.lower()

    def report_medians(
        self, name: str, figures: Mapping[str, list[float]], unit: str, floor: float | None = None
    ) -> Row:
        """Reports costs measured over several rounds. troupe's are the first."""
        medians = [(who, statistics.median(values)) for who, values in figures.items()]
        row = replace(cost_row(name, medians[0][1], dict(medians[1:]), unit), floor=floor)
        self.report(row)
        return row

    def report_mean(self, name: str, rows: Sequence[Row]) -> None:
        if len(rows) > 1:
            ours = statistics.geometric_mean(row.troupe for row in rows)
            theirs = statistics.geometric_mean(row.peer for row in rows)
            speedups = sorted(row.speedup for row in rows)
            note = f"{len(rows)} rows, from {speedups[0]:.2f}x to {speedups[-1]:.2f}x"
            row = cost_row(f"geometric mean, {name}", ours, {"best of each": theirs}, rows[0].unit)
            self.report(replace(row, note=note))

    def time_in_turns(self, started: Iterable[Contestant]) -> dict[Contestant, list[float]]:
        """The microseconds of a warm run, in each round."""
        figures: dict[Contestant, list[float]] = {contestant: [] for contestant in started}
        for _ in range(self.rounds):
            for contestant, times in figures.items():
                times.append(contestant.median_seconds(ROUND_SECONDS) * 1e6)
        return figures

    def compare(
        self,
        name: str,
        model: Path | onnx.ModelProto,
        inputs: Inputs,
        within: float = 1e-4,
        find_floor: Callable[[Task], float] | None = None,
    ) -> Row | None:
        """Reports the microseconds that one warm run takes. None if the row was not asked for."""
        if not self.wants(name):
            return None
        with make_task(model, inputs) as task, contestants(name, task, within) as started:
            figures = {who.name: times for who, times in self.time_in_turns(started).items()}
            floor = find_floor(task) if find_floor else None
        return self.report_medians(name, figures, "us", floor)

    def compare_start(self, name: str, model: Path | onnx.ModelProto, inputs: Inputs) -> None:
        """Reports the time and the peak memory of a new process, from load to first result."""
        time_name, memory_name = f"{name}, load to first result", f"{name}, peak memory"
        if not self.wants(time_name) and not self.wants(memory_name):
            return
        times: dict[str, list[float]] = {}
        peaks: dict[str, list[float]] = {}
        with make_task(model, inputs) as task:
            for _ in range(min(self.rounds, 3)):
                with contestants(name, task) as started:
                    for contestant, first in started.items():
                        times.setdefault(contestant.name, []).append(first.seconds * 1e3)
                        peaks.setdefault(contestant.name, []).append(first.peak_bytes / 1e6)
        self.report_medians(time_name, times, "ms")
        self.report_medians(memory_name, peaks, "MB")
