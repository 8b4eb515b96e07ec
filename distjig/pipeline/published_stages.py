"""The stages of the published methods.

These are the Mixed-Bag Solver (Hammoudeh and Pollett, CAIP 2017) and its baseline (Paikin and Tal,
CVPR 2015). Both place one piece at a time, so the whole bag is one partition on the driver.
"""

from typing import NamedTuple

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.state import (
    UNASSIGNED,
    build_components,
    cut_seams,
    get_component_sizes,
    make_unmatched_sides,
    to_layout,
)
from distjig.baselines.articulation import find_articulation_pieces
from distjig.baselines.best_buddies import Affinities, compute_affinities, select_first_piece
from distjig.baselines.greedy import (
    assemble_greedily,
    grow_greedy_mini_assemblies,
    search_affinities,
)
from distjig.core.arrays import IntArray
from distjig.core.geometry import list_sides, repeat_per_side
from distjig.core.grouping import split_by_label
from distjig.pipeline.clustering_stages import get_piece_clusters
from distjig.pipeline.records import Assembly, Components, Segmentation, Segments
from distjig.pipeline.stage import SolveContext
from distjig.stitching.mini_assemblies import MiniAssemblies, allocate_mini_assemblies
from distjig.stitching.overlap import (
    Overlaps,
    compute_overlaps,
    concatenate_mini_assemblies,
    select_stitching_pieces,
)

MINI_ASSEMBLIES_PER_TASK = 32


class GreedyInputs(NamedTuple):
    """The whole bag as one partition, with Paikin and Tal's compatibilities and best buddies."""

    partition: Partition
    affinities: Affinities


def run_best_buddies(context: SolveContext) -> GreedyInputs:
    """Fetch all descriptors and candidates, and compute the best buddies."""
    partition = Partition(context.executor.store, np.arange(context.pieces.count))
    affinities = compute_affinities(partition.descriptor_table, partition.candidates)
    return GreedyInputs(partition, affinities)


def run_singleton_segmentation(context: SolveContext) -> Segmentation:
    """Leave every piece unmatched. Paikin and Tal's method is given the count, and needs none."""
    return _make_segmentation(make_unmatched_sides(context.pieces.count))


def run_greedy_segmentation(context: SolveContext) -> Segmentation:
    """Repeatedly assemble the unassigned pieces as one puzzle, and keep its large segments."""
    partition, affinities = context.get_result(GreedyInputs)
    constants = context.options.constants
    piece_count = context.pieces.count
    neighbor_side = make_unmatched_sides(piece_count)
    unassigned = np.arange(piece_count)
    while len(unassigned) >= constants.smallest_segment:
        if len(unassigned) < piece_count:
            affinities = search_affinities(
                partition, list_sides(unassigned), np.arange(piece_count)
            )
        seeds = [select_first_piece(affinities, unassigned)]
        state = assemble_greedily(partition, affinities, unassigned, seeds, 1, 0)
        buddy_matches = np.where(state.neighbor_side == affinities.buddy, state.neighbor_side, -1)
        is_articulation = find_articulation_pieces(buddy_matches)
        segments = cut_seams(buddy_matches, repeat_per_side(is_articulation))
        sizes = get_component_sizes(segments)[unassigned]
        is_kept = sizes >= max(constants.smallest_segment, constants.segment_share * sizes.max())
        if not is_kept.any():
            break
        kept = unassigned[is_kept]
        neighbor_side.reshape(-1, 4)[kept] = segments.neighbor_side.reshape(-1, 4)[kept]
        unassigned = unassigned[~is_kept]
    return _make_segmentation(neighbor_side)


def _make_segmentation(neighbor_side: IntArray) -> Segmentation:
    components = Components(neighbor_side, build_components(neighbor_side).poses)
    return Segmentation(components, neighbor_side, np.zeros(len(components.poses), int))


def run_greedy_mini_assemblies(context: SolveContext) -> MiniAssemblies:
    """Grow one mini-assembly from each stitching piece, in parallel tasks."""
    if not context.options.stitching:
        return allocate_mini_assemblies(0)
    partition, affinities = context.get_result(GreedyInputs)
    constants = context.options.constants
    engine = context.engine
    seeds = select_stitching_pieces(context.get_result(Segments).layout, constants)
    shared_descriptors = engine.broadcast_value(partition.descriptor_table)
    shared_affinities = engine.broadcast_value(affinities)
    jobs = [
        (
            shared_descriptors,
            shared_affinities,
            seeds[start : start + MINI_ASSEMBLIES_PER_TASK],
            constants.mini_assembly,
        )
        for start in range(0, len(seeds), MINI_ASSEMBLIES_PER_TASK)
    ]
    return concatenate_mini_assemblies(engine.map_tasks(grow_greedy_mini_assemblies, jobs))


def run_overlap(context: SolveContext) -> Overlaps:
    """Compute the overlaps from all pieces of the mini-assemblies."""
    mini_assemblies = context.get_result(MiniAssemblies)
    is_counted = np.ones(len(mini_assemblies.piece), bool)
    segment = context.get_result(Segments).layout.puzzle
    return compute_overlaps(mini_assemblies, segment, is_counted)


def run_greedy_assembly(context: SolveContext) -> Assembly:
    """Assemble from the best first piece of each cluster; with a count, of the largest clusters.

    Without clusters, assembly starts from one piece and opens further puzzles up to the count.
    """
    partition, affinities = context.get_result(GreedyInputs)
    options = context.options
    all_pieces = np.arange(context.pieces.count)
    clusters = [] if options.method == "paikin-tal" else split_by_label(get_piece_clusters(context))
    largest_clusters = sorted(clusters, key=len, reverse=True)[: options.puzzles]
    seeds = [select_first_piece(affinities, pieces) for pieces in largest_clusters or [all_pieces]]
    state = assemble_greedily(
        partition,
        affinities,
        all_pieces,
        seeds,
        options.puzzles or len(seeds),
        options.constants.new_board,
    )
    layout = to_layout(state, state.component != UNASSIGNED)
    return Assembly.from_labels(layout, layout.puzzle)
