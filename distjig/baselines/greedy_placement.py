"""The placement loop of Paikin and Tal's greedy assembler (CVPR 2015).

The pool holds the best buddies of the placed pieces. Each step places the pool piece that has the
highest mutual compatibility with a side on the frontier.
"""

from typing import NamedTuple

import numpy as np

from distjig.assembly.state import (
    COMPONENT,
    UNASSIGNED,
    AssemblyState,
    Pose,
    compute_matching_pose,
    iter_piece_sides,
    link_touching_sides,
    make_empty_state,
    put_piece,
)
from distjig.baselines.best_buddies import Affinities, compute_mutual_compatibility
from distjig.compatibility.descriptors import DescriptorTable
from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.geometry import get_piece
from distjig.kernels.jit import as_readonly, jit_helper, jit_kernel, to_int64

TARGET_REACHED, POOL_EMPTY, BELOW_THRESHOLD = range(3)  # the reasons why placement stops
_FRONTIER_SIZE, _PLACED_COUNT = range(2)  # the entries of `Frontier.counters`
_NO_PARTNER = -1
_STALE = -2  # a side's best partner must be found again


class Frontier(NamedTuple):
    """The unmatched sides of the placed pieces, each with its best partner from the pool."""

    is_in_pool: BoolArray  # (piece_count,)
    sides: IntArray  # (side_count,), of which the first `counters[_FRONTIER_SIZE]` are valid
    counters: IntArray  # (2,)
    best_partner: IntArray  # (side_count,), indexed by side
    best_compatibility: FloatArray  # (side_count,), indexed by side


class GreedyAssembler:
    """One or more puzzles that grow together, a piece at a time."""

    def __init__(self, table: DescriptorTable, affinities: Affinities) -> None:
        side_count = len(table.descriptors)
        self.affinities = affinities
        self.state = make_empty_state(side_count // 4)
        self.frontier = Frontier(
            np.zeros(side_count // 4, bool),
            np.empty(side_count, int),
            np.zeros(2, int),
            np.full(side_count, _STALE),
            np.zeros(side_count),
        )
        self._table = as_readonly(table)

    @property
    def placed_count(self) -> int:
        """The number of placed pieces."""
        return int(self.frontier.counters[_PLACED_COUNT])

    def start_puzzle(self, piece: int) -> None:
        """Place `piece` as the first of a new puzzle."""
        _place_seed(self.state, as_readonly(self.affinities), self.frontier, piece)

    def place_pieces(
        self, target_count: int, min_compatibility: float = -np.inf, is_pool_only: bool = True
    ) -> int:
        """Place pieces until `target_count` are placed, and return the reason for stopping.

        It stops earlier if no candidate is left, or if the best has less than `min_compatibility`.
        """
        frontier = self.frontier
        if not is_pool_only:
            frontier = frontier._replace(is_in_pool=np.ones_like(frontier.is_in_pool))
        frontier.best_partner[:] = _STALE
        affinities = as_readonly(self.affinities)
        return _place_best_pieces(
            self.state, self._table, affinities, frontier, target_count, float(min_compatibility)
        )


@jit_kernel
def _place_seed(
    state: AssemblyState, affinities: Affinities, frontier: Frontier, piece: int
) -> None:
    zero = to_int64(0)
    _place_piece(state, affinities, frontier, Pose(piece, piece, zero, zero, zero))


@jit_kernel
def _place_best_pieces(
    state: AssemblyState,
    table: DescriptorTable,
    affinities: Affinities,
    frontier: Frontier,
    target_count: int,
    min_compatibility: float,
) -> int:
    compatibility = frontier.best_compatibility
    while frontier.counters[_PLACED_COUNT] < target_count:
        # One pass removes the matched sides from the frontier, and finds the best of the others.
        best_side = -1
        frontier_size = 0
        for index in range(frontier.counters[_FRONTIER_SIZE]):
            side = frontier.sides[index]
            if state.neighbor_side[side] >= 0:
                continue
            frontier.sides[frontier_size] = side
            frontier_size += 1
            partner = frontier.best_partner[side]
            if partner == _STALE or (
                partner >= 0 and state.poses[get_piece(partner), COMPONENT] != UNASSIGNED
            ):
                _update_best_partner(state, table, affinities, frontier, side)
            if frontier.best_partner[side] >= 0 and (
                best_side < 0 or compatibility[side] > compatibility[best_side]
            ):
                best_side = side
        frontier.counters[_FRONTIER_SIZE] = frontier_size
        if best_side < 0:
            return POOL_EMPTY
        if compatibility[best_side] < min_compatibility:
            return BELOW_THRESHOLD
        pose = compute_matching_pose(state, frontier.best_partner[best_side], best_side)
        _place_piece(state, affinities, frontier, pose)
    return TARGET_REACHED


@jit_helper
def _update_best_partner(
    state: AssemblyState,
    table: DescriptorTable,
    affinities: Affinities,
    frontier: Frontier,
    side: int,
) -> None:
    """Sides compete separately, so a cell with several neighbors has several entries."""
    frontier.best_partner[side] = _NO_PARTNER
    for partner in affinities.partner[side]:
        piece = get_piece(partner)
        if partner < 0 or not frontier.is_in_pool[piece]:
            continue
        if state.poses[piece, COMPONENT] != UNASSIGNED:
            continue
        compatibility = compute_mutual_compatibility(table, affinities, side, to_int64(partner))
        if frontier.best_partner[side] < 0 or compatibility > frontier.best_compatibility[side]:
            frontier.best_partner[side] = partner
            frontier.best_compatibility[side] = compatibility


@jit_helper
def _place_piece(
    state: AssemblyState, affinities: Affinities, frontier: Frontier, pose: Pose
) -> None:
    """Place a piece, add its unmatched sides to the frontier, and its best buddies to the pool."""
    put_piece(state, pose)
    link_touching_sides(state, pose.piece)
    state.component_size[pose.component] += 1
    frontier.counters[_PLACED_COUNT] += 1
    for side in iter_piece_sides(pose.piece):
        if state.neighbor_side[side] < 0:
            frontier.sides[frontier.counters[_FRONTIER_SIZE]] = side
            frontier.counters[_FRONTIER_SIZE] += 1
            frontier.best_partner[side] = _STALE
        buddy = affinities.buddy[side]
        if buddy >= 0 and not frontier.is_in_pool[get_piece(buddy)]:
            frontier.is_in_pool[get_piece(buddy)] = True
            # The new pool piece may be the best partner of any of its candidates.
            for buddy_side in iter_piece_sides(get_piece(buddy)):
                for candidate in affinities.partner[buddy_side]:
                    frontier.best_partner[side if candidate < 0 else candidate] = _STALE
