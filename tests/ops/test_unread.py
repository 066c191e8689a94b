"""What a lowering does not read refuses the model, unless the table lists it as having no effect.

These hold the table against the schemas of ONNX and of com.microsoft.
"""

import re
from dataclasses import replace

import numpy as np
import pytest
from onnx import AttributeProto, defs, helper

from tests.models.reference import import_onnxruntime
from tests.models.troupe import ROOT, TroupeError
from tests.ops import test_microsoft
from tests.ops.nodes import Dice, Node, f32
from tests.ops.test_spoiled_cases import nodes  # noqa: F401

MANUAL = (ROOT / "docs" / "operators.md").read_text()
ROWS = dict(re.findall(r"^\| (\S+) \| \d+ \|.*\|(.*)\|$", MANUAL, re.MULTILINE))
NEWEST_OPSET = int(re.search(r"up to opset (\d+)", MANUAL)[1])


@pytest.fixture(scope="module")
def schemas():
    """By the manual's name for each operator: (first opset, defaults by attribute, inputs)."""
    found = {}
    for each in import_onnxruntime().capi.onnxruntime_pybind11_state.get_all_operator_schema():
        if each.domain == "com.microsoft" or each.name == "SimplifiedLayerNormalization":
            defaults = {
                name: AttributeProto.FromString(attribute._default_value)
                for name, attribute in each.attributes.items()
            }
            found[f"{each.domain}.{each.name}".lstrip(".")] = [(1, defaults, len(each.inputs))]
    for each in defs.get_all_schemas_with_history():
        if each.since_version <= NEWEST_OPSET:
            defaults = {name: item.default_value for name, item in each.attributes.items()}
            versions = found.setdefault(f"{each.domain}.{each.name}".lstrip("."), [])
            versions.append((each.since_version, defaults, len(each.inputs)))
    return found


def test_what_has_no_effect_is_in_a_schema(schemas):
    listed = 0
    for op, cell in ROWS.items():
        for item in filter(None, cell.strip().replace("`", "").split(", ")):
            listed += 1
            if item.startswith("input "):
                assert any(int(item.split()[1]) < inputs for _, _, inputs in schemas[op]), op
            else:
                assert any(item in names for _, names, _ in schemas[op]), (op, item)
    assert listed > 20


@pytest.fixture(scope="module")
def samples(runtime, nodes):  # noqa: F811
    """Nodes that run, each with its results."""
    found = [node for variants in nodes.values() for node in variants]
    found += [make(Dice(seed)) for make in test_microsoft.MAKERS for seed in range(30)]
    results = []
    for node in found:
        try:
            results.append((node, run(runtime, node)))
        except TroupeError:
            continue
    assert len({node.op for node, _ in results}) > 170
    return results


def run(runtime, node):
    with runtime.load(node.model(20).SerializeToString()) as loaded:
        return loaded.run(node.feeds(20))


def test_a_reshape_that_does_not_fit_shows_the_shape_as_given(runtime):
    node = Node("Reshape", [np.ones((2, 3), np.float32), np.array([4, -1])], {})
    with pytest.raises(TroupeError, match=r"cannot reshape \[2, 3\] to \[4, -1\]"):
        run(runtime, node)


def test_an_unknown_attribute_is_refused_by_name(runtime, samples):
    for node in {(node.domain, node.op): node for node, _ in samples}.values():
        with pytest.raises(TroupeError, match="attribute 'novelty' is not supported"):
            run(runtime, replace(node, attributes={**node.attributes, "novelty": 1}))


def test_stating_the_defaults_changes_nothing(runtime, samples, schemas):
    """So each attribute that has one is read or listed, on every path that the samples take."""
    problems = set()
    for node, expected in samples:
        versions = schemas[f"{node.domain}.{node.op}".lstrip(".")]
        _, defaults, _ = max((v for v in versions if v[0] <= node.opset), key=lambda v: v[0])
        stated = {n: helper.get_attribute_value(a) for n, a in defaults.items() if a.type}
        try:
            outputs = run(runtime, replace(node, attributes={**stated, **node.attributes}))
        except TroupeError as error:
            problems.add(str(error))
            continue
        if "seed" not in defaults:
            for got, wanted in zip(outputs, expected, strict=True):
                np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, err_msg=node.op)
    assert problems == set()


def test_an_unread_input_or_output_is_refused_by_name(runtime):
    x = f32([[[1, 2]]])
    shared = Node("MultiHeadAttention", [x, x, x, *[None] * 5, np.int32([0])], {"num_heads": 1})
    with pytest.raises(TroupeError, match=r"input 8 \('in8'\) is not supported"):
        run(runtime, replace(shared, opset=1, domain="com.microsoft"))
    statistics = Node("SkipLayerNormalization", [x, x, x[0, 0]], {}, 2, 1, "com.microsoft")
    with pytest.raises(TroupeError, match=r"output 1 \('out1'\) is not supported"):
        run(runtime, statistics)
