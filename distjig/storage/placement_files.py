"""Reading of placements and pins from Parquet, or from the CSV of any solver or spreadsheet."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distjig.core.arrays import BoolArray
from distjig.core.arrow_columns import require_unique_columns
from distjig.core.errors import InputError
from distjig.schemas import CELL_COLUMNS, MIRRORED_COLUMN
from distjig.storage.csv_writer import TEXT_PREFIX
from distjig.storage.formats import read_table
from distjig.storage.paths import StoragePath

LINE_NUMBER_COLUMN = "line in the file"  # added to the table of a CSV file, for error messages
_CSV_SUFFIXES = (".csv", ".tsv", ".txt")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 20  # titles and blank lines may precede the header
_NULL_VALUES = {"", "null", "none", "na", "n/a", "nan"}
# Data frames write the integer 3 as "3.0". "1.000" is not matched, since it may mean 1000.
_ZERO_FRACTION = re.compile(r"[.,]00?$")
_MAX_MAGNITUDE = 2**62
_TRUE_VALUES = {"true", "yes", "1"}
_FALSE_VALUES = {"false", "no", "0"}


class _Header(NamedTuple):
    line_number: int  # from 1
    delimiter: str
    column_names: list[str]  # in lowercase


def read_placements(source: StoragePath, key_columns: Sequence[str] = ("piece",)) -> pa.Table:
    """Return the table of a Parquet or CSV file, with lowercase column names.

    A CSV file must have `CELL_COLUMNS` and at least one of `key_columns`, which identify the piece.
    Of its other columns only `MIRRORED_COLUMN` is kept, and `LINE_NUMBER_COLUMN` is added.
    """
    if not source.is_file():
        raise InputError(f"There is no file {source}.")
    if source.path.lower().endswith(_WORKBOOK_SUFFIXES):
        raise InputError(f"{source} is a workbook. Save it as CSV in UTF-8.")
    if source.path.lower().endswith(_CSV_SUFFIXES):
        try:
            return _read_csv(source, key_columns)
        except csv.Error as error:
            raise InputError(f"Cannot read {source} as CSV: {error}.") from None
    return normalize_column_names(read_table(source))


def normalize_column_names(table: pa.Table) -> pa.Table:
    """Return `table` with its column names stripped and in lowercase."""
    return table.rename_columns([name.strip().lower() for name in table.column_names])


def read_mirrored_flags(table: pa.Table, source: str) -> BoolArray:
    """Return each row's `MIRRORED_COLUMN`, which is false if it is null or the column is absent.

    The column may hold booleans, numbers or text. `source` names the table in errors.
    """
    if MIRRORED_COLUMN not in table.column_names:
        return np.zeros(table.num_rows, bool)
    require_unique_columns(table.column_names, [MIRRORED_COLUMN], source)
    try:
        texts = table[MIRRORED_COLUMN].cast(pa.string()).fill_null("").combine_chunks()
    except pa.ArrowException as error:
        raise InputError(
            f"{source}: column {MIRRORED_COLUMN} must contain true or false. {error}"
        ) from None
    encoded = texts.dictionary_encode()
    flags = [_parse_mirrored(text, source) for text in encoded.dictionary.to_pylist()]
    is_mirrored: BoolArray = np.array(flags, bool)[encoded.indices.to_numpy()]
    return is_mirrored


def _read_csv(source: StoragePath, key_columns: Sequence[str]) -> pa.Table:
    try:
        lines = io.StringIO(source.read_bytes().decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError:
        raise InputError(f"{source} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    header = _find_header(lines, source, key_columns)
    known_names = (*key_columns, *CELL_COLUMNS, MIRRORED_COLUMN)
    used_names = [name for name in known_names if name in header.column_names]
    require_unique_columns(header.column_names, used_names, str(source))
    column_indices = {name: header.column_names.index(name) for name in used_names}
    columns: dict[str, list[int | str | None]] = {
        name: [] for name in (*used_names, LINE_NUMBER_COLUMN)
    }
    data_lines = lines[header.line_number :]
    reader = csv.reader(data_lines, delimiter=header.delimiter, skipinitialspace=True)
    for row in reader:
        if not "".join(row).strip():
            continue
        line_number = header.line_number + reader.line_num
        columns[LINE_NUMBER_COLUMN].append(line_number)
        for name, index in column_indices.items():
            text = row[index].strip() if index < len(row) else ""
            if name == "name":
                columns[name].append(text.removeprefix(TEXT_PREFIX))
            elif name == MIRRORED_COLUMN:
                columns[name].append(_parse_mirrored(text, f"{source}, line {line_number}"))
            else:
                columns[name].append(_parse_integer(text, source, line_number))
    types = dict.fromkeys(columns, pa.int64())
    types |= {"name": pa.large_string(), MIRRORED_COLUMN: pa.bool_()}
    return pa.table({name: pa.array(values, types[name]) for name, values in columns.items()})


def _find_header(lines: list[str], source: StoragePath, key_columns: Sequence[str]) -> _Header:
    """Return the first line that has the required column names under one of `_DELIMITERS`."""
    for line_number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter), [])
            names = [cell.strip().lower().strip('"') for cell in cells]
            if set(CELL_COLUMNS) <= set(names) and set(key_columns) & set(names):
                return _Header(line_number, delimiter, names)
    raise InputError(
        f"{source} has no header line with the columns "
        f"{' or '.join(key_columns)}, {', '.join(CELL_COLUMNS)}."
    )


def _parse_mirrored(text: str, location: str) -> bool:
    """Return the boolean in a cell of `MIRRORED_COLUMN`. A null value is false."""
    value = _ZERO_FRACTION.sub("", text.strip().lower())
    if value in _TRUE_VALUES:
        return True
    if value in _FALSE_VALUES or value in _NULL_VALUES:
        return False
    raise InputError(
        f"{location}: {MIRRORED_COLUMN} must be true, false, yes, no, 1, 0 or empty; got {text!r}."
    )


def _parse_integer(text: str, source: StoragePath, line_number: int) -> int | None:
    """Return the integer in a cell, or None for a null value."""
    if text.lower() in _NULL_VALUES:
        return None
    with suppress(ValueError):
        number = int(text if text.isdecimal() else _ZERO_FRACTION.sub("", text))
        if abs(number) < _MAX_MAGNITUDE:
            return number
    raise InputError(
        f"{source}, line {line_number}: {text!r} is not an integer without digit separators."
    )
