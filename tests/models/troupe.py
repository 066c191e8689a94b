"""Just enough of troupe's C API, through ctypes, to run models on NumPy arrays.

    with Runtime(workers=2) as runtime, runtime.load(model) as loaded:
        outputs = loaded.run({"x": x})

TROUPE_BUILD names the build folder to test (default: build).
"""

import ctypes
import functools
import os
from collections.abc import Callable, Mapping
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p, sizeof
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("TROUPE_BUILD", "build")
COMMAND = BUILD / "tools" / "troupe"

# Indexed by trp_dtype. NumPy has no bfloat16.
DTYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(code)
    for number, code in enumerate(
        ("", "f4", "u1", "i1", "u2", "i2", "i4", "i8", "", "?", "f2", "f8", "u4", "u8")
    )
    if code
}
DTYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


class TroupeError(Exception):
    """A failed call, with the library's message."""


class Error(ctypes.Structure):
    _fields_ = (("status", c_int), ("message", ctypes.c_char * 1020))


class RuntimeOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("workers", c_size_t), ("allocator", c_void_p))


class ModelOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_char_p),
        ("strict_device", c_bool),
        ("no_fuse", c_bool),
        ("data_dir", c_char_p),
        ("precision", c_int),
    )


class RunOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("timeout_ns", ctypes.c_uint64),
        ("tag", ctypes.c_uint64),
        ("urgent", c_bool),
        ("buffers", c_void_p),
    )


class Input(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", c_void_p))


# The result type, then the arguments. Call makes its calls with ready C values instead, since
# converting arguments would take longer than a small model's run.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "trp_runtime_create": (c_int, c_void_p, c_void_p, c_void_p),
    "trp_runtime_destroy": (None, c_void_p),
    "trp_model_load": (c_int, c_void_p, c_char_p, c_void_p, c_void_p, c_void_p),
    "trp_model_load_memory": (c_int, c_void_p, c_char_p, c_size_t, c_void_p, c_void_p, c_void_p),
    "trp_model_release": (None, c_void_p),
    "trp_model_output_count": (c_size_t, c_void_p),
    "trp_tensor_wrap": (c_int, c_void_p, c_int, c_size_t, c_void_p, c_void_p, c_void_p, c_void_p),
    "trp_tensor_dtype": (c_int, c_void_p),
    "trp_tensor_rank": (c_size_t, c_void_p),
    "trp_tensor_dims": (POINTER(c_int64), c_void_p),
    "trp_tensor_data": (c_void_p, c_void_p),
}


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(BUILD / ".libs" / "libtroupe.so"))
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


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


class Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Call(Closing):
    """A model with its inputs wrapped once, to be run any number of times."""

    def __init__(self, model: "Model", inputs: Mapping[str, Array]) -> None:
        self.lib, self.model = library(), model
        self.arrays = {name: np.asarray(array, order="C") for name, array in inputs.items()}
        self.inputs = (Input * len(inputs))()
        for slot, (name, array) in zip(self.inputs, self.arrays.items(), strict=True):
            layout = (DTYPE_NUMBERS[array.dtype], array.ndim, (c_int64 * array.ndim)(*array.shape))
            slot.name = name.encode()
            slot.tensor = create(
                self.lib.trp_tensor_wrap, model.runtime.handle, *layout, array.ctypes.data
            )
        count = self.lib.trp_model_output_count(model.handle)
        table = (c_void_p * count)()
        self.outputs = [c_void_p.from_buffer(table, n * sizeof(c_void_p)) for n in range(count)]
        self.error = Error()
        self.release = self.lib.trp_tensor_release
        inputs_and_count = (byref(self.inputs), c_size_t(len(self.inputs)))
        rest = (c_size_t(count), byref(self.error))
        self.start = functools.partial(
            self.lib.trp_model_run, model.handle, *inputs_and_count, byref(table), *rest
        )
        options = RunOptions(sizeof(RunOptions), buffers=ctypes.addressof(table))
        self.restart = functools.partial(
            self.lib.trp_model_run_with,
            *(model.handle, byref(options), *inputs_and_count, byref((c_void_p * count)()), *rest),
        )

    def run_within(self, timeout_ns: int) -> None:
        """Runs the model for its status alone."""
        options = RunOptions(sizeof(RunOptions), timeout_ns)
        inputs = (byref(self.inputs), c_size_t(len(self.inputs)))
        rest = (None, c_size_t(0), byref(self.error))
        if self.lib.trp_model_run_with(self.model.handle, byref(options), *inputs, *rest):
            raise TroupeError(self.error.message.decode())

    def run(self) -> None:
        """Runs the model, in place of the previous run's outputs."""
        for tensor in self.outputs:
            self.release(tensor)
        if self.start():
            raise TroupeError(self.error.message.decode())

    def rerun(self) -> None:
        """Runs the model into the previous run's outputs."""
        if self.restart():
            raise TroupeError(self.error.message.decode())

    def results(self) -> list[Array]:
        return [copy_to_array(tensor) for tensor in self.outputs]

    def close(self) -> None:
        for tensor in [*self.outputs, *(c_void_p(slot.tensor) for slot in self.inputs)]:
            self.release(tensor)


class Model(Closing):
    def __init__(self, runtime: "Runtime", handle: c_void_p) -> None:
        self.runtime, self.handle = runtime, handle

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        with Call(self, inputs) as call:
            call.run()
            return call.results()

    def close(self) -> None:
        library().trp_model_release(self.handle)


class Runtime(Closing):
    def __init__(self, workers: int = 2, allocator: int | None = None) -> None:
        """`allocator` is the address of a trp_allocator."""
        options = RuntimeOptions(sizeof(RuntimeOptions), workers, allocator)
        self.handle = create(library().trp_runtime_create, byref(options))

    def load(self, model: Path | bytes, *, fuse: bool = True, precision: int = 0) -> Model:
        """Loads a file, or a serialised model."""
        lib = library()
        options = byref(ModelOptions(sizeof(ModelOptions), no_fuse=not fuse, precision=precision))
        if isinstance(model, Path):
            return Model(self, create(lib.trp_model_load, self.handle, bytes(model), options))
        return Model(
            self, create(lib.trp_model_load_memory, self.handle, model, len(model), options)
        )

    def close(self) -> None:
        library().trp_runtime_destroy(self.handle)
