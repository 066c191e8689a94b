"""Random forests and n-gram counts agree with the reference."""

import numpy as np
import pytest
from onnx import numpy_helper

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import TroupeError
from tests.ops.nodes import Dice, Node, f32
from tests.ops.test_sweep import run_node

MEMBER = 6


def forest(d):
    lists = ("featureids", "truenodeids", "trueleafs", "falsenodeids", "falseleafs")
    nodes = {name: [] for name in lists}
    leaves = []

    def grow(depth):
        """The number of a new node or leaf, and whether it is a leaf."""
        if depth == 0:
            leaves.append(d.int(0, 2))
            return len(leaves) - 1, 1
        number = len(nodes["featureids"])
        for values in nodes.values():
            values.append(None)
        fields = d.int(0, 3), *grow(d.int(0, depth - 1)), *grow(depth - 1)
        for name, field in zip(lists, fields, strict=True):
            nodes[name][number] = field
        return number, 0

    roots = [grow(d.int(1, 5))[0] for _ in range(d.int(1, 6))]
    count = len(nodes["featureids"])
    modes = d.indices(0, MEMBER, count, dtype=np.uint8)
    sets = [[*d.ints(-2, 2, d.int(1, 3)), np.nan] for _ in range((modes == MEMBER).sum())]
    attributes = {
        **{f"nodes_{name}": values for name, values in nodes.items()},
        "nodes_modes": numpy_helper.from_array(modes),
        "nodes_splits": numpy_helper.from_array(f32(d.ints(-2, 2, count))),
        "leaf_targetids": leaves,
        "leaf_weights": numpy_helper.from_array(d.floats(len(leaves))),
        "tree_roots": roots,
        "n_targets": 3,
        "aggregate_function": d.int(0, 3),
        "nodes_missing_value_tracks_true": d.ints(0, 1, count),
    }
    if sets:
        attributes["membership_values"] = numpy_helper.from_array(f32(np.concatenate(sets)))
    rows = f32(d.indices(-2, 3, 9, 4))
    rows[rows == 3] = np.nan
    return Node("TreeEnsemble", [rows], attributes, 1, 5, "ai.onnx.ml")


@pytest.mark.parametrize("seed", range(20))
def test_forests(runtime, seed):
    node = forest(Dice(seed))
    expected = reference_session(node.model(1).SerializeToString()).run(None, node.feeds(1))
    assert_agree(run_node(runtime, node), expected)


def test_transforms_are_numbered_as_in_the_specification(runtime):
    """ONNX Runtime has these two the other way round."""
    node = forest(Dice(0))
    powers = np.exp(run_node(runtime, node)[0])
    for number, total in ((1, powers.sum(1, keepdims=True)), (2, 1 + powers)):
        node.attributes["post_transform"] = number
        assert_agree(run_node(runtime, node), [powers / total])


def test_a_cycle_in_a_tree_is_an_error(runtime):
    node = forest(Dice(0))
    for side in ("true", "false"):
        for name in (f"nodes_{side}nodeids", f"nodes_{side}leafs"):
            node.attributes[name] = [0] * len(node.attributes[name])
    with pytest.raises(TroupeError, match="a tree has a cycle"):
        run_node(runtime, node)


@pytest.mark.parametrize("seed", range(20))
def test_n_grams(runtime, seed):
    d = Dice(seed)
    attributes = {
        "mode": d.one_of("TF", "IDF", "TFIDF"),
        "min_gram_length": d.int(1, 2),
        "max_gram_length": d.int(2, 3),
        "max_skip_count": d.int(0, 2),
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": d.rng.permutation(7).tolist(),
        "pool_int64s": [0, 1, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 1, 1],
        "weights": d.floats(7).tolist(),
    }
    node = Node("TfIdfVectorizer", [d.indices(0, 2, *[3] * d.int(0, 1), d.int(1, 20))], attributes)
    expected = reference_session(node.model(1).SerializeToString()).run(None, node.feeds(1))
    assert_agree(run_node(runtime, node), expected)
