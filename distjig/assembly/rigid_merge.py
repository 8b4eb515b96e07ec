"""Applying rigid merges. Of two pieces that collide, the less strongly attached one is evicted."""

from typing import NamedTuple

import numpy as np

from distjig.assembly.merge_scoring import (
    BfsWorkspace,
    MergeScore,
    Seam,
    get_visited_pose,
    make_bfs_workspace,
    score_merge,
)
from distjig.assembly.scoring import SeamScorer, compute_normalized_score
from distjig.assembly.state import (
    COMPONENT,
    UNASSIGNED,
    AssemblyState,
    build_components,
    evict_piece,
    get_component,
    get_piece_at,
    iter_piece_sides,
    link_touching_sides,
    put_piece,
)
from distjig.config.parameters import MERGING
from distjig.core.arrays import BoolArray, IntArray
from distjig.kernels.jit import as_readonly, jit_helper, jit_kernel, to_int64


class MergeProposals(NamedTuple):
    """Pairs of sides to join, in order of priority. Each array has shape (proposal_count,)."""

    first: IntArray
    second: IntArray
    same_source: BoolArray  # if known to be from one image, large components need no extra score


def apply_merges(
    state: AssemblyState, scorer: SeamScorer, proposals: MergeProposals
) -> tuple[AssemblyState, int]:
    """Apply each proposal whose exact merge score suffices. Return the new state and their count.

    `state` is modified, and must not be used afterwards.
    """
    proposals = MergeProposals(
        proposals.first.astype(np.int64), proposals.second.astype(np.int64), proposals.same_source
    )
    relative_size = MERGING.small_component_fraction * state.component_size.max()
    small_size = float(max(MERGING.small_component_size, relative_size))
    workspace = make_bfs_workspace(len(state.component_size))
    merge_count = _apply_proposals(state, as_readonly(scorer), proposals, small_size, workspace)
    if merge_count:
        state = build_components(state.neighbor_side)
    return state, merge_count


@jit_kernel
def _apply_proposals(
    state: AssemblyState,
    scorer: SeamScorer,
    proposals: MergeProposals,
    small_size: float,
    workspace: BfsWorkspace,
) -> int:
    merge_count = 0
    # Each moved piece takes a new slot. A merge that would overfill the table is left for later.
    free_slots = len(state.cell_table) * 7 // 8 - len(state.component_size)
    for index in range(len(proposals.first)):
        side_a = proposals.first[index]
        side_b = proposals.second[index]
        component_a = get_component(state, side_a)
        component_b = get_component(state, side_b)
        if component_a == component_b or min(component_a, component_b) == UNASSIGNED:
            continue
        min_score = 0.0
        if not proposals.same_source[index]:
            size = min(state.component_size[component_a], state.component_size[component_b])
            min_score = MERGING.min_score_per_log_size * np.log(max(size / small_size, 1.0))
        seam = Seam(side_a, side_b, compute_normalized_score(scorer, side_a, side_b))
        merge = score_merge(state, scorer, seam, workspace, np.bool_(True))
        if merge.score >= min_score and merge.visited_count <= free_slots:
            free_slots -= merge.visited_count
            _move_component(state, scorer, workspace, merge)
            merge_count += 1
    return merge_count


@jit_helper
def _move_component(
    state: AssemblyState, scorer: SeamScorer, workspace: BfsWorkspace, merge: MergeScore
) -> None:
    """Move the pieces in `workspace` to the poses that `score_merge` has just computed."""
    for index in range(merge.visited_count):
        pose = get_visited_pose(workspace, index, merge.component)
        occupant = get_piece_at(state, merge.component, pose.row, pose.col)
        if occupant < 0:
            state.component_size[merge.component] += 1
            put_piece(state, pose)
            continue
        occupant_score = _sum_match_scores(state, scorer, occupant)
        if occupant_score >= _sum_match_scores(state, scorer, pose.piece):
            evict_piece(state, pose.piece)
        else:
            evict_piece(state, occupant)
            put_piece(state, pose)
    for index in range(merge.visited_count):
        piece = to_int64(workspace.piece[index])
        if state.poses[piece, COMPONENT] == merge.component:
            link_touching_sides(state, piece)


@jit_helper
def _sum_match_scores(state: AssemblyState, scorer: SeamScorer, piece: int) -> float:
    total = 0.0
    for side in iter_piece_sides(piece):
        if state.neighbor_side[side] >= 0:
            total += compute_normalized_score(scorer, side, to_int64(state.neighbor_side[side]))
    return total
