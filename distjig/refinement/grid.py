"""The flat grid of frames on which all refinement steps optimize placements."""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import Integer, get_facing_rotation, get_facing_side, get_piece, get_side
from distjig.core.jitable import mark_jitable
from distjig.core.layout import Layout

# The contents of cells without a piece.
EMPTY = -1
OUT_OF_BOUNDS = -2
# A `min_score` below the objective of any four seams, so that every hole accepts its best piece.
UNRESTRICTED_MIN_SCORE = -100.0


class PlacementGrid(NamedTuple):
    """Frames in one flat, row-major array.

    The content of an occupied cell is `4 * piece + quarter_turns`. Sentinel cells surround each
    frame, so kernels read a cell's neighbors without bounds checks.
    """

    cells: IntArray  # (cell_count,)
    is_fixed: BoolArray  # (cell_count,): a sentinel or a pinned piece
    neighbor_offsets: IntArray  # (4,): from a cell's index to its neighbor's, by direction
    min_score: float  # summed objective of its seams that a piece needs to fill a hole

    @property
    def row_stride(self) -> int:
        """The number of cells in a row, including sentinels."""
        return int(self.neighbor_offsets[2])

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and columns, including sentinels."""
        return len(self.cells) // self.row_stride, self.row_stride


class FrameSet(NamedTuple):
    """Frames that share a set of unplaced pieces, stacked vertically in one `PlacementGrid`."""

    puzzles: IntArray  # (frame_count,), ascending
    shapes: IntArray  # (frame_count, 2): rows and columns
    is_pinned: BoolArray  # (piece_count,)

    @classmethod
    def from_shape(cls, puzzle: int, shape: IntArray, piece_count: int) -> FrameSet:
        """Return the single frame of `puzzle`, without pinned pieces."""
        return cls(np.array([puzzle]), np.array([shape]), np.zeros(piece_count, bool))

    @property
    def first_rows(self) -> IntArray:
        """The grid row at which each frame starts, followed by the grid's row count."""
        return np.concatenate([[1], 1 + np.cumsum(self.shapes[:, 0] + 1)])

    def build_grid(
        self, layout: Layout, min_score: float = UNRESTRICTED_MIN_SCORE
    ) -> PlacementGrid:
        """Return a grid that holds the placed pieces of `layout`, all of them in `puzzles`."""
        first_rows = self.first_rows
        # One sentinel column serves as both the right and, by wrapping, the left border.
        row_stride = int(self.shapes[:, 1].max()) + 1
        cells = np.full((first_rows[-1], row_stride), OUT_OF_BOUNDS)
        for first_row, (row_count, col_count) in zip(first_rows[:-1], self.shapes, strict=True):
            cells[first_row : first_row + row_count, :col_count] = EMPTY

        placed = np.flatnonzero(layout.puzzle >= 0)
        row = first_rows[np.searchsorted(self.puzzles, layout.puzzle[placed])] + layout.row[placed]
        col = layout.col[placed]
        cells[row, col] = get_side(placed, layout.quarter_turns[placed])
        is_fixed = cells == OUT_OF_BOUNDS
        is_fixed[row, col] = self.is_pinned[placed]
        neighbor_offsets = np.array([-row_stride, 1, row_stride, -1])
        return PlacementGrid(cells.ravel(), is_fixed.ravel(), neighbor_offsets, min_score)

    def to_layout(self, grid: PlacementGrid) -> Layout:
        """Return the placements in `grid`. Pieces that it lacks are unplaced."""
        first_rows = self.first_rows
        occupied = np.flatnonzero(grid.cells >= 0)
        placed, quarter_turns = np.divmod(grid.cells[occupied], 4)
        row, col = np.divmod(occupied, grid.row_stride)
        frame = np.searchsorted(first_rows, row, "right") - 1
        piece_count = len(self.is_pinned)
        layout = Layout(np.full(piece_count, -1), *np.zeros((3, piece_count), int))
        layout.put_pieces(
            placed, Layout(self.puzzles[frame], row - first_rows[frame], col, quarter_turns)
        )
        return layout


@mark_jitable
def get_cell_side(content: Integer, direction: Integer) -> Integer:
    """Return the side of the piece in a cell with `content` that faces `direction`."""
    return get_facing_side(get_piece(content), content, direction)


@mark_jitable
def get_cell_content(side: Integer, direction: Integer) -> Integer:
    """Return the content of a cell in which `side` faces `direction`; negative if `side` is -1."""
    return get_side(get_piece(side), get_facing_rotation(side, direction))
