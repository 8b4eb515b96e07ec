"""The default method's merge stages. Each partitions the bag, and merges within the partitions."""

from collections.abc import Callable

import numpy as np

from distjig.assembly.partitioning import partition_pieces
from distjig.assembly.rigid_merge import MergeProposals
from distjig.assembly.state import COMPONENT, build_components, make_unmatched_sides
from distjig.clustering.boundaries import BoundaryEstimate
from distjig.core.arrays import Array, IntArray
from distjig.core.geometry import get_piece, take_piece_sides
from distjig.core.grouping import split_by_label
from distjig.pipeline import merge_tasks
from distjig.pipeline.partition_executor import PartitionExecutor
from distjig.pipeline.records import Components, FinalComponents, Segmentation, Segments
from distjig.pipeline.stage import SolveContext
from distjig.stitching.mini_assemblies import MiniAssemblies
from distjig.stitching.overlap import Overlaps
from distjig.stitching.proposals import keep_confirmed_matches, propose_merges


def run_initial_merge(context: SolveContext) -> Components:
    """Merge the unambiguous matches, starting from single pieces and the seams between pins."""
    piece_count = context.pieces.count
    if context.pins:
        neighbor_side = context.pins.layout.compute_neighbor_sides()
        poses = build_components(neighbor_side).poses
    else:
        neighbor_side = make_unmatched_sides(piece_count)
        poses = np.zeros((piece_count, 4), np.int32)
        poses[:, COMPONENT] = np.arange(piece_count)
    executor = context.executor
    partitions = partition_pieces(executor.best_matches, poses[:, COMPONENT], neighbor_side)
    jobs = ((indices, take_piece_sides(neighbor_side, indices)) for indices in partitions)
    executor.gather_into([poses, neighbor_side], merge_tasks.merge_unambiguous, jobs)
    return Components(neighbor_side, poses)


def run_segment_merge(context: SolveContext) -> Segmentation:
    """Merge with loop support, and keep only the reliable components."""
    components = context.get_result(Components)
    confident_neighbor_side = np.empty_like(components.neighbor_side)
    partitions = _search_and_merge(
        context.executor, merge_tasks.merge_segments, components, confident_neighbor_side
    )
    partition_index = np.empty(context.pieces.count, np.int32)
    for index, piece_indices in enumerate(partitions):
        partition_index[piece_indices] = index
    return Segmentation(components, confident_neighbor_side, partition_index)


def run_proposal_merge(context: SolveContext) -> Components:
    """Drop the ambiguous matches that no mini-assembly confirms, and apply those that they add."""
    components, confident_neighbor_side, partition_index = context.get_result(Segmentation)
    mini_assemblies = context.get_result(MiniAssemblies)
    if context.options.stitching:
        neighbor_side = keep_confirmed_matches(
            components.neighbor_side, confident_neighbor_side, mini_assemblies
        )
    else:
        neighbor_side = components.neighbor_side.copy()
    partitions = split_by_label(partition_index)
    proposals = propose_merges(
        mini_assemblies,
        context.get_result(Segments).layout.puzzle,
        context.get_result(Overlaps),
        context.options.constants.least_similarity,
    )
    proposal_rows = split_by_label(partition_index[get_piece(proposals.first)], len(partitions))
    jobs = (
        (
            indices,
            take_piece_sides(neighbor_side, indices),
            MergeProposals(*(column[rows] for column in proposals)),
        )
        for indices, rows in zip(partitions, proposal_rows, strict=True)
    )
    poses = np.empty_like(components.poses)
    context.executor.gather_into([poses, neighbor_side], merge_tasks.merge_proposed, jobs)
    return Components(neighbor_side, poses)


def run_second_merge(context: SolveContext) -> Components:
    """Merge at a lower margin."""
    components = context.get_result(Components)
    _search_and_merge(context.executor, merge_tasks.merge_remaining, components)
    return components


def run_final_merge(context: SolveContext) -> FinalComponents:
    """Merge at the lowest margin, separate joined images, and estimate their borders."""
    components = context.get_result(Components)
    piece_count = context.pieces.count
    boundary = BoundaryEstimate(np.empty(piece_count, bool), np.empty(4 * piece_count, np.float32))
    _search_and_merge(
        context.executor, merge_tasks.merge_and_find_boundaries, components, *boundary
    )
    return FinalComponents(components, boundary)


def _search_and_merge(
    executor: PartitionExecutor,
    task: Callable[..., merge_tasks.MergeResult],
    components: Components,
    *extra_outputs: Array,
) -> list[IntArray]:
    """Search among the unmatched sides, partition by the new candidates, and run `task` on each.

    `components` and `extra_outputs` are updated in place. Returns each partition's piece indices.
    """
    neighbor_side, poses = components
    component = poses[:, COMPONENT].copy()
    with executor.search_unmatched_sides(neighbor_side, component) as (table, best_matches):
        partitions = partition_pieces(best_matches, component, neighbor_side)
        jobs = (
            (indices, take_piece_sides(neighbor_side, indices), table) for indices in partitions
        )
        executor.gather_into([poses, neighbor_side, *extra_outputs], task, jobs)
    return partitions
