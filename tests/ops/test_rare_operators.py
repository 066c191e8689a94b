"""Operators that ONNX's own cases do not reach, mostly since theirs pass sequences in or out."""

import numpy as np
import pytest

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import TroupeError
from tests.plugins.devices import parse

X = np.random.default_rng(0).standard_normal((3, 2, 4), np.float32)
ROWS = "rows = SplitToSequence <keepdims = 0> (x)"
STACK = "y = ConcatFromSequence <axis = 0, new_axis = 1> (result)"


def model_of(nodes):
    constants = """float zero = {0}, int64[1] at = {0}, int64[1] one = {1},
        float[1, 2, 2] r = {0.5, -1, 0.25, 1}"""
    return parse(f"(float[3, 2, 4] x) => (float[] y) <{constants}> {{ {nodes} }}")


@pytest.mark.parametrize("x", [X, -X], ids=["x", "-x"])
@pytest.mark.parametrize(
    "nodes",
    [
        f"""{ROWS} sum = ReduceSum <keepdims = 0> (x)
        result = SequenceMap <body = each (float[2, 4] a, float[2, 4] b, float c) => (float[2, 4] d)
            {{ square = Mul(a, b)  d = Add(square, c) }}> (rows, rows, sum) {STACK}""",
        f"""{ROWS} sum = ReduceSum <keepdims = 0> (x)  positive = Greater(sum, zero)
        result = If <then_branch = yes () => (seq(float) a) {{ a = Identity(rows) }},
            else_branch = no () => (seq(float) b)
                {{ e = Exp(x)  b = SplitToSequence <keepdims = 0> (e) }}> (positive) {STACK}""",
        "y = GlobalLpPool <p = 3> (x)",
        """w = Slice(x, at, one, at)
        y = RNN <hidden_size = 2, activations = ["ThresholdedRelu"], activation_alpha = [0.25]>
            (x, w, r)""",
        """w = Slice(x, at, one, at)
        y = RNN <hidden_size = 2, activations = ["Affine"], activation_alpha = [0.25],
            activation_beta = [2.0]> (x, w, r)""",
    ],
    ids=["map", "branch", "lp-pool", "threshold", "affine"],
)
def test_agrees_with_the_reference(runtime, nodes, x):
    model = model_of(nodes)
    with runtime.load(model) as loaded:
        assert_agree(loaded.run({"x": x}), reference_session(model).run(None, {"x": x}))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = SequenceLength(x)", "must be a sequence"),
        ("n = Shape(x)  result = SequenceConstruct(x, n)" + STACK, "tensors of one type"),
        ("result = SequenceEmpty()" + STACK, "the sequence is empty"),
        ("list = SequenceConstruct(x)  y = SequenceAt(list, one)", "outside a sequence"),
        (
            """sum = ReduceSum <keepdims = 0> (x)  positive = Greater(sum, zero)
            result = If <then_branch = yes () => (seq(float) a) { a = SequenceConstruct(x) },
                else_branch = no () => (seq(float) b) { b = SequenceConstruct(sum) }> (positive)"""
            + STACK,
            "sequences of the same ranks",
        ),
    ],
)
def test_a_wrong_use_of_a_sequence_is_named(runtime, nodes, words):
    with pytest.raises(TroupeError, match=words):
        runtime.load(model_of(nodes))
