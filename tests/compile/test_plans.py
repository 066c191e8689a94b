"""What plans come to, where the results alone would not show it."""

import json

import numpy as np
import onnx
import pytest

from tests.compile.test_edge_cases import assert_outputs, parse
from tests.models.troupe import TroupeError

RANDOM = np.random.default_rng(0)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        onnx.save(parse(text), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def test_both_halves_of_a_rotation_are_one_launch(troupe, runtime, saved):
    path = saved("""(float[n, 40] x, float[40] cos, float[40] sin) => (float[n, 40] y) {
        low, high = Split<axis = 1>(x)    minus = Neg(high)    turned = Concat<axis = 1>(minus, low)
        along = Mul(x, cos)    across = Mul(turned, sin)    y = Add(along, across) }""")
    assert json.loads(troupe("inspect", path, "--json").stdout)["kernels"] == 1
    cos, sin = RANDOM.random((2, 40), np.float32)
    with runtime.load(path) as model:
        for n in (0, 1, 9, 300):
            x = RANDOM.random((n, 40), np.float32)
            wanted = x * cos + np.hstack([-x[:, 20:], x[:, :20]]) * sin
            assert_outputs(model.run({"x": x, "cos": cos, "sin": sin}), [wanted], 1e-6)


def test_an_untaken_branch_takes_no_memory(troupe, saved, tmp_path):
    path = saved("""(float[2000, 1] x) => (float[1, 1] y) <float zero = {0}> {
        total = ReduceSum(x)    taken = Greater(total, zero)
        y = If(taken) <
            then_branch = large () => (float[1, 1] z) {
                turned = Transpose(x)    square = MatMul(x, turned)    product = MatMul(square, x)
                z = ReduceSum(product) },
            else_branch = small () => (float[1, 1] z) { z = Neg(total) }> }""")

    def run(value, limit):
        np.save(tmp_path / "x.npy", np.full((2000, 1), value, np.float32))
        files = ["-i", f"x={tmp_path / 'x.npy'}", "-o", tmp_path]
        return troupe("run", path, *files, "--memory-limit", limit).returncode

    assert (run(-1, "2M"), run(1, "2M"), run(1, "32M")) == (0, 1, 0)
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), [[2000**2]])


def test_a_long_chain_of_broadcasts_between_sizes_from_data(runtime):
    links = 60
    chain = "".join(
        f"""bound{i} = Constant<value = float {{{i % 2 * 8}}}>()
        name{i} = Constant<value = float {{{i}}}>()
        moved{i} = Add(x, name{i})    back{i} = Sub(moved{i}, name{i})
        over{i} = Greater(back{i}, bound{i})    kept{i} = Compress(x, over{i})
        sum{i + 1} = Add(sum{i}, kept{i})\n"""
        for i in range(links)
    )
    text = f"(float[4] x, float[1] sum0) => (float[n] sum{links}) {{ {chain} }}"
    with runtime.load(parse(text).SerializeToString()) as model:
        for x in np.float32([[1, 2, 9, 0], [9, 0, 10, 11], [0, 0, 9, 0]]):
            wanted = (x[x > 0] + x[x > 8]) * np.float32(links / 2)
            assert_outputs(model.run({"x": x, "sum0": np.float32([0])}), [wanted])
        with pytest.raises(TroupeError, match="do not broadcast"):
            model.run({"x": np.float32([1, 9, 10, 0]), "sum0": np.float32([0])})
