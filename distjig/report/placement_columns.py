"""Columns of the table "placements" as arrays, with defaults for missing values."""

import numpy as np
import pyarrow as pa

from distjig.core.arrays import FloatArray, IntArray
from distjig.core.arrow_columns import read_integer_column


def read_confidence(placements: pa.Table) -> FloatArray:
    """Return each piece's confidence, or 0 if it is unplaced."""
    return np.asarray(placements["confidence"].fill_null(0))


def read_duplicate_of(placements: pa.Table) -> IntArray:
    """Return the piece that each surplus copy repeats, and -1 for all other pieces."""
    if "duplicate_of" not in placements.column_names:
        return np.full(placements.num_rows, -1)
    return read_integer_column(placements, "duplicate_of")
