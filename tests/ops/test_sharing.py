"""Constants and launches are shared only where their results are the same."""

import numpy as np
import onnx

from tests.ops.nodes import Dice, i64


def load(runtime, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return runtime.load(model.SerializeToString())


def test_equal_bytes_of_different_types_stay_apart(runtime):
    reals = Dice(0).floats(8, 8)
    text = """case () => (double[8,8] y, double[8,8] z) {
        y = Cast<to = 11>(reals)
        z = Cast<to = 11>(integers)
    }"""
    with load(runtime, text, reals=reals, integers=reals.view(np.int32)) as model:
        y, z = model.run({})
    np.testing.assert_array_equal(y, reals)
    np.testing.assert_array_equal(z, reals.view(np.int32))


def test_variants_fold_one_weight_with_their_own_small_constants(runtime):
    d = Dice(1)
    weight, a, b = d.floats(40, 16), d.floats(16), d.floats(16)
    text = """case (int64 choice) => (float[40,16] y) {
        taken = Cast<to = 9>(choice)
        factor = If(taken) <
            then_branch = one () => (float[16] out) { out = Neg(a) },
            else_branch = other () => (float[16] out) { out = Neg(b) }>
        y = Mul(weight, factor)
    }"""
    with load(runtime, text, weight=weight, a=a, b=b) as model:
        for choice in (1, 0, 1):
            (y,) = model.run({"choice": i64(choice)})
            np.testing.assert_array_equal(y, weight * -(a if choice else b))
