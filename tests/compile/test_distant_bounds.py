"""Exporters write "to the start" as some huge negative number, which must not overflow a size."""

import numpy as np
import pytest

from tests.plugins.devices import parse


@pytest.mark.parametrize("end", [-(10**5), -(10**9), -(2**31) + 1, -(2**31), -(2**63) + 1])
@pytest.mark.parametrize("step", [-1, -2])
def test_flipping_two_free_axes(runtime, end, step):
    graph = parse(f"""(float[a, b, c, d] x) => (float[p, q, r, s] y)
        <int64[2] starts = {{-1, -1}}, int64[2] ends = {{{end}, {end}}},
         int64[2] axes = {{1, 2}}, int64[2] steps = {{{step}, -1}}> {{
        flipped = Slice(x, starts, ends, axes, steps)    y = Neg(flipped) }}""")
    x = np.random.default_rng(0).random((33, 9, 7, 16), np.float32)
    with runtime.load(graph) as model:
        (y,) = model.run({"x": x})
    np.testing.assert_array_equal(y, -x[:, ::step, ::-1])
