"""Best-first hole filling. Each hole tries only the candidates of its neighbors.

Once one piece of an unplaced component fills a hole, its other pieces follow, since their seams
have by far the greatest margins.
"""

from typing import NamedTuple

import numpy as np

from distjig.assembly.partition import Partition
from distjig.compatibility.descriptors import DescriptorTable
from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import get_piece, get_side, repeat_per_side
from distjig.kernels.jit import as_readonly, jit_helper, jit_kernel, to_int64
from distjig.refinement.grid import EMPTY, PlacementGrid, get_cell_content, get_cell_side
from distjig.refinement.heap import CellHeap, allocate_heap, push_entry, remove_maximum
from distjig.refinement.objective import score_objective

CANDIDATES_PER_NEIGHBOR = 8
# Arbitrary pieces that a hole also tries, since textureless pieces all share the same candidates.
FALLBACK_PIECES_PER_HOLE = 2
# A hole's priority is its best piece's margin plus this multiple of its score, which breaks ties.
TIE_BREAK_WEIGHT = 0.05
# A hole whose priority has fallen by more nats since it was pushed is pushed again.
MAX_PRIORITY_DROP = 1
# A hole is pushed at the start and when a neighbor is filled; a repeated push follows a removal.
HEAP_ENTRIES_PER_HOLE = 6


class _PiecePool(NamedTuple):
    """The unplaced pieces, and the candidates among them."""

    candidates: IntArray  # (side_count, CANDIDATES_PER_NEIGHBOR), padded with -1
    is_unplaced: BoolArray  # (piece_count,)
    next_piece: IntArray  # (piece_count,): a circular linked list, with lazy deletion


def fill_holes_greedily(
    partition: Partition,
    grid: PlacementGrid,
    descriptors: DescriptorTable,
    neighbor_side: IntArray,
    unplaced: IntArray,
) -> None:
    """Put those of the pieces `unplaced` that score above `grid.min_score` in the holes of `grid`.

    `neighbor_side` has the matches among these pieces.
    """
    holes = np.flatnonzero(grid.cells == EMPTY)
    is_unplaced = np.zeros(len(partition), bool)
    is_unplaced[unplaced] = True
    candidates = _find_candidates(partition, grid, neighbor_side, holes, is_unplaced)
    fill_from_candidates(grid, descriptors, candidates, is_unplaced)


def _find_candidates(
    partition: Partition,
    grid: PlacementGrid,
    neighbor_side: IntArray,
    holes: IntArray,
    is_unplaced: BoolArray,
) -> IntArray:
    """Return the candidates of the sides that face a hole or belong to an unplaced piece.

    A side that is matched within an unplaced component has that match as its only candidate.
    """
    is_unplaced_side = repeat_per_side(is_unplaced)
    is_matched = (neighbor_side >= 0) & is_unplaced_side & is_unplaced[get_piece(neighbor_side)]
    is_query = is_unplaced_side & ~is_matched
    adjacent_content = grid.cells[holes[:, None] - grid.neighbor_offsets]
    is_query[get_cell_side(adjacent_content, np.arange(4))[adjacent_content >= 0]] = True
    # The search excludes pairs within one component, and all placed pieces count as one.
    component = np.where(is_unplaced, np.arange(len(is_unplaced)), -1)
    nearest = partition.search_candidates(np.flatnonzero(is_query), component)
    candidates = np.full((len(neighbor_side), CANDIDATES_PER_NEIGHBOR), -1, np.int32)
    candidates[is_matched, 0] = neighbor_side[is_matched]
    candidates[nearest.side] = nearest.partner[:, :CANDIDATES_PER_NEIGHBOR]
    return candidates


def fill_from_candidates(
    grid: PlacementGrid, descriptors: DescriptorTable, candidates: IntArray, is_unplaced: BoolArray
) -> None:
    """Fill the holes of `grid` in the order of their priorities, and update `is_unplaced`.

    `candidates` has shape (side_count, CANDIDATES_PER_NEIGHBOR).
    """
    holes = np.flatnonzero(grid.cells == EMPTY)
    unplaced = np.flatnonzero(is_unplaced)
    next_piece = np.zeros(len(is_unplaced), np.int64)
    next_piece[unplaced] = np.roll(unplaced, -1)
    pool = _PiecePool(candidates, is_unplaced, next_piece)
    heap = allocate_heap(HEAP_ENTRIES_PER_HOLE * len(holes))
    _fill_best_first(grid, as_readonly(descriptors), pool, heap, holes, unplaced)


@jit_kernel
def _fill_best_first(
    grid: PlacementGrid,
    descriptors: DescriptorTable,
    pool: _PiecePool,
    heap: CellHeap,
    holes: IntArray,
    unplaced: IntArray,
) -> None:
    """Fill `holes` from a priority queue, whose entries are reevaluated when they are removed."""
    heap_size = to_int64(0)
    unplaced_count = len(unplaced)
    cursor = unplaced[-1]  # into `pool.next_piece`; the fallback pieces follow it
    for cell in holes:
        content, priority = _choose_content(grid, descriptors, pool, cell, cursor)
        if content >= 0:
            heap_size = push_entry(heap, heap_size, priority, cell)
    while heap_size and unplaced_count:
        pushed_priority = heap.priority[0]
        cell = heap.cell[0]
        heap_size = remove_maximum(heap, heap_size)
        if grid.cells[cell] != EMPTY:
            continue
        cursor = _find_next_unplaced(pool, cursor)
        content, priority = _choose_content(grid, descriptors, pool, cell, cursor)
        if content < 0:
            continue
        if priority < pushed_priority - MAX_PRIORITY_DROP:  # another hole has taken its best piece
            heap_size = push_entry(heap, heap_size, priority, cell)
            continue
        grid.cells[cell] = content
        pool.is_unplaced[get_piece(content)] = False
        unplaced_count -= 1
        for direction in range(4):
            neighbor = cell + grid.neighbor_offsets[direction]
            if unplaced_count and grid.cells[neighbor] == EMPTY:
                content, priority = _choose_content(grid, descriptors, pool, neighbor, cursor)
                if content >= 0:
                    heap_size = push_entry(heap, heap_size, priority, neighbor)


@jit_helper
def _find_next_unplaced(pool: _PiecePool, piece: int) -> int:
    """Return the unplaced piece that follows `piece`, and unlink the placed ones in between."""
    successor = pool.next_piece[piece]
    while not pool.is_unplaced[successor]:
        successor = pool.next_piece[successor]
    pool.next_piece[piece] = successor
    return to_int64(successor)


@jit_helper
def _choose_content(
    grid: PlacementGrid, descriptors: DescriptorTable, pool: _PiecePool, cell: int, cursor: int
) -> tuple[int, float]:
    """Return the best content for the hole `cell`, or -1 if none qualifies, and its priority."""
    best_content = -1
    best_score = -np.inf
    second_score = -np.inf
    has_neighbor = False
    for index in range(4 * (CANDIDATES_PER_NEIGHBOR + FALLBACK_PIECES_PER_HOLE)):
        rank = index // 4
        content = -1
        if rank < CANDIDATES_PER_NEIGHBOR:
            direction = index % 4
            adjacent_content = grid.cells[cell + grid.neighbor_offsets[direction]]
            if adjacent_content >= 0:
                has_neighbor = True
                side = pool.candidates[get_cell_side(adjacent_content, direction + 2), rank]
                content = get_cell_content(side, direction)
        else:
            quarter_turns = index % 4
            if quarter_turns == 0:
                cursor = _find_next_unplaced(pool, cursor)
            if has_neighbor and quarter_turns % descriptors.rotation_step == 0:
                content = get_side(cursor, quarter_turns)
        if content < 0 or content == best_content or not pool.is_unplaced[get_piece(content)]:
            continue
        score = 0.0
        for direction in range(4):
            adjacent_content = grid.cells[cell + grid.neighbor_offsets[direction]]
            if adjacent_content >= 0:
                adjacent_side = get_cell_side(adjacent_content, direction + 2)
                side = get_cell_side(content, direction)
                score += score_objective(descriptors, adjacent_side, side)
        if score > best_score:
            second_score = best_score
            best_score = score
            best_content = content
        else:
            second_score = max(second_score, score)
    priority = best_score - max(second_score, 0.0) + TIE_BREAK_WEIGHT * best_score
    return (best_content if best_score > grid.min_score else -1), priority
