"""Outputs that become the next run's inputs."""

from __future__ import annotations

import contextlib
import copy
import re
import threading
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from troupe._errors import InputError
from troupe._records import Array, Port

# The name of a size that grows with each run, such as past_sequence_length.
_GROWING = re.compile("past|seq|len", re.IGNORECASE)


def usual_pairs(inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[str, str]:
    """present.X with past_key_values.X, and present_X with past_X."""
    names = {port.name for port in inputs}
    return {
        port.name: past
        for port in outputs
        for prefix in ("past_key_values", "past")
        if port.name.startswith("present")
        and (past := prefix + port.name.removeprefix("present")) in names
    }


def _growing_axes(port: Port) -> list[int]:
    """Every free axis but the batch's, which is the first unless its name says otherwise."""
    free = [(axis, size) for axis, size in enumerate(port.shape or ()) if not isinstance(size, int)]
    return [axis for axis, name in free if axis != free[0][0] or _GROWING.search(name or "")]


class State:
    """What one stream or conversation carries from run to run. Make it with `Model.new_state`.

    It starts as zeros, with no positions on an axis that grows. It serves one run at a time.
    """

    def __init__(
        self, inputs: Sequence[Port], outputs: Sequence[Port], pairs: Mapping[str, str]
    ) -> None:
        self._inputs = {port.name: port for port in inputs}
        self._pairs = dict(pairs)
        self._values: dict[str, Array] = {}
        self._in_use = threading.Lock()
        if not pairs:
            raise InputError(
                "the model has no outputs named present.* with inputs past_key_values.*; "
                "name its pairs, as in new_state({'stateN': 'state'})"
            )
        output_names = {port.name for port in outputs}
        for output, fed in pairs.items():
            if output not in output_names:
                raise InputError(f"the model has no output {output!r}")
            if fed not in self._inputs:
                raise InputError(f"the model has no input {fed!r}")
        if len(set(pairs.values())) < len(pairs):
            raise InputError("two outputs are paired with one input")

    @property
    def values(self) -> Mapping[str, Array]:
        """By input name, and read-only. Empty before the first run."""
        return dict(self._values)

    def clone(self) -> State:
        """A state that goes on separately. No elements are copied."""
        clone = copy.copy(self)
        clone._in_use = threading.Lock()
        return clone

    def reset(self) -> None:
        self._values = {}

    def truncate(self, length: int) -> None:
        """Keeps the first `length` positions of each axis that grows."""
        if length < 0:
            raise InputError(f"a state cannot be cut to {length} positions")
        values = dict(self._values)
        for name in values:
            for axis in _growing_axes(self._inputs[name]):
                values[name] = values[name][(slice(None),) * axis + (slice(length),)]
        self._values = values

    def _zeros(self, port: Port, batch: int) -> Array:
        if port.dtype is None or port.shape is None:
            raise InputError(f"input {port.name!r} declares no type or rank; give its first value")
        growing = _growing_axes(port)
        shape = [
            size if isinstance(size, int) else 0 if axis in growing else batch
            for axis, size in enumerate(port.shape)
        ]
        return np.zeros(shape, port.dtype)

    @contextlib.contextmanager
    def _for_one_run(self) -> Iterator[None]:
        if not self._in_use.acquire(blocking=False):
            raise InputError("another run is using this state; give each its own, or a clone")
        try:
            yield
        finally:
            self._in_use.release()

    def _complete(self, given: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
        """A run's inputs. One that the caller gives takes the place of the state's."""
        if self._values:
            return {**self._values, **given}
        shapes = (np.shape(given[name]) for name in self._inputs if name in given)
        batch = next((shape[0] for shape in shapes if shape), 1)
        missing = [self._inputs[name] for name in self._pairs.values() if name not in given]
        zeros = {port.name: self._zeros(port, batch) for port in missing if not port.has_default}
        return {**zeros, **given}

    def _advance(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """Takes its own from a run's outputs, and returns the rest."""
        values = {fed: outputs.pop(output) for output, fed in self._pairs.items()}
        for value in values.values():
            value.setflags(write=False)
        self._values = values
        return outputs
