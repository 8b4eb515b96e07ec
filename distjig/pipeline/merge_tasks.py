"""The tasks of the merge stages. Each works on one partition.

Arguments and results use the side and piece indices of the whole bag. A result is the pieces'
poses, the sides' neighbors, and any further arrays with one row per piece or side.
"""

import numpy as np

from distjig.assembly.fragments import assemble_fragments
from distjig.assembly.merging import (
    get_initial_candidates,
    make_refreshed_candidates,
    merge_components,
)
from distjig.assembly.partition import Partition
from distjig.assembly.pruning import prune_unreliable_matches
from distjig.assembly.rigid_merge import MergeProposals, apply_merges
from distjig.assembly.state import COMPONENT, AssemblyState, build_components
from distjig.clustering.boundaries import (
    detach_complete_components,
    estimate_interior_probabilities,
)
from distjig.clustering.shift_test import split_false_joins
from distjig.config.parameters import MERGING
from distjig.core.arrays import Array, IntArray
from distjig.execution.engine import ShardedTable
from distjig.search.candidates import Candidates
from distjig.stitching.mini_assemblies import find_confident_components

type MergeResult = tuple[Array, ...]


def merge_unambiguous(partition: Partition, neighbor_side: IntArray) -> MergeResult:
    """Merge along the candidates of the first search, without loop support."""
    state = build_components(partition.to_local_sides(neighbor_side))
    state = merge_components(state, get_initial_candidates(partition), MERGING.first_margin, False)
    return _to_global_result(partition, state)


def merge_segments(
    partition: Partition, neighbor_side: IntArray, candidate_table: ShardedTable | None
) -> MergeResult:
    """Merge, and prune to the reliable components. Also return the confident matches."""
    state, _ = _merge_unmatched(partition, neighbor_side, candidate_table, MERGING.first_margin)
    reliable = prune_unreliable_matches(partition, state)
    confident = find_confident_components(partition, reliable.neighbor_side)
    return _to_global_result(
        partition, reliable, partition.to_global_sides(confident.neighbor_side)
    )


def merge_proposed(
    partition: Partition, neighbor_side: IntArray, proposals: MergeProposals
) -> MergeResult:
    """Apply the merges that the mini-assemblies propose, and prune the result."""
    local_proposals = proposals._replace(
        first=partition.to_local_sides(proposals.first),
        second=partition.to_local_sides(proposals.second),
    )
    state = build_components(partition.to_local_sides(neighbor_side))
    state, merge_count = apply_merges(state, partition.scorer, local_proposals)
    if merge_count:
        state = prune_unreliable_matches(partition, state)
    return _to_global_result(partition, state)


def merge_remaining(
    partition: Partition, neighbor_side: IntArray, candidate_table: ShardedTable | None
) -> MergeResult:
    """Merge at the second margin."""
    state, _ = _merge_unmatched(partition, neighbor_side, candidate_table, MERGING.second_margin)
    return _to_global_result(partition, state)


def merge_and_find_boundaries(
    partition: Partition, neighbor_side: IntArray, candidate_table: ShardedTable | None
) -> MergeResult:
    """Merge at the final margin, and separate joined images. Also return a `BoundaryEstimate`."""
    merged, candidates = _merge_unmatched(
        partition, neighbor_side, candidate_table, MERGING.final_margin
    )
    separated = split_false_joins(partition, merged)
    reliable = prune_unreliable_matches(partition, separated)
    interior_probability = estimate_interior_probabilities(
        partition, merged.neighbor_side, reliable, candidates
    )
    state, boundary = detach_complete_components(separated, reliable, interior_probability)
    return _to_global_result(partition, state, *boundary)


def merge_fragments(partition: Partition, even_margin: float) -> MergeResult:
    """Merge the single pieces of a sparse bag along their probable matches."""
    return _to_global_result(partition, assemble_fragments(partition, even_margin))


def _merge_unmatched(
    partition: Partition,
    neighbor_side: IntArray,
    candidate_table: ShardedTable | None,
    margin: float,
) -> tuple[AssemblyState, Candidates]:
    """Merge along `candidate_table` or, if it is None, along a search within the partition."""
    state = build_components(partition.to_local_sides(neighbor_side))
    if candidate_table is None:
        candidates = partition.search_candidates(np.flatnonzero(neighbor_side < 0), state.component)
    else:
        candidates = partition.fetch_candidates(candidate_table)
    merged = merge_components(state, make_refreshed_candidates(partition, candidates), margin)
    return merged, candidates


def _to_global_result(partition: Partition, state: AssemblyState, *extras: Array) -> MergeResult:
    poses = state.poses.copy()
    poses[:, COMPONENT] = partition.piece_indices[state.component]
    return poses, partition.to_global_sides(state.neighbor_side), *extras
