"""What plans come to, where the results alone would not show it."""

import json

import numpy as np
import onnx
import pytest

from tests.compile.test_edge_cases import assert_outputs, parse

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
