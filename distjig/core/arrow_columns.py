"""Conversion between NumPy arrays and Arrow columns."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from distjig.core.arrays import Array, BoolArray, IntArray
from distjig.core.errors import InputError


def to_arrow_column(values: Array, is_valid: BoolArray | None = None) -> pa.Array:
    """Return `values` as an Arrow array that is null where `is_valid` is false."""
    return pa.array(values, mask=None if is_valid is None else ~is_valid)


def require_unique_columns(column_names: list[str], used_names: Iterable[str], source: str) -> None:
    """Raise InputError if any of `used_names` is repeated. Other columns may repeat."""
    for name in used_names:
        if (count := column_names.count(name)) > 1:
            raise InputError(
                f"{source} has {'two' if count == 2 else count} columns named {name}. "
                "Keep one, and rename or remove the rest."
            )


def read_integer_column(table: pa.Table, name: str, source: str = "the table") -> IntArray:
    """Return the column `name` as int64, with -1 for null. `source` names the table in errors."""
    require_unique_columns(table.column_names, [name], source)
    try:
        values = table[name].cast(pa.int64()).fill_null(-1)
    except (pa.ArrowException, KeyError) as error:
        raise InputError(f"{source}: column {name} must contain integers. {error}") from None
    return np.array(values.to_numpy())


def choose_string_type(byte_count: int) -> pa.DataType:
    """Return the Arrow type for `byte_count` bytes of text; `pa.string` has 32-bit offsets."""
    return pa.string() if byte_count < 2**31 else pa.large_string()


def concatenate_strings(arrays: list[pa.Array]) -> pa.Array:
    """Return the concatenation of string arrays, in a type that fits their total size."""
    string_type = choose_string_type(sum(array.nbytes for array in arrays))
    return pa.concat_arrays([array.cast(string_type) for array in arrays])
