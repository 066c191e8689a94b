"""Outputs that become the next run's inputs."""

from __future__ import annotations

from collections.abc import Mapping

from troupe import _native
from troupe._errors import InputError
from troupe._records import Array


class State:
    """What one stream or conversation carries from run to run. Make it with `Model.new_state`.

    It starts as zeros, with no positions on an axis that grows. It serves one run at a time.
    """

    def __init__(self, handle: _native.StateHandle) -> None:
        self._handle = handle

    @property
    def values(self) -> Mapping[str, Array]:
        """Copies, by input name. Empty before the first run."""
        return _native.state_values(self._handle)

    @property
    def length(self) -> int:
        """The positions on the axis that grows, or 0. A preallocated cache does not count."""
        return _native.state_length(self._handle)

    def clone(self) -> State:
        """A state that goes on separately. The two share their memory until one writes to it."""
        return State(_native.clone_state(self._handle))

    def reset(self) -> None:
        _native.reset_state(self._handle)

    def truncate(self, length: int) -> None:
        """Keeps the first `length` positions of each value that grows.

        It is refused if runs also write a value that does not, such as a preallocated cache.
        """
        if length < 0:
            raise InputError(f"a state cannot be cut to {length} positions")
        _native.truncate_state(self._handle, length)
