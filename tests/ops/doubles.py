"""A model with every f32 made an f64, which shows how much of a difference is only rounding."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tests.models.troupe import Array


def widened(x: Array) -> Array:
    return x.astype(np.float64) if x.dtype == np.float32 else x


def widen_tensor(tensor: TensorProto) -> None:
    tensor.CopyFrom(numpy_helper.from_array(widened(numpy_helper.to_array(tensor)), tensor.name))


def in_doubles(path: Path) -> onnx.ModelProto:
    """For a model with no sub-graphs."""
    model = onnx.load(path)
    graph = model.graph
    del graph.value_info[:]
    for port in (*graph.input, *graph.output):
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = TensorProto.DOUBLE
    for tensor in graph.initializer:
        widen_tensor(tensor)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            widen_tensor(attribute.t)
        elif attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
    return model
