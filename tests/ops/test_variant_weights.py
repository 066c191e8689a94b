"""A variant that knows more sizes must make do with the weights that were kept at load."""

import numpy as np
import onnx
import pytest

from tests.models.reference import assert_agree, reference_session

BODIES = {
    "product": "h = MatMul(x, w)",
    "siblings": "p = MatMul(x, w)  q = MatMul(x, v)  h = Add(p, q)",
    "chain": "p = MatMul(x, w)  q = Relu(p)  h = MatMul(q, v)",
    "folded weight": "t = Transpose(w)  e = Exp(t)  h = MatMul(x, e)",
    "weight on the left": "t = Transpose(x)  p = MatMul(w, t)  h = Transpose(p)",
    "ones of its shape": """s = Shape(x)  ones = ConstantOfShape <value = float[1] {1}> (s)
        h = MatMul(ones, w)""",
    "rows of a table": """n = Shape <end = 1> (x)  zero = Sub(n, n)  rows = Slice(w, zero, n)
        h = MatMul(rows, v)""",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_size_that_turns_out_to_be_1(runtime, body):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        case (float[n, 256] x, float[m, 256] b) => (float[?, ?] y)
            {{ sum = Add(x, b)  {body}  y = Add(h, sum) }}""")
    random = np.random.default_rng(0)
    for name in "wv":
        weight = random.standard_normal((256, 256), np.float32) / 8
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    session = reference_session(model.SerializeToString())
    with runtime.load(model.SerializeToString()) as loaded:
        for n, m in [(3, 3), (1, 5), (5, 1), (1, 0)]:
            x, b = (random.standard_normal((rows, 256), np.float32) for rows in (n, m))
            assert_agree(loaded.run({"x": x, "b": b}), session.run(None, {"x": x, "b": b}))
