"""The block move of simulated annealing: an ambiguous side attracts one of its candidates.

The candidate moves with the rigid block of all pieces that strong seams connect to it, because the
pieces of a misplaced block match each other well and would never leave it one at a time. The
contents of the cells that the block takes are displaced to the cells that it vacates.
"""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import get_direction, rotate_side
from distjig.kernels.jit import jit_inline, to_int64
from distjig.refinement.grid import OUT_OF_BOUNDS, PlacementGrid

MAX_BLOCK_SIZE = 64
UNCHANGED = OUT_OF_BOUNDS  # as a new content, which no move can give to a cell


class MoveProposal(NamedTuple):
    """The first piece of a block, its rigid transform, and the limits of the block's growth."""

    anchor_cell: int  # of the side that proposes the move; it must not change
    source_cell: int
    target_cell: int
    quarter_turns: int
    block_margin: float  # a seam with a greater margin must stay intact
    max_block_size: int


class MoveBuffer(NamedTuple):
    """Scratch space that holds the move under evaluation."""

    changed_cells: IntArray  # the block's cells, followed by the other cells that it takes
    target_cell: IntArray  # (cell_count,); -1 outside the block
    new_content: IntArray  # (cell_count,), or UNCHANGED
    new_seams: IntArray  # (max_seam_count, 2): pairs of sides


def allocate_move_buffer(cell_count: int) -> MoveBuffer:
    """Return an empty buffer for a grid of `cell_count` cells."""
    max_changed_count = 2 * MAX_BLOCK_SIZE
    return MoveBuffer(
        changed_cells=np.empty(max_changed_count, int),
        target_cell=np.full(cell_count, -1),
        new_content=np.full(cell_count, UNCHANGED),
        new_seams=np.empty((4 * max_changed_count, 2), int),
    )


@jit_inline
def grow_block(
    grid: PlacementGrid, cell_margins: FloatArray, move: MoveBuffer, proposal: MoveProposal
) -> tuple[int, bool]:
    """Grow the block breadth first, until moving it breaks no seam above `proposal.block_margin`.

    `cell_margins` has shape (cell_count, 4). Returns the block's size and whether the move is
    feasible: it is not if the block exceeds its maximum size, or changes a fixed or anchor cell.
    """
    anchor, source, target, quarter_turns, block_margin, max_block_size = proposal
    move.changed_cells[0] = source
    move.target_cell[source] = target
    move.new_content[target] = rotate_side(grid.cells[source], quarter_turns)
    size = 1
    overlaps_target = False
    # The first pass follows the seams at the source. The second also follows those at the target,
    # unless the two overlap.
    for includes_target_seams in (False, True):
        visited_count = 0
        while visited_count < size:
            source = move.changed_cells[visited_count]
            target = move.target_cell[source]
            visited_count += 1
            overlaps_target |= move.target_cell[target] >= 0
            for direction in range(4):
                target_direction = get_direction(direction, quarter_turns)
                is_strong = cell_margins[source, direction] > block_margin
                is_strong |= (
                    includes_target_seams and cell_margins[target, target_direction] > block_margin
                )
                next_source = source + grid.neighbor_offsets[direction]
                next_target = target + grid.neighbor_offsets[target_direction]
                if not is_strong or move.target_cell[next_source] >= 0:
                    continue
                if includes_target_seams and (
                    move.target_cell[next_target] >= 0 or move.new_content[next_source] != UNCHANGED
                ):
                    continue
                is_blocked = (
                    grid.is_fixed[next_source]
                    or grid.is_fixed[next_target]
                    or anchor in (next_source, next_target)
                )
                if is_blocked or size == max_block_size:
                    return size, False
                move.changed_cells[size] = next_source
                move.target_cell[next_source] = next_target
                content = grid.cells[next_source]
                move.new_content[next_target] = _rotate_content(content, quarter_turns)
                size += 1
        if overlaps_target:
            break
    return size, True


@jit_inline
def fill_vacated_cells(
    grid: PlacementGrid, move: MoveBuffer, block_size: int, quarter_turns: int
) -> int:
    """Give the displaced contents to the vacated cells, and return the count of changed cells.

    The chain of targets from a vacated cell ends at a cell outside the block, whose content is
    moved back by the inverse transform.
    """
    changed_count = block_size
    for source in move.changed_cells[:block_size]:
        if move.new_content[source] == UNCHANGED:
            chain_end = source
            inverse_rotation = 0
            while move.target_cell[chain_end] >= 0:
                chain_end = move.target_cell[chain_end]
                inverse_rotation -= quarter_turns
            move.new_content[source] = _rotate_content(grid.cells[chain_end], inverse_rotation)
            move.changed_cells[changed_count] = chain_end
            changed_count += 1
    return changed_count


@jit_inline
def clear_move(move: MoveBuffer, block_size: int) -> None:
    """Reset the entries of `move` that a block of `block_size` cells has written."""
    for cell in move.changed_cells[:block_size]:
        move.new_content[move.target_cell[cell]] = UNCHANGED
        move.new_content[cell] = UNCHANGED
        move.target_cell[cell] = -1


@jit_inline
def _rotate_content(content: int, quarter_turns: int) -> int:
    return to_int64(rotate_side(content, quarter_turns)) if content >= 0 else content
