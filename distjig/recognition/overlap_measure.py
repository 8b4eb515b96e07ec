"""The measure for tiles with a variable overlap: the best registration of each pair of sides."""

from math import ceil, floor

import numpy as np

from distjig.compatibility.calibration import calibrate_scores
from distjig.compatibility.score_table import TableMeasure
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.execution.engine import Engine
from distjig.inputs.pieces import PieceSet
from distjig.recognition.overlap_correlation import (
    ShiftWindow,
    compute_correlations,
    extract_strips,
    list_group_sides,
    list_side_groups,
)
from distjig.recognition.overlap_registration import PIECES_PER_TASK, select_reduction

WINDOW_DEVIATIONS = 3.0  # half the window's extent, in units of `PieceSet.overlap_jitter`
TABLE_PIXELS = 2**29  # summed over all correlations; tiles are reduced to meet it


def build_registration_measure(
    engine: Engine, pieces: PieceSet, rotation_step: int
) -> TableMeasure:
    """Return calibrated scores of all pairs of sides, for `pieces` with an `overlap_jitter`."""
    table = np.full((4 * pieces.count,) * 2, np.nan, np.float32)
    piece_indices = np.arange(pieces.count)
    for side_indices in list_side_groups(pieces.size):
        window, log_prior = _build_window(pieces, side_indices)
        batches = list(split_batches(piece_indices, PIECES_PER_TASK))
        extraction_jobs = ((pieces, batch, side_indices, window) for batch in batches)
        strips = np.concatenate(list(engine.map_tasks(extract_strips, extraction_jobs)))
        shared_strips = engine.broadcast_value(strips)
        sides = list_group_sides(piece_indices, side_indices)
        blocks = list(split_batches(np.arange(len(sides)), PIECES_PER_TASK))
        jobs = ((shared_strips, block, window, log_prior) for block in blocks)
        for block, scores in zip(blocks, engine.map_tasks(_score_strips, jobs), strict=True):
            table[np.ix_(sides[block], sides[block[0] :])] = scores
    scores = calibrate_scores(np.fmax(table, table.T), rotation_step)
    return TableMeasure(*pieces.size, scores)


def _build_window(pieces: PieceSet, side_indices: list[int]) -> tuple[ShiftWindow, FloatArray]:
    """Return the translations to test for one group of sides, and a Gaussian log-prior on them."""
    overlap_x, overlap_y = (overlap - 2 * pieces.margin for overlap in pieces.overlap)
    overlaps = np.array([overlap_x if side % 2 else overlap_y for side in side_indices])
    radius = WINDOW_DEVIATIONS * pieces.overlap_jitter
    pair_count = 2 * len(side_indices) * pieces.count**2
    full_cost = pair_count * (overlaps.max() + 3 * radius) * max(pieces.size)
    reduction = select_reduction(pieces.size, full_cost, TABLE_PIXELS)
    window = ShiftWindow(
        reduction,
        min_overlap=max(1, floor((overlaps.min() - radius) / reduction)),
        max_overlap=ceil((overlaps.max() + radius) / reduction),
        max_offset=ceil(radius / reduction),
    )
    overlap_error = np.abs(window.list_overlaps()[:, None] - overlaps / reduction).min(1)
    squared_error = overlap_error[:, None] ** 2 + window.list_offsets() ** 2
    variance = (pieces.overlap_jitter / reduction) ** 2 + 1  # one pixel for rounding
    return window, (-squared_error / (2 * variance)).astype(np.float32)


def _score_strips(
    strips: FloatArray, block: IntArray, window: ShiftWindow, log_prior: FloatArray
) -> FloatArray:
    """Return the scores of the consecutive strips `block` against those from `block[0]` on.

    A correlation of `z` standard deviations has a log-likelihood ratio of `z ** 2 / 2`. The score
    is the `z` that corresponds to the maximum a posteriori translation.
    """
    batch_size = get_batch_size(len(block) * log_prior.nbytes)
    scores = []
    for batch in split_batches(np.arange(block[0], len(strips)), batch_size):
        correlations = compute_correlations(strips[block], strips[batch], window).clip(0)
        log_posterior = (correlations**2 / 2 + log_prior).max((2, 3))
        scores.append(np.sqrt(2 * log_posterior.clip(0)))
    return np.concatenate(scores, axis=1)
