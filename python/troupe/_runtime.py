"""A pool of workers, with its limits and its trace."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Protocol, Self

from troupe import _native
from troupe._errors import InputError
from troupe._records import Memory

if TYPE_CHECKING:
    from troupe._completions import Completions

StrPath = str | os.PathLike[str]


class _Reopens(Protocol):
    def _forget_parent(self) -> None: ...


# A child of a fork has none of its parent's threads, so it opens these again when it uses them.
reopened_after_fork: weakref.WeakSet[_Reopens] = weakref.WeakSet()


def _after_fork() -> None:
    global _default_lock
    _default_lock = threading.Lock()
    for each in list(reopened_after_fork):
        each._forget_parent()


os.register_at_fork(after_in_child=_after_fork)


class Queues:
    """A runtime's queue for each event loop. Its models hold this, since they may outlive it."""

    def __init__(self, runtime: _native.RuntimeHandle) -> None:
        self._by_loop: weakref.WeakKeyDictionary[object, Completions] = weakref.WeakKeyDictionary()
        self.runtime = runtime

    def of_running_loop(self) -> Completions:
        # asyncio takes longer to import than a small model takes to load.
        import asyncio

        from troupe._completions import Completions

        loop = asyncio.get_running_loop()
        found = self._by_loop.get(loop)
        if found is None:
            found = self._by_loop[loop] = Completions(self.runtime)
        return found


class Runtime:
    """The workers that models share. Most programs need only `default_runtime()`.

    `workers` is by default what the affinity mask and the CPU quota allow. `plugin_dirs` are
    searched for devices, after the package's own folder.
    """

    _allocator_address = 0

    def __init__(self, workers: int | None = None, *, plugin_dirs: Iterable[StrPath] = ()) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"a runtime needs at least 1 worker, not {workers}")
        self._workers = workers or 0
        self._plugin_dirs = [os.fsencode(os.path.realpath(folder)) for folder in plugin_dirs]
        self._memory_limit: int | None = None
        self._run_limit: int | None = None
        self._is_closed = False
        self._forget_parent()
        self._open()
        reopened_after_fork.add(self)

    def _forget_parent(self) -> None:
        self._queues: Queues | None = None
        self._lock = threading.Lock()

    def _open(self) -> _native.RuntimeHandle:
        return self._open_queues().runtime

    def _open_queues(self) -> Queues:
        with self._lock:
            if self._is_closed:
                raise InputError("the runtime is closed")
            if self._queues is None:
                handle = _native.create_runtime(self._workers, self._allocator_address)
                for folder in self._plugin_dirs:
                    _native.add_plugin_dir(handle, folder)
                if self._memory_limit is not None:
                    _native.set_memory_limit(handle, self._memory_limit)
                if self._run_limit is not None:
                    _native.set_run_limit(handle, self._run_limit)
                self._queues = Queues(handle)
            return self._queues

    @property
    def workers(self) -> int:
        return _native.workers(self._open())

    def set_memory_limit(self, size: int) -> None:
        """Bounds the bytes that runs in flight hold, without weights and inputs. 0 is no limit."""
        _native.set_memory_limit(self._open(), size)
        self._memory_limit = size

    def set_run_limit(self, runs: int) -> None:
        """With this many runs of `run_async` in flight, another raises BusyError."""
        _native.set_run_limit(self._open(), runs)
        self._run_limit = runs

    def memory(self) -> Memory:
        return Memory(*_native.memory(self._open()))

    @contextlib.contextmanager
    def trace(self, path: StrPath, *, keep_bytes: int = 0, slow_run: float = 0.0) -> Iterator[None]:
        """Records what the runtime does within the block, for `troupe-trace`.

        With `keep_bytes` only the newest events are kept, and a run of more than `slow_run` seconds
        saves them beside `path`.
        """
        handle, process = self._open(), os.getpid()
        _native.start_trace(handle, os.fsencode(path), keep_bytes, int(slow_run * 1e9))
        try:
            yield
        finally:
            if os.getpid() == process:
                _native.stop_trace(handle)

    @contextlib.contextmanager
    def span(self, name: str) -> Iterator[None]:
        """Marks the block in a trace. Spans of one thread must nest, so do not `await` in it."""
        handle = self._open()
        span = _native.begin_span(handle)
        try:
            yield
        finally:
            _native.end_span(handle, span, name)

    def counter(self, name: str, value: float) -> None:
        """Adds a point to the plot of that name in a trace."""
        _native.trace_counter(self._open(), name, value)

    def close(self) -> None:
        """Its workers end once its models are closed too."""
        with self._lock:
            self._is_closed, self._queues = True, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_default: Runtime | None = None
_default_lock = threading.Lock()


def default_runtime() -> Runtime:
    """The runtime of models that are given none. It is made when it is first needed."""
    global _default
    with _default_lock:
        if _default is None:
            _default = Runtime()
        return _default


def trace(path: StrPath) -> contextlib.AbstractContextManager[None]:
    """Records what the default runtime does within a `with` block."""
    return default_runtime().trace(path)


def span(name: str) -> contextlib.AbstractContextManager[None]:
    """`Runtime.span`, of the default runtime."""
    return default_runtime().span(name)


def counter(name: str, value: float) -> None:
    """`Runtime.counter`, of the default runtime."""
    default_runtime().counter(name, value)
