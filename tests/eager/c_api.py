"""The eager API, which the package does not offer, through ctypes. The package's extension holds
the whole library, so these calls and the package share runtimes."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np

from tests.models.running import TroupeError
from tests.models.troupe import DTYPES, SITE, Array


class Error(ctypes.Structure):
    _fields_ = (("status", c_int), ("message", ctypes.c_char * 1020))


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(SITE / "troupe" / "_native.abi3.so"))
    loaded.trp_tensor_rank.restype = c_size_t
    loaded.trp_tensor_dims.restype = POINTER(c_int64)
    loaded.trp_tensor_data.restype = c_void_p
    return loaded


def pointer_in(capsule: object, name: bytes) -> c_void_p:
    prototype = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)
    return c_void_p(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))


def create(function: Callable[..., int], *arguments: object) -> c_void_p:
    """Calls a function whose last two parameters are the new handle and the error."""
    handle, error = c_void_p(), Error()
    if function(*arguments, byref(handle), byref(error)):
        raise TroupeError(error.message.decode())
    return handle


def copy_to_array(tensor: c_void_p) -> Array:
    lib = library()
    shape = lib.trp_tensor_dims(tensor)[: lib.trp_tensor_rank(tensor)]
    array = np.empty(shape, DTYPES[lib.trp_tensor_dtype(tensor)])
    ctypes.memmove(array.ctypes.data, lib.trp_tensor_data(tensor), array.nbytes)
    return array
