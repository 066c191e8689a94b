"""A model's file or bytes, kept so that the same model can be loaded again, as after a fork."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import weakref
from collections.abc import Iterator
from pathlib import Path

from troupe._errors import ModelError
from troupe._runtime import StrPath

Content = bytes | mmap.mmap

# Tags of protobuf: ModelProto.graph, GraphProto.initializer, and an entry of external_data.
_GRAPH, _INITIALIZER, _LOCATION = 0x3A, 0x2A, re.compile(b"\n\x08location\x12")
_VARINT, _SIZED = 0, 2
_LARGEST_EXTERNAL_TENSOR = 1 << 16  # A larger message holds its own elements.


def _varint(content: Content, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = content[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value, at


def _parts_without_weights(content: Content) -> Iterator[tuple[int, int]]:
    begin = at = graph_end = 0
    while len(content) - at > _LARGEST_EXTERNAL_TENSOR:
        tag, at = _varint(content, at)
        if tag & 7 not in (_VARINT, _SIZED):
            break
        size, at = _varint(content, at)
        if tag == _GRAPH and at > graph_end:
            graph_end = at + size
        elif tag & 7 == _SIZED:
            if tag == _INITIALIZER and at <= graph_end and size > _LARGEST_EXTERNAL_TENSOR:
                yield begin, at
                begin = min(at + size, len(content))
            at += size
    yield begin, len(content)


def _locations(content: Content) -> set[str]:
    """The files of external data. Bytes that only look like an entry add a name, to no harm."""
    found = set()
    for part in _parts_without_weights(content):
        for entry in _LOCATION.finditer(content, *part):
            with contextlib.suppress(IndexError):
                size, at = _varint(content, entry.end())
                found.add(os.fsdecode(content[at : at + min(size, 4096)].partition(b"\0")[0]))
    return found


def _version(file: Path | int) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


class Source:
    """A file stays open, so it may be removed or replaced. External data must stay as it is."""

    def __init__(self, source: StrPath | bytes, data_dir: StrPath | None) -> None:
        self.path: Path | None = None
        self.data_dir = None if data_dir is None else os.path.realpath(data_dir)
        self._bytes, self._descriptor = b"", -1
        locations: set[str] = set()
        if isinstance(source, bytes | bytearray | memoryview):
            self._bytes = bytes(source)
            if self.data_dir:
                locations = _locations(self._bytes)
        else:
            self.path = Path(source).absolute()
            self.data_dir = str(self.path.parent)
            # The loader says what is wrong with a file that is missing, empty or no file.
            with contextlib.suppress(OSError, ValueError):
                self._descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
                weakref.finalize(self, os.close, self._descriptor).atexit = False
                with self._map() as content:
                    locations = _locations(content)
        self._own_version = _version(self._descriptor)
        files = [Path(self.data_dir or "", location) for location in locations]
        self._data_versions = {file: _version(file) for file in files}

    def _map(self) -> mmap.mmap:
        return mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)

    def is_at_path(self) -> bool:
        if self.path is None:
            return False
        return self._own_version is None or _version(self.path) == self._own_version

    def read(self) -> bytes:
        if self.path is None:
            return self._bytes
        with self._map() as content:
            return content[:]

    def check_unchanged(self) -> None:
        changed = [file for file, was in self._data_versions.items() if _version(file) != was]
        if self.path and _version(self._descriptor) != self._own_version:
            changed.append(self.path)
        if changed:
            raise ModelError(f"{str(changed[0])!r} has changed since the model was first loaded")
