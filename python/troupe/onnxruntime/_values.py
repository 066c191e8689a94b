"""OrtValue, which here is a NumPy array in host memory."""

import re
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from troupe._records import Array
from troupe.onnxruntime import _errors

# Indexed by ONNX's number for the type.
_ONNX_TYPES = ("", "f4", "u1", "i1", "u2", "i2", "i4", "i8", "", "?", "f2", "f8", "u4", "u8")


def type_name(dtype: str | None) -> str:
    onnx_names = {"float32": "float", "float64": "double", None: "undefined"}
    # ONNX spells float8_e4m3fn, float8_e8m0fnu and float4_e2m1fn more shortly.
    name = onnx_names.get(dtype) or re.sub("_|(?<=m0)fnu|(?<=e2m[13]|e3m2)fn", "", str(dtype))
    return f"tensor({name})"


def check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise _errors.NotImplemented(f"values are in host memory, not on {device_type!r}")


class OrtValue:
    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> Self:
        check_device(device_type)
        if isinstance(element_type, int):
            if not (0 <= element_type < len(_ONNX_TYPES) and _ONNX_TYPES[element_type]):
                raise _errors.NotImplemented(f"NumPy has no type for ONNX's type {element_type}")
            element_type = _ONNX_TYPES[element_type]
        return cls(np.zeros(shape, element_type))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name("string" if self._array.dtype.kind in "OSUT" else self._array.dtype.name)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        np.copyto(self._array, np_arr, casting="no")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)
