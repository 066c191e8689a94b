"""A decoder's layer as PyTorch's exporters write it: shared key heads, and the last position."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import TroupeError
from tests.plugins.devices import launches, parse
from tests.python.decoders import CASES, troupe

LAYER = """
    <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    g (float[B, S, 32] x, float[B, 1, S, t] mask, float[B, 2, p, 8] k0, float[B, 2, p, 8] v0)
        => (float[B, 2, t, 8] k, float[B, S, 40] logits, float[B, 2, t, 8] v)
        <int64[4] heads = {0, 0, -1, 8}, int64[1] two = {2}, int64[5] thrice = {1, 1, 3, 1, 1},
         int64[4] six = {0, 6, -1, 8}, int64[3] flat = {0, 0, 48}, float root = {0.6}> {
        q1 = MatMul(x, wq) q2 = Reshape(q1, heads) q3 = Transpose<perm = [0, 2, 1, 3]>(q2)
        k1 = MatMul(x, wk) k2 = Reshape(k1, heads) k3 = Transpose<perm = [0, 2, 1, 3]>(k2)
        v1 = MatMul(x, wv) v2 = Reshape(v1, heads) v3 = Transpose<perm = [0, 2, 1, 3]>(v2)
        k = Concat<axis = 2>(k0, k3) v = Concat<axis = 2>(v0, v3)
        k4 = Unsqueeze(k, two) k5 = Expand(k4, thrice) k6 = Reshape(k5, six)
        v4 = Unsqueeze(v, two) v5 = Expand(v4, thrice) v6 = Reshape(v5, six)
        k7 = Transpose<perm = [0, 1, 3, 2]>(k6) k8 = Mul(k7, root) q4 = Mul(q3, root)
        s1 = MatMul(q4, k8) s2 = Add(s1, mask) s3 = Softmax<axis = -1>(s2) a1 = MatMul(s3, v6)
        a2 = Transpose<perm = [0, 2, 1, 3]>(a1) a3 = Reshape(a2, flat) a4 = MatMul(a3, wo)
        h1 = Add(x, a4) h2 = LayerNormalization(h1, gain) h3 = MatMul(h2, wu)
        gate, up = Split<axis = -1, num_outputs = 2>(h3) h4 = Sigmoid(gate) h5 = Mul(h4, up)
        h6 = Add(h1, h5)
        logits = com.microsoft.MatMulNBits<K = 32, N = 40, bits = 4, block_size = 32>(h6, codes, sc)
    }"""
WEIGHTS = {"wq": (32, 48), "wk": (32, 16), "wv": (32, 16), "wo": (48, 32), "wu": (32, 64)}


def layer(batch="B", steps="S"):
    text = LAYER.replace("[B,", f"[{batch},").replace(" S,", f" {steps},")
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    shapes = WEIGHTS | {"gain": 32, "sc": 40}
    arrays = {name: random.standard_normal(shape, np.float32) / 5 for name, shape in shapes.items()}
    arrays["codes"] = random.integers(0, 256, (40, 1, 16), np.uint8)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    return model.SerializeToString()


def feeds(batch, steps, past):
    random = np.random.default_rng(1)
    shapes = {"x": (batch, steps, 32), "mask": (batch, 1, steps, past + steps)}
    shapes |= dict.fromkeys(["k0", "v0"], (batch, 2, past, 8))
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def test_shared_heads_are_not_copied():
    found = launches(layer())
    (attention,) = (each for each in found if each["method"] == "attention")
    assert attention["shape"] == "[B, 2, 3, S, 8]"
    assert not [each for each in found if {"k6", "k8", "v6"} & set(each["nodes"])]


@pytest.mark.parametrize("name", ["standard", "grouped"])
def test_a_float16_cache_is_joined_and_read_in_16_bits(name):
    model = onnx.load_from_string(CASES[name].graph)
    for port in (*model.graph.input, *model.graph.output):
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    shapes = [each["shape"] for each in launches(model.SerializeToString())]
    # The past keys and values are copied once each, and no pass goes over the joined ones.
    assert [shape for shape in shapes if "past" in shape] == ["[batch, 2, past, 64]"] * 2


def test_the_last_position_leaves_whole_only_what_the_keys_and_values_need():
    products = [
        each["shape"]
        for each in launches(layer(), "--last-position")
        if each["primitive"] == "matmul"
    ]
    assert products[-4:] == ["[B, 2, 3, 1, 8]", "[B, 1, 32]", "[B, 1, 64]", "[B, 1, 40]"]


@pytest.mark.parametrize("last_position", [False, True])
@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize(("batch", "steps", "past"), [(1, 1, 70), (2, 8, 0), (2, 2, 3), (3, 32, 5)])
def test_agrees_with_the_reference(runtime, batch, steps, past, is_fixed, last_position):
    model, fed = layer(batch, steps) if is_fixed else layer(), feeds(batch, steps, past)
    expected = reference_session(model).run(None, fed)
    if last_position:
        expected[1] = expected[1][:, -1:]
    with runtime.load(model, last_position=last_position) as loaded:
        assert_agree(loaded.run(fed), expected)


def test_a_fast_state_halves_a_cache_that_is_repeated_and_scaled():
    model = troupe.Model(layer(), precision="fast")
    state, fed = model.new_state({"k": "k0", "v": "v0"}), feeds(2, 5, 3)
    model.run(fed, state)
    for value in state.values.values():
        np.testing.assert_array_equal(value, np.float16(value))
    step = {name: feeds(2, 1, 8)[name] for name in ("x", "mask")}
    expected = reference_session(layer()).run(["logits"], step | dict(state.values))[0]
    error = model.run(step, state)["logits"] - expected
    assert np.linalg.norm(error) < 4e-3 * np.linalg.norm(expected)


def test_positions_that_are_mixed_stay_whole(runtime):
    model = parse(
        "(float[s, 3] x) => (float[s, 3] y) { e = Exp(x) p = Softmax<axis = 0>(e) y = Neg(p) }"
    )
    x = np.float32(np.arange(12).reshape(4, 3)) / 9
    with runtime.load(model, last_position=True) as loaded:
        assert_agree(loaded.run({"x": x}), [reference_session(model).run(None, {"x": x})[0][-1:]])
        with pytest.raises(TroupeError, match="has no last position"):
            loaded.run({"x": x[:0]})


def test_an_output_with_no_positions_is_refused(runtime):
    with pytest.raises(TroupeError, match="last_position needs"):
        runtime.load(parse("(float[3] x) => (float[3] y) { y = Exp(x) }"), last_position=True)
