"""Unsupervised calibration of a dense score table, and its Sinkhorn normalization."""

import numpy as np

from distjig.compatibility.descriptors import IMPOSSIBLE_SCORE
from distjig.core.arrays import BoolArray, FloatArray
from distjig.core.geometry import get_piece

BORDER_SIDE_FRACTION = 0.1  # prior fraction of the sides that have no partner
SINKHORN_ITERATIONS = 30
MIN_EXPONENT = -30  # keeps exponentials positive and normal in float32
# The runners-up are a side's best candidates after the first. Nearly all of them are wrong, so
# they sample the upper tail of the distribution of impostor scores.
RUNNER_UP_COUNT = 12
RUNNER_UP_SCORE = 3.5  # the calibrated score of a side's two best runners-up, in nats
MIN_SCORE = -20.0
MAX_SCORE = 25.0
# This fraction of the median nearest distance is added to all, so that log(0) does not occur.
DISTANCE_FLOOR_FRACTION = 0.05


def find_valid_pairs(table: FloatArray, rotation_step: int) -> BoolArray:
    """Return which entries of a (side_count, side_count) `table` are finite and possible seams."""
    side = np.arange(len(table))
    is_valid: BoolArray = np.isfinite(table) & (get_piece(side) != get_piece(side[:, None]))
    is_valid &= (side + 2) % rotation_step == side[:, None] % rotation_step
    return is_valid


def calibrate_scores(table: FloatArray, rotation_step: int) -> FloatArray:
    """Return symmetric log-odds for a (side_count, side_count) `table` in which higher is better.

    Each row is shifted and scaled by the exponential tail of its runners-up, so the units of
    `table` do not matter. A table without a positive entry holds negated distances, which are
    compared on a logarithmic scale. A pair that is invalid in both orders gets `IMPOSSIBLE_SCORE`.
    """
    is_valid = find_valid_pairs(table, rotation_step)
    scores = np.where(is_valid, table, -np.inf).astype(np.float32)
    if scores.max() <= 0:
        scores = -np.log(compute_distance_floor(-scores.max(1)) - scores)
    location, scale = _fit_runner_up_tails(scores)
    scores -= location[:, None]
    scores *= 2 / (scale + compute_positive_median(scale))[:, None]
    scores = (scores + RUNNER_UP_SCORE).clip(MIN_SCORE, MAX_SCORE)
    # A table may define a pair in one order only.
    scores = np.where(is_valid, scores, scores.T)
    return np.where(is_valid | is_valid.T, (scores + scores.T) / 2, np.float32(IMPOSSIBLE_SCORE))


def compute_distance_floor(nearest_distances: FloatArray) -> float:
    """Return the constant to add to all distances, given each side's smallest distance."""
    positive = nearest_distances[np.isfinite(nearest_distances) & (nearest_distances > 0)]
    return DISTANCE_FLOOR_FRACTION * float(np.median(positive)) if len(positive) else 1.0


def compute_positive_median(values: FloatArray) -> float:
    """Return the median of the positive entries of non-negative `values`, or 1 if all are 0."""
    return float(np.median(values[values > 0])) if values.any() else 1.0


def _fit_runner_up_tails(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the location and the scale of an exponential tail fitted to each row's runners-up."""
    top_count = min(RUNNER_UP_COUNT + 1, len(scores))
    runners_up = -np.sort(np.partition(-scores, top_count - 1, 1)[:, :top_count], 1)[:, 1:]
    is_finite = np.isfinite(runners_up)
    runners_up = np.where(is_finite, runners_up, 0)
    # In an exponential tail, k times the gap between ranks k and k + 1 has the same mean for all k.
    ranks = np.arange(2, top_count, dtype=np.float32)
    has_gap = is_finite[:, 1:]
    spacings = (runners_up[:, :-1] - runners_up[:, 1:]) * ranks * has_gap
    scale = spacings.sum(1) / has_gap.sum(1, dtype=np.float32).clip(1)
    location = np.where(is_finite[:, 1], runners_up[:, :2].mean(1), runners_up[:, 0])
    return location, scale


def compute_no_match_score(side_count: int, rotation_step: int) -> np.float32:
    """Return the dustbin score: a candidate with it is as probable as no partner at all."""
    return np.float32(np.log(BORDER_SIDE_FRACTION * side_count / rotation_step))


def compute_sinkhorn_potentials(scores: FloatArray, rotation_step: int) -> FloatArray:
    """Return (side_count,) potentials `u` such that log P(a meets b) = scores[a, b] - u[a] - u[b].

    This is symmetric Sinkhorn normalization (Sinkhorn and Knopp, 1967) with a dustbin for
    unmatched sides, as in SuperGlue (Sarlin et al., 2020). Each side has at most one partner, so a
    side with a strong match becomes improbable as the partner of all others.
    """
    dustbin_score = compute_no_match_score(len(scores), rotation_step) / 2  # per side of a pair
    # These initial potentials make all exponents non-positive.
    initial = np.maximum(scores.max(1) / 2, dustbin_score)
    kernel = np.exp(np.maximum(scores - initial - initial[:, None], MIN_EXPONENT))
    dustbin = np.exp(np.maximum(dustbin_score - initial, MIN_EXPONENT))
    scaling = np.ones(len(scores), np.float32)
    for _ in range(SINKHORN_ITERATIONS):
        # The geometric mean of the previous and the updated scaling prevents oscillation.
        scaling = np.sqrt(scaling / (kernel @ scaling + dustbin))
    potentials: FloatArray = initial - np.log(scaling)
    return potentials
