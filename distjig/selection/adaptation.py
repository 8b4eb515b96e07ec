"""Fitting the adapted measure to a bag, and deciding whether it beats the network."""

from functools import partial
from math import ceil, sqrt

import numpy as np

from distjig.compatibility.adapted import (
    AdaptedMeasure,
    EdgeProjection,
    embed_sides,
    extract_cut_strips,
    fit_edge_projection,
)
from distjig.core.arrays import IntArray
from distjig.execution.engine import Engine
from distjig.inputs.piece_batches import extract_in_batches
from distjig.inputs.pieces import PieceSet
from distjig.selection.decoys import probe_with_decoys
from distjig.selection.probes import ProbeResult, iter_probe_samples

MIN_PIECES = 16
TRAINING_PIECES = 1024  # at most
TRAINING_CUTS = 6000  # for each orientation
CALIBRATION_PIECES = 2048  # at most
PROBE_CALIBRATION_PIECES = 1024  # the same for a probe
MIN_DECISIVE_LOOPS = 100  # of the network's probe; with fewer, decoys decide
MIN_ADVANTAGE = 1.0  # in standard deviations of the difference of two Poisson counts

type EdgeProjections = tuple[EdgeProjection, EdgeProjection]


def select_adapted_measure(
    engine: Engine, pieces: PieceSet, probe: ProbeResult, rotation_step: int, seed: int
) -> AdaptedMeasure | None:
    """Return a measure fitted to `pieces` if it finds more true seams than the network of `probe`.

    If the network closes many 2×2 loops, loops are compared. Otherwise, as in a sparse bag, the
    target-decoy estimates on the largest sample are.
    """
    if pieces.count < MIN_PIECES:
        return None
    random_order = np.random.default_rng(seed).permutation(pieces.count)
    training_pieces = np.sort(random_order[:TRAINING_PIECES])
    (projections,) = engine.map_tasks(fit_projections, [(pieces, training_pieces)])

    def calibrate_measure(piece_indices: IntArray, bag_size: int) -> AdaptedMeasure:
        job = pieces, np.sort(piece_indices), projections, bag_size, rotation_step
        (measure,) = engine.map_tasks(_build_measure, [job])
        return measure

    network_count = probe.count_loops()
    has_many_loops = network_count >= MIN_DECISIVE_LOOPS
    sample = probe.sample
    if not has_many_loops:
        *_, sample = iter_probe_samples(engine, pieces, rotation_step, seed)
    sample_size = len(sample.piece_indices)
    stride = ceil(sample_size / PROBE_CALIBRATION_PIECES)
    adapted = calibrate_measure(sample.piece_indices[::stride], sample_size)
    if has_many_loops:
        adapted_count = sample.probe_measure(adapted).count_loops()
    else:
        adapted_count = probe_with_decoys(sample, adapted).estimate_net_matches()
        network_count = probe_with_decoys(sample, probe.measure).estimate_net_matches()
    if adapted_count - network_count <= MIN_ADVANTAGE * sqrt(adapted_count + network_count + 1):
        return None
    return calibrate_measure(random_order[:CALIBRATION_PIECES], pieces.count)


def fit_projections(pieces: PieceSet, piece_indices: IntArray) -> EdgeProjections:
    """Fit the projections of the even and the odd sides. Square pieces share one."""
    cut_count = ceil(TRAINING_CUTS / len(piece_indices))
    strip_pairs = []
    for parity in (0, 1):
        extract = partial(extract_cut_strips, parity=parity, cut_count=cut_count)
        strips = extract_in_batches(pieces, piece_indices, extract)
        strip_pairs.append(strips.reshape(-1, *strips.shape[2:]))
    height, width = pieces.size
    if height == width:
        projection = fit_edge_projection(np.concatenate(strip_pairs))
        return projection, projection
    return fit_edge_projection(strip_pairs[0]), fit_edge_projection(strip_pairs[1])


def _build_measure(
    pieces: PieceSet,
    piece_indices: IntArray,
    projections: EdgeProjections,
    bag_size: int,
    rotation_step: int,
) -> AdaptedMeasure:
    """Calibrate the measure on `piece_indices`, for a search among `bag_size` pieces."""
    embed = partial(embed_sides, projections)
    vectors = extract_in_batches(pieces, piece_indices, embed)
    return AdaptedMeasure(pieces.size, embed, vectors, len(piece_indices) / bag_size, rotation_step)
