"""Corners of single operators, where ONNX's errata or ONNX Runtime settle the answer.

Each runs fused and unfused, and with its operands as inputs and as constants.
"""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.compile.test_edge_cases import check, load, parse  # noqa: F401
from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import TroupeError
from tests.ops.nodes import Dice, Node, f32, i64

DICE = Dice(0)


def every_form(runtime, node):
    for fuse, fed in itertools.product([True, False], {0, 1, len(node.inputs)}):
        model = node.model(fed, symbolic=fed == 1).SerializeToString()
        with runtime.load(model, fuse=fuse) as loaded:
            yield loaded.run(node.feeds(fed))


def attention(queries, rest=(), opset=25, **attributes):
    """All scores are equal, so each query gets the mean of the positions that it sees."""
    values = np.arange(4, dtype=np.float32).reshape(1, 1, 4, 1)
    inputs = [np.zeros((1, 1, queries, 1), np.float32), values, values, *rest]
    return Node("Attention", inputs, attributes, opset=opset)


def resize(values, scale, opset=19, **attributes):
    inputs = [f32(values), *[None] * (opset > 10), f32([scale])]
    return Node("Resize", inputs, attributes, opset=opset)


LENGTH_3 = [None, None, None, i64([3])]
STATED = {
    "a causal window": (attention(4, is_causal=1, left_window_size=1), [0, 0.5, 1.5, 2.5]),
    "a window ahead": (attention(4, right_window_size=1), [0.5, 1, 1.5, 1.5]),
    "a window past the keys": (attention(6, left_window_size=0), [1.5, 2, 2.5, 3, 0, 0]),
    "causal over a fixed cache": (attention(1, LENGTH_3, 24, is_causal=1), [1]),
    "more queries than the cache holds": (attention(4, LENGTH_3, is_causal=1), [0, 0, 0.5, 1]),
    "a row of false": (attention(2, [np.bool_([[0] * 4, [0, 1, 0, 1]])], 23), [0, 2]),
    "a row of -inf": (attention(2, [f32([[-np.inf] * 4, [0] * 4])], 23), [0, 1.5]),
    "NaN is not hidden": (attention(2, [f32([[np.nan] * 4, [0] * 4])], 23), [np.nan, 1.5]),
    "align_corners with a scale": (
        resize([1, 2, 3, 4, 5], 0.5, mode="linear", coordinate_transformation_mode="align_corners"),
        [1, 5],
    ),
    "nearest in opset 10": (resize([1, 2, 3, 4], 0.6, 10), [1, 3]),
    "a crop into the other end's padding": (Node("Pad", [f32([1, 2, 3]), i64([-4, 2])], {}), [0]),
    "a probability near 1": (Node("LogSoftmax", [f32([0, -20])], {}), [-np.exp(-20), -20]),
    "tied peaks": (Node("LogSoftmax", [f32([3, 3, -np.inf])], {}), [-np.log(2)] * 2 + [-np.inf]),
}


@pytest.mark.parametrize("case", STATED)
def test_stated_value(runtime, case):
    node, expected = STATED[case]
    for (y,) in every_form(runtime, node):
        np.testing.assert_allclose(y.ravel(), expected, rtol=1e-6)


def microsoft(op, inputs, outputs=1, **attributes):
    return Node(op, inputs, attributes, outputs, 1, "com.microsoft")


def recurrent(op, gates, steps, lengths, direction="forward"):
    sides = 2 if direction == "bidirectional" else 1
    weights = [DICE.floats(sides, 2 * gates, size) for size in (3, 2)]
    states = list(DICE.floats(2 if op == "LSTM" else 1, sides, 2, 2))
    inputs = [DICE.floats(steps, 2, 3), *weights, None, lengths, *states]
    return Node(op, inputs, {"hidden_size": 2, "direction": direction}, 1 + len(states))


def grouped(past):
    cache = DICE.floats(2, 1, past, 16) if past else None
    steps = 1 if past else 3
    total = np.array(past + steps, np.int32)
    heads = [DICE.floats(2, steps, size) for size in (32, 16, 16)]
    ids = i64([[4, 0, 2], [9, 9, 9]])[:, :steps]
    inputs = [*heads, cache, cache, np.int32([total - 1] * 2), total, *DICE.floats(2, 20, 8), ids]
    return microsoft("GroupQueryAttention", inputs, 3, num_heads=2, kv_num_heads=1, do_rotary=1)


VALID_CEIL = {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "VALID", "ceil_mode": 1}
PROJECTION = [DICE.floats(2, 3, 4), DICE.floats(4, 12), DICE.floats(12)]
ROTATION = [i64([[1, 3]]), *DICE.floats(2, 5, 4)]
AS_IN_ONNX_RUNTIME = {
    **{
        op: Node(op, [DICE.floats(1, 2, 6, 6)], VALID_CEIL)
        for op in ("MaxPool", "AveragePool", "LpPool")
    },
    "shrinking and growing in opset 10": Node(
        "Resize", [DICE.floats(1, 1, 3, 10), f32([1, 1, 1.5, 0.35])], {}, opset=10
    ),
    "a crop with a scale": Node(
        "Resize",
        [DICE.floats(1, 1, 7, 5), f32([0, 0, 0.1, 0.2, 1, 1, 0.8, 0.9]), f32([1, 1, 0.5, 1.5])],
        {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"},
    ),
    "one mask for all keys": microsoft(
        "Attention", [*PROJECTION, np.int32([[1], [1]])], num_heads=2
    ),
    "one mask for all": microsoft("Attention", [*PROJECTION, np.int32([[0]])], num_heads=2),
    "a wide rotary cache": microsoft(
        "RotaryEmbedding", [DICE.floats(1, 2, 2, 8), *ROTATION], rotary_embedding_dim=4, num_heads=2
    ),
    "a wide rotary cache, flat": microsoft(
        "RotaryEmbedding", [DICE.floats(1, 2, 16), *ROTATION], rotary_embedding_dim=4, num_heads=2
    ),
    "ids of a first prompt": grouped(0),
    "ids of a later token": grouped(2),
    "LSTM of length 0": recurrent("LSTM", 4, 2, np.int32([0, 2]), "bidirectional"),
    "GRU of length 0": recurrent("GRU", 3, 2, np.int32([1, 0])),
    "RNN of length 0": recurrent("RNN", 1, 2, np.int32([0, 0])),
}


@pytest.mark.parametrize("case", AS_IN_ONNX_RUNTIME)
def test_agrees_with_onnx_runtime(runtime, case):
    node = AS_IN_ONNX_RUNTIME[case]
    expected = reference_session(node.model(20).SerializeToString()).run(None, node.feeds(20))
    for outputs in every_form(runtime, node):
        assert_agree(outputs, expected, 1e-5)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_no_steps_end_as_a_sequence_of_length_0_does(runtime, op, gates):
    for y, *states in every_form(runtime, recurrent(op, gates, 0, None)):
        assert y.shape == (0, 1, 2, 2)
        assert np.array_equal(states, np.zeros((len(states), 1, 2, 2)))


def test_no_steps_still_read_every_attribute(runtime):
    node = recurrent("LSTM", 4, 0, None)
    node.attributes.update(clip=1.0, input_forget=0)
    assert all(len(y) == 0 for y, *_ in every_form(runtime, node))


def test_a_large_average_does_not_drift(runtime):
    x = np.full((1, 1, 512, 520), 0.1, np.float32)
    for (y,) in every_form(runtime, Node("AveragePool", [x], {"kernel_shape": [512, 512]})):
        np.testing.assert_allclose(y, 0.1, rtol=1e-5)


@pytest.mark.parametrize("channels", [3, 20, 700])
def test_pools_of_pixels_with_adjacent_channels(runtime, channels):
    """On the CPU an average is one launch, and long lines go in strips."""
    x = DICE.floats(2, 9, 60, channels)
    for window in (
        "AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>",
        "AveragePool<kernel_shape = [3, 5], pads = [1, 2, 1, 2], count_include_pad = 1>",
        "AveragePool<kernel_shape = [5, 5], pads = [2, 2, 2, 2], strides = [2, 2]>",
        "AveragePool<kernel_shape = [2, 2], strides = [3, 3]>",
        "AveragePool<kernel_shape = [3, 2], pads = [1, 1, 1, 1], strides = [1, 3]>",
        "MaxPool<kernel_shape = [5, 5], pads = [2, 2, 2, 2], strides = [2, 2]>",
    ):
        model = parse(f"""(float[2, 9, 60, {channels}] x) => (float[?, ?, ?, ?] y) {{
            planes = Transpose<perm = [0, 3, 1, 2]>(x)  pooled = {window}(planes)
            y = Transpose<perm = [0, 2, 3, 1]>(pooled) }}""").SerializeToString()
        with runtime.load(model) as loaded:
            (y,) = loaded.run({"x": x})
        (expected,) = reference_session(model).run(None, {"x": x})
        np.testing.assert_allclose(y, expected, atol=2e-6, err_msg=window)


def test_an_epsilon_cast_to_float16_still_prevents_nan(check):  # noqa: F811
    text = """(float16[2] x, float tiny) => (float16[2] y) {
        epsilon = CastLike(tiny, x)  sum = Add(x, epsilon)  y = Div(x, sum) }"""
    check(text, {"x": np.float16([0, 2]), "tiny": f32(1e-12)}, np.float16([0, 1]))


def test_a_product_of_several_inputs_sizes_wraps_too(load):  # noqa: F811
    text = """(float[a] x, float[b] y, float[c] z) => (int64[1] size)
        <int64[1] k = {65536}, int64[1] most = {1000}> {
        p = Shape(x)  q = Shape(y)  r = Shape(z)  pq = Mul(p, q)  all = Mul(pq, r)
        big = Mul(all, k)  rest = Mod(big, most)
        filled = ConstantOfShape(rest)  size = Shape(filled) }"""
    with load(parse(text).SerializeToString()) as loaded:
        inputs = {name: np.zeros(100000 + i, np.float32) for i, name in enumerate("xyz")}
        assert loaded.run(inputs) == [i64([100000]) * 100001 * 100002 * 65536 % 1000]


def test_unpooling_returns_each_maximum_to_its_place(check):  # noqa: F811
    text = """(float[1, 2, 5, 5] x) => (float[1, 2, 5, 5] y) {
        most, places = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  shape = Shape(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(most, places, shape) }"""
    x = np.arange(50, dtype=np.float32).reshape(1, 2, 5, 5)
    expected = np.zeros_like(x)
    expected[..., 1:4:2, 1:4:2] = x[..., 1:4:2, 1:4:2]
    check(text, {"x": x}, expected)


def test_an_average_with_no_agreed_answer_is_refused(runtime):
    window = {"kernel_shape": [3], "strides": [2], "dilations": [2]}
    node = Node(
        "AveragePool", [DICE.floats(1, 1, 6)], {**window, "ceil_mode": 1, "count_include_pad": 1}
    )
    with pytest.raises(TroupeError, match="disagree"):
        runtime.load(node.model(1).SerializeToString())


@pytest.mark.parametrize("length", [16, 90, 400, 2 * 67])
def test_real_bins_have_no_imaginary_part(runtime, length):
    inputs = [DICE.floats(1, 3 * length, 1), i64(length // 2), None, i64(length)]
    for (y,) in every_form(runtime, Node("STFT", inputs, {})):
        assert not y[:, :, [0, -1], 1].view(np.uint32).any()
        assert y[:, :, 1:-1, 1].all()


def test_for_with_a_break(check):  # noqa: F811
    text = """(int64 trips, float x) => (float y) <float one = {1}, float three = {3}> {
        y = Loop(trips, , x) <body = body (int64 i, bool c, float a) => (bool goes, float b) {
            b = Add(a, one)  goes = Less(b, three) }> }"""
    check(text, {"trips": i64(10), "x": f32(0)}, f32(3))


@pytest.mark.parametrize(("element", "shape"), [("Shape(x)", (0, 1)), ("SequenceAt(a, i)", (0,))])
def test_an_unrolled_loop_of_no_trips(check, element, shape):  # noqa: F811
    text = f"""(int64 trips, int64[2] x) => (int64[] y) {{
        none = SequenceEmpty<dtype = 7>()
        last, y = Loop(trips, , none) <body =
            body (int64 i, bool c, seq(int64[2]) a) => (bool d, seq(int64[2]) b, int64[] e) {{
            d = Identity(c)  e = {element}
            first = Sub(i, i)  b = SequenceInsert(a, x, first) }}> }}"""
    check(text, {"trips": i64(0), "x": i64([1, 2])}, np.zeros(shape, np.int64))


@pytest.mark.parametrize("imports", itertools.permutations([("", 13), ("ai.onnx", 11)]))
def test_a_domain_imported_twice_has_the_higher_version(load, imports):  # noqa: F811
    model = parse("(float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }")
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*each) for each in imports)
    with load(onnx.ModelProto.SerializeToString(model)) as loaded:
        assert (loaded.run({"x": np.zeros((1, 2, 2), np.float32)})[0] == 0.5).all()


SIZES = "(float[n] x, float[m] z) => (int64[1] y)"


def test_large_terms_of_a_size_cancel_exactly(load):  # noqa: F811
    text = f"""{SIZES} {{ a = Shape(x)  b = Shape(z)  d = Sub(a, b)  s = Mul(d, d)  q = Mul(s, s)
        filled = ConstantOfShape(q)  y = Shape(filled) }}"""
    with load(parse(text).SerializeToString()) as loaded:
        (y,) = loaded.run({"x": np.zeros(100_003, np.float32), "z": np.zeros(100_000, np.float32)})
    assert y == 81


def test_a_size_that_overflows_wraps_as_a_tensor_does(load):  # noqa: F811
    text = f"""{SIZES} <int64[1] k = {{1000000007}}, int64[1] most = {{11}}> {{
        a = Shape(x)  b = Mul(a, k)  c = Mul(b, k)  d = Mul(c, k)  e = Mod(d, most)
        filled = ConstantOfShape(e)  y = Shape(filled) }}"""
    with load(parse(text).SerializeToString()) as loaded:
        for n in 0, 1, 5, 77:
            (y,) = loaded.run({"x": np.zeros(n, np.float32), "z": np.zeros(1, np.float32)})
            assert y == i64([n]) * 1000000007 * 1000000007 * 1000000007 % 11
