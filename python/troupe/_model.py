"""Loading and running a model."""

from __future__ import annotations

import array
import functools
import threading
from collections.abc import Iterable, Mapping
from typing import Self

from numpy.typing import ArrayLike

from troupe import _native
from troupe._errors import InputError
from troupe._records import Array, Counters, Histogram, Metadata, Placement, Port
from troupe._runtime import Queues, Runtime, StrPath, default_runtime, reopened_after_fork
from troupe._source import Source
from troupe._state import State

_NO_BATCH_AXIS = -1


class Model:
    """An ONNX model or JSON graph, compiled for every input size. Threads may share one.

    source:        a path, or the file's bytes.
    precision:     as for `troupe --precision`, such as "fp16".
    device:        such as "vulkan". What it declines runs on the CPU, unless `strict_device`.
    outputs:       keeps these alone; what only the others need is not computed.
    name:          what traces call it, in place of its file's name.
    data_dir:      where a model given as bytes has its external data.
    fuse:          False gives one launch for each primitive.
    last_position: computes the output "logits", or else the first, for its last position alone.
    """

    def __init__(
        self,
        source: StrPath | bytes | Source,
        *,
        precision: str | None = None,
        device: str | None = None,
        strict_device: bool = False,
        outputs: Iterable[str] | None = None,
        name: str | None = None,
        data_dir: StrPath | None = None,
        fuse: bool = True,
        last_position: bool = False,
        runtime: Runtime | None = None,
    ) -> None:
        chosen = (outputs,) if isinstance(outputs, str) else tuple(outputs or ())
        if outputs is not None and not chosen:
            raise InputError("`outputs` names no output")
        self._source: Source | None  # None once it is closed.
        self._source = source if isinstance(source, Source) else Source(source, data_dir)
        self._options = (precision, device, strict_device, fuse, last_position)
        self._given_name, self._chosen = name, chosen
        self._batching: tuple[bytes, int] | None = None
        self.runtime = runtime or default_runtime()
        self._forget_parent()
        handle = self._open()
        reopened_after_fork.add(self)

        self.name = _native.name(handle)
        input_ports, output_ports = _native.ports(handle)
        self.inputs = tuple(Port(*port) for port in input_ports)
        self.outputs = tuple(Port(*port) for port in output_ports)

    def _forget_parent(self) -> None:
        self._handle: _native.ModelHandle | None = None
        self._queues: Queues | None = None
        self._lock = threading.Lock()

    def _open(self) -> _native.ModelHandle:
        with self._lock:
            if self._source is None:
                raise InputError("the model is closed")
            if self._handle is not None:
                return self._handle
            queues = self.runtime._open_queues()
            handle = self._load(queues.runtime, self._source)
            if self._batching:
                _native.enable_batching(handle, *self._batching)
            self._queues, self._handle = queues, handle
            return handle

    def _load(self, runtime: _native.RuntimeHandle, source: Source) -> _native.ModelHandle:
        source.check_unchanged()
        name = self._given_name
        by_path = source.is_at_path()  # Which takes less memory.
        if source.path and not by_path and name is None:
            name = source.path.name.encode(errors="replace").decode()
        content = bytes(source.path) if source.path and by_path else source.read()
        folder = None if by_path else source.data_dir
        handle = _native.load(runtime, content, by_path, *self._options, folder, name, self._chosen)
        source.check_unchanged()
        if by_path and not source.is_at_path():  # It was replaced during the load.
            return self._load(runtime, source)
        source.watch(_native.metadata(handle)[2])
        return handle

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        state: State | None = None,
        *,
        timeout: float | None = None,
        urgent: bool = False,
        out: Mapping[str, Array] | None = None,
        stop_flag: bytearray | None = None,
    ) -> dict[str, Array]:
        """Runs the model, without the GIL, and returns its outputs by name.

        A `state` supplies its inputs and keeps its outputs, which are then not returned. `timeout`
        is in seconds. Other runs pause for an `urgent` one. `out` has arrays to write outputs to.
        Another thread stops the run by setting the byte of `stop_flag`, a `bytearray(1)`.
        """
        handle = self._handle or self._open()
        buffers = None if out is None else self._list_buffers(out)
        carried = None if state is None else state._handle
        return _native.run(handle, inputs, timeout, urgent, carried, buffers, stop_flag)

    async def run_async(
        self,
        inputs: Mapping[str, ArrayLike],
        state: State | None = None,
        *,
        timeout: float | None = None,
        urgent: bool = False,
    ) -> dict[str, Array]:
        """As `run`, on the workers. Cancelling the task stops the run.

        Leave the input arrays as they are until it returns.
        """
        handle, queues = self._handle or self._open(), self._queues
        if queues is None:
            raise InputError("the model is closed")
        carried = None if state is None else state._handle
        return await queues.of_running_loop().run(handle, inputs, timeout, urgent, carried)

    def _list_buffers(self, out: Mapping[str, Array]) -> tuple[Array | None, ...]:
        for name in out.keys() - (port.name for port in self.outputs):
            raise InputError(f"the model has no output {name!r}")
        return tuple(out.get(port.name) for port in self.outputs)

    def new_state(self, pairs: Mapping[str, str] | None = None) -> State:
        """`pairs` goes from outputs to the inputs that they become.

        By default, present.* become past_key_values.*.
        """
        if pairs is not None and not pairs:
            raise InputError("`pairs` names no pair")
        return State(_native.create_state(self._open(), tuple((pairs or {}).items())))

    def enable_batching(self, most_runs: int, axes: Mapping[str, int | None] | None = None) -> None:
        """Lets runs of `run_async` that are queued together, with one shape, be done as one.

        Each input and output is batched along axis 0 unless `axes` gives another, or None for an
        input that is the same in all runs. You vouch that the model keeps a batch's entries apart.
        Call it before the first `run_async`.
        """
        axes, ports = axes or {}, (*self.inputs, *self.outputs)
        for name in axes.keys() - (port.name for port in ports):
            raise InputError(f"the model has no input or output {name!r}")
        chosen = [axes.get(port.name, 0) for port in ports]
        if any(axis is not None and axis < 0 for axis in chosen):
            raise InputError("a batch axis cannot be negative")
        packed = array.array("i", [_NO_BATCH_AXIS if axis is None else axis for axis in chosen])
        _native.enable_batching(self._open(), packed.tobytes(), most_runs)
        self._batching = (packed.tobytes(), most_runs)

    @functools.cached_property
    def metadata(self) -> Metadata:
        fields, properties, _ = _native.metadata(self._open())
        return Metadata(*fields, dict(properties))

    def placement(self) -> Placement:
        return Placement(*_native.placement(self._open()))

    def counters(self) -> Counters:
        succeeded, failed, batched, queued, running = _native.counters(self._open())
        return Counters(succeeded, failed, batched, Histogram(*queued), Histogram(*running))

    def close(self) -> None:
        """Frees the model once its runs have ended. Outputs stay valid."""
        with self._lock:
            self._source = self._handle = self._queues = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<troupe.Model {self.name!r}>"
