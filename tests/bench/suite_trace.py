"""What recording costs. The peer is troupe itself, not recording, so 0.97x is a cost of 3%."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from tests.bench.engines import Inputs
from tests.bench.harness import WORKERS, Bench, cost_row
from tests.bench.suite_actors import FOLDER
from tests.models.inputs import sentences, speech_chunks
from tests.models.troupe import BUILD, Call, Runtime
from tests.models.zoo import model_path

SAMPLE_SECONDS = 0.21  # Just past the recorder's fourth visit, so that little is left to the stop.
SAMPLES_A_ROUND = 3  # The cost is smaller than the drift between long samples.
KEEP_BYTES = 16 << 20
TARGET_NS = 50


def mean_microseconds(call: Call) -> float:
    """The mean, since the recorder's share of the cost falls on few runs."""
    call.run()
    runs, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SAMPLE_SECONDS:
        call.run()
        runs += 1
    return elapsed / runs * 1e6


def compare(bench: Bench, name: str, model: str, inputs: Inputs, keep_bytes: int) -> None:
    figures: dict[str, list[float]] = {"troupe": [], "troupe, not recording": []}
    with (
        tempfile.TemporaryDirectory() as folder,
        Runtime(WORKERS) as runtime,
        runtime.load(model_path(model)) as loaded,
        Call(loaded, inputs) as call,
    ):
        for _ in range(bench.rounds * SAMPLES_A_ROUND):
            traced = runtime.trace(Path(folder) / "trace.json", keep_bytes=keep_bytes)
            modes: list[AbstractContextManager[None]] = [traced, nullcontext()]
            for mode, times in zip(modes, figures.values(), strict=True):
                with mode:
                    times.append(mean_microseconds(call))
    bench.report_medians(name, figures, "us")


def event_nanoseconds() -> float:
    program = f"{FOLDER}/traced"
    subprocess.run(["make", "-s", "-C", str(BUILD), program], check=True, stdout=sys.stderr)
    return float(subprocess.check_output([BUILD / program], timeout=60))


def run(bench: Bench) -> None:
    models = {"minilm": sentences(1, 16), "silero_vad": speech_chunks(16000, 1)[0]}
    for model, inputs in models.items():
        for mode, keep_bytes in (("to a file", 0), ("the last 16 MB", KEEP_BYTES)):
            if bench.wants(name := f"recording {model}, {mode}"):
                compare(bench, name, model, inputs, keep_bytes)
    if bench.wants(name := "recording a message and its handler"):
        cost = statistics.median(event_nanoseconds() for _ in range(bench.rounds))
        bench.report(cost_row(name, cost, {"the target": TARGET_NS}, "ns"))
