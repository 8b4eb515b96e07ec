"""Reading and writing of Parquet and JSON files, with a check of their format version."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distjig.core.errors import InputError
from distjig.schemas import FORMAT_VERSION
from distjig.storage.io_errors import describe_error
from distjig.storage.local_path import COPY_BUFFER_BYTES, StoragePath

_VERSION_KEY = b"distjig.format_version"
# Parquet abandons a column's dictionary at this size. A low limit halves the time for a column of
# distinct numbers.
_MAX_DICTIONARY_BYTES = 2**16


def add_format_metadata(schema: pa.Schema, **entries: object) -> pa.Schema:
    """Return `schema` with the format version and `entries` as metadata keys "distjig.NAME"."""
    metadata = {f"distjig.{name}".encode(): str(value).encode() for name, value in entries.items()}
    metadata[_VERSION_KEY] = str(FORMAT_VERSION).encode()
    return schema.with_metadata((schema.metadata or {}) | metadata)


def write_table(table: pa.Table, target: StoragePath) -> None:
    """Write `table` as a Parquet file with the format version."""
    with target.open_writer() as file:
        table = table.replace_schema_metadata(add_format_metadata(table.schema).metadata)
        pq.write_table(table, file, dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES)


@contextmanager
def open_parquet(source: StoragePath) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file. A read error, also inside the block, raises InputError."""
    problem = "is not a readable Parquet file"
    try:
        with source.open_reader() as stream:
            # Without a buffer, Arrow loads an entire row group to return its first rows.
            file = pq.ParquetFile(
                stream,
                buffer_size=COPY_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            version = (file.schema_arrow.metadata or {}).get(_VERSION_KEY, b"1")
            check_version(int(version) if version.isdigit() else FORMAT_VERSION + 1, source)
            problem = "is damaged"
            yield file
    except FileNotFoundError:
        raise InputError(f"There is no file {source}.") from None
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source} {problem}: {describe_error(error)}.") from None


def read_table(source: StoragePath) -> pa.Table:
    """Return the entire Parquet file at `source`."""
    with open_parquet(source) as file:
        return file.read()


def write_metadata(metadata: dict[str, Any], target: StoragePath) -> None:
    """Write `metadata` as indented JSON."""
    target.write_bytes(json.dumps(metadata, indent=2).encode())


def read_metadata(source: StoragePath) -> dict[str, Any]:
    """Return the JSON object at `source`, which must have a supported `format_version`."""
    try:
        metadata: dict[str, Any] = json.loads(source.read_bytes())
        check_version(metadata["format_version"], source)
    except InputError:  # a subclass of ValueError
        raise
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(f"{source} is missing or damaged.") from None
    return metadata


def check_version(version: int, source: StoragePath) -> None:
    """Raise InputError if `version`, read from `source`, exceeds `FORMAT_VERSION`."""
    if version > FORMAT_VERSION:
        raise InputError(f"{source} was written by a newer distjig. Upgrade to read it.")
