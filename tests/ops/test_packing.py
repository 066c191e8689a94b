"""Each format of DequantizePacked gives the bits of ONNX's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.models.troupe import TroupeError
from tests.ops.nodes import Dice, Node
from tests.ops.test_sweep import run_node

BYTES = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36}
BYTES |= {"iq4_nl": 18, "mxfp4": 17}


def packed(name, size):
    data = Dice(size).indices(0, 255, 600 * size, dtype=np.uint8)
    return Node("DequantizePacked", [data], {"format": f"gguf:{name}", "shape": [300, 64]}, 1, 29)


@pytest.mark.parametrize("fed", [0, 1])
@pytest.mark.parametrize("name", BYTES)
def test_formats(runtime, name, fed):
    node = packed(name, BYTES[name])
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(node.model(1)).run(None, node.feeds(1))
    np.testing.assert_array_equal(run_node(runtime, node, fed), expected, strict=True)


def test_another_format_is_named(runtime):
    with pytest.raises(TroupeError, match="format 'gguf:q4_k' is not supported"):
        run_node(runtime, packed("q4_k", 18))


@pytest.mark.parametrize("fed", [0, 1])
@pytest.mark.parametrize(
    ("op", "inputs"), [("Pack", [np.uint8([0, 3])]), ("Unpack", [np.uint8([243]), np.array(5)])]
)
def test_a_number_past_the_radix_is_refused(runtime, op, inputs, fed):
    with pytest.raises(TroupeError, match="out of range"):
        run_node(runtime, Node(op, inputs, {"radix": 3, "group_size": 5}, 1, 29), fed)
