"""Running troupe-trace, and writing traces whose right analysis is known."""

import json
import subprocess
from pathlib import Path
from typing import Any

from tests.models.troupe import BUILD

HOSTILE_NAME = b"</script><img src=x onerror=alert(1)>\"'\x1b[31m\xff"


def troupe_trace(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in (BUILD / "tools/troupe-trace", *arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def report(*arguments: object) -> Any:
    result = troupe_trace(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def record_pipeline(fault: str, name: bytes = b"lookup") -> str:
    subprocess.run([BUILD / "tests/tools/pipeline", fault, "trace.json", name], check=True)
    return "trace.json"


def save_blocks(count: int, side: int = 8, separator: str = "/") -> str:
    """Each block is three launches, of which the last reads both of the others."""
    nodes, value = [], "x"
    for block in range(count):
        first, middle, last, relu = (
            separator.join(("", "net", f"block.{block}", name))
            for name in ("in", "mid", "out", "relu")
        )
        for op, operands, result in (
            ("MatMul", [value, "x"], first),
            ("MatMul", [first, "x"], middle),
            ("MatMul", [middle, first], last),
            ("Relu", [last], relu),
        ):
            nodes.append({"op": op, "inputs": operands, "outputs": [result]})
        value = relu
    inputs = [{"name": "x", "type": "float32", "shape": [side, side]}]
    model = {"troupe": 1, "inputs": inputs, "nodes": nodes, "outputs": [value]}
    Path("blocks.json").write_text(json.dumps(model))
    return "blocks.json"


class WrittenTrace:
    """Times are microseconds."""

    def __init__(self) -> None:
        about = {"name": "troupe", "version": 1, "workers": 2}
        self.events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "args": about}]

    def add(self, category: str, phase: str, name: str, start: float, **more: Any) -> None:
        self.events.append({"cat": category, "ph": phase, "name": name, "ts": start, **more})

    def slice(
        self, category: str, name: str, start: float, end: float, tid: int = 1, **args: Any
    ) -> None:
        args = {key.rstrip("_"): value for key, value in args.items()}
        self.add(category, "X", name, start, dur=end - start, tid=tid, args=args)

    def span(self, category: str, name: str, start: float, end: float, **args: Any) -> None:
        number = len(self.events)
        self.add(category, "b", name, start, id=number, args=args)
        self.add(category, "e", name, end, id=number)

    def text(self, dropped: int = 0) -> str:
        last = {"cat": "recorder", "ph": "i", "name": "dropped", "args": {"events": dropped}}
        return "[\n" + ",\n".join(map(json.dumps, [*self.events, last])) + "\n]\n"

    def save(self, path: str, dropped: int = 0) -> str:
        Path(path).write_text(self.text(dropped))
        return path


def branching_request() -> WrittenTrace:
    """One request of 100: it waits for memory, forks in two, and ends after the slower half."""
    trace = WrittenTrace()
    trace.span("run", "model", 0, 100, run=7, tag="42", status="ok")
    trace.span("memory_wait", "waiting for memory", 0, 10, run=7, bytes=64)
    trace.slice("handler", "fork", 12, 20, run=7, sent=10, from_=1000)
    trace.slice("handler", "quick", 20, 30, run=7, sent=19, from_=1)
    trace.slice("handler", "slow", 25, 90, 2, run=7, sent=18, from_=1, off_cpu=13)
    trace.slice("launch", "dense", 30, 80, 2, run=7, op="MatMul", nodes=["dense"], flops=5000)
    trace.slice("handler", "join", 30, 31, run=7, sent=29, from_=1)
    trace.slice("handler", "join", 94, 101, run=7, sent=90, from_=2)
    trace.add("branch", "i", "fork", 13, args={"taken": "else"})
    for owner, start, end, size in (("early", 0, 10, 50), ("a", 10, 99, 64), ("b", 40, 60, 32)):
        trace.span("block", "block", start, end, owner=owner, bytes=size)
    for time, size in ((0, 50), (10, 64), (40, 96), (60, 64), (99, 0)):
        trace.add("memory", "C", "memory", time, args={"bytes": size})
    return trace
