"""Conversion of the pipeline's result to the documented Arrow tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distjig import schemas
from distjig.core.arrays import Array, BoolArray, FloatArray, IntArray
from distjig.core.arrow_columns import to_arrow_column
from distjig.core.layout import Layout

# A puzzle is doubtful if its main confident component has less than this fraction of its pieces.
MIN_MAIN_COMPONENT_FRACTION = 0.9
# A result is doubtful if less than this fraction of the bag is in puzzles that are not doubtful.
MIN_CONFIDENT_FRACTION = 0.7
# A puzzle is a fragment if it has less than this fraction of its source's pieces.
MIN_COMPLETE_FRACTION = 0.9
TABLE_NAMES = ("placements", "puzzles", "buddies", "segments", "overlaps", "clusters")


class PipelineResult(NamedTuple):
    """The arrays from which the result tables are built."""

    layout: Layout
    source: IntArray  # (piece_count,): the index of the source image, or -1 if unknown
    confidence: FloatArray  # (piece_count,)
    in_main_component: BoolArray  # (piece_count,)
    buddies: IntArray  # (side_count,): the side that is the best buddy, or -1
    segments: Layout  # with each segment as a puzzle
    stitching_pieces: IntArray  # piece indices
    overlaps: tuple[Array, ...]  # in the order of `schemas.OVERLAPS_COLUMNS`
    clusters: IntArray  # (segment_count,)
    candidates: pa.Table | None = None
    # (piece_count,): whether to mirror the piece left to right before rotating it. None if none is.
    is_mirrored: BoolArray | None = None
    # (piece_count,): the piece that a surplus copy repeats, or -1. None if there is no copy.
    duplicate_of: IntArray | None = None


def build_result_tables(result: PipelineResult, names: pa.Array) -> dict[str, pa.Table]:
    """Return the tables by name, with "candidates" if present. `names` has one row per piece."""
    tables = {
        "placements": _build_placements_table(result, names),
        "puzzles": _build_puzzles_table(result),
        "buddies": _build_buddies_table(result),
        "segments": _build_segments_table(result),
        "overlaps": _build_table(schemas.OVERLAPS_COLUMNS, result.overlaps),
        "clusters": _build_clusters_table(result),
    }
    if result.candidates is not None:
        tables["candidates"] = result.candidates
    return tables


def is_doubtful(puzzle_rows: list[dict[str, Any]], piece_count: int) -> bool:
    """Return whether a result is doubtful, from the rows of its table "puzzles"."""
    confident_count = sum(row["pieces"] for row in puzzle_rows if not row["doubtful"])
    return bool(confident_count < MIN_CONFIDENT_FRACTION * piece_count)


def count_duplicates(placements: pa.Table) -> int:
    """Return the number of surplus copies. Older placements lack the column `duplicate_of`."""
    if "duplicate_of" not in placements.column_names:
        return 0
    return int(placements.num_rows - placements["duplicate_of"].null_count)


def read_mirrored_column(placements: pa.Table) -> BoolArray:
    """Return whether each row's piece is mirrored. Older placements lack the column `mirrored`."""
    if "mirrored" not in placements.column_names:
        return np.zeros(placements.num_rows, bool)
    column = placements["mirrored"]
    # `cast` and `fill_null` import pyarrow.compute, which would add 50 ms to every solve.
    is_boolean = column.type == pa.bool_()
    return np.asarray(column if is_boolean else column.cast(pa.bool_())).astype(bool)


def _build_table(column_names: tuple[str, ...], columns: Sequence[Any]) -> pa.Table:
    return pa.table(dict(zip(column_names, columns, strict=True)))


def _build_placements_table(result: PipelineResult, names: pa.Array) -> pa.Table:
    layout = result.layout
    confidence = to_arrow_column(result.confidence.astype(np.float32), layout.puzzle >= 0)
    source = to_arrow_column(result.source, result.source >= 0)
    is_mirrored = np.zeros(len(layout), bool) if result.is_mirrored is None else result.is_mirrored
    original = np.full(len(layout), -1) if result.duplicate_of is None else result.duplicate_of
    columns = [
        np.arange(len(layout)),
        names,
        *layout.to_columns().values(),
        confidence,
        source,
        is_mirrored,
        to_arrow_column(original.astype(np.int64), original >= 0),
    ]
    return _build_table(schemas.PLACEMENTS_COLUMNS, columns)


def _build_puzzles_table(result: PipelineResult) -> pa.Table:
    layout = result.layout
    is_placed = layout.puzzle >= 0
    puzzle = layout.puzzle[is_placed]
    piece_counts = layout.count_pieces()
    row_counts, column_counts = layout.compute_shapes().T
    hole_counts = row_counts * column_counts - piece_counts
    mean_confidence = np.bincount(puzzle, result.confidence[is_placed]) / piece_counts
    main_component_sizes = np.bincount(puzzle, result.in_main_component[is_placed])
    is_puzzle_doubtful = main_component_sizes < MIN_MAIN_COMPONENT_FRACTION * piece_counts

    puzzle_source = np.empty(len(piece_counts), np.int32)
    puzzle_source[puzzle] = result.source[is_placed]
    is_source_split = np.bincount(puzzle_source)[puzzle_source] > 1
    is_counted = result.source >= 0
    if result.duplicate_of is not None:
        is_counted &= result.duplicate_of < 0
    source_sizes = np.bincount(result.source[is_counted])[puzzle_source]
    is_fragment = is_source_split | (piece_counts < MIN_COMPLETE_FRACTION * source_sizes)
    columns = [
        np.arange(len(piece_counts)),
        piece_counts,
        row_counts,
        column_counts,
        hole_counts,
        mean_confidence,
        is_puzzle_doubtful,
        puzzle_source,
        is_fragment,
    ]
    return _build_table(schemas.PUZZLES_COLUMNS, columns)


def _build_buddies_table(result: PipelineResult) -> pa.Table:
    buddies = result.buddies.reshape(-1, 4)
    side_columns = [to_arrow_column(sides, sides >= 0) for sides in buddies.T]
    return _build_table(schemas.BUDDIES_COLUMNS, [np.arange(len(buddies)), *side_columns])


def _build_segments_table(result: PipelineResult) -> pa.Table:
    piece_count = len(result.segments)
    is_stitching_piece = np.zeros(piece_count, bool)
    is_stitching_piece[result.stitching_pieces] = True
    columns = [np.arange(piece_count), *result.segments.to_columns().values(), is_stitching_piece]
    return _build_table(schemas.SEGMENTS_COLUMNS, columns)


def _build_clusters_table(result: PipelineResult) -> pa.Table:
    columns = [np.arange(len(result.clusters)), result.segments.count_pieces(), result.clusters]
    return _build_table(schemas.CLUSTERS_COLUMNS, columns)
