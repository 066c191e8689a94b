"""Models of a single operator, with seeded random attributes and inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from tests.models.troupe import Array


@dataclass
class Node:
    op: str
    inputs: Sequence[Array | None]
    attributes: dict[str, Any]
    outputs: int = 1
    opset: int = 21
    domain: str = ""

    def feeds(self, fed: int) -> dict[str, Array]:
        return {f"in{i}": x for i, x in enumerate(self.inputs[:fed]) if x is not None}

    def model(self, fed: int, *, symbolic: bool = False) -> ModelProto:
        """The first `fed` inputs are the model's, and the others are constants."""
        feeds = self.feeds(fed)
        names = ["" if x is None else f"in{i}" for i, x in enumerate(self.inputs)]
        outputs = [f"out{i}" for i in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.op, names, outputs, domain=self.domain, **self.attributes)],
            self.op,
            [
                helper.make_tensor_value_info(
                    name,
                    helper.np_dtype_to_tensor_dtype(x.dtype),
                    [f"{name}_{i}" for i in range(x.ndim)] if symbolic else x.shape,
                )
                for name, x in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(x, n) for n, x in self.feeds(99).items() if n not in feeds],
        )
        opsets = [helper.make_opsetid(self.domain, self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class Dice:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def int(self, low: Any, high: Any) -> Any:
        """Both ends are included."""
        return self.rng.integers(low, high, endpoint=True).item()

    def ints(self, low: Any, high: Any, count: Any) -> list[Any]:
        return [self.int(low, high) for _ in range(count)]

    def one_of(self, *choices: Any) -> Any:
        return choices[self.int(0, len(choices) - 1)]

    def floats(self, *shape: Any) -> Array:
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def tensor(self, least_rank: Any = 1, least_size: Any = 1) -> Array:
        return self.floats(*self.ints(least_size, 5, self.int(least_rank, 4)))

    def axis(self, x: Array) -> Any:
        return self.int(-x.ndim, x.ndim - 1)

    def axes(self, x: Array) -> list[Any]:
        chosen = self.rng.permutation(x.ndim)[: self.int(1, x.ndim)]
        return [axis.item() - x.ndim * self.int(0, 1) for axis in chosen]

    def indices(self, low: Any, high: Any, *shape: Any, dtype: Any = np.int64) -> Array:
        return np.asarray(self.rng.integers(low, high, shape, endpoint=True), dtype)


def i64(values: Any) -> Array:
    return np.array(values, np.int64)


def f32(values: Any) -> Array:
    return np.array(values, np.float32)


def spoil(node: Node, dice: Dice) -> Node:
    """The node with one attribute or input changed to something that is probably wrong."""
    odd = dice.one_of(0, -1, -7, 7, 17, 2**62, -(2**63), 2**63 - 1)
    if node.attributes and dice.int(0, 1):
        name = dice.one_of(*node.attributes)
        old = node.attributes[name]
        new = [*old[1:], odd] if isinstance(old, list) and isinstance(old[0], int) else odd
        return replace(node, attributes={**node.attributes, name: new})
    inputs = list(node.inputs)
    index = dice.int(0, len(inputs) - 1)
    x = inputs[index]
    if x is None or not x.size:
        inputs[index] = dice.tensor()
    elif x.dtype == np.int64 and dice.int(0, 1):
        inputs[index] = x = x.copy()
        x.flat[dice.int(0, x.size - 1)] = odd
    else:
        other = np.resize(x, [dice.one_of(size, size, 0, 1, 3) for size in x.shape])
        retyped = x.astype(dice.one_of("?", "f8"))
        inputs[index] = dice.one_of(None, x[None], x.ravel(), np.asarray(x.flat[0]), retyped, other)
    return replace(node, inputs=inputs)


MAKERS: dict[str, Callable[[Dice], Node]] = {}


def maker(function: Callable[[Dice], Node]) -> Callable[[Dice], Node]:
    MAKERS[function.__name__] = function
    return function


@maker
def slices(d: Dice) -> Node:
    x = d.tensor(least_size=0)
    axes = d.axes(x)
    starts, ends = ([d.one_of(*range(-7, 8), -(2**63), 2**62) for _ in axes] for _ in range(2))
    steps = [d.one_of(1, 1, 2, 3, -1, -2, 2**40) for _ in axes]
    return Node("Slice", [x, *map(i64, (starts, ends, axes, steps))], {})


@maker
def reshapes(d: Dice) -> Node:
    x = d.tensor(least_rank=2)
    shape = d.one_of([0, -1], [-1, x.shape[-1]], [0, 0, -1, 1], [x.size], x.shape[::-1])
    return Node("Reshape", [x, i64(shape)], {})


@maker
def pads(d: Dice) -> Node:
    x = d.one_of(d.tensor(least_size=3), d.floats(3, 70, 80))
    mode = d.one_of("constant", "reflect", "edge", "wrap")
    amounts = d.ints(-1 if mode == "constant" else 0, 2, 2 * x.ndim)
    return Node("Pad", [x, i64(amounts), d.floats()], {"mode": mode})


@maker
def repeats(d: Dice) -> Node:
    x = d.tensor()
    if d.int(0, 1):
        return Node("Tile", [x, i64(d.ints(0, 3, x.ndim))], {})
    return Node("Expand", [x, i64([2, *(d.one_of(1, n if n > 1 else 3) for n in x.shape)])], {})


@maker
def gathers(d: Dice) -> Node:
    x = d.tensor()
    axis = d.axis(x)
    n = x.shape[axis]
    if d.int(0, 1):
        indices = d.indices(-n, n - 1, *d.ints(1, 3, d.int(0, 2)), dtype=d.one_of("i4", "i8"))
        return Node("Gather", [x, indices], {"axis": axis})
    indices = d.indices(-n, n - 1, *(d.int(1, size) for size in x.shape))
    return Node("GatherElements", [x, indices], {"axis": axis})


@maker
def scatters(d: Dice) -> Node:
    x = d.tensor()
    attributes = {"reduction": d.one_of("add", "mul", "min", "max")}
    if d.int(0, 1):
        attributes["axis"] = axis = d.axis(x)
        indices = d.indices(-x.shape[axis], x.shape[axis] - 1, *(d.int(1, n) for n in x.shape))
        return Node("ScatterElements", [x, indices, d.floats(*indices.shape)], attributes)
    count = d.int(1, x.ndim)
    indices = np.stack([d.indices(0, n - 1, 2, 3) for n in x.shape[:count]], -1)
    return Node("ScatterND", [x, indices, d.floats(2, 3, *x.shape[count:])], attributes)


@maker
def reductions(d: Dice) -> Node:
    x = d.tensor()
    kind = d.one_of("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare")
    return Node(f"Reduce{kind}", [x, i64(d.axes(x))], {"keepdims": d.int(0, 1)})


@maker
def along_an_axis(d: Dice) -> Node:
    x = np.round(d.tensor() * 2)
    axis = d.axis(x)
    a, b = d.ints(0, 1, 2)
    node: Node = d.one_of(
        Node(d.one_of("ArgMax", "ArgMin"), [x], {"axis": axis, "select_last_index": a}),
        Node(d.one_of("Softmax", "LogSoftmax", "Hardmax"), [x], {"axis": axis}, 1, 11 + 2 * a),
        Node("CumSum", [x, i64(axis)], {"exclusive": a, "reverse": b}),
        Node("TopK", [x, i64([d.int(1, x.shape[axis])])], {"axis": axis, "largest": a}, 2),
        Node("Unique", [np.abs(x)], {"axis": axis, "sorted": a}, 4),
        Node("Compress", [x, d.floats(x.shape[axis]) > 0], {"axis": axis}),
        Node("NonZero", [x], {}),
    )
    return node


@maker
def normalizations(d: Dice) -> Node:
    x = d.floats(d.int(1, 2), 6, *d.ints(2, 4, 2))
    axis = d.axis(x)
    channel = [np.abs(d.floats(6)) for _ in range(4)]
    node: Node = d.one_of(
        Node("LayerNormalization", [x, d.floats(*x.shape[axis:])], {"axis": axis}, 3),
        Node("RMSNormalization", [x, d.floats(*x.shape[axis:])], {"axis": axis}, opset=23),
        Node("BatchNormalization", [x, *channel], {}),
        Node("InstanceNormalization", [x, *channel[:2]], {}),
        Node("GroupNormalization", [x, *channel[:2]], {"num_groups": d.one_of(1, 2, 3)}),
        Node("LRN", [x], {"size": d.one_of(1, 3, 5), "alpha": 0.5}),
    )
    return node


def window(d: Dice, rank: int) -> dict[str, Any]:
    kernel = d.ints(2, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": [d.int(1, size) for size in kernel]}
    if d.int(0, 2):
        return {**attributes, "pads": d.ints(0, 1, 2 * rank), "dilations": d.ints(1, 2, rank)}
    return {**attributes, "auto_pad": d.one_of("SAME_UPPER", "SAME_LOWER", "VALID")}


@maker
def convolutions(d: Dice) -> Node:
    rank, groups, inputs, outputs = d.ints(1, 3, 4)
    attributes = {**window(d, rank), "group": groups}
    x = d.floats(d.int(1, 2), groups * inputs, *d.ints(5, 8, rank))
    kernel, bias = attributes["kernel_shape"], d.floats(groups * outputs)
    if d.int(0, 1):
        return Node("Conv", [x, d.floats(groups * outputs, inputs, *kernel), bias], attributes)
    if "pads" in attributes:
        attributes["output_padding"] = [d.int(0, stride - 1) for stride in attributes["strides"]]
    return Node("ConvTranspose", [x, d.floats(groups * inputs, outputs, *kernel), bias], attributes)


@maker
def pools(d: Dice) -> Node:
    rank = d.int(1, 3)
    x, attributes = d.floats(2, 3, *d.ints(5, 8, rank)), window(d, rank)
    attributes["ceil_mode"] = d.int(0, "pads" in attributes)
    if d.int(0, 1):
        return Node("MaxPool", [x], {**attributes, "storage_order": d.int(0, 1)}, d.int(1, 2), 22)
    return Node("AveragePool", [x], {**attributes, "count_include_pad": d.int(0, 1)}, 1, 22)


@maker
def resizes(d: Dice) -> Node:
    x = d.floats(1, 2, *d.one_of((4, 8), (8, 4)))
    attributes = {
        "mode": d.one_of("nearest", "linear", "cubic"),
        "nearest_mode": d.one_of("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "coordinate_transformation_mode": d.one_of(
            "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
        ),
    }
    scales = f32([1, 1, d.one_of(0.5, 0.75, 1, 2, 4), d.one_of(0.5, 1.5, 2)])
    if d.int(0, 1):
        return Node("Resize", [x, None, scales], attributes)
    return Node("Resize", [x, None, None, i64(scales * x.shape)], attributes)


@maker
def grid_samples(d: Dice) -> Node:
    mode = d.one_of("linear", "nearest", "cubic")
    padding = "zeros" if mode == "cubic" else d.one_of("zeros", "border", "reflection")
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": d.int(0, 1)}
    image = d.floats(2, d.one_of(3, 9), 4, 5)
    return Node("GridSample", [image, d.floats(2, 3, 6, 2)], attributes, 1, 20)


@maker
def einsums(d: Dice) -> Node:
    sizes = dict(zip("ijklb", d.ints(1, 4, 5), strict=True))
    terms = ["".join(d.rng.permutation(list(sizes))[: d.int(1, 3)]) for _ in range(d.int(1, 3))]
    used = sorted(set("".join(terms)))
    result = "".join(d.rng.permutation(used)[: d.int(0, len(used))])
    inputs = [d.floats(*(sizes[label] for label in term)) for term in terms]
    return Node("Einsum", inputs, {"equation": f"{','.join(terms)}->{result}"})


@maker
def recurrent_layers(d: Dice) -> Node:
    op, gates = d.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = d.one_of("forward", "reverse", "bidirectional")
    ways, (steps, batch, size, width) = 1 + (direction == "bidirectional"), d.ints(1, 4, 4)
    inputs = [
        d.floats(steps, batch, size),
        d.floats(ways, gates * width, size),
        d.floats(ways, gates * width, width),
        d.one_of(None, d.floats(ways, 2 * gates * width)),
        d.one_of(None, d.indices(1, steps, batch, dtype=np.int32)),
        d.one_of(None, d.floats(ways, batch, width)),
    ]
    attributes = {"hidden_size": width, "direction": direction}
    if op == "GRU":
        attributes["linear_before_reset"] = d.int(0, 1)
    if op == "LSTM":
        inputs += [d.floats(ways, batch, width), d.one_of(None, d.floats(ways, 3 * width))]
    return Node(op, inputs, attributes, 3 if op == "LSTM" else 2)


@maker
def suppressions(d: Dice) -> Node:
    count = d.one_of(d.int(1, 30), d.int(31, 400))
    limits = [
        i64([d.one_of(d.int(0, 12), 2**62)]),
        f32([d.one_of(0.1, 0.4)]),
        f32([d.one_of(-1, 0.5, 9)]),
    ]
    boxes = np.abs(d.floats(2, count, 4))
    attributes = {"center_point_box": d.int(0, 1)}
    inputs = [boxes, d.floats(2, 3, count), *limits[: d.int(2, 3)]]
    return Node("NonMaxSuppression", inputs, attributes)


@maker
def region_pools(d: Dice) -> Node:
    x = d.floats(2, d.one_of(3, 9), 9, 11)
    corners = d.indices(-8, 52, d.int(1, 4), 4) / 4
    regions = f32(np.hstack([d.indices(0, 1, len(corners), 1), corners]))
    if d.int(0, 2):
        attributes = {
            "output_height": d.int(1, 4),
            "output_width": d.int(1, 4),
            "sampling_ratio": d.int(0, 3),
            "mode": d.one_of("avg", "avg", "max"),
            "coordinate_transformation_mode": d.one_of("half_pixel", "output_half_pixel"),
        }
        boxes = np.sort(regions[:, 1:].reshape(-1, 2, 2) + f32(0.01), axis=1).reshape(-1, 4)
        return Node("RoiAlign", [x, boxes, i64(regions[:, 0])], attributes)
    attributes = {"pooled_shape": d.ints(1, 4, 2), "spatial_scale": d.one_of(1.0, 0.5)}
    return Node("MaxRoiPool", [x, regions], attributes)


@maker
def transforms(d: Dice) -> Node:
    x = d.floats(2, d.one_of(5, 16, 67, 128, 400), d.int(1, 2)).astype(np.float64)
    inverse, length = d.int(0, 1), i64(x.shape[1] + d.one_of(0, 0, -2, 4))
    onesided = d.int(0, x.shape[2] == 1 and not inverse)
    return Node("DFT", [x, length, i64(1)], {"inverse": inverse, "onesided": onesided}, 1, 20)


@maker
def byte_products(d: Dice) -> Node:
    """Bytes of all values, and sizes on both sides of a kernel's tiles."""
    rows, depth, columns = (d.one_of(d.int(1, 9), d.int(10, 210)) for _ in range(3))
    a = d.indices(0, 255, d.int(1, 2), rows, depth, dtype=np.uint8)
    b, b_zero = (
        d.indices(0, 255, depth, columns, dtype=np.uint8),
        d.indices(0, 255, columns, dtype=np.uint8),
    )
    a_zero = d.one_of(None, d.indices(0, 255, dtype=np.uint8))
    if d.int(0, 2):
        return Node("MatMulInteger", [a, b, a_zero, d.one_of(None, b_zero)], {})
    signed = [None if x is None else x.view(np.int8) for x in (a, b, a_zero)]
    return Node("MatMulInteger", signed, {})


@maker
def quantized(d: Dice) -> Node:
    a, b = (d.indices(0, 255, 3, 4, 5, 5, dtype=np.uint8) for _ in range(2))
    zeros = [d.indices(0, 255, dtype=np.uint8) for _ in range(2)]
    per_channel = [np.abs(d.floats(4)) / 50, d.indices(-9, 9, 4, dtype=np.int8)]
    node: Node = d.one_of(
        Node("MatMulInteger", [a, b[0, 0], *zeros], {}),
        Node(
            "MatMulInteger",
            [d.indices(200, 255, 2, 900, dtype=np.uint8), np.full((900, 3), 251, np.uint8)],
            {},
        ),
        Node("ConvInteger", [a, b[:2, :2, :3, :2], *zeros], {"group": 2, "strides": [2, 1]}),
        Node("ConvInteger", [a, b, *zeros], {"pads": [1, 2, 0, 1]}),
        Node("QuantizeLinear", [d.floats(3, 4, 5), *per_channel], {}),
        Node("DequantizeLinear", [a.view(np.int8), *per_channel], {}),
        Node("DynamicQuantizeLinear", [d.tensor()], {}, 3),
    )
    return node
