"""Readers for Arrow tables and Ray Datasets."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from distjig.core.errors import InputError
from distjig.inputs.bag import Bag
from distjig.inputs.image_columns import SAMPLE_ROW_COUNT, ImageColumn, Size
from distjig.inputs.name_columns import (
    NameColumns,
    choose_names,
    find_name_columns,
    read_name_columns,
)
from distjig.inputs.path_inputs import read_image_files
from distjig.inputs.pixel_source import Chunk, PixelFormat, PixelSource


def read_arrow_table(table: pa.Table, size: Size | None, shape: Size | None = None) -> Bag:
    """Return the bag in `table`, from a column of images or else of their paths.

    `size` is the piece size, for columns that do not declare one. `shape` is as in `read_paths`.
    """
    from distjig.inputs.path_columns import list_table_files

    source = "the table"
    if not table.num_rows:
        raise InputError(f"There are no pieces in {source}.")
    if files := list_table_files(table, source):
        return read_image_files(files, source, size, shape)
    column, pixel_format = _inspect_image_column(table, source, size)
    row_count, name_columns = _summarize_block(table, column)
    iter_chunks = partial(_iter_table_chunks, table, column, pixel_format)
    pixel_source = PixelSource(row_count, pixel_format, iter_chunks)
    return Bag(pixel_source, source, choose_names([name_columns]))


def _inspect_image_column(
    table: pa.Table, source: str, size: Size | None
) -> tuple[ImageColumn, PixelFormat]:
    column = ImageColumn.from_schema(table.schema, source, size)
    return column.infer_format(table[column.name][:SAMPLE_ROW_COUNT])


def _summarize_block(table: pa.Table, column: ImageColumn) -> tuple[int, NameColumns]:
    """Return the row count of `table`, and the columns that may name its pieces."""
    return table.num_rows, read_name_columns(table, find_name_columns(table.schema, column.name))


def _iter_table_chunks(
    table: pa.Table, column: ImageColumn, pixel_format: PixelFormat
) -> Iterator[Chunk]:
    chunk_size = column.count_rows_per_chunk(pixel_format)
    for start in range(0, table.num_rows, chunk_size):
        cells = table[column.name][start : start + chunk_size]
        yield column.make_chunk(len(cells), column.convert_cells(cells, column.source, start))


def read_ray_dataset(dataset: Any, size: Size | None) -> Bag:
    """Return the bag in a Ray Dataset, with `size` as in `read_arrow_table`.

    The blocks stay in Ray's object store. Only the pieces' names are copied to this process.
    """
    from distjig.execution.ray_backend import datasets

    source = "the dataset"
    blocks = datasets.materialize_blocks(dataset)
    if not blocks:
        raise InputError(f"There are no pieces in {source}.")
    [(column, pixel_format)] = datasets.map_blocks(_inspect_image_column, blocks[:1], source, size)
    summaries = datasets.map_blocks(_summarize_block, blocks, column)
    row_counts, name_columns = zip(*summaries, strict=True)
    iter_chunks = partial(_iter_dataset_chunks, blocks, row_counts, column, pixel_format)
    pixel_source = PixelSource(sum(row_counts), pixel_format, iter_chunks)
    return Bag(pixel_source, source, choose_names(list(name_columns)))


def _iter_dataset_chunks(
    blocks: list[Any], row_counts: tuple[int, ...], column: ImageColumn, pixel_format: PixelFormat
) -> Iterator[Chunk]:
    chunk_size = column.count_rows_per_chunk(pixel_format)
    first_row = 0
    for block, row_count in zip(blocks, row_counts, strict=True):
        fetch = partial(_fetch_block_rows, block, column, first_row)
        for start in range(0, row_count, chunk_size):
            stop = min(start + chunk_size, row_count)
            yield column.make_chunk(stop - start, slice(start, stop), fetch)
        first_row += row_count


def _fetch_block_rows(block: Any, column: ImageColumn, first_row: int, rows: slice) -> Any:
    """Return the converted cells `rows` of a block that starts at `first_row` of the dataset."""
    from distjig.execution.ray_backend.datasets import fetch_block

    cells = fetch_block(block)[column.name][rows]
    return column.convert_cells(cells, column.source, first_row + rows.start)
