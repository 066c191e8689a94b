"""A timeout cuts one launch short, whatever its primitive.

A run looks at the clock before each launch and not after the last. So these graphs, which are one
launch each, can time out only from within it.
"""

import numpy as np
import pytest

from tests.models.troupe import Call, Runtime, TroupeError
from tests.ops.nodes import Node, i64


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def ramp(count):
    return (np.arange(count) * 7919 % 100003).astype(np.float32)


LONG = 30_000_000
# Each is the operator, its inputs, its attributes, and how many inputs are not constants.
CASES = {
    "matmul": lambda: ("MatMul", [ones(3000, 3000)] * 2, {}, 2),
    "deep dot": lambda: ("MatMul", [ones(40, 1_000_000), ones(1_000_000, 40)], {}, 2),
    "doubles": lambda: ("MatMul", [ones(900, 900, dtype=np.float64)] * 2, {}, 2),
    "bytes": lambda: (
        "MatMulInteger",
        [ones(6000, 3000, dtype=np.uint8), ones(3000, 3000, dtype=np.int8)],
        {},
        1,
    ),
    "winograd": lambda: ("Conv", [ones(1, 256, 300, 300), ones(256, 256, 3, 3) * 0.3], {}, 1),
    "winograd-1d": lambda: ("Conv", [ones(1, 512, 30000), ones(512, 512, 3) * 0.3], {}, 1),
    "depthwise": lambda: ("Conv", [ones(1, 1, 400_000), ones(1, 1, 200_000)], {}, 1),
    "pool": lambda: ("MaxPool", [ones(1, 1, 1000, 1000)], {"kernel_shape": [500, 500]}, 1),
    "byte pool": lambda: (
        "MaxPool",
        [ones(1, 2, 400, 400, dtype=np.uint8)],
        {"kernel_shape": [200, 200]},
        1,
    ),
    "elementwise": lambda: ("Pow", [ones(6000, 1) * 1.5, ones(1, 6000) * 1.5], {}, 2),
    "transpose": lambda: ("Transpose", [ones(7000, 7000)], {}, 1),
    "copy": lambda: ("Identity", [ones(8 * LONG, dtype=np.uint8)], {}, 1),
    "reduction": lambda: ("ReduceLogSumExp", [ones(2 * LONG)], {}, 1),
    "softmax": lambda: ("Softmax", [ones(LONG // 10, 20)], {}, 1),
    "sort": lambda: ("TopK", [ramp(LONG // 3), i64([LONG // 3])], {}, 1),
    "scan": lambda: ("CumSum", [ones(LONG), i64(0)], {}, 1),
    "gather": lambda: ("Gather", [ones(2, LONG), i64([1, 0])], {}, 2),
    "suppression": lambda: (
        "NonMaxSuppression",
        [np.arange(400_000, dtype=np.float32).reshape(1, -1, 4), ones(1, 1, 100_000), i64([10**5])],
        {},
        2,
    ),
    "attention": lambda: ("Attention", [ones(1, 2, 12000, 64)] * 3, {}, 3),
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("case", CASES)
def test_a_timeout_is_seen_inside_a_launch(case, workers):
    op, inputs, attributes, fed = CASES[case]()
    node = Node(op, inputs, attributes, 2 if op == "TopK" else 1, opset=23)
    with (
        Runtime(workers) as runtime,
        runtime.load(node.model(fed).SerializeToString()) as model,
        Call(model, node.feeds(fed)) as call,
        pytest.raises(TroupeError, match="time limit"),
    ):
        call.run_within(2_000_000)
