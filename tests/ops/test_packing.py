"""Each format of DequantizePacked gives the bits of ONNX's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

from tests.models.troupe import TroupeError
from tests.ops.nodes import Dice, Node
from tests.ops.test_sweep import run_node

FORMATS = [
    name for name in GGUF_FORMATS if not name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3"))
]


def packed(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    data = Dice(size).indices(0, 255, 600 * size, dtype=np.uint8)
    return Node("DequantizePacked", [data], {"format": name, "shape": [300, 2 * elements]}, 1, 29)


@pytest.mark.parametrize("fed", [0, 1])
@pytest.mark.parametrize("name", FORMATS)
def test_formats(runtime, name, fed):
    node = packed(name)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(node.model(1)).run(None, node.feeds(1))
    np.testing.assert_array_equal(run_node(runtime, node, fed), expected, strict=True)


def test_another_format_is_named(runtime):
    with pytest.raises(TroupeError, match="format 'gguf:iq2_s' is not supported"):
        run_node(runtime, packed("gguf:iq2_s"))


@pytest.mark.parametrize("fed", [0, 1])
@pytest.mark.parametrize(
    ("op", "inputs"), [("Pack", [np.uint8([0, 3])]), ("Unpack", [np.uint8([243]), np.array(5)])]
)
def test_a_number_past_the_radix_is_refused(runtime, op, inputs, fed):
    with pytest.raises(TroupeError, match="out of range"):
        run_node(runtime, Node(op, inputs, {"radix": 3, "group_size": 5}, 1, 29), fed)
