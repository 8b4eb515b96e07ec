"""The score of a rigid merge: the sum over all seams and collisions that it would create."""

from typing import NamedTuple

import numpy as np

from distjig.assembly.scoring import SeamScorer, compute_normalized_score
from distjig.assembly.state import (
    AssemblyState,
    Pose,
    compute_adjacent_pose,
    compute_matching_pose,
    find_touching_side,
    get_component,
    get_piece_at,
    iter_piece_sides,
)
from distjig.config.parameters import MERGING, SCORING
from distjig.core.arrays import IntArray
from distjig.core.geometry import get_piece
from distjig.kernels.jit import jit_inline, to_int64

# An approximate score visits at most this many pieces, at most this many steps from a contact.
MAX_APPROXIMATE_VISITS = 48
MAX_CONTACT_DISTANCE = 2


class BfsWorkspace(NamedTuple):
    """Buffers for a breadth-first search over the moving component, each of shape (piece_count,).

    The first five are in visiting order, and hold the pieces' poses after the merge.
    """

    piece: IntArray
    row: IntArray
    col: IntArray
    quarter_turns: IntArray
    contact_distance: IntArray  # steps from the last piece that touches the fixed component
    is_visited: IntArray  # indexed by piece; all zero between searches


class Seam(NamedTuple):
    """Two sides that a merge joins, with their known normalized score, which is costly."""

    side_a: int
    side_b: int
    score: float


class MergeScore(NamedTuple):
    """The result of `score_merge`."""

    score: float
    visited_count: int  # valid entries in the workspace
    component: int  # the fixed one


def make_bfs_workspace(piece_count: int) -> BfsWorkspace:
    """Allocate the buffers of `score_merge`."""
    queues = np.empty((5, piece_count), np.int32)
    return BfsWorkspace._make([*queues, np.zeros(piece_count, np.int8)])


@jit_inline
def compute_merge_pose(state: AssemblyState, side_a: int, side_b: int) -> Pose:
    """Return the pose that joins two sides by moving the smaller of their components."""
    size_a = state.component_size[get_component(state, side_a)]
    size_b = state.component_size[get_component(state, side_b)]
    if size_a < size_b or (size_a == size_b and side_a < side_b):
        return compute_matching_pose(state, side_a, side_b)
    return compute_matching_pose(state, side_b, side_a)


@jit_inline
def score_merge(
    state: AssemblyState,
    scorer: SeamScorer,
    seam: Seam,
    workspace: BfsWorkspace,
    is_exact: np.bool_,
) -> MergeScore:
    """Score the merge along `seam`, by a breadth-first search over the smaller component.

    With `is_exact`, all its pieces are visited. Otherwise the search follows the line of contact,
    and stops early once the score is too low to compete.
    """
    start = compute_merge_pose(state, seam.side_a, seam.side_b)
    _enqueue_pose(workspace, to_int64(0), start, to_int64(0))
    score = 0.0
    head = 0
    visited_count = 1
    while head < visited_count and (
        is_exact or (score > -SCORING.max_score_gap and head < MAX_APPROXIMATE_VISITS)
    ):
        pose = get_visited_pose(workspace, head, start.component)
        distance = workspace.contact_distance[head] + 1
        head += 1
        is_collision = get_piece_at(state, pose.component, pose.row, pose.col) >= 0
        if is_collision:
            score += MERGING.collision_score
            distance = 0
        for side in iter_piece_sides(pose.piece):
            if not is_collision and state.neighbor_side[side] < 0:
                touching_side = find_touching_side(state, pose, side)
                if touching_side >= 0:
                    score += _score_contact(scorer, seam, side, touching_side)
                    distance = 0
        if is_exact or distance <= MAX_CONTACT_DISTANCE:
            for side in iter_piece_sides(pose.piece):
                neighbor = to_int64(state.neighbor_side[side])
                if neighbor >= 0 and not workspace.is_visited[get_piece(neighbor)]:
                    neighbor_pose = compute_adjacent_pose(pose, side, neighbor)
                    _enqueue_pose(workspace, visited_count, neighbor_pose, distance)
                    visited_count += 1
    for index in range(visited_count):
        workspace.is_visited[workspace.piece[index]] = 0
    return MergeScore(score, visited_count, start.component)


@jit_inline
def _score_contact(scorer: SeamScorer, seam: Seam, side: int, touching_side: int) -> float:
    """Return the normalized score of two touching sides, reusing that of `seam` if it is theirs."""
    if side + touching_side == seam.side_a + seam.side_b and side in (seam.side_a, seam.side_b):
        return seam.score
    return compute_normalized_score(scorer, side, touching_side)


@jit_inline
def _enqueue_pose(workspace: BfsWorkspace, index: int, pose: Pose, contact_distance: int) -> None:
    workspace.piece[index] = pose.piece
    workspace.row[index] = pose.row
    workspace.col[index] = pose.col
    workspace.quarter_turns[index] = pose.quarter_turns
    workspace.contact_distance[index] = contact_distance
    workspace.is_visited[pose.piece] = 1


@jit_inline
def get_visited_pose(workspace: BfsWorkspace, index: int, component: int) -> Pose:
    """Return the pose in `component` of the piece that the last search visited at `index`."""
    return Pose(
        to_int64(workspace.piece[index]),
        component,
        to_int64(workspace.row[index]),
        to_int64(workspace.col[index]),
        to_int64(workspace.quarter_turns[index]),
    )
