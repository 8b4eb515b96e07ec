"""Exhaustive search for the best position and rotation of each unplaced component in its frame.

If pieces are missing, a component may touch no placed piece. Filling holes one piece at a time
would then leave it out or break it up.
"""

from typing import NamedTuple

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.state import cut_seams, get_component_sizes, to_layout
from distjig.compatibility.descriptors import DescriptorTable
from distjig.config.parameters import FILLING
from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.geometry import get_piece, get_side, reduce_per_piece, repeat_per_side
from distjig.core.layout import Layout, rotate_cells
from distjig.kernels.jit import as_readonly, jit_inline, jit_kernel, to_int64
from distjig.refinement.grid import EMPTY, OUT_OF_BOUNDS, FrameSet, PlacementGrid, get_cell_side
from distjig.refinement.objective import (
    build_objective_table,
    compute_side_objectives,
    score_objective,
)

ROUND_COUNT = 3  # the pieces that a round evicts or cuts off are components of the next


class RigidComponent(NamedTuple):
    """A component in one rotation, with its first piece at (0, 0). Shapes are (size,)."""

    row: IntArray
    col: IntArray
    content: IntArray  # 4 * piece + quarter_turns


class EvictionCosts(NamedTuple):
    """The terms of a placement's gain."""

    descriptors: DescriptorTable
    is_unmatched: BoolArray  # (side_count,)
    eviction_cost: FloatArray  # (piece_count,): nats lost if the piece is removed from its seams


def place_components(
    partition: Partition,
    layout: Layout,
    neighbor_side: IntArray,
    frame_index: IntArray,
    frame_shapes: IntArray,
    overhang_fraction: float,
) -> Layout:
    """Return `layout` with each unplaced component of `neighbor_side` in its frame `frame_index`.

    At a cost, a component may overhang any border by `overhang_fraction` of the frame's mean side
    length, so the result's coordinates may lie outside `frame_shapes`.
    """
    layout = layout.take_pieces(np.arange(len(partition)))
    neighbor_side = partition.to_local_sides(neighbor_side)
    descriptors = build_objective_table(partition, FILLING.component_background_weight)
    for _ in range(ROUND_COUNT):
        is_placed_side = repeat_per_side(layout.puzzle >= 0)
        unplaced = cut_seams(neighbor_side, is_placed_side)
        neighbor_side = np.where(
            is_placed_side, layout.compute_neighbor_sides(), unplaced.neighbor_side
        )
        costs = _compute_eviction_costs(descriptors, neighbor_side)
        components = to_layout(unplaced, get_component_sizes(unplaced) > 1).list_members()
        component_frame = np.array([frame_index[members[0]] for members in components], int)
        for frame in np.unique(component_frame[component_frame >= 0]).tolist():
            selected = [components[index] for index in np.flatnonzero(component_frame == frame)]
            shape = frame_shapes[frame]
            padding = int(overhang_fraction * np.sqrt(shape.prod()))
            _place_in_frame(layout, frame, shape, padding, selected, unplaced.poses, costs)
    return layout


def _compute_eviction_costs(descriptors: DescriptorTable, neighbor_side: IntArray) -> EvictionCosts:
    """Charge each piece its placement reward and half the objective of each positive seam."""
    side_cost = compute_side_objectives(descriptors, neighbor_side).clip(0) / 2
    piece_cost = FILLING.placement_reward + reduce_per_piece(np.add, side_cost)
    return EvictionCosts(descriptors, neighbor_side < 0, piece_cost)


def _place_in_frame(
    layout: Layout,
    frame: int,
    shape: IntArray,
    padding: int,
    components: list[IntArray],
    poses: IntArray,
    costs: EvictionCosts,
) -> None:
    """Insert `components`, each an array of pieces, into puzzle `frame` of `layout` in place."""
    frames = FrameSet.from_shape(frame, shape + 2 * padding, len(layout))
    is_in_frame = layout.puzzle == frame
    padded = Layout(
        np.where(is_in_frame, frame, -1),
        layout.row + padding,
        layout.col + padding,
        layout.quarter_turns,
    )
    grid = frames.build_grid(padded)
    is_overhang = np.ones(grid.shape, bool)
    is_overhang[frames.first_rows[0] + padding :, padding:][: shape[0], : shape[1]] = False
    for members in components:
        _insert_component(grid, is_overhang, members, poses[members], costs)
    padded = frames.to_layout(grid)
    padded.row[:] -= padding
    padded.col[:] -= padding
    placed = np.flatnonzero(padded.puzzle >= 0)
    layout.puzzle[is_in_frame] = -1
    layout.put_pieces(placed, padded.take_pieces(placed))


def _insert_component(
    grid: PlacementGrid,
    is_overhang: BoolArray,
    members: IntArray,
    poses: IntArray,
    costs: EvictionCosts,
) -> None:
    """Write the pieces `members` to `grid` at their best position, if any is feasible."""
    _, row, col, quarter_turns = poses.T.astype(np.int64)
    rotations = [
        RigidComponent(
            *rotate_cells(row - row[0], col - col[0], rotation),
            get_side(members, quarter_turns + rotation),
        )
        for rotation in range(0, 4, costs.descriptors.rotation_step)
    ]
    gains = np.empty((len(rotations), *grid.shape))
    for component, rotation_gains in zip(rotations, gains, strict=True):
        score_positions(grid, is_overhang, as_readonly(costs), component, rotation_gains)
    if gains.max() == -np.inf:
        return
    best_rotation, origin_row, origin_col = np.unravel_index(gains.argmax(), gains.shape)
    best = rotations[best_rotation]
    # A position beyond the array is clipped or wrapped to a sentinel row or column.
    row = (best.row + origin_row).clip(0, grid.shape[0] - 1)
    col = (best.col + origin_col).clip(-1, grid.shape[1] - 1)
    cells = grid.cells.reshape(grid.shape)
    occupant = cells[row, col]
    can_evict = costs.eviction_cost[get_piece(occupant)] < costs.eviction_cost[members]
    is_kept = np.where(occupant >= 0, can_evict, occupant == EMPTY)
    cells[row[is_kept], col[is_kept]] = best.content[is_kept]


@jit_kernel
def score_positions(
    grid: PlacementGrid,
    is_overhang: BoolArray,
    costs: EvictionCosts,
    component: RigidComponent,
    gains: FloatArray,
) -> None:
    """Write to `gains` the gain of placing the component's first piece in each cell of `grid`.

    `is_overhang` and `gains` have `grid.shape`. Of two pieces in one cell, the one with the lower
    cost is evicted, as is any piece out of bounds. The gain is -inf in a sentinel cell, and if the
    evictions exceed half the component's size.
    """
    size = len(component.content)
    row_count, row_stride = gains.shape
    gains[:] = -np.inf
    for origin_row in range(1, row_count - 1):
        for origin_col in range(row_stride - 1):
            gain = 0.0
            eviction_count = 0
            for index in range(size):
                row = origin_row + component.row[index]
                col = origin_col + component.col[index]
                occupant = _get_content(grid, row_count, row, col)
                if occupant != EMPTY:
                    cost = float(costs.eviction_cost[get_piece(component.content[index])])
                    if occupant >= 0:
                        cost = min(cost, float(costs.eviction_cost[get_piece(occupant)]))
                    gain -= cost
                    eviction_count += 1
                elif is_overhang[row, col]:
                    gain -= FILLING.overhang_cost
            if 2 * eviction_count > size:
                continue
            for index in range(size):
                row = origin_row + component.row[index]
                col = origin_col + component.col[index]
                if _get_content(grid, row_count, row, col) == EMPTY:
                    content = to_int64(component.content[index])
                    gain += _score_new_seams(grid, costs, content, row * row_stride + col)
            gains[origin_row, origin_col] = gain


@jit_inline
def _get_content(grid: PlacementGrid, row_count: int, row: int, col: int) -> int:
    """Return the content at (`row`, `col`), which may lie beyond the sentinels."""
    row_stride = grid.neighbor_offsets[2]
    is_inside = 0 <= row < row_count and 0 <= col < row_stride
    return to_int64(grid.cells[row * row_stride + col] if is_inside else OUT_OF_BOUNDS)


@jit_inline
def _score_new_seams(grid: PlacementGrid, costs: EvictionCosts, content: int, cell: int) -> float:
    """Return the summed objective of the unmatched sides of `content` in `cell`."""
    gain = 0.0
    for direction in range(4):
        side = get_cell_side(content, direction)
        adjacent_content = grid.cells[cell + grid.neighbor_offsets[direction]]
        if costs.is_unmatched[side] and adjacent_content >= 0:
            other_side = get_cell_side(adjacent_content, direction + 2)
            gain += score_objective(costs.descriptors, side, other_side)
    return gain
