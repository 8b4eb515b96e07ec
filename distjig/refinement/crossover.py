"""The kernel-growing crossover of Sholomon, David and Netanyahu (2013).

An offspring grows from one piece, always at the frontier cell with the highest priority, and
prefers the seams of its two parents. The frame's position is not fixed: a cell is available as long
as the bounding box stays within the frame's shape, so a correct component can end at any offset.
"""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import get_piece
from distjig.core.layout import Layout
from distjig.kernels.jit import jit_helper, jit_inline, jit_kernel, to_int64
from distjig.refinement.grid import EMPTY, FrameSet, PlacementGrid, get_cell_content, get_cell_side

PARENT_COUNT = 2
# Unplaced candidates of each neighbor that a cell tries, in addition to the parents' matches.
CANDIDATES_PER_NEIGHBOR = 3
# A cell's priority is its best logit minus this multiple of its second best, if that is positive.
RUNNER_UP_WEIGHT = 0.5
_NO_CANDIDATE_LOGIT = -1e6
_HASH_MULTIPLIER = 0x1E3779B97F4A7C15  # odd, and small enough for a signed 64-bit integer


class CrossoverScores(NamedTuple):
    """Dense tables of a bag. A seam's logit is its score minus its two sides' potentials."""

    score: FloatArray  # (side_count, side_count)
    potential: FloatArray  # (side_count,)
    candidates: IntArray  # (side_count, candidate_count), by descending logit
    rotation_step: int


class ParentEdges(NamedTuple):
    """The inherited seams and the mutation of one crossover."""

    neighbor_side: IntArray  # (PARENT_COUNT, side_count)
    bonus: FloatArray  # (PARENT_COUNT, side_count): added to the logit of a parent's seam
    noise_range: float  # width of the uniform noise that is added to every seam's logit
    seed: int


class CrossoverWorkspace(NamedTuple):
    """The offspring and its frontier: the empty cells that have an occupied neighbor."""

    grid: PlacementGrid  # one frame, large enough for the offspring on every side of its center
    neighbor_side: IntArray  # (side_count,)
    piece_cell: IntArray  # (piece_count,), or -1 if unplaced
    frontier_slot: IntArray  # (cell_count,), or -1 outside the frontier
    frontier_cell: IntArray  # by frontier slot
    frontier_choice: IntArray  # by frontier slot: the best content, or -1
    frontier_priority: FloatArray  # by frontier slot

    def to_layout(self) -> Layout:
        """Return the offspring as puzzle 0, with its bounding box at the origin."""
        is_placed = self.piece_cell >= 0
        row, col = np.divmod(self.piece_cell, self.grid.row_stride)
        return Layout(
            np.where(is_placed, 0, -1),
            np.where(is_placed, row - row[is_placed].min(), 0),
            np.where(is_placed, col - col[is_placed].min(), 0),
            np.where(is_placed, self.grid.cells[self.piece_cell] % 4, 0),
        )


def make_crossover_workspace(
    piece_count: int, row_count: int, col_count: int
) -> CrossoverWorkspace:
    """Return a workspace for offspring of up to `row_count` × `col_count` cells."""
    frames = FrameSet.from_shape(0, 2 * np.array([row_count, col_count]) + 1, 0)
    grid = frames.build_grid(Layout(*np.zeros((4, 0), int)))
    cell_count = len(grid.cells)
    return CrossoverWorkspace(
        grid=grid,
        neighbor_side=np.empty(4 * piece_count, np.int64),
        piece_cell=np.full(piece_count, -1, np.int64),
        frontier_slot=np.empty(cell_count, np.int64),
        frontier_cell=np.empty(cell_count, np.int64),
        frontier_choice=np.empty(cell_count, np.int64),
        frontier_priority=np.empty(cell_count, np.float32),
    )


@jit_kernel
def grow_offspring(
    scores: CrossoverScores,
    parents: ParentEdges,
    workspace: CrossoverWorkspace,
    content: int,
    row_count: int,
    col_count: int,
) -> float:
    """Grow an offspring from a cell with `content`, and return the sum of its seam scores."""
    _clear_workspace(workspace)
    cells = workspace.grid.cells
    row_stride = workspace.grid.neighbor_offsets[2]
    cell = len(cells) // 2 - 1  # the frame's center, since the sentinel column is the last
    frontier_size = 0
    total = 0.0
    min_row = max_row = cell // row_stride
    min_col = max_col = cell % row_stride
    for _ in range(min(len(workspace.piece_cell), row_count * col_count)):
        if workspace.frontier_slot[cell] >= 0:
            frontier_size = _remove_slot(workspace, workspace.frontier_slot[cell], frontier_size)
        cells[cell] = content
        workspace.piece_cell[get_piece(content)] = cell
        min_row = min(min_row, cell // row_stride)
        max_row = max(max_row, cell // row_stride)
        min_col = min(min_col, cell % row_stride)
        max_col = max(max_col, cell % row_stride)
        for direction in range(4):
            neighbor = cell + workspace.grid.neighbor_offsets[direction]
            if cells[neighbor] >= 0:
                side = get_cell_side(content, direction)
                other_side = get_cell_side(cells[neighbor], direction + 2)
                workspace.neighbor_side[side] = other_side
                workspace.neighbor_side[other_side] = side
                total += float(scores.score[side, other_side])
                continue
            if workspace.frontier_slot[neighbor] < 0:
                workspace.frontier_slot[neighbor] = frontier_size
                workspace.frontier_cell[frontier_size] = neighbor
                frontier_size += 1
            _update_choice(scores, parents, workspace, workspace.frontier_slot[neighbor], False)
        # Select the next cell and its piece. Stale frontier entries are repaired on demand.
        while frontier_size:
            slot = _find_best_slot(workspace, frontier_size)
            cell = workspace.frontier_cell[slot]
            content = workspace.frontier_choice[slot]
            row = cell // row_stride
            col = cell % row_stride
            exceeds_rows = max(max_row - row, row - min_row) >= row_count
            if exceeds_rows or max(max_col - col, col - min_col) >= col_count:
                frontier_size = _remove_slot(workspace, slot, frontier_size)
            elif content < 0:
                _update_choice(scores, parents, workspace, slot, True)
                if workspace.frontier_choice[slot] < 0:
                    return total
            elif workspace.piece_cell[get_piece(content)] >= 0:
                _update_choice(scores, parents, workspace, slot, False)
            else:
                break
    return total


@jit_helper
def _clear_workspace(workspace: CrossoverWorkspace) -> None:
    for cell in workspace.piece_cell:
        if cell >= 0:
            workspace.grid.cells[cell] = EMPTY
    workspace.piece_cell[:] = -1
    workspace.neighbor_side[:] = -1
    workspace.frontier_slot[:] = -1


@jit_helper
def _find_best_slot(workspace: CrossoverWorkspace, frontier_size: int) -> int:
    best_slot = 0
    best_priority = workspace.frontier_priority[0]
    for slot in range(1, frontier_size):
        if workspace.frontier_priority[slot] > best_priority:
            best_slot = slot
            best_priority = workspace.frontier_priority[slot]
    return best_slot


@jit_helper
def _remove_slot(workspace: CrossoverWorkspace, slot: int, frontier_size: int) -> int:
    """Overwrite `slot` with the frontier's last entry, and return the frontier's new size."""
    last = frontier_size - 1
    removed_cell = workspace.frontier_cell[slot]
    workspace.frontier_cell[slot] = workspace.frontier_cell[last]
    workspace.frontier_choice[slot] = workspace.frontier_choice[last]
    workspace.frontier_priority[slot] = workspace.frontier_priority[last]
    workspace.frontier_slot[workspace.frontier_cell[last]] = slot
    workspace.frontier_slot[removed_cell] = -1
    return last


@jit_inline
def _update_choice(
    scores: CrossoverScores,
    parents: ParentEdges,
    workspace: CrossoverWorkspace,
    slot: int,
    is_exhaustive: bool,
) -> None:
    """Set the best piece and the priority of the frontier cell in `slot`.

    It tries all unplaced pieces if `is_exhaustive`, and else each neighbor's matches in the parents
    and its best unplaced candidates.
    """
    cell = workspace.frontier_cell[slot]
    best_content = to_int64(-1)
    best_logit = _NO_CANDIDATE_LOGIT
    second_logit = 0.0
    for direction in range(4):
        adjacent_content = workspace.grid.cells[cell + workspace.grid.neighbor_offsets[direction]]
        if adjacent_content < 0:
            continue
        adjacent_side = get_cell_side(adjacent_content, direction + 2)
        tried_candidate_count = 0
        if is_exhaustive:
            option_count = len(workspace.neighbor_side) // scores.rotation_step
        else:
            option_count = PARENT_COUNT + scores.candidates.shape[1]
        for index in range(option_count):
            if is_exhaustive:
                side = get_cell_side(index * scores.rotation_step, direction)
            elif index < PARENT_COUNT:
                side = parents.neighbor_side[index, adjacent_side]
            else:
                side = scores.candidates[adjacent_side, index - PARENT_COUNT]
            if side < 0 or workspace.piece_cell[get_piece(side)] >= 0:
                continue
            content = get_cell_content(side, direction)
            if content != best_content:
                logit = _compute_placement_logit(scores, parents, workspace, cell, content)
                second_logit = max(second_logit, min(best_logit, logit))
                if logit > best_logit:
                    best_logit = logit
                    best_content = content
            tried_candidate_count += index >= PARENT_COUNT
            if tried_candidate_count == CANDIDATES_PER_NEIGHBOR and not is_exhaustive:
                break
        if is_exhaustive:
            break
    workspace.frontier_choice[slot] = best_content
    workspace.frontier_priority[slot] = best_logit - RUNNER_UP_WEIGHT * second_logit


@jit_inline
def _compute_placement_logit(
    scores: CrossoverScores,
    parents: ParentEdges,
    workspace: CrossoverWorkspace,
    cell: int,
    content: int,
) -> float:
    """Return the summed logits, bonuses and noise of the seams that `content` has in `cell`."""
    logit = 0.0
    for direction in range(4):
        adjacent_content = workspace.grid.cells[cell + workspace.grid.neighbor_offsets[direction]]
        if adjacent_content >= 0:
            adjacent_side = get_cell_side(adjacent_content, direction + 2)
            side = get_cell_side(content, direction)
            score = scores.score[adjacent_side, side]
            logit += score - scores.potential[adjacent_side] - scores.potential[side]
            for parent in range(PARENT_COUNT):
                if parents.neighbor_side[parent, adjacent_side] == side:
                    logit += parents.bonus[parent, min(adjacent_side, side)]
            logit += parents.noise_range * _hash_to_noise(adjacent_side, side, parents.seed)
    return logit


@jit_inline
def _hash_to_noise(side: int, other_side: int, seed: int) -> float:
    """Return a pseudorandom value in [-0.5, 0.5) that is symmetric in the two sides.

    It is ten bits of a multiply-xorshift hash, so a seam gets the same noise at every evaluation.
    """
    bits = ((side + 1) * (other_side + 1) + side + other_side + seed) * _HASH_MULTIPLIER
    bits = (bits ^ (bits >> 29)) * _HASH_MULTIPLIER
    return ((bits >> 40) & 1023) / 1024 - 0.5
