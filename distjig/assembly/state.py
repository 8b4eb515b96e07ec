"""The state of an assembly: a forest of rigid components, as in Gallagher (CVPR 2012).

Each component has its own coordinate system, and is identified by the index of its root piece. The
persistent part of the state is `neighbor_side`; `build_components` derives the rest from it.
"""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import (
    COL_STEP,
    ROW_STEP,
    get_direction,
    get_facing_rotation,
    get_facing_side,
    get_piece,
)
from distjig.core.layout import MAX_GRID_EXTENT, Layout
from distjig.kernels.jit import jit_helper, jit_inline, jit_kernel, to_int64

COMPONENT, ROW, COL, ROTATION = range(4)  # the columns of `AssemblyState.poses`
UNASSIGNED = -1  # the component of an evicted piece, until the next `build_components`
_EMPTY_SLOT = -1
_COORDINATE_BITS = 19  # of a row or column in a hash key
_COORDINATE_OFFSET = 1 << (_COORDINATE_BITS - 1)  # makes a negative coordinate positive
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # that of xorshift64*


class AssemblyState(NamedTuple):
    """The matches between sides, and the poses that follow from them."""

    neighbor_side: IntArray  # (side_count,): the side that each side touches, or -1
    poses: IntArray  # (piece_count, 4): component, row, column, clockwise quarter turns
    component_size: IntArray  # (piece_count,), indexed by component; 0 for a piece that is no root
    # An open-addressing hash table from (component, row, column) to piece. Entries are never
    # deleted: a lookup compares the piece's current pose, and so skips those that have moved.
    cell_table: IntArray

    @property
    def component(self) -> IntArray:
        """The component of each piece, shape (piece_count,)."""
        return self.poses[:, COMPONENT]


class Pose(NamedTuple):
    """The actual or proposed cell and rotation of a piece, in the coordinates of `component`."""

    piece: int
    component: int
    row: int
    col: int
    quarter_turns: int


def make_unmatched_sides(piece_count: int) -> IntArray:
    """Return a `neighbor_side` array in which no side has a neighbor."""
    return np.full(4 * piece_count, -1, np.int32)


def make_empty_state(piece_count: int) -> AssemblyState:
    """Return a state in which every piece is unassigned."""
    return AssemblyState(
        make_unmatched_sides(piece_count),
        np.full((piece_count, 4), UNASSIGNED, np.int32),
        np.zeros(piece_count, np.int32),
        np.full(1 << (3 * piece_count).bit_length(), _EMPTY_SLOT, np.int32),
    )


def build_components(neighbor_side: IntArray) -> AssemblyState:
    """Derive the poses from `neighbor_side` by breadth-first search.

    Matches that are geometrically inconsistent with earlier ones are dropped, and sides that turn
    out to touch are matched.
    """
    piece_count = len(neighbor_side) // 4
    state = make_empty_state(piece_count)
    state.neighbor_side[:] = neighbor_side
    _traverse_components(state, np.empty(piece_count, np.int32))
    return state


def wrap_poses(neighbor_side: IntArray, poses: IntArray) -> AssemblyState:
    """Return a state for poses that are already known. It has no cell table, so it cannot merge."""
    component_size = np.bincount(poses[:, COMPONENT], minlength=len(poses)).astype(np.int32)
    return AssemblyState(neighbor_side, poses, component_size, np.empty(0, np.int32))


def cut_seams(neighbor_side: IntArray, is_cut: BoolArray) -> AssemblyState:
    """Return the components without the matches that have a side in `is_cut` (side_count,)."""
    return build_components(np.where(is_cut | is_cut[neighbor_side], -1, neighbor_side))


def to_layout(state: AssemblyState, is_kept: BoolArray) -> Layout:
    """Return the components as canonical puzzles. Pieces outside `is_kept` are unplaced."""
    component, row, col, quarter_turns = state.poses.T.astype(np.int64)
    return Layout(np.where(is_kept, component, -1), row, col, quarter_turns).to_canonical()


def get_component_sizes(state: AssemblyState) -> IntArray:
    """Return the size of each piece's component, shape (piece_count,)."""
    return state.component_size[state.component]


def compute_bounding_boxes(state: AssemblyState, label: IntArray) -> tuple[IntArray, IntArray]:
    """Return the minimum and the maximum (row, column) of the pieces with each `label`.

    Both have shape (label_count, 2).
    """
    shape = (2, label.max() + 1)
    minimum = np.full(shape, MAX_GRID_EXTENT)
    maximum = np.full(shape, -MAX_GRID_EXTENT)
    for axis, coordinate in enumerate(state.poses[:, [ROW, COL]].T.astype(np.int64)):
        np.minimum.at(minimum[axis], label, coordinate)
        np.maximum.at(maximum[axis], label, coordinate)
    return minimum.T, maximum.T


@jit_kernel
def _traverse_components(state: AssemblyState, queue: IntArray) -> None:
    neighbor_side = state.neighbor_side
    for root in range(len(state.poses)):
        if state.poses[root, COMPONENT] != UNASSIGNED:
            continue
        put_piece(state, Pose(root, root, 0, 0, 0))
        queue[0] = root
        head = 0
        size = 1
        while head < size:
            piece = to_int64(queue[head])
            head += 1
            for side in iter_piece_sides(piece):
                neighbor = to_int64(neighbor_side[side])
                if neighbor < 0:
                    continue
                pose = compute_matching_pose(state, neighbor, side)
                is_unassigned = state.poses[pose.piece, COMPONENT] == UNASSIGNED
                if is_unassigned and get_piece_at(state, root, pose.row, pose.col) < 0:
                    put_piece(state, pose)
                    queue[size] = pose.piece
                    size += 1
                elif not has_pose(state, pose):
                    neighbor_side[side] = -1
                    neighbor_side[neighbor] = -1
        state.component_size[root] = size
        if size >= 4:  # fewer pieces touch only along the matches that connect them
            for index in range(size):
                link_touching_sides(state, to_int64(queue[index]))


@jit_helper
def iter_piece_sides(piece: int) -> range:
    """Return the indices of the four sides of `piece`."""
    return range(4 * piece, 4 * piece + 4)


@jit_inline
def _find_slot(state: AssemblyState, component: int, row: int, col: int) -> int:
    """Return the slot of the piece in a cell or else an empty slot, by linear probing."""
    key = (component << 2 * _COORDINATE_BITS) + ((row + _COORDINATE_OFFSET) << _COORDINATE_BITS)
    key += col + _COORDINATE_OFFSET
    mask = len(state.cell_table) - 1
    poses = state.poses
    slot = ((key ^ (key >> 29)) * _HASH_MULTIPLIER >> 32) & mask
    while state.cell_table[slot] != _EMPTY_SLOT:
        piece = state.cell_table[slot]
        if (
            poses[piece, COL] == col
            and poses[piece, ROW] == row
            and poses[piece, COMPONENT] == component
        ):
            break
        slot = (slot + 1) & mask
    return slot


@jit_inline
def get_piece_at(state: AssemblyState, component: int, row: int, col: int) -> int:
    """Return the piece in a cell of `component`, or -1."""
    return to_int64(state.cell_table[_find_slot(state, component, row, col)])


@jit_helper
def put_piece(state: AssemblyState, pose: Pose) -> None:
    """Give a piece its `pose`. The caller updates the matches and the component's size."""
    state.cell_table[_find_slot(state, pose.component, pose.row, pose.col)] = pose.piece
    stored = state.poses[pose.piece]
    stored[COMPONENT] = pose.component
    stored[ROW] = pose.row
    stored[COL] = pose.col
    stored[ROTATION] = pose.quarter_turns


@jit_inline
def get_pose(state: AssemblyState, piece: int) -> Pose:
    """Return the current pose of `piece`."""
    stored = state.poses[piece]
    return Pose(
        piece,
        to_int64(stored[COMPONENT]),
        to_int64(stored[ROW]),
        to_int64(stored[COL]),
        to_int64(stored[ROTATION]),
    )


@jit_helper
def has_pose(state: AssemblyState, pose: Pose) -> bool:
    """Return whether `pose` is the current pose of its piece."""
    current = get_pose(state, pose.piece)
    return (
        current.row == pose.row
        and current.col == pose.col
        and current.component == pose.component
        and current.quarter_turns == pose.quarter_turns
    )


@jit_inline
def get_component(state: AssemblyState, side: int) -> int:
    """Return the component of the piece that has `side`."""
    return to_int64(state.poses[get_piece(side), COMPONENT])


@jit_inline
def compute_adjacent_pose(pose: Pose, side: int, adjacent_side: int) -> Pose:
    """Return the pose in which `adjacent_side` touches `side` of the piece that has `pose`."""
    direction = get_direction(side, pose.quarter_turns)
    return Pose(
        get_piece(adjacent_side),
        pose.component,
        pose.row + ROW_STEP[direction],
        pose.col + COL_STEP[direction],
        get_facing_rotation(adjacent_side, direction + 2),
    )


@jit_inline
def compute_matching_pose(state: AssemblyState, moving_side: int, fixed_side: int) -> Pose:
    """Return the pose in which `moving_side` touches `fixed_side` at its current position."""
    return compute_adjacent_pose(get_pose(state, get_piece(fixed_side)), fixed_side, moving_side)


@jit_inline
def find_touching_side(state: AssemblyState, pose: Pose, side: int) -> int:
    """Return the side that `side` would touch if its piece had `pose`, or -1."""
    direction = get_direction(side, pose.quarter_turns)
    row = pose.row + ROW_STEP[direction]
    col = pose.col + COL_STEP[direction]
    piece = get_piece_at(state, pose.component, row, col)
    if piece < 0:
        return -1
    touching_side: int = get_facing_side(
        piece, to_int64(state.poses[piece, ROTATION]), direction + 2
    )
    return touching_side


@jit_helper
def link_touching_sides(state: AssemblyState, piece: int) -> None:
    """Match each unmatched side of `piece` with the side that it touches, if any."""
    pose = get_pose(state, piece)
    for side in iter_piece_sides(piece):
        if state.neighbor_side[side] < 0:
            touching_side = find_touching_side(state, pose, side)
            if touching_side >= 0:
                state.neighbor_side[side] = touching_side
                state.neighbor_side[touching_side] = side


@jit_helper
def evict_piece(state: AssemblyState, piece: int) -> None:
    """Remove `piece` from its component, and drop its matches."""
    state.poses[piece, COMPONENT] = UNASSIGNED
    for side in iter_piece_sides(piece):
        if state.neighbor_side[side] >= 0:
            state.neighbor_side[state.neighbor_side[side]] = -1
            state.neighbor_side[side] = -1
