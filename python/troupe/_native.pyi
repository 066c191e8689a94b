from collections.abc import Mapping
from typing import NewType, TypeAlias

from numpy.typing import ArrayLike

from troupe._records import Array

# Capsules. Each is released with its last reference.
RuntimeHandle = NewType("RuntimeHandle", object)
ModelHandle = NewType("ModelHandle", object)
QueueHandle = NewType("QueueHandle", object)
CallHandle = NewType("CallHandle", object)

_Port: TypeAlias = tuple[
    str, str | None, tuple[int | str | None, ...] | None, bool, tuple[int | str, ...]
]
_Histogram: TypeAlias = tuple[tuple[int, ...], float]

version: str

def create_runtime(workers: int, allocator_address: int, /) -> RuntimeHandle: ...
def add_plugin_dir(runtime: RuntimeHandle, folder: bytes, /) -> None: ...
def set_memory_limit(runtime: RuntimeHandle, size: int, /) -> None: ...
def set_run_limit(runtime: RuntimeHandle, runs: int, /) -> None: ...
def workers(runtime: RuntimeHandle, /) -> int: ...
def memory(runtime: RuntimeHandle, /) -> tuple[int, int, int, int]: ...
def start_trace(runtime: RuntimeHandle, path: bytes, keep: int, slow_ns: int, /) -> None: ...
def stop_trace(runtime: RuntimeHandle, /) -> None: ...
def load(
    runtime: RuntimeHandle,
    source: bytes,
    is_path: bool,
    precision: str | None,
    device: str | None,
    strict_device: bool,
    fuse: bool,
    data_dir: str | None,
    name: str | None,
    outputs: tuple[str, ...],
    /,
) -> ModelHandle: ...
def ports(model: ModelHandle, /) -> tuple[tuple[_Port, ...], tuple[_Port, ...]]: ...
def metadata(
    model: ModelHandle, /
) -> tuple[tuple[str, str, str, str, str, str, int], tuple[tuple[str, str], ...]]: ...
def name(model: ModelHandle, /) -> str: ...
def placement(model: ModelHandle, /) -> tuple[str, int, int]: ...
def counters(model: ModelHandle, /) -> tuple[int, int, int, _Histogram, _Histogram]: ...
def enable_batching(model: ModelHandle, axes: bytes, most_runs: int, /) -> None: ...
def run(
    model: ModelHandle,
    inputs: Mapping[str, ArrayLike],
    timeout: float | None,
    urgent: bool,
    buffers: tuple[Array | None, ...] | None,
    stop_flag: bytearray | None,
    /,
) -> dict[str, Array]: ...
def create_queue(runtime: RuntimeHandle, /) -> tuple[QueueHandle, int]: ...
def pop(queue: QueueHandle, /) -> int | None: ...
def start(
    model: ModelHandle,
    inputs: Mapping[str, ArrayLike],
    timeout: float | None,
    urgent: bool,
    queue: QueueHandle,
    tag: int,
    /,
) -> CallHandle: ...
def cancel(call: CallHandle, /) -> None: ...
def result(call: CallHandle, /) -> dict[str, Array]: ...
