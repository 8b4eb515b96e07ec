"""Parsing of a file or table of pins, independently of any bag."""

import os
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distjig.core.arrays import BoolArray, IntArray
from distjig.core.arrow_columns import read_integer_column, require_unique_columns
from distjig.core.errors import InputError
from distjig.core.layout import MAX_GRID_EXTENT, Layout
from distjig.schemas import CELL_COLUMNS, MIRRORED_COLUMN
from distjig.storage.paths import resolve_path
from distjig.storage.placement_files import (
    LINE_NUMBER_COLUMN,
    normalize_column_names,
    read_mirrored_flags,
    read_placements,
)

KEY_COLUMNS = ("name", "piece")  # either one identifies a piece
PIN_COLUMNS = (*KEY_COLUMNS, *CELL_COLUMNS, MIRRORED_COLUMN)


@dataclass(frozen=True)
class PinRows:
    """The rows that have a puzzle. A row without one leaves its piece free, and is omitted."""

    source: str  # the file or table, as error messages name it
    location_unit: str  # "line" for a text file, otherwise "row"
    total_row_count: int  # including the omitted rows
    line_numbers: IntArray  # (row_count,), from 1
    names: list[str]  # "" for a row without a name
    piece_indices: IntArray  # (row_count,), -1 for a row without one
    cells: Layout  # with the user's puzzle numbers
    is_mirrored: BoolArray  # (row_count,): left to right, before the rotation

    def format_location(self, index: int) -> str:
        """Return the position of row `index` in the source, such as "line 3"."""
        return f"{self.location_unit} {self.line_numbers[index]}"

    def make_error(self, index: int, cause: str) -> InputError:
        """Return an error that names the source, the position of row `index`, and `cause`."""
        return InputError(f"{self.source}, {self.format_location(index)}: {cause}")

    def reject_invalid(self, is_invalid: BoolArray, cause: str) -> None:
        """Raise an error for the first row at which `is_invalid` is true, if there is one."""
        if is_invalid.any():
            raise self.make_error(int(is_invalid.argmax()), cause)


def read_pins(pins: Any) -> PinRows:
    """Parse `pins`: a path or URI, a list of dictionaries, or any table that Arrow can convert."""
    if isinstance(pins, str | os.PathLike):
        path = resolve_path(pins)
        return _parse_table(read_placements(path, KEY_COLUMNS), str(path))
    return _parse_table(_convert_to_table(pins), "The table of pins")


def _parse_table(table: pa.Table, source: str) -> PinRows:
    columns = table.column_names
    require_unique_columns(columns, PIN_COLUMNS, source)
    if not set(CELL_COLUMNS) <= set(columns) or set(KEY_COLUMNS).isdisjoint(columns):
        raise InputError(f"{source} needs the columns name or piece, {', '.join(CELL_COLUMNS)}.")
    if LINE_NUMBER_COLUMN in columns:
        location_unit = "line"
        line_numbers = read_integer_column(table, LINE_NUMBER_COLUMN)
    else:
        location_unit = "row"
        line_numbers = np.arange(1, table.num_rows + 1)

    pinned_rows = np.flatnonzero(read_integer_column(table, "puzzle", source) >= 0)
    table = table.select([name for name in PIN_COLUMNS if name in columns]).take(pinned_rows)
    puzzle, row, col, rotation = (read_integer_column(table, name, source) for name in CELL_COLUMNS)
    names = table["name"].to_pylist() if "name" in columns else [None] * len(pinned_rows)
    if "piece" in columns:
        piece_indices = read_integer_column(table, "piece", source)
    else:
        piece_indices = np.full(len(pinned_rows), -1)
    rows = PinRows(
        source=source,
        location_unit=location_unit,
        total_row_count=len(line_numbers),
        line_numbers=line_numbers[pinned_rows],
        names=[normalize_name(name) for name in names],
        piece_indices=piece_indices,
        cells=Layout(puzzle, row, col, rotation // 90 % 4),
        is_mirrored=read_mirrored_flags(table, source),
    )

    hint = "To unpin the piece, leave `puzzle` empty."
    for name, coordinates in (("row", row), ("col", col)):
        rows.reject_invalid(
            (coordinates < 0) | (coordinates >= MAX_GRID_EXTENT),
            f"a pin needs a {name} from 0 to {MAX_GRID_EXTENT - 1}. {hint}",
        )
    rows.reject_invalid(rotation % 90 != 0, f"a pin needs a rotation of 0, 90, 180 or 270. {hint}")
    return rows


def normalize_name(name: object) -> str:
    """Return `name` stripped and in Unicode NFC, since macOS file names may be decomposed."""
    return "" if name is None else unicodedata.normalize("NFC", str(name).strip())


def _convert_to_table(pins: Any) -> pa.Table:
    try:
        table = pa.Table.from_pylist(pins) if isinstance(pins, list) else pa.table(pins)
    except (pa.ArrowException, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"`pins` must be a path or a table; got a value of type {type(pins).__name__} that "
            f"Arrow cannot convert: {error}"
        ) from None
    return normalize_column_names(table)
