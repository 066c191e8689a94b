"""Scopes, functions, branches of different rank, and what lowering says about a wrong node."""

import json

import numpy as np
import pytest
from onnx import parser

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import TroupeError
from tests.ops.nodes import Dice, Node, f32, i64

HEADER = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'
LOCAL = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def parse(text):
    return parser.parse_model(HEADER + text).SerializeToString()


def run(runtime, model, **feeds):
    with runtime.load(model) as loaded:
        return loaded.run(feeds)


def run_node(runtime, node, fed=1):
    return run(runtime, node.model(fed).SerializeToString(), **node.feeds(fed))


def test_functions_pass_on_attributes_defaults_and_missing_inputs(runtime):
    model = parse(f"""
        g (float[N] x) => (float[N] a, float[N] b) {{
            a = local.Outer <slope = 0.5> (x)
            b = local.Outer (x)
        }}
        {LOCAL} Outer <slope> (x, low) => (y) {{
            t = local.Inner <alpha: float = @slope> (x)
            y = Clip (t, low)
        }}
        {LOCAL} Inner <alpha: float = 0.25> (x) => (y) {{
            y = LeakyRelu <alpha: float = @alpha> (x)
        }}""")
    assert_agree(run(runtime, model, x=f32([-4, 1])), [f32([-2, 1]), f32([-1, 1])])


def test_an_optional_input_may_be_left_out(runtime):
    model = parse("g (optional(float[2]) x) => (bool has) { has = OptionalHasElement (x) }")
    assert run(runtime, model, x=f32([1, 2])) == [True]
    assert run(runtime, model) == [False]


def test_a_recursive_function_is_an_error(runtime):
    model = parse(f"""
        g (float[2] x) => (float[2] y) {{ y = local.F (x) }}
        {LOCAL} F (x) => (y) {{ y = local.F (x) }}""")
    with pytest.raises(TroupeError, match="calls itself"):
        run(runtime, model, x=f32([1, 2]))


@pytest.mark.parametrize("x", [[[1, 2]], [[-1, 2]], [[-3, -4]]])
def test_later_nodes_can_read_a_result_whose_rank_the_data_chooses(runtime, x):
    model = parse("""
        g (float[1, 2] x) => (int64[?] shape, float[?] y) <float zero = {0}, int64[1] flat = {-1}> {
            low = ReduceMin <keepdims = 0> (x)
            high = ReduceMax <keepdims = 0> (x)
            all = Greater (low, zero)
            some = Greater (high, zero)
            t = If (some) <
                then_branch = a () => (u) { u = If (all) <
                    then_branch = b () => (v) { v = Squeeze (x) },
                    else_branch = c () => (w) { w = Neg (x) }> },
                else_branch = d () => (z) { z = ReduceSum <keepdims = 0> (x) }>
            shape = Shape (t)
            y = Reshape (t, flat)
        }""")
    assert_agree(run(runtime, model, x=f32(x)), reference_session(model).run(None, {"x": f32(x)}))


def conv_then_normalization(scale, outputs):
    return parse(f"""
        g (float[1, 2, 4] x) => ({outputs})
            <float[2, 2, 2] w = {{1, 2, 3, 4, -5, 6, 7, 8}}, float[2] b = {{1, -1}},
             float[2] s = {{2, {scale}}}, float[2] m = {{0.5, 3}}, float[2] v = {{4, 9}}> {{
            c = Conv (x, w, b)
            y = BatchNormalization (c, s, b, m, v)
        }}""")


@pytest.mark.parametrize("outputs", ["y", "y, c"])
def test_batch_normalization_after_a_convolution(runtime, outputs):
    model, x = conv_then_normalization(-3, outputs), Dice(0).floats(1, 2, 4)
    assert_agree(run(runtime, model, x=x), reference_session(model).run(None, {"x": x}))


def test_an_infinite_scale_is_not_folded_into_weights_of_both_signs(runtime):
    (y,) = run(runtime, conv_then_normalization("inf", "y"), x=np.ones((1, 2, 4), "f4"))
    assert np.isposinf(y[0, 1]).all()


@pytest.mark.parametrize(
    ("pads", "value", "mode", "is_absorbed"),
    [
        ("0, 0, 4, 0, 0, 0, 1, 5", 0, "constant", True),
        ("0, 0, 1, 0, 0, 0, 1, 2", 3, "constant", False),
        ("0, 0, 1, 0, 0, 0, 1, 2", 0, "reflect", False),
        ("0, 0, -1, 0, 0, 0, 1, 2", 0, "constant", False),
        ("1, 0, 1, 0, 0, 0, 1, 2", 0, "constant", False),
    ],
)
def test_a_convolution_absorbs_only_zero_padding(
    runtime, troupe, tmp_path, pads, value, mode, is_absorbed
):
    model = parse(f"""
        g (float[1, 1, 4, 5] x) => (y) <float[2, 1, 2, 2] w = {{1, 2, 3, 4, -5, 6, 7, 8}},
                                        int64[8] pads = {{{pads}}}, float v = {{{value}}}> {{
            p = Pad <mode = "{mode}"> (x, pads, v)
            y = Conv <pads = [1, 0, 0, 1]> (p, w)
        }}""")
    x = Dice(0).floats(1, 1, 4, 5)
    assert_agree(run(runtime, model, x=x), reference_session(model).run(None, {"x": x}))
    (tmp_path / "m.onnx").write_bytes(model)
    kernels = json.loads(troupe("inspect", "--json", tmp_path / "m.onnx").stdout)["kernels"]
    assert (kernels <= 2) == is_absorbed


def test_inspect_names_every_missing_operator(troupe, tmp_path):
    (tmp_path / "m.onnx").write_bytes(
        parse(f"""
        g (float[2] x) => (y) {{ t = Frobnicate (x)  y = local.F (t) }}
        {LOCAL} F (x) => (y) {{ y = local.Twiddle (x) }}
        {LOCAL} Unused (x) => (y) {{ y = local.Never (x) }}""")
    )
    result = troupe("inspect", tmp_path / "m.onnx")
    said = result.stdout + result.stderr
    assert "Frobnicate" in said and "Twiddle" in said and "Never" not in said


X = np.zeros((1, 2, 3), np.float32)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Softmax", [X], {"axis": 3}), "axis 3 is out of range for rank 3"),
        (Node("Softmax", [X], {"axis": "last"}), "'axis' must hold integers"),
        (Node("Transpose", [X], {"perm": [0, 1, 1]}), "axis 1 is named twice"),
        (Node("Add", [X], {}), "input 1 is missing"),
        (Node("Relu", [X, X], {}), "at most 1 inputs"),
        (Node("Gelu", [X], {}, opset=19), "needs opset 20"),
        (Node("Sqrt", [i64([4])], {}), "input 0 is int64"),
        (Node("Pad", [X, i64([0] * 6)], {"mode": "mirror"}), "not one of: constant, reflect"),
        (Node("Reshape", [X, i64([-1, -1])], {}), "more than one -1"),
        (Node("Slice", [X, i64([0]), i64([1]), i64([0]), i64([0])], {}), "step is 0"),
        (Node("Split", [X, i64([1, 1])], {"axis": 2}, 2), "add up to 2"),
        (Node("MaxPool", [X], {"kernel_shape": [2], "strides": [0]}), "'strides' must be from 1"),
        (Node("MaxPool", [X], {"kernel_shape": [4]}), "too small for a window"),
        (Node("TopK", [X, i64([4])], {}, 2), "top 4 of 3"),
        (Node("Einsum", [X], {"equation": "ij->i"}), "does not fit rank 3"),
        (Node("Cast", [X], {"to": 14}), "not supported"),
    ],
    ids=lambda value: value.op if isinstance(value, Node) else "",
)
def test_a_wrong_node_is_explained(runtime, node, message):
    with pytest.raises(TroupeError, match=message):
        run_node(runtime, node)


@pytest.mark.parametrize(
    ("op", "attributes", "mean", "deviation"),
    [
        ("RandomUniformLike", {"low": -1.0, "high": 5.0}, 2, 3**0.5),
        ("RandomNormalLike", {"mean": 4.0, "scale": 2.0}, 4, 2),
        ("Bernoulli", {}, 0.2, 0.4),
    ],
)
def test_random_draws_follow_their_distribution_and_seed(runtime, op, attributes, mean, deviation):
    x = np.full(40_000, 0.2, np.float32)
    first, again, other = (
        run_node(runtime, Node(op, [x], {**attributes, "seed": seed}))[0]
        for seed in (1.0, 1.0, 2.0)
    )
    assert first.mean() == pytest.approx(mean, abs=0.03 * deviation)
    assert first.std() == pytest.approx(deviation, rel=0.03)
    assert (first == again).all()
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.03


def test_dropout_in_training_drops_its_share_and_rescales_the_rest(runtime):
    inputs = [np.ones(40_000, "f4"), f32(0.75), np.array(True)]
    y, kept = run_node(runtime, Node("Dropout", inputs, {}, 2))
    assert kept.mean() == pytest.approx(0.25, abs=0.01)
    assert (y == 4 * kept).all()


def test_multinomial_draws_classes_by_their_probabilities(runtime):
    node = Node("Multinomial", [np.log(f32([[1, 6, 3]]))], {"sample_size": 20_000})
    counts = np.bincount(run_node(runtime, node)[0][0])
    assert counts / 20_000 == pytest.approx([0.1, 0.6, 0.3], abs=0.015)
