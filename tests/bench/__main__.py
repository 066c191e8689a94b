"""Times troupe beside its peers. Each suite_NAME.py in this folder is a suite."""

import argparse
import dataclasses
import importlib
import json
import os
from pathlib import Path

# NumPy's own thread pool would spin beside the engines.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from tests.bench.harness import WORKERS, Bench, Row

SUITES = sorted(p.stem.removeprefix("suite_") for p in Path(__file__).parent.glob("suite_*.py"))


def print_row(row: Row) -> None:
    ours, theirs = (
        f"{value:,.{2 * (value < 100)}f} {row.unit}" for value in (row.troupe, row.peer)
    )
    line = f"{row.name:<52} {ours:>15} {theirs:>15} {row.speedup:>7.2f}x  {row.peer_name}"
    share = f"; {row.floor / row.troupe:.0%} of the floor's speed" if row.floor else ""
    print(line + share + (row.note and f"; {row.note}"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, help="default: all of them")
    parser.add_argument("--json", action="store_true", help='print {"rows": [...]} and no more')
    parser.add_argument("--only", default="", metavar="TEXT", help="rows whose name holds TEXT")
    parser.add_argument("--rounds", type=int, default=7, help="alternating rounds (default: 7)")
    parser.add_argument("--seed", type=int, default=0, help="for `shapes` (default: 0)")
    parser.add_argument("--workers", type=int, default=WORKERS, help="for `shapes` (default: 2)")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.workers < 1:
        parser.error("--rounds and --workers must be at least 1")
    if arguments.workers != WORKERS and arguments.suite != "shapes":
        parser.error("only `shapes` takes --workers")

    rows: list[Row] = []
    report = rows.append if arguments.json else print_row
    bench = Bench(arguments.only, arguments.rounds, report, arguments.seed, arguments.workers)
    if not arguments.json:
        print(f"{'':<52} {'troupe':>15} {'best peer':>15} {'speedup':>8}")
    for suite in [arguments.suite] if arguments.suite else SUITES:
        importlib.import_module(f"tests.bench.suite_{suite}").run(bench)
    if arguments.json:
        print(json.dumps({"rows": [dataclasses.asdict(row) for row in rows]}))


if __name__ == "__main__":
    main()
