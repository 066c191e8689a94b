"""Started runs as futures of an asyncio event loop."""

from __future__ import annotations

import asyncio
import itertools
import os
import weakref
from collections.abc import Mapping

from numpy.typing import ArrayLike

from troupe import _native
from troupe._records import Array

_tags = itertools.count(1)


class _InFlight:
    """The runs that a loop awaits. Only the loop's reader holds this, so closing it stops them."""

    def __init__(self) -> None:
        self.runs: dict[int, tuple[_native.CallHandle, asyncio.Future[dict[str, Array]]]] = {}
        self._process = os.getpid()

    def __del__(self) -> None:
        for call, _ in self.runs.values():
            if os.getpid() == self._process:
                _native.cancel(call)


class Completions:
    """One runtime's queue of ended runs, which one loop watches. No thread is involved."""

    def __init__(self, runtime: _native.RuntimeHandle) -> None:
        self._queue, self._descriptor = _native.create_queue(runtime)
        self._in_flight: weakref.ref[_InFlight] | None = None

    async def run(
        self,
        model: _native.ModelHandle,
        inputs: Mapping[str, ArrayLike],
        timeout: float | None,
        urgent: bool,
        state: _native.StateHandle | None,
    ) -> dict[str, Array]:
        loop = asyncio.get_running_loop()
        tag, future = next(_tags), loop.create_future()
        call = _native.start(model, inputs, timeout, urgent, state, self._queue, tag)
        self._watch(loop).runs[tag] = (call, future)
        try:
            # Shielded, so that after a cancellation it still tells when the run has ended.
            outputs: dict[str, Array] = await asyncio.shield(future)
        except asyncio.CancelledError:
            _native.cancel(call)
            await asyncio.gather(future, return_exceptions=True)
            raise
        return outputs

    def _watch(self, loop: asyncio.AbstractEventLoop) -> _InFlight:
        in_flight = self._in_flight() if self._in_flight else None
        if in_flight is None:
            in_flight = _InFlight()
            self._in_flight = weakref.ref(in_flight)
            loop.add_reader(self._descriptor, self._deliver, in_flight)
        return in_flight

    def _deliver(self, in_flight: _InFlight) -> None:
        while (tag := _native.pop(self._queue)) is not None:
            call, future = in_flight.runs.pop(tag)
            try:
                outputs = _native.result(call)
            except Exception as error:
                # Its traceback would hold this frame, and so the other runs.
                if not future.done():
                    future.set_exception(error.with_traceback(None))
            else:
                if not future.done():
                    future.set_result(outputs)
        if not in_flight.runs:
            self._in_flight = None
            asyncio.get_running_loop().remove_reader(self._descriptor)
