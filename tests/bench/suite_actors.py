"""Messages and spawns, beside CAF, oneTBB's flow graph and Erlang. See actors/driver.h."""

import resource
import subprocess
import sys
import time
from dataclasses import dataclass

from tests.bench.harness import WORKERS, Bench
from tests.models.troupe import BUILD

FOLDER = "tests/bench/actors"
PROGRAMS = {"troupe": "troupe", "CAF": "caf", "oneTBB": "tbb", "Erlang": "actors.beam"}
ERLANG_PROCESS_LIMIT = 2_000_000
ASK_TARGET_US = 5.0
BARE_LOOP = "a bare epoll loop"
ROW_SECONDS = 10  # After three rounds, a row starts no more once it has taken this long.


@dataclass(frozen=True)
class Work:
    arguments: tuple[str | int, ...]
    units: int  # Messages or actors.
    checksum: int


def ring(actors: int, tokens: int, hops: int, work_ns: int = 0) -> Work:
    return Work(("ring", actors, tokens, hops, work_ns), tokens * hops, tokens * hops)


def funnel(senders: int, messages: int) -> Work:
    return Work(("funnel", senders, messages), senders * messages, senders * sum(range(messages)))


def tree(leaves: int) -> Work:
    return Work(("tree", leaves), (10 * leaves - 1) // 9, sum(range(leaves)))


def command(engine: str, workers: int) -> list[str]:
    if engine != "Erlang":
        return [str(BUILD / FOLDER / PROGRAMS.get(engine, engine)), str(workers)]
    emulator = ["erl", "-noshell", "+S", str(workers), "+P", str(ERLANG_PROCESS_LIMIT)]
    return [*emulator, "-pa", str(BUILD / FOLDER), "-run", "actors", "main"]


def nanoseconds_each(engine: str, workers: int, work: Work) -> float:
    call = [*command(engine, workers), *map(str, work.arguments)]
    elapsed, checksum = map(int, subprocess.check_output(call, timeout=120).split())
    if checksum != work.checksum:
        raise RuntimeError(f"{engine} computed {checksum}, not {work.checksum}: {call}")
    return elapsed / work.units


def build() -> None:
    targets = [f"{FOLDER}/{program}" for program in (*PROGRAMS.values(), "pooled", "service")]
    subprocess.run(["make", "-s", "-C", str(BUILD), *targets], check=True, stdout=sys.stderr)


def service(*arguments: str) -> list[float]:
    """See actors/service.c."""
    output = subprocess.check_output([BUILD / FOLDER / "service", *arguments], timeout=120)
    return [int(nanoseconds) / 1000 for nanoseconds in output.split()]


def echo(engine: str) -> list[float]:
    """Microseconds for each request, their p99, and the CPU time of the server and the client."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    program = command(engine, WORKERS) if engine == "Erlang" else [str(BUILD / FOLDER / "service")]
    pipe = subprocess.PIPE
    mode = "bare" if engine == BARE_LOOP else "echo"
    with subprocess.Popen([*program, mode], stdin=pipe, stdout=pipe, text=True) as server:
        assert server.stdout
        try:
            return service("load", server.stdout.readline().strip(), str(server.pid))
        finally:
            server.kill()


def run_service(bench: Bench) -> None:
    if bench.wants(name := "actors, an ask on the worker's own core"):
        build()
        asks = [service("ask")[0] for _ in range(5)]
        bench.report_medians(name, {"troupe": asks, "the target": [ASK_TARGET_US]}, "us")
    if bench.wants(name := "actors, TCP echo on 1,000 connections"):
        build()
        engines = ("troupe", "Erlang", BARE_LOOP)
        rounds = [{engine: echo(engine) for engine in engines} for _ in range(5)]
        for row, column, peer in (
            (name, 0, "Erlang"),
            (f"{name}, p99", 1, "Erlang"),
            (f"{name}, the server's CPU", 2, "Erlang"),
            (f"{name}, against the kernel alone", 0, BARE_LOOP),
        ):
            figures = {who: [each[who][column] for each in rounds] for who in ("troupe", peer)}
            bench.report_medians(row, figures, "us")


def run(bench: Bench) -> None:
    run_service(bench)
    everyone = {engine: (engine, WORKERS) for engine in PROGRAMS}
    scaling = {"troupe": ("troupe", WORKERS), "troupe, 1 worker": ("troupe", 1)}
    pooled = everyone | {"troupe": ("pooled", WORKERS)}
    busy_ring = ring(1000, 1000, 30, work_ns=10_000)
    rows = [
        ("actors, ping-pong", ring(2, 1, 2_000_000), everyone),
        ("actors, ring of 1,000 with 100 tokens", ring(1000, 100, 30_000), everyone),
        ("actors, two outside threads into one mailbox", funnel(2, 1_000_000), everyone),
        ("actors, two outside threads, a message at a time", funnel(2, 1_000_000), pooled),
        ("actors, spawn tree of a million leaves", tree(1_000_000), everyone),
        ("actors, 1,000 with 10 us of work", busy_ring, everyone),
        ("actors, 1,000 with 10 us of work, scaling", busy_ring, scaling),
    ]
    rows = [row for row in rows if bench.wants(row[0])]
    if rows:
        build()
    for name, work, entries in rows:
        figures: dict[str, list[float]] = {entry: [] for entry in entries}
        deadline = time.monotonic() + ROW_SECONDS
        for done in range(bench.rounds):
            if done >= 3 and time.monotonic() > deadline:
                break
            for entry, (engine, workers) in entries.items():
                figures[entry].append(nanoseconds_each(engine, workers, work))
        bench.report_medians(name, figures, "ns")
