"""What a trace says of models' runs, and what the debug hook is shown."""

import ctypes
import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import onnx
import pytest

from tests.eager.c_api import library
from tests.models.troupe import Runtime, TroupeError

SIDE = 256
MODEL = f"""
<ir_version: 8, opset_import: ["" : 17]>
choice (float[n, {SIDE}] x, float[{SIDE}, {SIDE}] w) => (float[n, {SIDE}] y) {{
    product = MatMul(x, w)
    total = ReduceSum<keepdims = 0>(product)
    zero = Constant<value = float {{0}}>()
    positive = Greater(total, zero)
    y = If(positive) <
        then_branch = a () => (float[n, {SIDE}] root) {{ root = Sqrt(product) }},
        else_branch = b () => (float[n, {SIDE}] flipped) {{ flipped = Neg(product) }}>
}}"""


def inputs(rows, value=1.0):
    return {"x": np.full((rows, SIDE), value, "f4"), "w": np.ones((SIDE, SIDE), "f4")}


@pytest.fixture
def model(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "choice.onnx")
    with Runtime(workers=2) as runtime, runtime.load(tmp_path / "choice.onnx") as loaded:
        yield loaded


def select(path, category, phase):
    events = json.loads(path.read_text())
    chosen = [event for event in events if event.get("cat") == category and event["ph"] == phase]
    return sorted(chosen, key=lambda event: event["ts"])


def test_runs_have_their_launches_branches_and_blocks(model, tmp_path):
    path = tmp_path / "trace.json"
    for _ in range(2):  # The second recording must not use the first one's descriptions.
        with model.runtime.trace(path):
            model.run(inputs(8))
            model.run(inputs(64, -1))
        runs = select(path, "run", "b")
        assert [run["name"] for run in runs] == ["choice.onnx"] * 2
        numbers = [run["id"] for run in runs]
        products = [e["args"] for e in select(path, "launch", "X") if e["name"] == "product"]
        assert [(p["run"], p["op"], p["shape"], p["flops"]) for p in products] == [
            (number, "MatMul", f"[{rows}, {SIDE}]", 2 * rows * SIDE**2)
            for number, rows in zip(numbers, (8, 64), strict=True)
        ]
        branches = [(e["args"]["run"], e["args"]["taken"]) for e in select(path, "branch", "i")]
        assert branches == list(zip(numbers, ("then", "else"), strict=True))
        kinds = {e["args"]["kind"] for e in select(path, "handler", "X") if e["args"]["run"]}
        assert kinds == {"kernel", "switch", "gather"}
        taken, given = ({e["id"] for e in select(path, "block", phase)} for phase in "be")
        levels = [event["args"]["bytes"] for event in select(path, "memory", "C")]
        assert taken == given
        assert max(levels) >= 64 * SIDE * 4
        assert levels[-1] == 0


def bytes_for_one_run(model, feeds):
    """The kernels' share differs with the instruction set."""
    model.runtime.set_memory_limit(1 << 30)
    model.run(feeds)
    return model.runtime.memory().peak_in_runs


def test_slices_nest_and_waits_for_memory_show(model, tmp_path):
    path = tmp_path / "trace.json"
    limit = bytes_for_one_run(model, inputs(1024)) * 3 // 2
    model.runtime.set_memory_limit(limit)
    with model.runtime.trace(path), ThreadPoolExecutor(4) as pool:
        list(pool.map(model.run, [inputs(1024)] * 40))
    waiters = {event["args"]["run"] for event in select(path, "memory_wait", "b")}
    assert waiters
    assert waiters <= {event["id"] for event in select(path, "run", "b")}

    threads = defaultdict(list)
    for event in json.loads(path.read_text()):
        if event["ph"] == "X":
            threads[event["tid"]].append((round(event["ts"] * 1000), -round(event["dur"] * 1000)))
    assert sum(map(len, threads.values())) > 200
    for slices in threads.values():
        ends = []
        for start, minus_length in sorted(slices):
            ends = [end for end in ends if end > start] + [start - minus_length]
            assert ends[-1] == min(ends)


class Result(ctypes.Structure):
    _fields_ = (
        *(("dtype", c_int), ("rank", c_size_t)),
        *(("dims", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("data", POINTER(c_float))),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        *(("primitive", c_char_p), ("node", c_char_p), ("op", c_char_p)),
        *(("nodes", c_void_p), ("node_count", c_size_t)),
        *(("results", POINTER(Result)), ("result_count", c_size_t)),
    )


def test_the_hook_sees_results_and_can_fail_the_run(model):
    seen = {}

    @ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(Launch), c_void_p)
    def hook(_context, launch, _error):
        node, result = launch.contents.node, launch.contents.results[0]
        if node in (b"product", b"root"):
            seen[node] = (np.prod(result.dims[: result.rank]), result.data[0])
        return node == b"flipped"

    assert library().trp_set_launch_hook(model.runtime.handle, hook, None, None) == 0
    model.run(inputs(3))
    assert seen == {b"product": (3 * SIDE, SIDE), b"root": (3 * SIDE, 16)}
    with pytest.raises(TroupeError, match="flipped"):
        model.run(inputs(3, -1))
    assert library().trp_set_launch_hook(model.runtime.handle, None, None, None) == 0
    model.run(inputs(3, -1))
