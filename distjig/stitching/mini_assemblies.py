"""Mini-assemblies: small assemblies of the ambiguous pieces that ignore their earlier poses.

A task fetches the candidates of its partition from the shards, estimates the probabilities of all
ambiguous matches jointly by belief propagation, and grows mini-assemblies along the likely ones.
"""

from typing import NamedTuple

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.scoring import subtract_background
from distjig.assembly.state import (
    COMPONENT,
    AssemblyState,
    Pose,
    compute_adjacent_pose,
    cut_seams,
    get_piece_at,
    get_pose,
    has_pose,
    iter_piece_sides,
    make_empty_state,
    put_piece,
)
from distjig.config.parameters import SCORING, STITCHING
from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.geometry import find_loop_matches, get_piece, reduce_per_piece
from distjig.kernels.jit import jit_helper, jit_kernel, to_int64
from distjig.stitching.belief_propagation import (
    MatchGraph,
    build_match_graph,
    run_belief_propagation,
)

MIN_BELIEF = 0.5  # a side has at most one match above this probability
CONFIDENT_BELIEF = 0.9


class MiniAssemblies(NamedTuple):
    """A table of mini-assemblies. Each has a row for its stitching piece, then one per match."""

    assembly_index: IntArray  # ascending
    piece: IntArray
    row: IntArray
    col: IntArray
    quarter_turns: IntArray
    side: IntArray  # the side by which the piece was attached, or -1 for the stitching piece
    parent_side: IntArray  # the side to which it was attached, or -1
    belief: FloatArray  # the probability of that match
    is_new_piece: BoolArray  # false if the piece was already placed, so the match closes a loop

    def get_stitching_pieces(self) -> IntArray:
        """Return the first piece of each mini-assembly."""
        return self.piece[np.diff(self.assembly_index, prepend=-1) > 0]

    def take_rows(self, rows: IntArray) -> MiniAssemblies:
        """Return a table of the rows with the indices `rows`."""
        return MiniAssemblies(*(column[rows] for column in self))


def allocate_mini_assemblies(row_count: int) -> MiniAssemblies:
    """Return a table of `row_count` rows whose integer columns are uninitialized."""
    integer_columns = np.empty((7, row_count), np.int32)
    belief = np.ones(row_count, np.float32)
    is_new_piece = np.ones(row_count, bool)
    return MiniAssemblies._make([*integer_columns, belief, is_new_piece])


def find_confident_components(partition: Partition, neighbor_side: IntArray) -> AssemblyState:
    """Return the components of those matches that mini-assemblies take as fixed."""
    return keep_confident_matches(neighbor_side, partition.compute_margins(neighbor_side))


def keep_confident_matches(neighbor_side: IntArray, margins: FloatArray) -> AssemblyState:
    """Return the components of the matches with a large margin, or a smaller one all around a loop.

    Both arguments have shape (side_count,).
    """
    is_in_loop = find_loop_matches(neighbor_side, margins > STITCHING.confident_loop_margin)
    is_confident = (margins > STITCHING.confident_margin) | is_in_loop
    return cut_seams(neighbor_side, ~is_confident)


def grow_mini_assemblies(
    partition: Partition, confident: AssemblyState, max_size: int
) -> MiniAssemblies:
    """Return mini-assemblies of up to `max_size` pieces that together try each likely match once.

    Only pieces with a side that is unmatched in `confident` take part.
    """
    graph = _build_candidate_graph(partition, confident)
    belief = run_belief_propagation(graph)
    is_ambiguous = reduce_per_piece(np.logical_or, confident.neighbor_side < 0)
    is_likely = (
        (belief > MIN_BELIEF)
        & is_ambiguous[get_piece(graph.side)]
        & is_ambiguous[get_piece(graph.partner)]
    )
    side_count = len(confident.neighbor_side)
    pending_partner = np.full(side_count, -1)
    pending_partner[graph.side[is_likely]] = graph.partner[is_likely]
    side_belief = np.zeros(side_count, np.float32)
    side_belief[graph.side[is_likely]] = belief[is_likely]
    # A match has two rows in the graph. It adds one to the table, and may start a mini-assembly.
    max_row_count = int(is_likely.sum())
    table = allocate_mini_assemblies(max_row_count)
    state = make_empty_state(max(max_row_count, len(partition)))
    row_count = _grow_from_pending_matches(state, pending_partner, side_belief, max_size, table)
    # The appended 1 is the belief of the stitching pieces, whose side is -1.
    table.belief[:row_count] = np.append(side_belief, 1)[table.side[:row_count]]
    return table.take_rows(np.arange(row_count))


def _build_candidate_graph(partition: Partition, confident: AssemblyState) -> MatchGraph:
    """Return the graph of the fixed matches, and of the candidates between unmatched sides."""
    neighbor_side = confident.neighbor_side
    component = confident.component
    candidates = partition.candidates.take_rows(np.flatnonzero(neighbor_side < 0))
    is_competitive = candidates.score > candidates.score[:, :1] - SCORING.max_score_gap
    query, rank = np.nonzero(is_competitive & (candidates.partner >= 0))
    side = candidates.side[query]
    partner = candidates.partner[query, rank]
    score = candidates.score[query, rank]
    is_available = (neighbor_side[partner] < 0) & (
        component[get_piece(side)] != component[get_piece(partner)]
    )
    side = side[is_available]
    partner = partner[is_available]
    log_odds = subtract_background(score[is_available], partition.background_score, side, partner)
    fixed_side = np.flatnonzero(neighbor_side > np.arange(len(neighbor_side)))
    return build_match_graph(
        len(neighbor_side),
        np.append(side, fixed_side),
        np.append(partner, neighbor_side[fixed_side]),
        np.append(log_odds, np.full(len(fixed_side), np.inf, np.float32)),
    )


@jit_kernel
def _grow_from_pending_matches(
    state: AssemblyState,
    pending_partner: IntArray,
    belief: FloatArray,
    max_size: int,
    table: MiniAssemblies,
) -> int:
    """Grow a mini-assembly from each piece that has a pending match, and return the row count.

    `pending_partner` and `belief` have shape (side_count,). A match that was tried is set to -1.
    """
    row_count = to_int64(0)
    assembly_index = to_int64(0)
    if max_size <= 1:
        return row_count
    for seed_side in range(len(pending_partner)):
        while pending_partner[seed_side] >= 0:
            first_row = row_count
            state.component_size[assembly_index] = 0
            seed = Pose(get_piece(seed_side), assembly_index, 0, 0, 0)
            row_count = _append_row(state, seed, to_int64(-1), to_int64(-1), table, row_count)
            # Breadth-first search, confident matches first, so that a conflict drops the weaker.
            for min_belief in (CONFIDENT_BELIEF, MIN_BELIEF):
                queue_head = first_row
                while queue_head < row_count:
                    parent = get_pose(state, to_int64(table.piece[queue_head]))
                    queue_head += 1
                    for side in iter_piece_sides(parent.piece):
                        if pending_partner[side] >= 0 and belief[side] > min_belief:
                            row_count = _try_match(
                                state, parent, side, pending_partner, max_size, table, row_count
                            )
            assembly_index += 1
    return row_count


@jit_helper
def _try_match(
    state: AssemblyState,
    parent: Pose,
    parent_side: int,
    pending_partner: IntArray,
    max_size: int,
    table: MiniAssemblies,
    row_count: int,
) -> int:
    """Add the pending match of `parent_side` unless it conflicts, and return the new row count.

    A match that would exceed `max_size` stays pending, for a later mini-assembly.
    """
    side = pending_partner[parent_side]
    pose = compute_adjacent_pose(parent, parent_side, side)
    is_cell_empty = get_piece_at(state, pose.component, pose.row, pose.col) < 0
    is_new_piece = is_cell_empty and state.poses[pose.piece, COMPONENT] != pose.component
    if is_new_piece and state.component_size[pose.component] == max_size:
        return row_count
    pending_partner[parent_side] = -1
    pending_partner[side] = -1
    if is_new_piece or has_pose(state, pose):
        return _append_row(state, pose, side, parent_side, table, row_count)
    return row_count


@jit_helper
def _append_row(
    state: AssemblyState, pose: Pose, side: int, parent_side: int, table: MiniAssemblies, index: int
) -> int:
    """Place a piece at `pose`, record it in row `index` of `table`, and return `index + 1`."""
    table.assembly_index[index] = pose.component
    table.piece[index] = pose.piece
    table.is_new_piece[index] = not has_pose(state, pose)
    table.row[index] = pose.row
    table.col[index] = pose.col
    table.quarter_turns[index] = pose.quarter_turns
    table.side[index] = side
    table.parent_side[index] = parent_side
    put_piece(state, pose)
    state.component_size[pose.component] += table.is_new_piece[index]
    return index + 1
