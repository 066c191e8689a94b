"""ONNX's cases with one attribute or input spoiled, which reaches every operator's checks.

A spoiled model may run or fail. It must not crash, which a build with sanitizers shows best.
"""

import contextlib

import onnx
import pytest
from onnx import helper, numpy_helper

from tests.models.troupe import DTYPES, TroupeError
from tests.ops.cases import cases_folder
from tests.ops.nodes import Dice, Node, spoil


def read_node(folder):
    """None unless the case is one standard node, on types that NumPy has."""
    model = onnx.load(folder / "model.onnx")
    node, *others = model.graph.node
    ports = [*model.graph.input, *model.graph.output]
    if others or node.domain or any(p.type.tensor_type.elem_type not in DTYPES for p in ports):
        return None
    arrays = {
        port.name: numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/input_{i}.pb"))
        for i, port in enumerate(model.graph.input)
    }
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    inputs = [arrays.get(name) for name in node.input]
    opset = min(model.opset_import[0].version, 27)
    return Node(node.op_type, inputs, attributes, len(node.output), opset) if inputs else None


@pytest.fixture(scope="module")
def nodes():
    found = {}
    for folder in sorted((cases_folder() / "node").iterdir()):
        if not folder.name.endswith("_expanded") and (node := read_node(folder)):
            found.setdefault(node.op, []).append(node)
    return found


@pytest.mark.parametrize("seed", range(40))
def test_a_spoiled_case_runs_or_is_an_error(runtime, nodes, seed):
    dice, ran = Dice(seed), 0
    for variants in nodes.values():
        node = spoil(dice.one_of(*variants), dice)
        fed = dice.one_of(0, 1, 9)
        model = node.model(fed, symbolic=dice.int(0, 1)).SerializeToString()
        with contextlib.suppress(TroupeError), runtime.load(model) as loaded:
            assert len(loaded.run(node.feeds(fed))) == node.outputs
            ran += 1
    assert 0 < ran < len(nodes)
