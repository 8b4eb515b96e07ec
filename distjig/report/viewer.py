"""The JSON data from which the page's script draws the atlas and describes each piece."""

import base64
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distjig.core.arrays import Array
from distjig.core.arrow_columns import read_integer_column
from distjig.core.layout import Layout
from distjig.outputs.tables import read_mirrored_column
from distjig.report.atlas import Atlas
from distjig.report.data_uri import encode_data_uri
from distjig.report.placement_columns import read_confidence, read_duplicate_of
from distjig.report.verdict import PuzzleRow

MAX_SELECTABLE_PIECES = 250_000  # the page of a larger result has no data on single pieces
MAX_TOTAL_NAME_LENGTH = 8_000_000  # characters
MIN_TRUNCATED_NAME_LENGTH = 16
_BOX_COLUMNS = ("puzzle", "pieces", "doubtful", "fragment", "source", "file")


class GroundTruth(NamedTuple):
    """The true layout, and the name of each of its source images."""

    layout: Layout
    image_names: list[str]


def build_viewer_data(
    atlas: Atlas,
    puzzle_rows: list[PuzzleRow],
    layout: Layout,
    placements: pa.Table,
    truth: GroundTruth | None,
) -> dict[str, Any]:
    """Return the object that `scene.js` parses as `atlas`."""
    cell_height, cell_width = atlas.cell_size
    is_selectable = len(layout) <= MAX_SELECTABLE_PIECES
    return {
        "cols": atlas.cell_pieces.shape[1],
        "cell": {"height": cell_height, "width": cell_width},
        "boxes": _describe_boxes(atlas, puzzle_rows, layout),
        "names": _truncate_names(placements["name"]) if is_selectable else None,
        "previews": {name: encode_data_uri(webp, "webp") for name, webp in atlas.previews.items()},
        "imageNames": truth.image_names if truth else None,
        "columns": _encode_columns(atlas, layout, placements, truth) if is_selectable else {},
    }


def _describe_boxes(
    atlas: Atlas, puzzle_rows: list[PuzzleRow], layout: Layout
) -> list[dict[str, Any]]:
    """Return `atlas.boxes` with their puzzles' columns. The script sorts them by `firstPart`."""
    descriptions = [
        {name: row[name] for name in _BOX_COLUMNS} | {"firstPart": row["parts"][0]}
        for row in puzzle_rows
    ]
    if unplaced_count := int((layout.puzzle < 0).sum()):
        descriptions.append(
            {"puzzle": None, "pieces": unplaced_count, "firstPart": len(puzzle_rows)}
        )
    return [box | description for box, description in zip(atlas.boxes, descriptions, strict=True)]


def _truncate_names(column: pa.ChunkedArray) -> list[str]:
    """Return the pieces' names with long ones cut to a suffix, or one name if all are equal."""
    names = column.fill_null("").to_pylist()
    if len(set(names)) == 1:
        names = names[:1]
    max_length = max(MIN_TRUNCATED_NAME_LENGTH, MAX_TOTAL_NAME_LENGTH // len(names))
    return [name if len(name) <= max_length else f"…{name[-max_length:]}" for name in names]


def _encode_columns(
    atlas: Atlas, layout: Layout, placements: pa.Table, truth: GroundTruth | None
) -> dict[str, tuple[int, str]]:
    """Return the arrays of `pieces` in `readout.js`. All but `pieceByCell` are per piece."""
    columns = {
        "pieceByCell": atlas.cell_pieces,
        "quarterTurns": layout.quarter_turns,
        "confidencePermille": np.floor(1000 * read_confidence(placements)),
    }
    if "source" in placements.column_names:
        columns["source"] = read_integer_column(placements, "source")
    is_mirrored = read_mirrored_column(placements)
    if is_mirrored.any():
        columns["isMirrored"] = is_mirrored
    duplicate_of = read_duplicate_of(placements)
    if (duplicate_of >= 0).any():
        columns["duplicateOf"] = duplicate_of
    if truth:
        columns |= {
            "trueImage": truth.layout.puzzle,
            "trueRow": truth.layout.row,
            "trueCol": truth.layout.col,
            "trueQuarterTurns": truth.layout.quarter_turns,
        }
    return {name: _encode_integers(values) for name, values in columns.items()}


def _encode_integers(values: Array) -> tuple[int, str]:
    """Return the byte size of the narrowest signed type for `values`, and them in Base64."""
    max_value = int(values.max())
    item_size = next(size for size in (1, 2, 4) if max_value < 2 ** (8 * size - 1))
    return item_size, base64.b64encode(values.astype(f"<i{item_size}").tobytes()).decode()
