"""Stages that extract segments, fan out mini-assemblies, and compute their overlaps."""

from distjig.assembly.partition import Partition
from distjig.assembly.state import build_components, get_component_sizes, to_layout, wrap_poses
from distjig.core.arrays import IntArray
from distjig.core.geometry import take_piece_sides
from distjig.core.grouping import split_by_label
from distjig.pipeline.records import Segmentation, Segments
from distjig.pipeline.stage import SolveContext
from distjig.stitching.mini_assemblies import (
    MiniAssemblies,
    allocate_mini_assemblies,
    grow_mini_assemblies,
)
from distjig.stitching.overlap import Overlaps, compute_overlaps, concatenate_mini_assemblies
from distjig.stitching.proposals import find_confirmed_rows


def run_segment_extraction(context: SolveContext) -> Segments:
    """Keep the reliable components that have at least `smallest_segment` pieces."""
    state = wrap_poses(*context.get_result(Segmentation).components)
    is_in_segment = get_component_sizes(state) >= context.options.constants.smallest_segment
    return Segments(to_layout(state, is_in_segment))


def run_mini_assemblies(context: SolveContext) -> MiniAssemblies:
    """Grow mini-assemblies over the ambiguous matches, with one task for each partition."""
    if not context.options.stitching:
        return allocate_mini_assemblies(0)
    _, confident_neighbor_side, partition_index = context.get_result(Segmentation)
    max_size = context.options.constants.mini_assembly
    jobs = (
        (indices, take_piece_sides(confident_neighbor_side, indices), max_size)
        for indices in split_by_label(partition_index)
    )
    return concatenate_mini_assemblies(context.executor.map_partitions(stitch_partition, jobs))


def stitch_partition(
    partition: Partition, confident_neighbor_side: IntArray, max_size: int
) -> MiniAssemblies:
    """Return the mini-assemblies of one partition, in the indices of the whole bag."""
    confident = build_components(partition.to_local_sides(confident_neighbor_side))
    mini_assemblies = grow_mini_assemblies(partition, confident, max_size)
    return mini_assemblies._replace(
        piece=partition.piece_indices[mini_assemblies.piece],
        side=partition.to_global_sides(mini_assemblies.side),
        parent_side=partition.to_global_sides(mini_assemblies.parent_side),
    )


def run_confirmed_overlap(context: SolveContext) -> Overlaps:
    """Compute overlaps, counting only segments that several consistent seams have entered."""
    mini_assemblies = context.get_result(MiniAssemblies)
    segments = context.get_result(Segments).layout
    is_confirmed = find_confirmed_rows(mini_assemblies, segments)
    return compute_overlaps(mini_assemblies, segments.puzzle, is_confirmed)
