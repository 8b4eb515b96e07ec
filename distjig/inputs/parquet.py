"""Reading a bag from one or more Parquet files, and writing it to one."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distjig.core.arrays import IntArray
from distjig.core.arrow_columns import concatenate_strings, read_integer_column
from distjig.core.errors import InputError
from distjig.core.text import get_natural_sort_key
from distjig.inputs.bag import Bag, repeat_file_name
from distjig.inputs.image_columns import SAMPLE_ROW_COUNT, ImageColumn, Size, has_image_column
from distjig.inputs.name_columns import (
    NameColumns,
    choose_names,
    find_name_columns,
    read_name_columns,
)
from distjig.inputs.pixel_source import (
    Chunk,
    PixelFormat,
    PixelSource,
    check_file_unchanged,
    count_pieces_per_chunk,
)
from distjig.schemas import PIECES_COLUMNS
from distjig.storage.formats import add_format_metadata, open_parquet
from distjig.storage.manifest import MANIFEST_FILE
from distjig.storage.paths import FileFingerprint, StoragePath

PIECES_FILE = "pieces.parquet"
PARQUET_SUFFIXES = (".parquet", ".pq")
PIECES_PER_ROW_GROUP = 2048
# A task reads a row group from its start, so the driver streams any group with more chunks.
MAX_CHUNKS_PER_ROW_GROUP = 8
MAX_CONCURRENT_FILES = 16  # hides the latency of an object store
_INDEX_COLUMN = PIECES_COLUMNS[0]


class _ParquetFile(NamedTuple):
    """What is needed to read the pixels of one file later."""

    path: StoragePath
    fingerprint: FileFingerprint | None
    row_group_sizes: list[int]

    @property
    def row_count(self) -> int:
        return sum(self.row_group_sizes)


class _FileSummary(NamedTuple):
    """The footer and the small columns of one file."""

    file: _ParquetFile
    image_column: ImageColumn
    name_columns: NameColumns
    piece_indices: IntArray | None  # (row_count,), if the file has the format of `write_parquet`


def find_parquet_files(directory: StoragePath) -> list[StoragePath]:
    """Return the Parquet files with images in and below `directory`, in natural order.

    Hidden files are skipped, and so are bags that distjig wrote into subdirectories.
    """
    if (directory / PIECES_FILE).is_file():
        return [directory / PIECES_FILE]
    names = [
        name
        for name in directory.list_files()
        if name.lower().endswith((*PARQUET_SUFFIXES, MANIFEST_FILE))
    ]
    nested_bags = {
        name.replace(MANIFEST_FILE, PIECES_FILE) for name in names if name.endswith(MANIFEST_FILE)
    }
    paths = [
        directory / name
        for name in sorted(names, key=get_natural_sort_key)
        if name not in nested_bags and not _is_hidden(name)
    ]
    with ThreadPoolExecutor(MAX_CONCURRENT_FILES) as pool:
        results = zip(paths, pool.map(_has_images, paths), strict=True)
        return [path for path, has_images in results if has_images]


def _is_hidden(relative_path: str) -> bool:
    return any(component.startswith((".", "_")) for component in relative_path.split("/"))


def _has_images(path: StoragePath) -> bool:
    with open_parquet(path) as reader:
        return has_image_column(reader.schema_arrow)


def read_parquet(paths: list[StoragePath], source: str, size: Size | None) -> Bag:
    """Return the bag in the files `paths`. Its pixels are read on demand, by any process.

    `size` is the piece size for files that do not declare one. `source` names the bag.
    """
    with ThreadPoolExecutor(MAX_CONCURRENT_FILES) as pool:
        all_summaries = pool.map(partial(_summarize_file, size), paths)
        summaries = [summary for summary in all_summaries if summary.file.row_count]
    if not summaries:
        raise InputError(f"There are no pieces in {source}.")
    summaries = _sort_by_first_piece(summaries)
    _check_same_image_column(summaries)
    _check_piece_indices(summaries)

    files = [summary.file for summary in summaries]
    column = summaries[0].image_column
    with open_parquet(files[0].path) as reader:
        sample = next(reader.iter_batches(SAMPLE_ROW_COUNT, columns=[column.name]))
    column, pixel_format = column.infer_format(sample.column(0))
    names = choose_names([summary.name_columns for summary in summaries])
    if names is None and len(files) > 1:
        names = concatenate_strings(
            [repeat_file_name(str(file.path), file.row_count) for file in files]
        )
    piece_count = sum(file.row_count for file in files)
    iter_chunks = partial(_iter_chunks, files, column, pixel_format)
    return Bag(PixelSource(piece_count, pixel_format, iter_chunks), source, names)


def _summarize_file(size: Size | None, path: StoragePath) -> _FileSummary:
    fingerprint = path.compute_fingerprint()
    with open_parquet(path) as reader:
        schema = reader.schema_arrow
        column = ImageColumn.from_schema(schema, str(path), size)
        name_columns = find_name_columns(schema, column.name)
        has_indices = column.is_raw and _INDEX_COLUMN in schema.names
        table = reader.read([*name_columns, _INDEX_COLUMN] if has_indices else name_columns)
        row_group_sizes = [
            reader.metadata.row_group(index).num_rows for index in range(reader.num_row_groups)
        ]
    piece_indices = read_integer_column(table, _INDEX_COLUMN, str(path)) if has_indices else None
    file = _ParquetFile(path, fingerprint, row_group_sizes)
    return _FileSummary(file, column, read_name_columns(table, name_columns), piece_indices)


def _sort_by_first_piece(summaries: list[_FileSummary]) -> list[_FileSummary]:
    """Restore the order of a bag that was split into files, however a glob sorted their names."""
    first_indices = [
        -1 if summary.piece_indices is None else int(summary.piece_indices[0])
        for summary in summaries
    ]
    if len(set(first_indices)) < len(summaries):
        return summaries
    return [summaries[index] for index in np.argsort(first_indices)]


def _check_same_image_column(summaries: list[_FileSummary]) -> None:
    expected = summaries[0].image_column
    for summary in summaries:
        actual = summary.image_column
        if (actual.name, actual.size) != (expected.name, expected.size):
            raise InputError(
                f"{actual.source} cannot be combined with {expected.source}: the files of one bag "
                "must have the same image column and the same piece size."
            )


def _check_piece_indices(summaries: list[_FileSummary]) -> None:
    """Reject reordered rows, which would silently be scored against the wrong ground truth."""
    row_offset = 0
    for summary in summaries:
        rows = np.arange(summary.file.row_count)
        indices = summary.piece_indices
        if indices is not None and not any(
            np.array_equal(indices, start + rows) for start in (0, row_offset)
        ):
            raise InputError(
                f"{summary.file.path}: column `{_INDEX_COLUMN}` must count the rows from 0, or "
                "continue from the preceding files. Sort, renumber or drop it."
            )
        row_offset += len(rows)


def _iter_chunks(
    files: list[_ParquetFile], column: ImageColumn, pixel_format: PixelFormat
) -> Iterator[Chunk]:
    batch_size = column.count_rows_per_chunk(pixel_format)
    for file in files:
        group_starts = np.cumsum([0, *file.row_group_sizes]).tolist()
        start_group = 0
        while start_group < len(file.row_group_sizes):
            # Take as many complete row groups as fit in one chunk, and at least one.
            first_row = group_starts[start_group]
            stop_group = int(np.searchsorted(group_starts, first_row + batch_size, "right")) - 1
            stop_group = max(start_group + 1, stop_group)
            groups = range(start_group, stop_group)
            reader = _RowGroupReader(
                file.path, file.fingerprint, column, groups, first_row, batch_size
            )
            yield from reader.iter_chunks(group_starts[stop_group] - first_row)
            start_group = stop_group


class _RowGroupReader(NamedTuple):
    """A picklable reader for consecutive row groups of a file, in batches of `batch_size` rows."""

    path: StoragePath
    fingerprint: FileFingerprint | None
    column: ImageColumn
    row_groups: range
    first_row: int
    batch_size: int

    def iter_chunks(self, row_count: int) -> Iterator[Chunk]:
        """Yield one chunk per batch of the `row_count` rows. Tasks fetch them if they are few."""
        if row_count > MAX_CHUNKS_PER_ROW_GROUP * self.batch_size:
            for batch_index, cells in enumerate(self._iter_batches()):
                yield self.column.make_chunk(len(cells), self._convert_batch(batch_index, cells))
        else:
            for batch_index, start in enumerate(range(0, row_count, self.batch_size)):
                piece_count = min(self.batch_size, row_count - start)
                yield self.column.make_chunk(piece_count, batch_index, self._fetch_batch)

    def _iter_batches(self) -> Iterator[pa.ChunkedArray]:
        """Yield the image cells in batches, all except the last of exactly `batch_size` rows."""
        check_file_unchanged(self.path, self.fingerprint)
        with open_parquet(self.path) as reader:
            name = self.column.name
            pending = pa.chunked_array([], reader.schema_arrow.field(name).type)
            for batch in reader.iter_batches(
                self.batch_size, self.row_groups, [name], use_threads=False
            ):
                pending = pa.chunked_array([*pending.chunks, batch.column(0)])
                if len(pending) >= self.batch_size:  # Arrow's batches may be shorter than requested
                    yield pending[: self.batch_size]
                    pending = pending[self.batch_size :]
            if len(pending):
                yield pending

    def _convert_batch(self, batch_index: int, cells: pa.ChunkedArray) -> Any:
        first_row = self.first_row + batch_index * self.batch_size
        return self.column.convert_cells(cells, str(self.path), first_row)

    def _fetch_batch(self, batch_index: int) -> Any:
        cells = next(islice(self._iter_batches(), batch_index, None))
        return self._convert_batch(batch_index, cells)


def write_parquet(bag: Bag, path: StoragePath) -> None:
    """Write the names and 8-bit RGB pixels of `bag` to `path`, as `schemas.PIECES_COLUMNS`."""
    pixels_type = pa.binary(3 * bag.height * bag.width)
    fields = list(zip(PIECES_COLUMNS, (pa.int64(), pa.string(), pixels_type), strict=True))
    schema = add_format_metadata(pa.schema(fields), height=bag.height, width=bag.width)
    chunk_size = count_pieces_per_chunk(PixelFormat.from_pixels(bag.pixels))
    row_group_size = min(PIECES_PER_ROW_GROUP, chunk_size)
    names = bag.names
    settings = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with path.open_writer() as stream, pq.ParquetWriter(stream, schema, **settings) as writer:
        for start in range(0, len(bag), row_group_size):
            rows = slice(start, start + row_group_size)
            pixels = np.ascontiguousarray(bag.pixels[rows])
            cells = pa.Array.from_buffers(pixels_type, len(pixels), [None, pa.py_buffer(pixels)])
            columns = [start + np.arange(len(pixels)), names[rows], cells]
            writer.write_table(pa.table(columns, schema=schema))
