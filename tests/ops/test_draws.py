"""Random operators draw anew in each run and trip, and repeat their sequence only with a seed."""

import numpy as np
import pytest

from tests.ops.nodes import Node, f32, i64
from tests.ops.test_sweep import parse

COUNT = 20000
HALVES = np.full((1, COUNT), 0.5, np.float32)
# Each with the mean and the variance of its draws.
NODES = [
    (Node("RandomUniform", [], {"shape": [COUNT], "low": 1.0, "high": 3.0}), 2, 1 / 3),
    (Node("RandomNormal", [], {"shape": [COUNT], "mean": 1.0, "scale": 0.5}), 1, 0.25),
    (Node("RandomUniformLike", [HALVES], {}), 0.5, 1 / 12),
    (Node("RandomNormalLike", [HALVES], {}), 0, 1),
    (Node("Bernoulli", [HALVES], {}), 0.5, 0.25),
    (Node("Multinomial", [f32([[0, 0, 0]])], {"sample_size": COUNT}), 1, 2 / 3),
    (Node("Dropout", [HALVES, f32(0.5), np.array(True)], {}), 0.5, 0.25),
]
each_node = pytest.mark.parametrize(
    ("node", "mean", "variance"), NODES, ids=[node.op for node, *_ in NODES]
)


def three_runs(runtime, node, **attributes):
    node = Node(node.op, node.inputs, {**node.attributes, **attributes})
    with runtime.load(node.model(0).SerializeToString()) as model:
        return [model.run({})[0].ravel() for _ in range(3)]


def assert_independent(draws):
    """The bound is 8 standard deviations."""
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(len(draws)), atol=8 / np.sqrt(COUNT))


@each_node
def test_runs_and_loads_with_no_seed_are_independent(runtime, node, mean, variance):
    draws = three_runs(runtime, node) + three_runs(runtime, node)
    assert_independent(draws)
    assert np.mean(draws) == pytest.approx(mean, abs=0.03)
    assert np.var(draws) == pytest.approx(variance, rel=0.05)


@pytest.mark.parametrize("node", [node for node, *_ in NODES], ids=lambda node: node.op)
def test_a_seed_gives_one_sequence(runtime, node):
    seeds = (5, 5, 6) if node.op == "Dropout" else (5.0, 5.0, 6.0)
    first, again, other = (three_runs(runtime, node, seed=seed) for seed in seeds)
    np.testing.assert_array_equal(first, again)
    assert_independent(first + other)


def test_each_trip_and_each_call_of_a_function_draws_anew(runtime):
    model = parse(f"""
        g (int64 trips) => (float[?,?] y, float[?] a, float[?] b) {{
            y = Loop (trips, "") <body = b (int64 i, bool c) => (bool more, float[?] drawn) {{
                more = Identity (c)
                drawn = RandomNormal <shape = [{COUNT}], seed = 1.0> ()
            }}>
            a = local.Draw ()
            b = local.Draw ()
        }}
        <domain: "local", opset_import: ["": 21]> Draw () => (y) {{
            y = RandomUniform <shape = [{COUNT}]> ()
        }}""")
    with runtime.load(model) as loaded:
        y, a, b = loaded.run({"trips": i64(4)})
    assert_independent([*y, a, b])
