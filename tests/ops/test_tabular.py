"""The corners of ai.onnx.ml that exporters' models seldom reach."""

import itertools
import operator
import time

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import Call, TroupeError
from tests.ops.nodes import Dice, Node, f32
from tests.ops.test_sweep import run_node

TESTS = {
    "LEQ": operator.le,
    "LT": operator.lt,
    "GTE": operator.ge,
    "GT": operator.gt,
    "EQ": operator.eq,
    "NEQ": operator.ne,
}
EDGES = [-np.inf, -1e300, -1.0, -1e-320, -0.0, 0.0, 1e-45, 0.1, 1, 1 + 1e-12, 1e300, np.inf, np.nan]


def ml(op, x, outputs=1, opset=3, **attributes):
    return Node(op, x if isinstance(x, list) else [x], attributes, outputs, opset, "ai.onnx.ml")


def stumps(x, splits):
    """Target i is 1 where split i, a (mode, threshold, missing is true), holds."""
    modes, thresholds, missing = zip(*splits, strict=True)
    count = len(splits)
    return ml(
        "TreeEnsembleRegressor",
        x,
        n_targets=count,
        nodes_treeids=np.repeat(range(count), 3).tolist(),
        nodes_nodeids=[7, 2, 5] * count,
        nodes_featureids=[0] * 3 * count,
        nodes_modes=[name for mode in modes for name in (f"BRANCH_{mode}", "LEAF", "LEAF")],
        nodes_values_as_tensor=numpy_helper.from_array(np.repeat(np.float64(thresholds), 3)),
        nodes_missing_value_tracks_true=np.repeat(missing, 3).tolist(),
        nodes_truenodeids=[5, 0, 0] * count,
        nodes_falsenodeids=[2, 0, 0] * count,
        target_treeids=list(range(count)),
        target_nodeids=[5] * count,
        target_ids=list(range(count)),
        target_weights=[1.0] * count,
    )


@pytest.mark.parametrize("batch", [1, 100])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_comparison_is_exact(runtime, dtype, batch):
    with np.errstate(over="ignore"):
        values = np.array(EDGES).astype(dtype)
        values = np.concatenate([values, *(np.nextafter(values, dtype(to)) for to in (-9, 9))])
    splits = list(itertools.product(TESTS, EDGES, (0, 1)))
    expected = [
        [TESTS[mode](x, limit) or (missing and np.isnan(x)) for mode, limit, missing in splits]
        for x in values.tolist()
    ]
    rows = values[:, None]
    with runtime.load(stumps(rows, splits).model(1, symbolic=True).SerializeToString()) as model:
        got = [model.run({"in0": rows[at : at + batch]})[0] for at in range(0, len(rows), batch)]
    np.testing.assert_array_equal(np.concatenate(got), f32(expected))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"nodes_truenodeids": [7, 0, 0]}, "a tree has a cycle"),
        ({"nodes_truenodeids": [1, 0, 0]}, "tree 0 has no node 1"),
        ({"nodes_nodeids": [7, 2, 2]}, "tree 0 has node 2 twice"),
        ({"nodes_featureids": [1, 0, 0]}, "the trees read 2 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "reads feature -1"),
        ({"nodes_featureids": [0]}, "'nodes_featureids' has 1 values, not 3"),
        ({"target_ids": [1]}, "a leaf has target 1"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "unknown mode 'BRANCH'"),
    ],
)
def test_a_malformed_tree_is_named(runtime, change, words):
    node = stumps(f32([[0]]), [("LEQ", 0, 0)])
    node.attributes |= change
    with pytest.raises(TroupeError, match=words):
        run_node(runtime, node)


def test_trees_stop_at_a_timeout(runtime):
    """The whole run would take minutes, in few bytes of memory."""
    rows = np.zeros((4_000_000, 1), np.float32)
    node = stumps(rows, [("EQ", 0, 0)] * 20_000)
    node.attributes |= {"n_targets": 1, "target_ids": [0] * 20_000}
    with (
        runtime.load(node.model(1).SerializeToString()) as model,
        Call(model, node.feeds(1)) as call,
    ):
        start = time.monotonic()
        with pytest.raises(TroupeError, match="time"):
            call.run_within(20_000_000)
        assert time.monotonic() - start < 20


D = Dice(0)
ROWS = D.floats(5, 3)
WEIGHTS = {"coefficients": D.floats(9).tolist(), "intercepts": [0.1, 0.0, -0.2]}
SHARES = {"coefficients": [0.0, 0.1, 0.05], "intercepts": [0.5]}
NODES = [
    *(
        ml("LinearClassifier", ROWS, 2, classlabels_ints=[4, 2, 9], post_transform=how, **WEIGHTS)
        for how in ("NONE", "SOFTMAX", "LOGISTIC")
    ),
    ml("LinearRegressor", np.clip(ROWS, -2, 2), post_transform="PROBIT", **SHARES),
    ml(
        "LinearClassifier",
        f32([[0, 1, 2], [3, 0, 0]]),
        2,
        classlabels_ints=[0, 1, 2],
        coefficients=np.eye(3).ravel().tolist(),
        intercepts=[0.0] * 3,
        post_transform="SOFTMAX_ZERO",
    ),
    ml("SVMRegressor", ROWS, coefficients=[1.0, 2.0, 3.0], rho=[0.5], kernel_params=[0.0] * 3),
    *(ml("Normalizer", f32([[0, 0], [3, -2]]), norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("Scaler", np.int64([[1, 2]]), offset=[0.5], scale=[2.0]),
    ml("Imputer", np.int64([[1, 7], [7, 0]]), imputed_value_int64s=[3, 4], replaced_value_int64=7),
    ml("Imputer", f32([[0, 2]]), imputed_value_floats=[5.0], replaced_value_float=0.0),
    ml("OneHotEncoder", np.int64([[3, -1], [8, 3]]), cats_int64s=[8, -1, 5]),
    ml("FeatureVectorizer", [ROWS, ROWS], inputdimensions=[2, 4]),
    ml(
        "LabelEncoder",
        f32([np.nan, 2, 0.5, -7, 9]),
        opset=4,
        keys_floats=[2, np.nan, -7, 3.0],
        values_int64s=[10, 11, 12, 13],
    ),
    *(
        ml(
            "LabelEncoder",
            np.arange(-2, 3 * count),
            keys_int64s=(D.rng.permutation(count) * 3).tolist(),
            values_floats=D.floats(count).tolist(),
            default_float=0.25,
        )
        for count in (1, 2, 7, 8, 100)
    ),
]


@pytest.mark.parametrize("node", NODES, ids=lambda node: node.op)
def test_agrees_with_the_reference(runtime, node):
    fed = len(node.inputs)
    expected = reference_session(node.model(fed).SerializeToString()).run(None, node.feeds(fed))
    assert_agree(run_node(runtime, node, fed), expected)


def test_an_unknown_category_fails_if_the_model_says_so(runtime):
    with pytest.raises(TroupeError, match="element 1 is in none of the categories"):
        run_node(runtime, ml("OneHotEncoder", np.int64([1, 2]), cats_int64s=[1], zeros=0))


def test_a_node_reads_labels_that_are_strings(runtime):
    model = ml("LinearClassifier", ROWS, 2, classlabels_strings=["7", "8", "9"], **WEIGHTS).model(1)
    model.opset_import.append(helper.make_opsetid("", 17))
    model.graph.node.append(helper.make_node("Cast", ["out0"], ["number"], to=TensorProto.FLOAT))
    model.graph.output.append(helper.make_empty_tensor_value_info("number"))
    with runtime.load(model.SerializeToString()) as loaded:
        labels, scores, numbers = loaded.run({"in0": ROWS})
    assert labels.tolist() == [str(7 + best) for best in scores.argmax(1)]
    assert numbers.tolist() == list(map(float, labels))
