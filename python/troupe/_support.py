"""What the extension calls, where Python is plainer than its C API."""

import functools
import importlib
import threading
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from troupe._errors import from_status


def fail(status: str, message: bytes) -> NoReturn:
    raise from_status(status, message.decode(errors="replace"))


def main_thread() -> int | None:
    return threading.main_thread().ident


def dict_of(keys_and_values: list[NDArray[Any]]) -> dict[Any, Any]:
    return dict(zip(*(array.tolist() for array in keys_and_values), strict=True))


@functools.cache
def ml_dtype(name: str) -> np.dtype[Any]:
    """The types from bfloat16 on are not NumPy's own. ml_dtypes has them, under the same names."""
    dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return dtype


def check_range(name: str, value: ArrayLike, array: NDArray[Any]) -> NDArray[Any]:
    """ml_dtypes wraps, saturates or gives NaN where NumPy would complain."""
    is_whole = "int" in array.dtype.name
    largest = 0 if is_whole else float(importlib.import_module("ml_dtypes").finfo(array.dtype).max)
    given, kept = np.ravel(value).astype(float), array.ravel().astype(float)
    fits = (given == kept) | (np.isnan(given) & np.isnan(kept))
    for at in np.flatnonzero(~(fits | ((abs(given) <= largest) & np.isfinite(kept)))):
        message = f"'{name}' is {array.dtype}, which cannot hold {given[at]:g} (element {at})"
        raise from_status("invalid argument", message)
    return array
