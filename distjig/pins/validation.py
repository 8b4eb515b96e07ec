"""Validation of pin rows against the bag and the options."""

from dataclasses import replace

import numpy as np

from distjig.config.custom_measure import CustomMeasure
from distjig.config.options import Options
from distjig.core.arrays import IntArray
from distjig.core.geometry import get_rotation_step
from distjig.core.layout import Layout
from distjig.inputs.bag import Bag
from distjig.pins.constraints import Pins, check_extents_fit, encode_cells
from distjig.pins.name_matching import resolve_pieces
from distjig.pins.pin_rows import PinRows

# Pinned puzzles with more cells than these allow indicate a mistyped row or column.
MAX_CELLS_PER_PIECE = 16
MAX_EXTRA_CELLS = 4096


def validate_pins(rows: PinRows, bag: Bag, options: Options) -> Pins | None:
    """Return the pins of `rows`, or None if it is empty.

    Raise `InputError` if no result for `bag` and `options` could satisfy them.
    """
    if not len(rows.line_numbers):
        return None
    piece_indices, name_prefix = resolve_pieces(rows, bag)
    puzzle_numbers, puzzle = np.unique(rows.cells.puzzle, return_inverse=True)
    cells = replace(rows.cells, puzzle=puzzle)
    _reject_duplicates(rows, piece_indices, "this piece is pinned on {} too. Remove one of them.")
    _reject_duplicates(
        rows,
        encode_cells(cells),
        "this cell is taken by {}. Move one of the two pieces, or leave its `puzzle` empty.",
    )
    _check_total_area(rows, cells, len(bag))
    _check_options(rows, cells, options, get_rotation_step(bag.height, bag.width, options.rotate))
    layout = Layout(np.full(len(bag), -1), *np.zeros((3, len(bag)), np.int64))
    layout.put_pieces(piece_indices, cells)
    is_mirrored = np.zeros(len(bag), bool)
    is_mirrored[piece_indices] = rows.is_mirrored
    return Pins(layout, puzzle_numbers, name_prefix, is_mirrored if is_mirrored.any() else None)


def _reject_duplicates(rows: PinRows, values: IntArray, cause_template: str) -> None:
    """Raise an error for the first repeated value. The template gets its earlier location."""
    _, first_indices, labels = np.unique(values, return_index=True, return_inverse=True)
    first_occurrence = first_indices[labels]
    duplicates = np.flatnonzero(first_occurrence != np.arange(len(values)))
    if len(duplicates):
        index = int(duplicates[0])
        earlier_location = rows.format_location(first_occurrence[index])
        raise rows.make_error(index, cause_template.format(earlier_location))


def _check_total_area(rows: PinRows, cells: Layout, piece_count: int) -> None:
    """Raise an error for the farthest pin if the puzzles have implausibly many cells."""
    cell_count = int(cells.compute_shapes().prod(1).sum())
    if cell_count > MAX_CELLS_PER_PIECE * piece_count + MAX_EXTRA_CELLS:
        raise rows.make_error(
            int(np.maximum(cells.row, cells.col).argmax()),
            f"with this pin the puzzles have {cell_count:,} cells, for only {piece_count:,} "
            "pieces. Rows and columns count pieces, not pixels.",
        )


def _check_options(rows: PinRows, cells: Layout, options: Options, rotation_step: int) -> None:
    """Raise an error for a pin that conflicts with `measure`, `rotate`, `puzzles` or `shape`."""
    if isinstance(options.measure, CustomMeasure):
        rows.reject_invalid(
            rows.is_mirrored,
            "a custom `measure` (--measure) does not support mirrored pieces. "
            "Set `mirrored` to false, or use a built-in measure.",
        )
    if options.rotate:
        cause = "oblong pieces allow only a rotation of 0 or 180."
    else:
        cause = "`rotate=False` (--no-rotate) allows only a rotation of 0."
    rows.reject_invalid(cells.quarter_turns % rotation_step != 0, cause)
    if options.puzzles:
        rows.reject_invalid(
            rows.cells.puzzle >= options.puzzles,
            f"with `puzzles` (--puzzles) set to {options.puzzles}, "
            f"the last puzzle is {options.puzzles - 1}.",
        )
    if shapes := options.list_frame_shapes(rotation_step):
        is_outside = ~check_extents_fit(np.column_stack([cells.row, cells.col]) + 1, shapes)
        # Each puzzle is checked against the orientation of the shape that excludes the fewest pins.
        outside_counts = np.array([np.bincount(cells.puzzle, mask) for mask in is_outside.T])
        best_shape = outside_counts.argmin(0)[cells.puzzle]
        row_count, col_count = shapes[0]
        rows.reject_invalid(
            is_outside[np.arange(len(cells)), best_shape],
            f"this pin lies outside `shape` (--shape) {row_count}x{col_count}.",
        )
