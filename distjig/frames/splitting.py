"""Splitting of puzzles, when the hinted puzzle count exceeds the number of sources found."""

import heapq

import numpy as np

from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.geometry import get_piece, list_sides
from distjig.core.layout import Layout


def split_puzzles(puzzle_count: int, layout: Layout, scores: FloatArray) -> Layout:
    """Cut the largest puzzle along its weakest grid line until there are `puzzle_count` puzzles.

    `scores`, of shape (side_count,), are those of the matches in `layout`. When all puzzles are
    single pieces, unplaced pieces become the further puzzles.
    """
    layout = layout.to_canonical()
    neighbor_side = layout.compute_neighbor_sides()
    # The canonical order is by descending size, so this list is already a heap.
    heap = [(-len(pieces), puzzle, pieces) for puzzle, pieces in enumerate(layout.list_members())]
    unplaced = np.flatnonzero(layout.puzzle < 0).tolist()
    for new_puzzle in range(len(heap), puzzle_count):
        if not heap or len(heap[0][2]) == 1:
            layout.puzzle[unplaced.pop()] = new_puzzle
            continue
        _, old_puzzle, pieces = heapq.heappop(heap)
        is_moved = _find_weakest_cut(layout, pieces, neighbor_side, scores)
        layout.puzzle[pieces[is_moved]] = new_puzzle
        for puzzle, members in ((old_puzzle, pieces[~is_moved]), (new_puzzle, pieces[is_moved])):
            heapq.heappush(heap, (-len(members), puzzle, members))
    return layout.to_canonical()


def _find_weakest_cut(
    layout: Layout, pieces: IntArray, neighbor_side: IntArray, scores: FloatArray
) -> BoolArray:
    """Return which of a puzzle's `pieces` lie beyond the grid line with the lowest mean score."""
    sides = list_sides(pieces)
    partners = neighbor_side[sides]
    is_internal = (partners >= 0) & (layout.puzzle[get_piece(partners)] == layout.puzzle[pieces[0]])
    sides = sides[is_internal]
    partners = partners[is_internal]
    cuts: list[tuple[float, BoolArray]] = []
    for coordinate in (layout.row, layout.col):
        origin = coordinate[pieces].min()
        line_count = np.ptp(coordinate[pieces])
        if line_count == 0:
            continue
        crossing = sides[coordinate[get_piece(sides)] < coordinate[get_piece(partners)]]
        line = coordinate[get_piece(crossing)] - origin
        seam_count = np.bincount(line, minlength=line_count)
        mean_score = np.bincount(line, scores[crossing], line_count) / seam_count.clip(1)
        cuts.append((mean_score.min(), coordinate[pieces] > origin + mean_score.argmin()))
    return min(cuts, key=lambda cut: cut[0])[1]
