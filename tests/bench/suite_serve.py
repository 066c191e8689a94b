"""Many clients at once, against ONNX Runtime and OpenVINO in the best of their set-ups.

A peer is called from Python, in one process with two threads, or in two with one each, so that
Python's lock costs it nothing. It is spared all that a server would add: it has no queue, repeats
inputs that are already bound, and gets its batches ready-made. troupe is driven by serve/clients.c,
except in the rows "from Python", where it is set up just as the peers are.
"""

import itertools
import multiprocessing
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from tests.bench.engines import Engine, Inputs, Troupe
from tests.bench.harness import PEERS, WORKERS, Bench, Row
from tests.models.inputs import sentences, speech_chunks
from tests.models.troupe import BUILD
from tests.models.zoo import model_path

PROGRAM = "tests/bench/serve/clients"
LATENCY_PROGRAM = "tests/bench/serve/latency"
SECONDS = 1.0
STREAMS, BLOCKING_CLIENTS, SENTENCE_CLIENTS, BATCH = 500, 48, 32, 50
CHUNK_PERIOD_US = 1000  # 32 live streams.
QUIET_PERIOD_US = 50_000
SETUPS = {"2 processes of 1 thread": (WORKERS, 1), "1 process of 2 threads": (1, WORKERS)}


class Figures(NamedTuple):
    runs_per_second: float
    paced_p99_us: float
    paced_cpu_ms: float


class Job(NamedTuple):
    """For one of the peer's processes. With no period, it runs its cases back to back."""

    engine: type[Engine]
    model: str
    cases: list[Inputs]
    threads: int
    period_us: int = 0
    niceness: int = 0


def troupe(
    streams: int = 0,
    batch: int = 1,
    sentence_clients: int = 0,
    paced: str = "none",
    period_us: int = 0,
    workers: int = WORKERS,
    seconds: float = SECONDS,
) -> Figures:
    models = map(model_path, ("silero_vad", "minilm"))
    load = (workers, seconds, streams, batch, sentence_clients, paced, period_us)
    output = subprocess.check_output([BUILD / PROGRAM, *models, *map(str, load)])
    return Figures(*map(float, output.split()))


def troupe_p99_apart() -> float:
    """Set up as the peer is: the sentences have a process of their own, at the lowest priority."""
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=(19,)) as pool:
        busy = pool.submit(troupe, sentence_clients=SENTENCE_CLIENTS, seconds=2 * SECONDS)
        figures = troupe(paced="silero", period_us=CHUNK_PERIOD_US, workers=1)
        if busy.done():
            raise RuntimeError("the sentences ended before the chunks did")
    busy.result()
    return figures.paced_p99_us


def work(job: Job, wait_for_all: Callable[[], object]) -> Figures:
    os.nice(job.niceness)
    engine = job.engine(job.threads)
    # With several sizes, it is told none.
    engine.load(model_path(job.model), job.cases[0] if len(job.cases) == 1 else {}, {})
    runs = [engine.bind(case) for case in job.cases]
    for run in runs:
        run()
    wait_for_all()
    latencies: list[float] = []
    begin, cpu = time.perf_counter(), time.process_time()
    for run in itertools.cycle(runs):
        due = begin + len(latencies) * job.period_us / 1e6
        if job.period_us and (wait := due - time.perf_counter()) > 0:
            time.sleep(wait)
        run()
        latencies.append((now := time.perf_counter()) - due)
        if now > begin + SECONDS:
            break
    cpu, count = time.process_time() - cpu, len(latencies)
    p99 = sorted(latencies)[count * 99 // 100]
    return Figures(count / (now - begin), p99 * 1e6, cpu / count * 1e3)


def peer(jobs: list[Job]) -> list[Figures]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        barrier = manager.Barrier(len(jobs), timeout=120)
        return list(pool.map(work, jobs, itertools.repeat(barrier.wait)))


def chunks(batch: int) -> list[Inputs]:
    [one] = speech_chunks(16000, 1)
    return [one | {"input": one["input"].repeat(batch, 0), "state": one["state"].repeat(batch, 1)}]


def short_sentences() -> list[Inputs]:
    return [sentences(1, length) for length in range(4, 25)]


def peer_rate(
    model: str, cases: list[Inputs], batch: int, engine: type[Engine], processes: int, threads: int
) -> float:
    jobs = [Job(engine, model, cases, threads)] * processes
    return batch * sum(figures.runs_per_second for figures in peer(jobs))


def peer_p99(engine: type[Engine], processes: int, threads: int) -> float:
    """troupe's chunks are urgent, so the peer's sentences run at the lowest priority."""
    busy = [Job(engine, "minilm", short_sentences(), threads, niceness=19)] * processes
    return peer([Job(engine, "silero_vad", chunks(1), 1, CHUNK_PERIOD_US), *busy])[0].paced_p99_us


def peer_cpu(engine: type[Engine], threads: int) -> float:
    job = Job(engine, "minilm", [sentences(1, 16)], threads, QUIET_PERIOD_US)
    return peer([job])[0].paced_cpu_ms


Measure = Callable[[], float]


def in_each_setup(measure: Callable[[type[Engine], int, int], float]) -> dict[str, Measure]:
    return {
        f"{engine.name}, {name}": partial(measure, engine, *setup)
        for engine in PEERS
        for name, setup in SETUPS.items()
    }


def race(bench: Bench, name: str, unit: str, ours: Measure, peers: Mapping[str, Measure]) -> None:
    if not bench.wants(name):
        return
    measures = {"troupe": ours, **peers}
    figures: dict[str, list[float]] = {who: [] for who in measures}
    for _ in range(min(bench.rounds, 3)):
        for who, measure in measures.items():
            figures[who].append(measure())
    if unit != "runs/s":
        bench.report_medians(name, figures, unit)
        return
    rate = statistics.median(figures.pop("troupe"))
    best, who = max((statistics.median(values), who) for who, values in figures.items())
    bench.report(Row(name, rate, best, who, unit, rate / best))


def longest_wait_us(side: int) -> float:
    """The worst p99 of timers, asks, urgent runs, deadlines and cancelling, during a MatMul."""
    output = subprocess.check_output([BUILD / LATENCY_PROGRAM, str(WORKERS), str(side)])
    return max(map(float, output.split()))


def run(bench: Bench) -> None:
    subprocess.run(["make", "-s", "-C", BUILD, PROGRAM, LATENCY_PROGRAM], check=True, stdout=2)
    target = {"the target": lambda: 5000.0}
    race(bench, "Waits during a MatMul of 8000²", "us", lambda: longest_wait_us(8000), target)
    silero = partial(peer_rate, "silero_vad", chunks(1), 1)
    minilm = partial(peer_rate, "minilm", short_sentences(), 1)
    for name, ours, theirs in (
        ("500 Silero streams", lambda: troupe(STREAMS).runs_per_second, silero),
        ("Silero, 48 blocking clients", lambda: troupe(BLOCKING_CLIENTS, 0)[0], silero),
        ("Silero, from Python", partial(silero, Troupe, WORKERS, 1), silero),
        ("32 MiniLM clients, 4 to 24 tokens", lambda: troupe(0, 1, SENTENCE_CLIENTS)[0], minilm),
        ("MiniLM, 4 to 24 tokens, from Python", partial(minilm, Troupe, WORKERS, 1), minilm),
    ):
        race(bench, name, "runs/s", ours, in_each_setup(theirs))
    race(
        bench,
        "500 Silero streams, batched",
        "runs/s",
        lambda: troupe(STREAMS, BATCH).runs_per_second,
        {
            f"{setup}, batches of {batch}": measure
            for batch in (BATCH, STREAMS // WORKERS)
            for setup, measure in in_each_setup(
                partial(peer_rate, "silero_vad", chunks(batch), batch)
            ).items()
        },
    )
    race(
        bench,
        "Silero's p99 beside 32 MiniLM clients",
        "us",
        lambda: troupe(0, 1, SENTENCE_CLIENTS, "silero", CHUNK_PERIOD_US).paced_p99_us,
        in_each_setup(peer_p99),
    )
    race(
        bench,
        "Silero's p99, with MiniLM in a niced process",
        "us",
        troupe_p99_apart,
        in_each_setup(peer_p99),
    )

    def quiet_cpu(workers: int = WORKERS) -> float:
        return troupe(paced="minilm", period_us=QUIET_PERIOD_US, workers=workers).paced_cpu_ms

    name = "CPU time of MiniLM at 20 requests/s"
    peers = {
        f"{engine.name}, {n} thread{'s' * (n > 1)}": partial(peer_cpu, engine, n)
        for engine in PEERS
        for n in (1, WORKERS)
    }
    race(bench, name, "ms", quiet_cpu, peers)
    work_itself = {
        "troupe, 1 worker, back to back": lambda: troupe(paced="minilm", workers=1).paced_cpu_ms
    }
    race(bench, f"{name}, against the work", "ms", quiet_cpu, work_itself)
    # Weights leave the caches between requests, so one worker too needs more than back to back.
    same_pace = {"troupe, 1 worker, at the same pace": partial(quiet_cpu, workers=1)}
    race(bench, f"{name}, against one worker", "ms", quiet_cpu, same_pace)
