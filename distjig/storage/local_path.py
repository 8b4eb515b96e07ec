"""The interface of storage paths, and its implementation for the local file system."""

import os
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from distjig.core.errors import InputError
from distjig.storage.io_errors import sanitize_errors, translate_access_errors

PARTIAL_SUFFIX = ".partial"  # of a file that is still being written
COPY_BUFFER_BYTES = 2**23
FINGERPRINT_SAMPLE_BYTES = 2**14

# Size in bytes, modification time in nanoseconds, and the CRC-32 of a sample from the middle.
FileFingerprint = tuple[int, int, int]


@dataclass(frozen=True)
class StoragePath:
    """A local file or directory, and the base class of remote paths. It can be pickled."""

    path: str
    display_name: str  # as the user wrote it, without credentials or a query

    is_local = True
    has_directories = True  # false on an object store, which has only key prefixes

    def __str__(self) -> str:
        return self.display_name

    def __truediv__(self, name: str) -> StoragePath:
        display_name = f"{self.display_name.rstrip('/')}/{name}"
        return replace(self, path=f"{self.path}/{name}", display_name=display_name)

    def is_file(self) -> bool:
        """Return whether the path exists and is not a directory."""
        return self._get_size_and_time() is not None

    def is_directory(self) -> bool:
        """Return whether the path is a directory, or a nonempty prefix on an object store."""
        status = self._get_status()
        return status is not None and stat.S_ISDIR(status.st_mode)

    def compute_fingerprint(self) -> FileFingerprint | None:
        """Return a value that changes when the file is replaced, or None if it does not exist.

        Size and modification time do not suffice: many file systems have a resolution of one
        second, and extracting an archive sets arbitrary times.
        """
        if (size_and_time := self._get_size_and_time()) is None:
            return None
        size, modification_time = size_and_time
        sample_offset = max(size - FINGERPRINT_SAMPLE_BYTES, 0) // 2
        with translate_access_errors(self), self.open_reader() as file:
            sample = file.read_at(FINGERPRINT_SAMPLE_BYTES, sample_offset)
        return size, modification_time, zlib.crc32(sample)

    def _get_size_and_time(self) -> tuple[int, int] | None:
        """Return the size and modification time, or None if the path is not a file."""
        status = self._get_status()
        if status is None or stat.S_ISDIR(status.st_mode):
            return None
        return status.st_size, status.st_mtime_ns

    def _get_status(self) -> os.stat_result | None:
        with translate_access_errors(self), suppress(FileNotFoundError, NotADirectoryError):
            return Path(self.path).stat()
        return None

    def list_names(self) -> list[str]:
        """Return the sorted names of the directory's entries, or [] if it does not exist."""
        with translate_access_errors(self), suppress(FileNotFoundError, NotADirectoryError):
            return sorted(os.listdir(self.path))  # noqa: PTH208
        return []

    def list_files(self) -> list[str]:
        """Return the sorted relative paths of all files in the directory, recursively."""
        relative_paths: list[str] = []
        for parent, _, names in os.walk(self.path):
            prefix = f"{Path(parent).relative_to(self.path).as_posix()}/".removeprefix("./")
            relative_paths += [prefix + name for name in names]
        return sorted(relative_paths)

    def make_directory(self) -> None:
        """Create the directory and its parents, unless they exist."""
        Path(self.path).mkdir(parents=True, exist_ok=True)

    def remove_path(self) -> None:
        """Delete the file, symbolic link or directory tree, if it exists."""
        if self.is_directory() and not Path(self.path).is_symlink():
            shutil.rmtree(self.path)
        else:
            Path(self.path).unlink(missing_ok=True)

    def move_to(self, target: StoragePath) -> None:
        """Move the path to `target` on the same file system, replacing any file there."""
        Path(self.path).replace(target.path)

    def open_reader(self) -> Any:
        """Return a seekable binary Arrow file."""
        return pa.OSFile(os.fsencode(self.path))  # Arrow rejects a `str` that is not valid UTF-8

    def open_writer(self) -> Any:
        """Return a binary output stream that replaces the file."""
        return Path(self.path).open("wb")

    @contextmanager
    def open_atomic_writer(self) -> Iterator[Any]:
        """Yield a stream whose file appears completely or not at all, even with other writers."""
        destination = self  # an object store publishes an object only when its stream is closed
        if self.has_directories:
            destination = replace(self, path=f"{self.path}.{os.urandom(6).hex()}{PARTIAL_SUFFIX}")
        try:
            with sanitize_errors(), destination.open_writer() as file:
                yield file
            if destination is not self:
                destination.move_to(self)
        except BaseException:
            with suppress(OSError, InputError):
                destination.remove_path()
            raise

    @sanitize_errors()
    def read_bytes(self) -> bytes:
        """Return the file's content."""
        with self.open_reader() as file:
            return bytes(file.read())

    @sanitize_errors()
    def write_bytes(self, content: bytes) -> None:
        """Replace the file's content. A failure can leave it truncated."""
        with self.open_writer() as file:
            file.write(content)

    @sanitize_errors()
    def write_atomically(self, content: bytes) -> None:
        """Replace the file's content, so that a reader never sees a part of `content`."""
        with self.open_atomic_writer() if self.has_directories else self.open_writer() as file:
            file.write(content)

    @sanitize_errors()
    def copy_into(self, stream: Any) -> None:
        """Copy the file's content to an open binary `stream`."""
        with self.open_reader() as source:
            shutil.copyfileobj(source, stream, COPY_BUFFER_BYTES)
