"""Real networks agree with ONNX Runtime, at two sizes from one load.

The large ones take minutes to download and export, so they run only with TROUPE_ALL_NETWORKS=1.
"""

import os

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from tests.models.reference import assert_agree, reference_session
from tests.models.zoo import model_path
from tests.ops.doubles import in_doubles, widened
from tests.ops.networks import NETWORKS, network_path
from tests.ops.nodes import Dice

QUANTIZED = {"resnet18_int8": "resnet18", "mobilenetv2_int8": "mobilenetv2"}


@pytest.mark.parametrize("name", sorted(NETWORKS.keys() - {*QUANTIZED, "piper_voice"}))
def test_agrees_with_the_reference(runtime, name):
    network = NETWORKS[name]
    if not network.is_small and not os.environ.get("TROUPE_ALL_NETWORKS"):
        pytest.skip("a large network: set TROUPE_ALL_NETWORKS=1")
    path = network_path(name)
    reference = reference_session(path)
    with runtime.load(path) as model:
        for size in (1, 2):
            inputs = network.inputs(Dice(size), size)
            assert_agree(model.run(inputs), reference.run(None, inputs))


def distance(actual, ideal):
    assert actual.shape == ideal.shape
    return np.linalg.norm(actual - ideal) / np.linalg.norm(ideal)


@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantized_network_is_as_near_its_original_as_the_reference_is(runtime, name):
    """One sum that rounds the other way moves many later ones, so no two engines agree exactly."""
    path, inputs = network_path(name), NETWORKS[name].inputs(Dice(1), 2)
    (ideal,) = reference_session(model_path(QUANTIZED[name])).run(None, inputs)
    (theirs,) = reference_session(path).run(None, inputs)
    with runtime.load(path) as model:
        (ours,) = model.run(inputs)
    assert distance(ours, theirs) < distance(theirs, ideal)
    assert distance(ours, ideal) < 1.1 * distance(theirs, ideal)


class GatherElements(OpRun):
    """The evaluator's own fails on a negative axis."""

    def _run(self, data, indices, axis=None):
        return (np.take_along_axis(data, indices, axis),)


def test_the_voice_differs_only_by_rounding(runtime):
    """It magnifies rounding a thousand times: ONNX Runtime's samples are up to 6e-4 from those in
    f64. Ours are about twice as far, because a conv adds its products in one run."""
    path = network_path("piper_voice")
    wide, reference = in_doubles(path), reference_session(path)
    ratios = []
    with runtime.load(path) as model, runtime.load(wide.SerializeToString()) as exact:
        for seed in range(5):
            inputs = NETWORKS["piper_voice"].inputs(Dice(seed), 1)
            doubles = {port: widened(x) for port, x in inputs.items()}
            (ideal,) = exact.run(doubles)
            (ours,), (theirs,) = model.run(inputs), reference.run(None, inputs)
            ratios.append(distance(ours, ideal) / distance(theirs, ideal))
    assert_agree(
        [ideal], ReferenceEvaluator(wide, new_ops=[GatherElements]).run(None, doubles), within=1e-9
    )
    assert np.median(ratios) < 5
