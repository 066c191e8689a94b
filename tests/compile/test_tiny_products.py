"""A product within one vector takes a way of its own, which must not change its rows' bits."""

import numpy as np
import onnx
import pytest


@pytest.mark.parametrize(("rows", "depth", "columns"), [(4, 4, 4), (5, 3, 3), (2, 8, 5), (1, 7, 8)])
def test_rows_have_the_bits_that_they_have_among_many(runtime, rows, depth, columns):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        case (float[n,{depth}] x) => (float[n,{columns}] y) {{
            product = MatMul(x, weights)  scaled = Mul(product, scales)  y = Tanh(scaled)
        }}""")
    random = np.random.default_rng(1)
    for name, shape in (("weights", (depth, columns)), ("scales", columns)):
        values = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    x = random.standard_normal((100, depth), np.float32)
    x[rows] = 1e-39
    with runtime.load(model.SerializeToString()) as loaded:
        among_many = loaded.run({"x": x})[0]
        for first in (0, rows):
            alone = loaded.run({"x": x[first : first + rows]})[0]
            assert alone.tobytes() == among_many[first : first + rows].tobytes()
