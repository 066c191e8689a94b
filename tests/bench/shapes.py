"""Seeded random convs, matmuls and pools, each with an epilogue, as models of their own.

Inside a network, tensors have their channels last. So have these models' inputs and outputs,
except for pictures, whose few channels arrive as planes.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.models.troupe import Array

LEAST_FLOPS, MOST_FLOPS = 2e6, 2e9
LEAST_ELEMENTS, MOST_ELEMENTS = 2e4, 12e6
CHANNELS = (12, 16, 24, 32, 40, 48, 64, 72, 96, 128, 160, 192, 256, 384, 512)
SIDES = (7, 10, 14, 20, 28, 40, 56, 80, 112, 160)

Dims = tuple[int, ...]


@dataclass
class Builder:
    """A line of nodes, each of which reads the one before."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    weights: list[onnx.TensorProto] = field(default_factory=list)
    last: str = "x"

    def constant(self, value: Array | float) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def random(self, *dims: int) -> str:
        values = np.random.default_rng(len(self.weights)).standard_normal(dims, np.float32)
        return self.constant(values / math.sqrt(math.prod(dims[1:])))

    def add(self, op: str, *others: str, **attributes: Any) -> "Builder":
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [self.last, *others], [name], **attributes))
        self.last = name
        return self


def silu(b: Builder) -> Builder:
    x = b.last
    return b.add("Sigmoid").add("Mul", x)


def scaled_hard_swish(b: Builder) -> Builder:
    b.add("Mul", b.constant(0.7)).add("Add", b.constant(0.1)).add("HardSwish")
    return b.add("Mul", b.constant(1.3)).add("Add", b.constant(0.2))


EPILOGUES: dict[str, Callable[[Builder], Builder]] = {
    "": lambda b: b,
    "Relu": lambda b: b.add("Relu"),
    "Clip": lambda b: b.add("Clip", b.constant(0), b.constant(6)),
    "SiLU": silu,
    "Gelu": lambda b: b.add("Gelu"),
    "HardSwish": scaled_hard_swish,
    "LeakyRelu": lambda b: b.add("LeakyRelu"),
    "LeakyRelu, Max": lambda b: b.add("LeakyRelu").add("Max", b.constant(-0.02)),
    "Tanh": lambda b: b.add("Tanh"),
    "Pow": lambda b: b.add("Pow", b.constant(2)),
}


def text(dims: Sequence[int]) -> str:
    return "x".join(map(str, dims))


@dataclass(frozen=True)
class Shape:
    """`dims` are [images, channels, spatial...]. A matmul's are [rows, depth]."""

    op: str
    dims: Dims
    filters: int
    window: Dims = ()
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    epilogue: str = ""

    def __str__(self) -> str:
        words = [self.op, text(self.dims), f"to {self.filters}" * ("Pool" not in self.op)]
        words.append(f"by {text(self.window)}" * bool(self.window))
        options = {"stride": self.stride, "dilation": self.dilation, "groups": self.groups}
        words += [f"{name} {value}" for name, value in options.items() if value > 1]
        return " ".join(filter(None, [*words, self.epilogue]))

    def is_in_range(self) -> bool:
        results = self.dims[0] * self.filters * math.prod(d / self.stride for d in self.dims[2:])
        flops = 2 * results * math.prod(self.window) * self.dims[1] / self.groups
        elements = results + math.prod(self.dims)
        return LEAST_ELEMENTS <= elements <= MOST_ELEMENTS and (
            self.groups > 1 or LEAST_FLOPS <= flops <= MOST_FLOPS
        )

    def add_window(self, b: Builder) -> None:
        rank = len(self.window)
        pads = [(taps - 1) * self.dilation // 2 for taps in self.window] * 2
        window = {"kernel_shape": self.window, "strides": [self.stride] * rank, "pads": pads}
        if self.op != "Conv":
            b.add(self.op, **window)
            return
        weights = b.random(self.filters, self.dims[1] // self.groups, *self.window)
        spread = {"dilations": [self.dilation] * rank, "group": self.groups}
        b.add("Conv", weights, b.random(self.filters), **window, **spread)

    def build(self) -> tuple[onnx.ModelProto, dict[str, Array]]:
        b, dims, rank = Builder(), self.dims, len(self.dims)
        if self.op == "MatMul":
            b.add("Gemm", b.random(self.filters, dims[1]), b.random(self.filters), transB=1)
        else:
            if dims[1] > 4:
                dims = (dims[0], *dims[2:], dims[1])
                b.add("Transpose", perm=[0, rank - 1, *range(1, rank - 1)])
            self.add_window(b)
        EPILOGUES[self.epilogue](b).add("Transpose", perm=[0, *range(2, rank), 1])
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, dims)
        y = helper.make_tensor_value_info(b.last, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(b.nodes, "shape", [x], [y], b.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
        return model, {"x": np.random.default_rng(0).random(dims, np.float32) - np.float32(0.5)}


# A spectrogram, a batch of crops of text, a page of text, and a stage of EfficientNet.
FROM_APPLICATIONS = [
    Shape("Conv", (1, 1, 160_000), 257, (512,), stride=160, epilogue="Pow"),
    Shape("Conv", (100, 24, 12, 12), 48, (1, 3), epilogue="LeakyRelu, Max"),
    Shape("Conv", (100, 96, 6, 6), 96, (3, 1), epilogue="LeakyRelu, Max"),
    Shape("Conv", (1, 3, 736, 1184), 16, (3, 3), stride=2, epilogue="Relu"),
    Shape("Conv", (1, 48, 184, 296), 12, (3, 3), epilogue="Relu"),
    Shape("Conv", (1, 12, 368, 592), 24, (1, 1), epilogue="Relu"),
    Shape("MaxPool", (1, 16, 368, 592), 16, (2, 2), groups=16),
    Shape("Conv", (1, 240, 28, 28), 240, (5, 5), groups=240, epilogue="SiLU"),
]


def draw(dice: random.Random) -> Shape:
    pick = dice.choice
    channels, filters, side = pick(CHANNELS), pick(CHANNELS), pick(SIDES)
    epilogue, stride = pick(list(EPILOGUES)), pick([1, 1, 2])
    map_ = (1, channels, side, side + pick([0, 0, side // 2]))
    line = (1, channels, pick([50, 200, 1000, 8000]))
    crops = (pick([16, 100]), min(channels, 128), pick([3, 6, 12]), pick([6, 12, 24]))
    picture = (1, pick([1, 3]), 4 * side, 4 * side)
    square, long = (pick([3, 3, 5, 7]),) * 2, (pick([2, 3, 5, 7, 11, 31]),)
    dilation = pick([1, 1, 2, 5]) if stride == 1 else 1
    groups = math.gcd(channels, pick([2, 4, 8, 32]))
    rows, depth = pick([1, 4, 17, 64, 300, 2000]), channels * pick([1, 3, 4])
    pool = pick(["MaxPool", "AveragePool"])
    return pick(
        [
            Shape("Conv", map_, filters, (1, 1), epilogue=epilogue),
            Shape("Conv", map_, filters, (3, 3), epilogue=epilogue),
            Shape("Conv", map_, filters, square, stride, dilation, epilogue=epilogue),
            Shape("Conv", map_, channels, square, stride, dilation, channels, epilogue),
            Shape("Conv", map_, channels, (3, 3), stride, 1, groups, epilogue),
            Shape("Conv", line, filters, long, stride, dilation, epilogue=epilogue),
            Shape("Conv", line, channels, long, stride, dilation, channels, epilogue),
            Shape("Conv", crops, filters, pick([(1, 3), (3, 1), (3, 3)]), epilogue=epilogue),
            Shape("Conv", picture, min(filters, 64), square, stride, epilogue=epilogue),
            Shape("MatMul", (rows, depth), filters * pick([1, 4]), epilogue=epilogue),
            Shape(pool, map_, channels, (pick([2, 3, 3, 5]),) * 2, pick([1, 2]), groups=channels),
        ]
    )


def random_shapes(seed: int, count: int) -> list[Shape]:
    dice = random.Random(seed)
    shapes: list[Shape] = []
    while len(shapes) < count:
        if (shape := draw(dice)).is_in_range():
            shapes.append(shape)
    return shapes
