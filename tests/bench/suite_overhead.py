"""What the runtime itself costs: for a node, for an iteration, and for a node at load."""

import statistics
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.bench.contestant import Contestant, FirstRun
from tests.bench.engines import Inputs, Troupe
from tests.bench.harness import WORKERS, Bench, cost_row, make_task

WIDTH = 8
START = {"x": np.linspace(-1, 1, WIDTH, dtype=np.float32)[None]}

BRANCHING_LOOP = """<ir_version: 8, opset_import: ["": 17]>
loop (int64 trips, float[1, 8] x) => (float[1, 8] y)
    <float limit = {10}, float half = {0.5}, float step = {0.75}, bool yes = {1}> {
    y = Loop(trips, yes, x) <body = iteration (int64 i, bool go, float[1, 8] now)
                                     => (bool again, float[1, 8] next) {
        again = Identity(go)
        total = ReduceSum<keepdims = 0>(now)
        too_big = Greater(total, limit)
        next = If(too_big) <then_branch = shrink () => (float[1, 8] a) { a = Mul(now, half) },
                            else_branch = grow () => (float[1, 8] b) { b = Add(now, step) }> }> }"""


# Tiny branches are both computed, and one result selected. Products keep the switch and gather.
SWITCHING_LOOP = BRANCHING_LOOP.replace("Mul(now, half)", "MatMul(now, halving)").replace(
    "float half = {0.5}", f"float[8, 8] halving = {{{', '.join(['0.0625'] * 64)}}}"
)


def chain(
    nodes: int,
    operators: Sequence[str] = ("MatMul", "Add", "Tanh", "Mul"),
    dims: tuple[int | str, int] = (1, WIDTH),
) -> onnx.ModelProto:
    """The operators, over and over. Each product needs all of the one before."""
    random = np.random.default_rng(0)
    names = ["x", *(f"t{n}" for n in range(1, nodes)), "y"]
    steps, weights = [], []
    for n in range(nodes):
        operator = operators[n % len(operators)]
        operands = [names[n]]
        if operator != "Tanh":
            shape = dims[1:] * 2 if operator == "MatMul" else dims[1:]
            operands.append(f"w{n}")
            values = random.uniform(-0.7, 0.7, shape).astype(np.float32)
            weights.append(numpy_helper.from_array(values, operands[1]))
        steps.append(helper.make_node(operator, operands, [names[n + 1]]))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name in "xy")
    graph = helper.make_graph(steps, "chain", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def trips(count: int) -> Inputs:
    return {"trips": np.array(count), **START}


def first_runs(model: onnx.ModelProto, inputs: Inputs) -> list[FirstRun]:
    """troupe's alone, each in a new process."""
    runs = []
    with make_task(model, inputs) as task:
        for _ in range(3):
            with Contestant(Troupe, WORKERS) as contestant:
                runs.append(contestant.start(task))
    return runs


def run(bench: Bench) -> None:
    loop = onnx.parser.parse_model(BRANCHING_LOOP)
    bench.compare("chain of 1,000 tiny nodes", chain(1000), START)
    bench.compare(
        "400 of MatMul, Mul and Tanh on [n, 4], n = 4",
        chain(1200, ("MatMul", "Mul", "Tanh"), ("n", 4)),
        {"x": np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)},
    )
    bench.compare("Loop of 1,000 iterations with an If", loop, trips(1000))

    switching = onnx.parser.parse_model(SWITCHING_LOOP)
    bench.compare("Loop of 1,000 iterations with a switch", switching, trips(1000))
    # These two set troupe against itself: 1x is constant memory, and linear time.
    if bench.wants(name := "Loop of a million iterations, peak memory"):
        long, short = (
            statistics.median(first.peak_bytes / 1e6 for first in first_runs(loop, trips(count)))
            for count in (1_000_000, 1000)
        )
        bench.report(cost_row(name, long, {"troupe, 1,000 iterations": short}, "MB"))
    if bench.wants(name := "50,000 nodes, load to first result"):
        large, small = (
            statistics.median(first.seconds * 1e3 for first in first_runs(chain(nodes), START))
            for nodes in (50_000, 5000)
        )
        bench.report(cost_row(name, large, {"troupe, 10 times 5,000 nodes": 10 * small}, "ms"))
