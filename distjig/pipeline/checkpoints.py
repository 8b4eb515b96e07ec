"""Checkpoints of the stages' results, from which an interrupted solve resumes."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from typing import Any, get_type_hints

import numpy as np

from distjig.core.arrays import Array
from distjig.core.build import compute_build_fingerprint
from distjig.core.errors import DistjigError
from distjig.execution.engine import Engine, ShardedTable
from distjig.schemas import FORMAT_VERSION
from distjig.storage.paths import StoragePath, translate_write_errors

ROWS_PER_FILE = 2**17  # of a sharded table
_DIRECTORY_PREFIX = "checkpoint-"
_MARKER_FILE = "marker"  # a worker that sees this file shares the driver's storage


class CheckpointUnreadableError(DistjigError):
    """A checkpoint file is missing, damaged, or not reachable from this process."""


def compute_checkpoint_key(settings: object, arrays: list[Array]) -> str:
    """Return a hash of the build, `repr(settings)`, and the shapes and bytes of `arrays`."""
    header = FORMAT_VERSION, compute_build_fingerprint(), settings, [a.shape for a in arrays]
    digest = hashlib.sha256(repr(header).encode())
    for array in arrays:
        for start in range(0, len(array), 1024):
            digest.update(np.ascontiguousarray(array[start : start + 1024]).data)
    return digest.hexdigest()[:32]


class Checkpoints:
    """The checkpoints for one `key` in `work_directory`; without a directory, nothing is saved.

    A record is a named tuple or dataclass of arrays, floats and further records. Checkpoints of
    other keys in the directory are deleted.
    """

    def __init__(self, work_directory: StoragePath | None = None, key: str = "") -> None:
        self.restored: list[str] = []  # names of the stages whose records were loaded
        self._directory = None
        if work_directory is not None:
            own_name = f"{_DIRECTORY_PREFIX}{key}"
            self._directory = work_directory / own_name
            for name in work_directory.list_names():
                if name.startswith(_DIRECTORY_PREFIX) and name != own_name:
                    (work_directory / name).remove_path()

    def load_or_compute[Record](
        self, stage: str, record_type: type[Record], compute: Callable[[], Record]
    ) -> Record:
        """Return the saved record of `stage`, or else save and return `compute()`."""
        record = self.load_record(stage, record_type)
        if record is None:
            record = compute()
            self.save_record(stage, record)
        return record

    def load_record[Record](self, stage: str, record_type: type[Record]) -> Record | None:
        """Return the saved record of `stage`, or None if it is missing or damaged."""
        if self._directory is None:
            return None
        try:
            record = _read_record(self._directory / f"{stage}.npz", record_type)
        except CheckpointUnreadableError:
            return None
        self.restored.append(stage)
        return record

    def save_record(self, stage: str, record: object) -> None:
        """Save `record` as the result of `stage`."""
        if self._directory is not None:
            _write_record(self._directory, f"{stage}.npz", record)

    def load_table(
        self, engine: Engine, stage: str, row_type: type[Any], key_count: int
    ) -> ShardedTable | None:
        """Return the table that `save_table` saved, or None.

        Workers read the files if they can reach them. Otherwise the driver reads and sends them.
        """
        if self._directory is None or not (self._directory / f"{stage}.npz").is_file():
            return None
        paths = [self._directory / name for name, _ in _list_table_files(stage, key_count)]
        with suppress(CheckpointUnreadableError):
            return engine.map_to_table(_read_rows, ((path, row_type) for path in paths))
        with suppress(CheckpointUnreadableError):
            jobs = ((_read_record(path, row_type),) for path in paths)
            return engine.map_to_table(_forward_rows, jobs)
        return None

    def save_table(
        self, engine: Engine, stage: str, row_type: type[Any], key_count: int, table: ShardedTable
    ) -> None:
        """Save the rows of `table` with keys below `key_count`, as records of `row_type`.

        The checkpoint counts as complete once `save_record` has been called for the same stage.
        """
        if self._directory is None:
            return
        with translate_write_errors(self._directory):
            self._directory.make_directory()
            (self._directory / _MARKER_FILE).write_bytes(b"")
        files = _list_table_files(stage, key_count)
        jobs = ((self._directory, name, row_type, table, keys) for name, keys in files)
        for (name, _), unwritten in zip(files, engine.map_tasks(_write_rows, jobs), strict=True):
            if unwritten is not None:
                _write_record(self._directory, name, unwritten)


def _list_table_files(stage: str, key_count: int) -> list[tuple[str, range]]:
    return [
        (f"{stage}-{index}.npz", range(start, min(start + ROWS_PER_FILE, key_count)))
        for index, start in enumerate(range(0, key_count, ROWS_PER_FILE))
    ]


@cache
def _get_field_types(record_type: type) -> dict[str, Any]:
    return get_type_hints(record_type)


def _is_record_type(field_type: object) -> bool:
    return is_dataclass(field_type) or hasattr(field_type, "_fields")


def _flatten_record(record: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the value of each array or float in `record`."""
    record_type: type = type(record)
    for name, field_type in _get_field_types(record_type).items():
        if _is_record_type(field_type):
            yield from _flatten_record(getattr(record, name), f"{prefix}{name}.")
        else:
            yield prefix + name, getattr(record, name)


def _rebuild_record(record_type: type, arrays: Mapping[str, Array], prefix: str = "") -> Any:
    """Invert `_flatten_record`."""
    fields = {}
    for name, field_type in _get_field_types(record_type).items():
        if _is_record_type(field_type):
            fields[name] = _rebuild_record(field_type, arrays, f"{prefix}{name}.")
        elif field_type is float:
            fields[name] = float(arrays[prefix + name])
        else:
            fields[name] = arrays[prefix + name]
    return record_type(**fields)


def _read_record[Record](path: StoragePath, record_type: type[Record]) -> Record:
    with suppress(Exception):  # every kind of damage has the same consequence
        content = io.BytesIO(path.read_bytes())
        # NumPy trusts a damaged array header, and may then stop reading before the checksum.
        if zipfile.ZipFile(content).testzip() is None:
            content.seek(0)
            record: Record = _rebuild_record(record_type, np.load(content, allow_pickle=False))
            return record
    raise CheckpointUnreadableError(f"Cannot read the checkpoint {path}. Run again.")


def _write_record(directory: StoragePath, name: str, record: object) -> None:
    with translate_write_errors(directory):
        directory.make_directory()
        with (directory / name).open_writer() as stream:  # a truncated file fails its checksums
            np.savez(stream, **dict(_flatten_record(record)))


def _read_rows(path: StoragePath, row_type: type[Any]) -> tuple[Any, None]:
    return _read_record(path, row_type), None


def _forward_rows(rows: Any) -> tuple[Any, None]:
    return rows, None


def _write_rows(
    directory: StoragePath, name: str, row_type: type[Any], table: ShardedTable, keys: range
) -> Any:
    """Write the rows of `keys`, or return them if this worker cannot write to `directory`."""
    rows = row_type(*table.fetch_rows(np.arange(keys.start, keys.stop)))
    with suppress(DistjigError):
        if (directory / _MARKER_FILE).is_file():
            _write_record(directory, name, rows)
            return None
    return rows
