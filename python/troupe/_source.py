"""A model's file or bytes, kept so that the same model can be loaded again, as after a fork."""

from __future__ import annotations

import contextlib
import mmap
import os
import weakref
from collections.abc import Iterable
from pathlib import Path

from troupe._errors import ModelError
from troupe._runtime import StrPath


def _version(file: Path | int) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


def _refuse(changed: list[Path]) -> None:
    if changed:
        raise ModelError(f"{str(changed[0])!r} has changed since the model was first loaded")


class Source:
    """A file stays open, so it may be removed or replaced. External data must stay as it is."""

    def __init__(self, source: StrPath | bytes, data_dir: StrPath | None) -> None:
        self.path: Path | None = None
        self.data_dir = None if data_dir is None else os.path.realpath(data_dir)
        self._bytes, self._descriptor = b"", -1
        if isinstance(source, bytes | bytearray | memoryview):
            self._bytes = bytes(source)
        else:
            self.path = Path(source).absolute()
            self.data_dir = str(self.path.parent)
            # The loader says what is wrong with a file that is missing, empty or no file.
            with contextlib.suppress(OSError, ValueError):
                self._descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
                weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._own_version = _version(self._descriptor)
        self._data_versions: dict[Path, tuple[int, ...]] = {}

    def watch(self, data_files: Iterable[tuple[str, tuple[int, ...]]]) -> None:
        """Notes the versions that the first load read. Later loads must have read the same."""
        read = {Path(file): version for file, version in data_files}
        _refuse([file for file, was in self._data_versions.items() if read.get(file) != was])
        self._data_versions = read

    def is_at_path(self) -> bool:
        if self.path is None:
            return False
        return self._own_version is None or _version(self.path) == self._own_version

    def read(self) -> bytes:
        if self.path is None:
            return self._bytes
        with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as content:
            return content[:]

    def check_unchanged(self) -> None:
        changed = [file for file, was in self._data_versions.items() if _version(file) != was]
        if self.path and _version(self._descriptor) != self._own_version:
            changed.append(self.path)
        _refuse(changed)
