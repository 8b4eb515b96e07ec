"""An append-only log of a batch's finished jobs, from which an interrupted batch resumes."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from distjig.core.errors import InputError
from distjig.storage.paths import StoragePath, translate_write_errors

Record = dict[str, Any]
_KEY_FIELD = "suite"  # the field of a record that contains its batch's key


class Journal:
    """The JSON Lines file of the batch with `key`, in a local `directory`.

    Each line is `[checksum, record]`. A damaged line is dropped, so its job runs again. Records of
    another key raise InputError, or are dropped if `overwrite` is true.
    """

    def __init__(self, directory: StoragePath, key: str, overwrite: bool) -> None:
        self._file = directory / "journal.jsonl"
        self._key = key
        lines = self._file.read_bytes().split(b"\n") if self._file.is_file() else []
        valid_records = [record for line in lines if (record := _decode_line(line))]
        self.records = [record for record in valid_records if record[_KEY_FIELD] == key]
        if len(self.records) < len(valid_records) and not overwrite:
            raise InputError(
                "The output directory contains an unfinished batch of other settings or another "
                "version. Pass --overwrite to discard it, or choose another directory."
            )
        with translate_write_errors(self._file):
            self._file.write_atomically(b"".join(map(_encode_line, self.records)))

    def append_record(self, record: Record) -> None:
        """Append `record` to `records` and to the file."""
        self.records.append(record | {_KEY_FIELD: self._key})
        with translate_write_errors(self._file), Path(self._file.path).open("ab") as file:
            file.write(_encode_line(self.records[-1]))


def _encode_line(record: Record) -> bytes:
    checksum = zlib.crc32(json.dumps(record).encode())
    return json.dumps([checksum, record]).encode() + b"\n"


def _decode_line(line: bytes) -> Record | None:
    """Return the record of `line`, or None if its syntax or checksum is invalid."""
    with suppress(ValueError, TypeError):
        _, record = json.loads(line)
        if _encode_line(record) == line + b"\n":
            return dict(record)
    return None
