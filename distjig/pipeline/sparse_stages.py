"""Stages for a sparse bag, in which most pieces of the source images are missing."""

from math import ceil

import numpy as np

from distjig.assembly.fragments import compute_piece_probabilities, fit_even_margin
from distjig.assembly.partition import Partition
from distjig.assembly.partitioning import pack_into_partitions, partition_pieces
from distjig.assembly.state import get_component_sizes, make_unmatched_sides, to_layout, wrap_poses
from distjig.config.parameters import SPARSE
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import find_closed_loops, reduce_per_piece
from distjig.core.grouping import find_majority_by_label
from distjig.core.layout import Layout
from distjig.inputs.piece_batches import extract_in_batches
from distjig.pipeline import merge_tasks
from distjig.pipeline.clustering_stages import label_source_clusters
from distjig.pipeline.records import Assembly, MatchCalibration, Sparsity
from distjig.pipeline.stage import SolveContext
from distjig.postprocess.confidence import ConfidenceEstimate
from distjig.search.match_margins import find_mutual_matches
from distjig.selection import match_statistics
from distjig.selection.decoys import probe_with_decoys
from distjig.selection.measure_selection import MeasureChoice
from distjig.selection.probes import iter_probe_samples

MIN_PIECES = 64  # a smaller bag gives too little evidence, and is always framed
TEXTURE_SAMPLE_PIECES = 4096
CERTAIN_PROBABILITY = 0.9995  # the largest float16 below 1, which is a margin of about 8 nats
CALIBRATION_MARGIN = 3.0  # nats; the false matches above it are counted


def run_sparsity_detection(context: SolveContext) -> Sparsity:
    """Decide whether most pieces are missing: at random, or leaving most others isolated."""
    options = context.options
    choice = context.get_result(MeasureChoice)
    has_hints = options.puzzles or options.shape or context.pins
    # A score table cannot describe mirrored pieces, so it has no decoys.
    if has_hints or choice.measure.needs_exhaustive_search or context.pieces.count < MIN_PIECES:
        return Sparsity(False)
    neighbor_side = match_statistics.find_confident_matches(context.executor.best_matches)
    statistics = match_statistics.count_loop_walks(neighbor_side)
    # Only the shipped model is known to be confident of the true seams of clean pieces.
    has_weak_seams = choice.has_weak_seams or context.model is None or bool(options.model)
    is_sparse = match_statistics.has_sparse_corners(statistics) or (
        match_statistics.is_detection_reliable(statistics, has_weak_seams)
        and _is_mostly_isolated(context, neighbor_side, statistics)
    )
    if is_sparse:
        context.remarks.append(
            "Most pieces seem to be missing, so the puzzles are only the fragments that the seams "
            "support, and isolated pieces are left over. Pass --puzzles or --shape to fill frames."
        )
    return Sparsity(is_sparse)


def _is_mostly_isolated(
    context: SolveContext, neighbor_side: IntArray, statistics: match_statistics.LoopStatistics
) -> bool:
    """Return whether most textured pieces have no match in `neighbor_side`.

    If the detection rate is unknown, loops of best buddies count too, so that a measure of low
    confidence does not make a complete bag look sparse.
    """
    has_match = neighbor_side >= 0
    if statistics.corner_count < match_statistics.MIN_CORNERS:
        has_match |= find_closed_loops(context.executor.best_matches.find_best_buddies())
    is_matched = reduce_per_piece(np.logical_or, has_match)
    if 1 - is_matched.mean() <= SPARSE.min_isolated_fraction:
        return False
    sample = np.arange(0, len(is_matched), ceil(len(is_matched) / TEXTURE_SAMPLE_PIECES))
    job = context.pieces, sample, match_statistics.measure_texture
    (texture,) = context.engine.map_tasks(extract_in_batches, [job])
    isolated_fraction = match_statistics.estimate_isolated_fraction(is_matched[sample], texture)
    return isolated_fraction > SPARSE.min_isolated_fraction


def is_sparse(context: SolveContext) -> bool:
    """Return whether the bag was found to be sparse."""
    return context.get_result(Sparsity).is_sparse


def _partition_single_pieces(context: SolveContext) -> list[IntArray]:
    count = context.pieces.count
    best_matches = context.executor.best_matches
    return partition_pieces(best_matches, np.arange(count), make_unmatched_sides(count))


def run_match_calibration(context: SolveContext) -> MatchCalibration:
    """Fit the match probabilities, so that they predict as many false matches as the decoys do."""
    store = context.executor.store
    *_, sample = iter_probe_samples(context.engine, context.pieces, store.rotation_step, store.seed)
    decoys = probe_with_decoys(sample, store.measure)
    certain_neighbor = match_statistics.find_confident_matches(
        context.executor.best_matches, CERTAIN_PROBABILITY
    )
    false_rate = decoys.estimate_false_match_rate(CALIBRATION_MARGIN, certain_neighbor)
    jobs = ((indices,) for indices in _partition_single_pieces(context))
    margins = np.concatenate(list(context.executor.map_partitions(list_high_margins, jobs)))
    return MatchCalibration(fit_even_margin(margins, 4 * store.piece_count * false_rate))


def list_high_margins(partition: Partition) -> FloatArray:
    """Return the margins above `CALIBRATION_MARGIN`, one for each side of a mutual best match."""
    _, margins = find_mutual_matches(partition.candidates)
    high_margins: FloatArray = margins[margins > CALIBRATION_MARGIN]
    return high_margins


def run_fragment_assembly(context: SolveContext) -> Assembly:
    """Output every component of probable matches as a puzzle, however small."""
    piece_count = context.pieces.count
    even_margin = context.get_result(MatchCalibration).even_margin
    neighbor_side = make_unmatched_sides(piece_count)
    poses = np.empty((piece_count, 4), np.int32)
    jobs = ((indices, even_margin) for indices in _partition_single_pieces(context))
    context.executor.gather_into([poses, neighbor_side], merge_tasks.merge_fragments, jobs)
    state = wrap_poses(neighbor_side, poses)
    layout = to_layout(state, get_component_sizes(state) > 1)
    cluster = label_source_clusters(context)
    puzzle_cluster = find_majority_by_label(layout.puzzle, cluster, len(layout.count_pieces()))
    return Assembly.from_labels(
        layout, np.where(layout.puzzle >= 0, puzzle_cluster[layout.puzzle], cluster)
    )


def run_confidence_calibration(context: SolveContext) -> ConfidenceEstimate:
    """Cap each piece's confidence by the calibrated probability of its sides."""
    layout = context.get_result(Assembly).layout
    estimate = context.get_result(ConfidenceEstimate)
    even_margin = context.get_result(MatchCalibration).even_margin
    probability = np.zeros(len(layout), np.float32)
    jobs = (
        (indices, layout.take_pieces(indices), even_margin)
        for indices in pack_into_partitions(layout.puzzle)
    )
    context.executor.gather_into(probability, rate_fragment_pieces, jobs)
    # A seam that the measure cannot see leaves no trace among the candidates.
    confident_neighbor = match_statistics.find_confident_matches(context.executor.best_matches)
    prior = match_statistics.count_loop_walks(confident_neighbor).missed_neighbor_probability
    is_unmatched = layout.compute_neighbor_sides().reshape(-1, 4) < 0
    probability *= (1 - prior) ** is_unmatched.sum(1)
    return estimate._replace(confidence=np.minimum(estimate.confidence, probability))


def rate_fragment_pieces(partition: Partition, layout: Layout, even_margin: float) -> FloatArray:
    """Return the probability that all sides of each piece of `layout` are correct."""
    return compute_piece_probabilities(partition, layout.compute_neighbor_sides(), even_margin)
