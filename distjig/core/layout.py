"""The placements of all pieces, in a solution or in the ground truth."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distjig.core.arrays import IntArray
from distjig.core.arrow_columns import read_integer_column, to_arrow_column
from distjig.core.errors import InputError
from distjig.core.geometry import COL_STEP, ROW_STEP, get_direction, get_facing_side
from distjig.core.grouping import split_by_label
from distjig.schemas import CELL_COLUMNS

MAX_GRID_EXTENT = 2**19  # exclusive upper bound of `row` and `col`
# A cell key has the digits (puzzle, row, col) in this base. The base exceeds every coordinate plus
# one, so a step to an adjacent cell never carries into the next digit.
_CELL_KEY_BASE = 2 * MAX_GRID_EXTENT
_RIGHT_AND_DOWN = (1, 2)  # the directions that visit each seam once


@dataclass(frozen=True)
class Layout:
    """Each piece's puzzle (-1 if unplaced), cell and clockwise rotation.

    All arrays have shape (piece_count,).
    """

    puzzle: IntArray
    row: IntArray
    col: IntArray
    quarter_turns: IntArray

    def __len__(self) -> int:
        return len(self.puzzle)

    def take_pieces(self, piece_indices: IntArray) -> Layout:
        """Return the placements of `piece_indices`, in that order."""
        return Layout(
            self.puzzle[piece_indices],
            self.row[piece_indices],
            self.col[piece_indices],
            self.quarter_turns[piece_indices],
        )

    def put_pieces(self, piece_indices: IntArray, placements: Layout) -> None:
        """Overwrite the entries of `piece_indices` with `placements`, in place."""
        self.puzzle[piece_indices] = placements.puzzle
        self.row[piece_indices] = placements.row
        self.col[piece_indices] = placements.col
        self.quarter_turns[piece_indices] = placements.quarter_turns

    def count_pieces(self) -> IntArray:
        """Return the piece count of each puzzle."""
        return np.bincount(self.puzzle + 1)[1:]

    def compute_shapes(self) -> IntArray:
        """Return the row and column counts of each puzzle, with shape (puzzle_count, 2)."""
        is_placed = self.puzzle >= 0
        shapes = np.zeros((2, self.puzzle.max() + 1), np.int64)
        for extents, coordinates in zip(shapes, (self.row, self.col), strict=True):
            np.maximum.at(extents, self.puzzle[is_placed], coordinates[is_placed] + 1)
        return shapes.T

    def list_members(self) -> list[IntArray]:
        """Return the piece indices of each puzzle."""
        return split_by_label(self.puzzle)

    def compute_neighbor_sides(self) -> IntArray:
        """Return the adjacent side of each side, or -1, with shape (side_count,)."""
        neighbor_side = np.full(4 * len(self), -1, np.int32)
        keys, piece_indices = self._sort_cells()
        for direction in _RIGHT_AND_DOWN:
            neighbor_keys = keys + ROW_STEP[direction] * _CELL_KEY_BASE + COL_STEP[direction]
            key_indices = np.searchsorted(keys, neighbor_keys).clip(max=len(keys) - 1)
            has_neighbor = keys[key_indices] == neighbor_keys
            pieces = piece_indices[has_neighbor]
            neighbors = piece_indices[key_indices[has_neighbor]]
            sides = get_facing_side(pieces, self.quarter_turns[pieces], direction)
            other_sides = get_facing_side(neighbors, self.quarter_turns[neighbors], direction + 2)
            neighbor_side[sides] = other_sides
            neighbor_side[other_sides] = sides
        return neighbor_side

    def _sort_cells(self) -> tuple[IntArray, IntArray]:
        """Return the sorted cell keys of the placed pieces, and the piece index of each key."""
        piece_indices = np.flatnonzero(self.puzzle >= 0)
        keys = self.puzzle.astype(np.int64) * _CELL_KEY_BASE + self.row
        keys = (keys * _CELL_KEY_BASE + self.col)[piece_indices]
        order = np.argsort(keys)
        return keys[order], piece_indices[order]

    def to_canonical(self) -> Layout:
        """Return `renumber_puzzles()`, with each puzzle rotated so that its modal rotation is 0."""
        layout = self._sort_puzzles()
        # A histogram of rotations for each puzzle, after a first row for the unplaced pieces.
        bin_count = 4 * (layout.puzzle.max() + 2)
        votes = np.bincount(4 * (layout.puzzle + 1) + (layout.quarter_turns & 3), None, bin_count)
        modal_rotation = votes.reshape(-1, 4)[1:].argmax(1)
        return layout.rotate_puzzles(-modal_rotation)

    def renumber_puzzles(self) -> Layout:
        """Return a layout with puzzles numbered by decreasing size, each from row 0 and col 0."""
        layout = self._sort_puzzles()
        return layout.rotate_puzzles(np.zeros(len(layout.count_pieces()), int))

    def _sort_puzzles(self) -> Layout:
        """Number the nonempty puzzles by decreasing size, and then by their lowest piece index."""
        label = self.puzzle + 1  # label 0 is for unplaced pieces
        sizes = np.bincount(label, minlength=1)
        first_piece = np.full(len(sizes), len(self))
        np.minimum.at(first_piece, label, np.arange(len(self)))
        nonempty = 1 + np.flatnonzero(sizes[1:])
        order = np.lexsort((first_piece[nonempty], -sizes[nonempty]))
        new_puzzle = np.full(len(sizes), -1)
        new_puzzle[nonempty[order]] = np.arange(len(nonempty))
        return Layout(new_puzzle[label], self.row, self.col, self.quarter_turns)

    def rotate_puzzles(self, quarter_turns: IntArray) -> Layout:
        """Return a layout with each puzzle rotated clockwise and translated to row 0 and col 0.

        `quarter_turns` has shape (puzzle_count,). Unplaced pieces get cell (0, 0) and rotation 0.
        """
        is_placed = self.puzzle >= 0
        piece_turns = np.append(quarter_turns, 0).take(self.puzzle)  # puzzle -1 takes the last
        row, col = rotate_cells(self.row, self.col, piece_turns)
        for coordinates in (row, col):
            minimum = np.full(len(quarter_turns) + 1, MAX_GRID_EXTENT)
            np.minimum.at(minimum, self.puzzle, coordinates)
            coordinates -= minimum.take(self.puzzle)
            coordinates *= is_placed
        rotation = get_direction(self.quarter_turns, piece_turns) * is_placed
        return Layout(self.puzzle, row, col, rotation)

    def to_columns(self) -> dict[str, pa.Array]:
        """Return `CELL_COLUMNS` as int32, with rotations in degrees and null if unplaced."""
        arrays = (self.puzzle, self.row, self.col, 90 * self.quarter_turns)
        return {
            name: to_arrow_column(array.astype(np.int32), self.puzzle >= 0)
            for name, array in zip(CELL_COLUMNS, arrays, strict=True)
        }

    @classmethod
    def from_table(cls, table: pa.Table, source: str) -> Layout:
        """Validate and convert a table with the columns `piece` and `CELL_COLUMNS`.

        Rows may be in any order. Puzzles are renumbered without gaps. `source` names the table in
        errors.
        """
        puzzle, row, col, degrees = _read_cell_columns(table, source)
        is_placed = puzzle >= 0
        for name, coordinates in (("row", row), ("col", col)):
            is_invalid = is_placed & ((coordinates < 0) | (coordinates >= MAX_GRID_EXTENT))
            if is_invalid.any():
                raise InputError(
                    f"{source}: piece {is_invalid.argmax()} is placed, and needs a {name} "
                    f"from 0 to {MAX_GRID_EXTENT - 1}."
                )
        is_invalid = is_placed & (degrees % 90 != 0)
        if is_invalid.any():
            raise InputError(
                f"{source}: piece {is_invalid.argmax()} is placed, and needs a rotation "
                "of 0, 90, 180 or 270."
            )
        puzzle[is_placed] = np.unique(puzzle[is_placed], return_inverse=True)[1]
        quarter_turns = degrees // 90 % 4
        layout = cls(
            np.maximum(puzzle, -1), row * is_placed, col * is_placed, quarter_turns * is_placed
        )
        layout._check_collisions(source)
        return layout

    def _check_collisions(self, source: str) -> None:
        keys, piece_indices = self._sort_cells()
        is_repeated = np.diff(keys) == 0
        if is_repeated.any():
            index = is_repeated.argmax()
            raise InputError(
                f"{source}: pieces {piece_indices[index]} and {piece_indices[index + 1]} "
                "have the same puzzle, row and col."
            )


def _read_cell_columns(table: pa.Table, source: str) -> list[IntArray]:
    """Return the arrays of `CELL_COLUMNS`, ordered by the column `piece`."""
    required = ("piece", *CELL_COLUMNS)
    if missing := [name for name in required if name not in table.column_names]:
        raise InputError(
            f"{source} lacks the column {', '.join(missing)}. "
            f"Placements have the columns {', '.join(required)}."
        )
    piece, *columns = (read_integer_column(table, name, source) for name in required)
    order = np.argsort(piece)
    if not np.array_equal(piece[order], np.arange(len(piece))):
        raise InputError(f"{source} must list each piece once, numbered from 0.")
    return [column[order] for column in columns]


def rotate_cells(
    row: IntArray, col: IntArray, quarter_turns: IntArray | int
) -> tuple[IntArray, IntArray]:
    """Return the rows and columns of cells after a clockwise rotation about cell (0, 0)."""
    cosine = np.take([1, 0, -1, 0], quarter_turns & 3)
    sine = np.take([0, 1, 0, -1], quarter_turns & 3)
    return cosine * row + sine * col, cosine * col - sine * row
