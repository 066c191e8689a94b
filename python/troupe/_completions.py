"""Started runs as futures of an asyncio event loop."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Mapping

from numpy.typing import ArrayLike

from troupe import _native
from troupe._records import Array

_tags = itertools.count(1)


class Completions:
    """One runtime's queue of ended runs, which one loop watches. No thread is involved."""

    def __init__(self, runtime: _native.RuntimeHandle) -> None:
        self._queue, self._descriptor = _native.create_queue(runtime)
        self._runs: dict[int, tuple[_native.CallHandle, asyncio.Future[dict[str, Array]]]] = {}

    async def run(
        self,
        model: _native.ModelHandle,
        inputs: Mapping[str, ArrayLike],
        timeout: float | None,
        urgent: bool,
    ) -> dict[str, Array]:
        loop = asyncio.get_running_loop()
        tag, future = next(_tags), loop.create_future()
        call = _native.start(model, inputs, timeout, urgent, self._queue, tag)
        if not self._runs:
            loop.add_reader(self._descriptor, self._deliver)
        self._runs[tag] = (call, future)
        try:
            # Shielded, so that after a cancellation it still tells when the run has ended.
            outputs: dict[str, Array] = await asyncio.shield(future)
        except asyncio.CancelledError:
            _native.cancel(call)
            await asyncio.gather(future, return_exceptions=True)
            raise
        return outputs

    def _deliver(self) -> None:
        while (tag := _native.pop(self._queue)) is not None:
            call, future = self._runs.pop(tag)
            try:
                outputs = _native.result(call)
            except Exception as error:
                if not future.done():
                    future.set_exception(error)
            else:
                if not future.done():
                    future.set_result(outputs)
        if not self._runs:
            asyncio.get_running_loop().remove_reader(self._descriptor)
