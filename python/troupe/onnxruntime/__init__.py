"""The part of ONNX Runtime's Python interface that applications use, on troupe.

import troupe.onnxruntime
troupe.onnxruntime.install()  # before anything imports onnxruntime
"""

import importlib.machinery
import importlib.util
import sys
from typing import NoReturn

from troupe import _native
from troupe._runtime import Runtime
from troupe.onnxruntime import _errors, _session
from troupe.onnxruntime._errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from troupe.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from troupe.onnxruntime._session import InferenceSession, IOBinding, ModelMetadata, NodeArg
from troupe.onnxruntime._values import OrtValue

# The release whose interface this follows. Applications compare it with the oldest they accept.
__version__ = "1.32.0"
__all__ = [
    "EPFail",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

# Where applications import the classes and exceptions from, besides the top.
_SUBMODULES = ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection")


def install(runtime: Runtime | None = None) -> None:
    """Makes `import onnxruntime` give this module, whether or not the real one is installed.

    Modules that have imported the real one already keep it. Sessions use `runtime`, if it is given.
    """
    _session.runtime = runtime
    this = sys.modules[__name__]
    if sys.modules.get("onnxruntime") is this:
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    spec = importlib.machinery.ModuleSpec("onnxruntime.capi", None, is_package=True)
    capi = importlib.util.module_from_spec(spec)
    vars(this)["capi"] = capi
    sys.modules.update({"onnxruntime": this, spec.name: capi})
    for name in _SUBMODULES:
        vars(capi)[name] = sys.modules[f"{spec.name}.{name}"] = this


def get_available_providers() -> list[str]:
    return [_session.PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"ORT Build Info: troupe {_native.version}, with the interface of {__version__}"


def set_seed(seed: int) -> NoReturn:
    raise _errors.NotImplemented(
        "troupe has no global seed; give the random nodes a `seed` attribute"
    )


def disable_telemetry_events() -> None:
    """troupe sends none."""


def enable_telemetry_events() -> None:
    """troupe sends none."""


def set_default_logger_severity(severity: int) -> None:
    """troupe logs nothing."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """troupe logs nothing."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """troupe needs no CUDA libraries."""
