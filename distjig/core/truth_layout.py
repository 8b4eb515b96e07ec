"""The ground truth of a bag, whose pieces may be mirrored or be copies of each other."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import get_piece, get_side, repeat_per_side
from distjig.core.grouping import argmin_by_label
from distjig.core.layout import MAX_GRID_EXTENT, Layout


class _LayoutWithCopies(Layout):
    """A layout whose table may have several pieces in one cell."""

    def _check_collisions(self, source: str) -> None:
        """Accept every collision."""


@dataclass(frozen=True)
class TruthLayout(Layout):
    """A layout in which each puzzle is a source image. Several pieces may have the same cell.

    A piece is restored by mirroring it left to right if `is_mirrored`, and then rotating it. A
    piece with `is_surplus` keeps its cell, but is not counted and has no neighbors.
    """

    is_mirrored: BoolArray
    is_surplus: BoolArray

    @classmethod
    def from_layout(cls, layout: Layout) -> TruthLayout:
        """Return `layout` if it is a truth, or else a truth without mirrored or surplus pieces."""
        if isinstance(layout, TruthLayout):
            return layout
        flags = np.zeros((2, len(layout)), bool)
        return cls(layout.puzzle, layout.row, layout.col, layout.quarter_turns, *flags)

    @classmethod
    def from_table(cls, table: pa.Table, source: str) -> TruthLayout:
        """Convert `table` as `Layout.from_table` does, but accept several pieces in one cell."""
        return cls.from_layout(_LayoutWithCopies.from_table(table, source))

    def take_pieces(self, piece_indices: IntArray) -> TruthLayout:
        """Return the truth of `piece_indices`, in that order."""
        return replace(
            TruthLayout.from_layout(super().take_pieces(piece_indices)),
            is_mirrored=self.is_mirrored[piece_indices],
            is_surplus=self.is_surplus[piece_indices],
        )

    def mirror_pieces(self, is_selected: BoolArray) -> TruthLayout:
        """Return the truth of the bag in which the pieces in `is_selected` are mirrored."""
        return replace(self, is_mirrored=self.is_mirrored ^ is_selected)

    def mark_surplus_copies(self, predicted: Layout) -> TruthLayout:
        """Return a truth in which all pieces of a cell but one are surplus.

        The exception is the copy in the largest puzzle of `predicted`.
        """
        cell_keys = self.puzzle.astype(np.int64) * MAX_GRID_EXTENT + self.row
        cell_labels = np.unique(cell_keys * MAX_GRID_EXTENT + self.col, return_inverse=True)[1]
        puzzle_size = np.append(predicted.count_pieces(), 0)[predicted.puzzle]
        is_surplus = np.ones(len(self), bool)
        is_surplus[argmin_by_label(cell_labels, -puzzle_size)] = False
        return replace(self, is_surplus=is_surplus)

    def count_pieces(self) -> IntArray:
        """Return the piece count of each source image, without the surplus pieces."""
        return self._omit_surplus().count_pieces()

    def compute_neighbor_sides(self) -> IntArray:
        """Return the adjacent side of each side of the pieces as given, or -1."""
        return mirror_partner_sides(self._omit_surplus().compute_neighbor_sides(), self.is_mirrored)

    def find_correct_sides(self, neighbor_side: IntArray) -> BoolArray:
        """Return whether each entry of `neighbor_side` (side_count,) is the true one.

        `neighbor_side` is from a layout that mirrors no piece, so a seam between a mirrored and an
        unmirrored piece is wrong.
        """
        is_neighbor_mirrored = self.is_mirrored[get_piece(neighbor_side)]
        has_same_handedness = is_neighbor_mirrored == repeat_per_side(self.is_mirrored)
        is_correct: BoolArray = neighbor_side == self.compute_neighbor_sides()
        is_correct &= has_same_handedness | (neighbor_side < 0)
        return is_correct

    def _omit_surplus(self) -> Layout:
        puzzle = np.where(self.is_surplus, -1, self.puzzle)
        return Layout(puzzle, self.row, self.col, self.quarter_turns)


def mirror_partner_sides(partner_side: IntArray, is_mirrored: BoolArray) -> IntArray:
    """Return `partner_side` with left and right exchanged on the pieces in `is_mirrored`.

    `partner_side` maps each side to another side or to -1, with shape (side_count,).
    """
    if not is_mirrored.any():
        return partner_side
    sides = np.arange(len(partner_side))
    new_sides = np.where(repeat_per_side(is_mirrored), get_side(get_piece(sides), -sides), sides)
    mirrored_partner_side: IntArray = np.append(new_sides, -1)[partner_side[new_sides]]
    return mirrored_partner_side
