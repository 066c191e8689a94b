"""GroupQueryAttention as ONNX Runtime's model builder writes it, with lengths from a mask."""

import numpy as np
import onnx.parser
import pytest

from tests.models.reference import reference_session
from tests.plugins.devices import launches

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    g (float[b, s, 128] x, int64[b, t] mask, float[b, 2, p, 16] k, float[b, 2, p, 16] v,
       float[20, 8] cos, float[20, 8] sin) => (float[b, s, 64] y, float[b, 2, n, 16] k2,
       float[b, 2, n, 16] v2) <int64[1] one = {1}, int64 second = {1}> {
        count = ReduceSum<keepdims = 0>(mask, one)
        wide = Sub(count, one)
        last = Cast<to = 6>(wide)
        shape = Shape(mask)
        length = Gather(shape, second)
        total = Cast<to = 6>(length)
        y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2,
            do_rotary = 1>(x, "", "", k, v, last, total, cos, sin)
    }""").SerializeToString()


def test_the_ordinary_case_only_appends():
    found = launches(MODEL)
    assert {launch["primitive"] for launch in found} == {"area", "matmul"}
    assert [launch["method"] for launch in found].count("attention") == 1


@pytest.mark.parametrize(
    ("steps", "past", "total", "lengths"),
    [
        pytest.param(5, 0, 5, [5, 5], id="prompt"),
        pytest.param(1, 6, 7, [7, 7], id="token"),
        pytest.param(3, 4, 7, [7], id="second-prompt"),
        pytest.param(5, 0, 5, [5, 3], id="padded-prompt"),
        pytest.param(1, 6, 7, [7, 4], id="padded-token"),
        pytest.param(1, 6, 7, [4], id="one-padded-token"),
        pytest.param(1, 12, 7, [7, 7], id="spare-room"),
    ],
)
def test_agrees_with_the_reference(runtime, steps, past, total, lengths):
    random, batch = np.random.default_rng(0), len(lengths)
    shapes = {"x": (batch, steps, 128), "cos": (20, 8), "sin": (20, 8)}
    shapes |= dict.fromkeys("kv", (batch, 2, past, 16))
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    feeds["mask"] = np.int64(np.arange(total) < np.array(lengths)[:, None])
    expected = reference_session(MODEL).run(None, feeds)
    with runtime.load(MODEL) as loaded:
        got = loaded.run(feeds)
    for i, length in enumerate(lengths):
        np.testing.assert_allclose(got[0][i, :length], expected[0][i, :length], atol=2e-5)
        for mine, theirs in zip(got[1:], expected[1:], strict=True):
            np.testing.assert_allclose(mine[i, :, :length], theirs[i, :, :length], atol=2e-6)
