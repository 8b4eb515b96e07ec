"""Validated pins: the hard constraints on the placements of a result."""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import BoolArray, IntArray
from distjig.core.layout import MAX_GRID_EXTENT, Layout
from distjig.core.text import InformationalRemark

# A complete pinned puzzle has at least this many pins, in at least this fraction of its cells.
MIN_COMPLETE_PINS = 4
MIN_COMPLETE_FRACTION = 0.6
MAX_REMARKS = 10

type Shape = tuple[int, int]  # rows and columns


class Pins(NamedTuple):
    """The pinned poses of a bag's pieces."""

    layout: Layout  # of all pieces; pinned puzzles are indexed from 0, and a free piece has -1
    puzzle_numbers: IntArray  # (pinned_puzzle_count,): the user's numbers, ascending
    name_prefix: str = ""  # a directory that the bag's names include and the pins' names omit
    # (piece_count,): left to right, before the rotation. None if no pinned piece is mirrored.
    is_mirrored: BoolArray | None = None

    @property
    def is_pinned(self) -> BoolArray:
        """Whether each piece is pinned, with shape (piece_count,)."""
        return self.layout.puzzle >= 0

    def find_complete_puzzles(self) -> BoolArray:
        """Return whether each pinned puzzle is dense and starts at the origin, as a result does."""
        min_corners = find_min_corners(self.layout, self.is_pinned, len(self.puzzle_numbers))
        cell_counts = self.layout.compute_shapes().prod(1)
        min_pin_counts = np.maximum(MIN_COMPLETE_PINS, MIN_COMPLETE_FRACTION * cell_counts)
        is_dense = self.layout.count_pieces() >= min_pin_counts
        is_complete: BoolArray = is_dense & ~min_corners.any(1)
        return is_complete

    def renumber_puzzles(self, layout: Layout) -> Layout:
        """Give the pinned puzzles of `layout` the user's numbers, lowered where a gap would arise.

        The other puzzles get the remaining numbers by descending size, and start at the origin.
        """
        puzzle_sizes = layout.count_pieces()
        puzzle_count = np.count_nonzero(puzzle_sizes)
        pinned_puzzles = np.empty(len(self.puzzle_numbers), np.int64)
        pinned_puzzles[self.layout.puzzle[self.is_pinned]] = layout.puzzle[self.is_pinned]
        free_puzzles = np.setdiff1d(np.flatnonzero(puzzle_sizes), pinned_puzzles)
        free_puzzles = free_puzzles[np.argsort(-puzzle_sizes[free_puzzles], kind="stable")]

        max_numbers = np.arange(puzzle_count - len(pinned_puzzles), puzzle_count)
        pinned_numbers = np.minimum(self.puzzle_numbers, max_numbers)
        new_number = np.full(len(puzzle_sizes) + 1, -1)  # the last entry is for unplaced pieces
        new_number[pinned_puzzles] = pinned_numbers
        new_number[free_puzzles] = np.setdiff1d(np.arange(puzzle_count), pinned_numbers)

        # A rotation by 0 only translates each puzzle to the origin.
        translated = layout.rotate_puzzles(np.zeros(len(puzzle_sizes), np.int64))
        fixed_pieces = np.flatnonzero(np.isin(layout.puzzle, pinned_puzzles))
        translated.row[fixed_pieces] = layout.row[fixed_pieces]
        translated.col[fixed_pieces] = layout.col[fixed_pieces]
        return Layout(
            new_number[layout.puzzle], translated.row, translated.col, translated.quarter_turns
        )

    def list_remarks(self, result: Layout) -> list[str]:
        """Return summary lines: the pin count, and each puzzle that was renumbered or shifted."""
        pinned_pieces = np.flatnonzero(self.is_pinned)
        _, first_indices = np.unique(self.layout.puzzle[pinned_pieces], return_index=True)
        first_pieces = pinned_pieces[first_indices]
        pinned_count = f"{len(pinned_pieces):,} of {len(result):,}"
        remarks: list[str] = [InformationalRemark(f"{pinned_count} pieces were pinned.")]
        if self.name_prefix:
            remark = f"Pinned names without a directory were resolved in {self.name_prefix}."
            remarks.append(InformationalRemark(remark))
        for number, piece in zip(self.puzzle_numbers.tolist(), first_pieces.tolist(), strict=True):
            puzzle = result.puzzle[piece]
            row_shift = result.row[piece] - self.layout.row[piece]
            col_shift = result.col[piece] - self.layout.col[piece]
            if puzzle != number:
                remarks.append(f"Pinned puzzle {number} is now puzzle {puzzle}.")
            if row_shift or col_shift:
                remarks.append(
                    f"Puzzle {puzzle} was extended at its top or left, so its pins' rows "
                    f"increased by {row_shift} and their columns by {col_shift}."
                )
        if len(remarks) > MAX_REMARKS:
            return [*remarks[:MAX_REMARKS], "Further changes to pinned puzzles are not listed."]
        return remarks


def find_min_corners(layout: Layout, is_included: BoolArray, puzzle_count: int) -> IntArray:
    """Return the (puzzle_count, 2) minimum row and column of the included, placed pieces."""
    minima = np.full((2, puzzle_count), MAX_GRID_EXTENT)
    for minimum, coordinates in zip(minima, (layout.row, layout.col), strict=True):
        np.minimum.at(minimum, layout.puzzle[is_included], coordinates[is_included])
    return minima.T


def check_extents_fit(extents: IntArray, shapes: list[Shape]) -> BoolArray:
    """Return, with shape (n, len(shapes)), whether each of (n, 2) `extents` fits in each shape."""
    fits_by_axis = extents[:, None] <= np.array(shapes)
    return np.asarray(fits_by_axis.all(2))


def encode_cells(layout: Layout) -> IntArray:
    """Return one integer per piece that identifies its puzzle, row and column."""
    row_keys = layout.puzzle * MAX_GRID_EXTENT + layout.row
    cell_keys: IntArray = row_keys * MAX_GRID_EXTENT + layout.col
    return cell_keys
