"""Storage paths on Arrow's file systems, including S3, GCS and Azure."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow.fs as fs

from distjig.storage.io_errors import sanitize_errors, translate_access_errors
from distjig.storage.local_path import StoragePath

MAX_MOVE_BYTES = 5 * 10**9  # S3 moves by copying, and rejects a larger copy request
_OBJECT_STORE_TYPES = ("s3", "gcs", "abfs")


@dataclass(frozen=True)
class RemoteStoragePath(StoragePath):
    """A file or directory on an Arrow `filesystem`.

    On an object store it accesses only its own key and the keys below it, since a user's
    permissions may be limited to a prefix.
    """

    filesystem: Any

    is_local = False

    @property
    def has_directories(self) -> bool:  # type: ignore[override]
        return self._type_name not in _OBJECT_STORE_TYPES

    @property
    def _type_name(self) -> str:
        return str(self.filesystem.type_name).removeprefix("py::")

    def is_directory(self) -> bool:
        if self.has_directories:
            return bool(self._fetch_info().type == fs.FileType.Directory)
        return any(self.list_names())

    def _get_size_and_time(self) -> tuple[int, int] | None:
        info = self._fetch_info()
        return (info.size, info.mtime_ns or 0) if info.is_file else None

    def _fetch_info(self) -> Any:
        with translate_access_errors(self):
            return self.filesystem.get_file_info(self.path)

    def list_names(self) -> list[str]:
        # On GCS, a non-recursive listing omits the prefixes that have no directory marker.
        entries = self._list_entries(recursive=self._type_name == "gcs")
        relative_paths = (info.path.removeprefix(f"{self.path}/") for info in entries)
        return sorted({path.partition("/")[0] for path in relative_paths})

    def list_files(self) -> list[str]:
        entries = self._list_entries(recursive=True)
        return sorted(info.path.removeprefix(f"{self.path}/") for info in entries if info.is_file)

    def _list_entries(self, recursive: bool) -> list[Any]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with translate_access_errors(self), suppress(NotADirectoryError):
            return list(self.filesystem.get_file_info(selector))
        return []

    @sanitize_errors()
    def make_directory(self) -> None:
        if self.has_directories:
            self.filesystem.create_dir(self.path)

    @sanitize_errors()
    def remove_path(self) -> None:
        file_type = self._fetch_info().type
        if file_type == fs.FileType.Directory:
            try:
                self.filesystem.delete_dir(self.path)
            except FileNotFoundError:  # GCS deletes the contents, then finds no directory marker
                if self.list_files():
                    raise
        elif file_type == fs.FileType.File:
            self.filesystem.delete_file(self.path)

    @sanitize_errors()
    def move_to(self, target: StoragePath) -> None:
        if self.has_directories or self._fetch_info().size <= MAX_MOVE_BYTES:
            with suppress(NotImplementedError):  # as on Azure without hierarchical namespaces
                self.filesystem.move(self.path, target.path)
                return
        with target.open_writer() if self.has_directories else target.open_atomic_writer() as file:
            self.copy_into(file)
        self.remove_path()

    @sanitize_errors()
    def open_reader(self) -> Any:
        return self.filesystem.open_input_file(self.path)

    @sanitize_errors()
    def open_writer(self) -> Any:
        return self.filesystem.open_output_stream(self.path, compression=None)
