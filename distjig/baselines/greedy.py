"""Whole assemblies and mini-assemblies with Paikin and Tal's greedy assembler (CVPR 2015)."""

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.state import ROW, UNASSIGNED, AssemblyState
from distjig.baselines.best_buddies import Affinities, compute_affinities, select_first_piece
from distjig.baselines.greedy_placement import POOL_EMPTY, GreedyAssembler
from distjig.compatibility.descriptors import DescriptorTable
from distjig.core.arrays import IntArray
from distjig.core.geometry import get_piece, list_sides
from distjig.stitching.mini_assemblies import MiniAssemblies

# If a new search finds no best buddy, this fraction of the unplaced pieces is placed without one
# before the next search.
FORCED_PLACEMENT_FRACTION = 0.05


def search_affinities(partition: Partition, sides: IntArray, component: IntArray) -> Affinities:
    """Return the affinities of `sides` among each other, without pairs within one `component`."""
    candidates = partition.search_candidates(sides, component)
    return compute_affinities(partition.descriptor_table, candidates)


def assemble_greedily(
    partition: Partition,
    affinities: Affinities,
    piece_indices: IntArray,
    seeds: list[int],
    puzzle_count: int,
    new_puzzle_threshold: float,
) -> AssemblyState:
    """Place all of `piece_indices`, starting one puzzle from each of `seeds`.

    While there are fewer than `puzzle_count` puzzles, a best compatibility below
    `new_puzzle_threshold` starts another.
    """
    assembler = GreedyAssembler(partition.descriptor_table, affinities)
    for seed in seeds:
        assembler.start_puzzle(seed)
    unstarted_count = puzzle_count - len(seeds)
    while assembler.placed_count < len(piece_indices):
        target_count = len(piece_indices) - unstarted_count  # each further puzzle needs a piece
        threshold = new_puzzle_threshold if unstarted_count else -np.inf
        stop_reason = assembler.place_pieces(target_count, threshold)
        if assembler.placed_count == len(piece_indices):
            break
        unplaced = piece_indices[assembler.state.component[piece_indices] == UNASSIGNED]
        _recompute_affinities(partition, assembler, piece_indices)
        if stop_reason == POOL_EMPTY:
            previous_count = assembler.placed_count
            stop_reason = assembler.place_pieces(target_count, threshold)
            if stop_reason == POOL_EMPTY and assembler.placed_count == previous_count:
                forced_count = 1 + int(FORCED_PLACEMENT_FRACTION * len(unplaced))
                forced_target = min(target_count, previous_count + forced_count)
                assembler.place_pieces(forced_target, is_pool_only=False)
                if assembler.placed_count == previous_count:
                    break
        elif unstarted_count:
            assembler.start_puzzle(select_first_piece(assembler.affinities, unplaced))
            unstarted_count -= 1
    return assembler.state


def _recompute_affinities(
    partition: Partition, assembler: GreedyAssembler, piece_indices: IntArray
) -> None:
    """Compute the compatibilities and the pool again, among the unmatched sides alone."""
    is_placed = assembler.state.component != UNASSIGNED
    sides = list_sides(piece_indices)
    sides = sides[assembler.state.neighbor_side[sides] < 0]
    component = np.where(is_placed, -1, np.arange(len(is_placed)))
    assembler.affinities = search_affinities(partition, sides, component)
    buddies = assembler.affinities.buddy[sides[is_placed[get_piece(sides)]]]
    assembler.frontier.is_in_pool[:] = False
    assembler.frontier.is_in_pool[get_piece(buddies[buddies >= 0])] = True


def grow_greedy_mini_assemblies(
    table: DescriptorTable, affinities: Affinities, seeds: IntArray, max_size: int
) -> MiniAssemblies:
    """Grow a mini-assembly of up to `max_size` pieces from each stitching piece in `seeds`."""
    blocks = []
    for index, seed in enumerate(seeds.tolist()):
        assembler = GreedyAssembler(table, affinities)
        assembler.start_puzzle(seed)
        while assembler.place_pieces(max_size) == POOL_EMPTY:
            if assembler.place_pieces(assembler.placed_count + 1, is_pool_only=False) == POOL_EMPTY:
                break
        placed = np.flatnonzero(assembler.state.component != UNASSIGNED)
        pieces = np.append(seed, placed[placed != seed])
        assembly_index = np.full(len(pieces), index)
        poses = assembler.state.poses[pieces, ROW:]
        no_side = np.full(len(pieces), -1)  # the attaching seams are not recorded
        blocks.append(np.column_stack([assembly_index, pieces, poses, no_side, no_side]))
    rows = np.concatenate(blocks).astype(np.int32)
    belief = np.ones(len(rows), np.float32)
    is_new_piece = np.ones(len(rows), bool)
    return MiniAssemblies._make([*rows.T, belief, is_new_piece])
