"""Selecting the column of an Arrow table that provides the pieces' names."""

from contextlib import suppress

import pyarrow as pa

from distjig.core.arrow_columns import concatenate_strings

# Columns that may name the pieces, cast to strings, in order of preference.
type NameColumns = dict[str, pa.Array]

CONVENTIONAL_ID_COLUMNS = ("name", "id", "path", "file_name", "filename", "file", "key", "__key__")
_ID_COLUMN_SUFFIXES = ("_id", "_path", "_name")


def list_struct_fields(data_type: pa.DataType) -> list[str]:
    """Return the field names of a struct type, or an empty list for any other type."""
    return [field.name for field in data_type] if pa.types.is_struct(data_type) else []


def list_name_candidates(schema: pa.Schema, image_column: str) -> list[str]:
    """Return the columns that may name the pieces, best first, as dotted Parquet paths."""
    scalar_columns = [
        field.name for field in schema if not field.type.num_fields and field.name != image_column
    ]
    candidates = [
        column
        for conventional_name in CONVENTIONAL_ID_COLUMNS
        for column in scalar_columns
        if column.lower() == conventional_name
    ]
    if "path" in list_struct_fields(schema.field(image_column).type):
        candidates.append(f"{image_column}.path")
    candidates += [name for name in scalar_columns if name.lower().endswith(_ID_COLUMN_SUFFIXES)]
    return list(dict.fromkeys(candidates))


def find_name_columns(schema: pa.Schema, image_column: str) -> list[str]:
    """Return the result of `list_name_candidates`, without columns that `schema` has twice."""
    candidates = list_name_candidates(schema, image_column)
    return [column for column in candidates if schema.names.count(column) < 2]


def read_name_columns(table: pa.Table, column_names: list[str]) -> NameColumns:
    """Return those of `column_names` that can be cast to strings."""
    flat_table = table.flatten()
    columns = {}
    for name in column_names:
        if flat_table.column_names.count(name) == 1:
            with suppress(pa.ArrowException):
                columns[name] = flat_table[name].cast(pa.large_string()).combine_chunks()
    return columns


def choose_names(blocks: list[NameColumns]) -> pa.Array | None:
    """Return the names of the pieces in consecutive `blocks` of rows, or None if there are none.

    The first column with unique, non-null values is preferred. The fallback is the first
    conventionally named column that is not entirely null.
    """
    common_names = [name for name in blocks[0] if all(name in block for block in blocks)]
    columns = {
        name: concatenate_strings([block[name] for block in blocks]) for name in common_names
    }
    if common_names != ["name"]:  # the only candidate needs no test for uniqueness
        for column in columns.values():
            if not column.null_count and len(column.unique()) == len(column):
                return column
    for name, column in columns.items():
        if name.rpartition(".")[2] in CONVENTIONAL_ID_COLUMNS and column.null_count < len(column):
            return column
    return None
