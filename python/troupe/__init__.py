"""Runs ONNX models on NumPy arrays.

model = troupe.Model("digits.onnx")
outputs = model.run({"pixels": pixels})
"""

from troupe import _native
from troupe._errors import (
    BusyError,
    CancelledError,
    Error,
    InputError,
    ModelError,
    ResourceError,
    TimeLimitError,
)
from troupe._model import Model
from troupe._records import Counters, Histogram, Memory, Metadata, Placement, Port
from troupe._runtime import Runtime, counter, default_runtime, span, trace
from troupe._state import State

__version__ = _native.version
__all__ = [
    "BusyError",
    "CancelledError",
    "Counters",
    "Error",
    "Histogram",
    "InputError",
    "Memory",
    "Metadata",
    "Model",
    "ModelError",
    "Placement",
    "Port",
    "ResourceError",
    "Runtime",
    "State",
    "TimeLimitError",
    "counter",
    "default_runtime",
    "span",
    "trace",
]
