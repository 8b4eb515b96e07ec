"""The locations of segmented pieces in their image files."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distjig.core.arrays import FloatArray, IntArray
from distjig.schemas import OUTLINES_COLUMNS


class Origin(NamedTuple):
    """The file in which a piece was found, and its outline there."""

    file: str
    # (point_count, 2): x and y in pixels from the image's top left corner, clockwise from the
    # piece's top left corner. None if nothing was found in the file.
    outline: FloatArray | None


def find_placeholder_pieces(origins: list[Origin] | None) -> IntArray:
    """Return the indices of the pieces that stand for a file in which nothing was found."""
    return np.flatnonzero([origin.outline is None for origin in origins or []])


def build_outlines_table(origins: list[Origin]) -> pa.Table:
    """Return the content of `outlines.parquet`, with one row per piece."""
    x, y = (
        pa.array(
            [None if outline is None else outline[:, axis].tolist() for _, outline in origins],
            pa.list_(pa.float32()),
        )
        for axis in (0, 1)
    )
    columns = np.arange(len(origins)), [origin.file for origin in origins], x, y
    return pa.table(dict(zip(OUTLINES_COLUMNS, columns, strict=True)))
