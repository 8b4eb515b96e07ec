"""Reranking of grids, each a pair of a vertical and a horizontal hypothesis.

Summed logits alone favor lines of text and pixel art, which repeat weak evidence many times. A
network therefore rescores a shortlist by how uniform, strong and complete the evidence is, and by
how well the two axes agree.
"""

from collections import Counter

import numpy as np

from distjig.core.arrays import FloatArray
from distjig.inputs.sheets.axis_hypotheses import AxisHypotheses
from distjig.inputs.sheets.axis_spans import find_peaks
from distjig.inputs.sheets.line_features import JPEG_BLOCK_SIZE, LineLogits
from distjig.models.grid_networks import run_grid_network

SHORTLIST_SIZE = 16  # hypotheses in the shortlist of each axis
MAX_VARIANTS = 3  # shortlisted hypotheses with the same tile count and gutter
SIMPLE_HYPOTHESIS_BONUS = 4  # log-odds for an integer pitch without a remainder
MIN_CUT_LOGIT = -10.0
MAX_CUT_LOGIT = 25.0

# The network's columns are those of one axis, those of the other axis, and those of the pair.
HYPOTHESIS_FEATURE_NAMES = (
    "relative_score",
    "score",
    "span_score",
    "log_tile_count",
    "has_one_tile",
    "has_two_tiles",
    "log_pitch",
    "has_fractional_pitch",
    "has_jpeg_block_pitch",
    "has_gutter",
    "log_gutter",
    "has_remainder",
    "relative_remainder",
    "has_border_before",
    "has_border_after",
    "has_lines_before",
    "has_lines_after",
    "is_centered",
    "relative_lines_before",
    "relative_lines_after",
    "mean_cut_logit",
    "cut_fraction_above_0",
    "cut_fraction_above_4",
    "cut_fraction_above_9",
    "min_cut_logit",
    "max_cut_logit",
    "max_missed_logit",
    "log_missed_count",
    "log_strong_missed_count",
    "first_tile_background_fraction",
    "last_tile_background_fraction",
)
PAIR_FEATURE_NAMES = (
    "has_equal_sizes",
    "has_similar_sizes",
    "has_equal_gutters",
    "has_similar_gutters",
    "has_equal_tile_counts",
)


def select_top_hypotheses(
    hypotheses: AxisHypotheses, bonus: FloatArray | float = 0
) -> AxisHypotheses:
    """Return the shortlist by score plus `bonus`. The uncut hypothesis stays first."""
    # An axis with weak evidence is decided by the other axis, so its simple hypotheses must stay.
    is_simple = (hypotheses.remainder == 0) & (hypotheses.pitch % 1 == 0)
    priority = hypotheses.score + bonus + SIMPLE_HYPOTHESIS_BONUS * is_simple
    priority[:1] = np.inf
    best = np.argsort(-priority, kind="stable")[: 16 * SHORTLIST_SIZE]
    keys = zip(hypotheses.tile_count[best].tolist(), hypotheses.gutter[best].tolist(), strict=True)
    variant_counts = Counter[tuple[int, int]]()
    shortlist = []
    for index, key in zip(best.tolist(), keys, strict=True):
        variant_counts[key] += 1
        if variant_counts[key] <= MAX_VARIANTS:
            shortlist.append(index)
    return hypotheses.take_rows(np.array(shortlist[:SHORTLIST_SIZE], np.intp))


def predict_grid_logits(
    hypotheses: list[AxisHypotheses], line_logits: list[LineLogits]
) -> FloatArray:
    """Return each grid's unnormalized log-probability, shape (vertical_count, horizontal_count)."""
    inputs = compute_pair_features(hypotheses, line_logits)
    # The sum over both orders of the axes makes the result invariant to transposition.
    logits: FloatArray = run_grid_network("grids", inputs)[..., 0].sum(0)
    return logits


def compute_pair_features(
    hypotheses: list[AxisHypotheses], line_logits: list[LineLogits]
) -> FloatArray:
    """Return the features of each grid, with either axis first.

    Both lists have one item per axis. The shape is (2, vertical_count, horizontal_count, columns).
    """
    vertical, horizontal = hypotheses
    size_difference = np.abs(np.subtract.outer(vertical.size, horizontal.size))
    gutter_difference = np.abs(np.subtract.outer(vertical.gutter, horizontal.gutter))
    features = {
        "has_equal_sizes": size_difference == 0,
        "has_similar_sizes": size_difference < 1,
        "has_equal_gutters": gutter_difference == 0,
        "has_similar_gutters": gutter_difference <= 1,
        "has_equal_tile_counts": np.equal.outer(vertical.tile_count, horizontal.tile_count),
    }
    pair_features = np.stack([features[name] for name in PAIR_FEATURE_NAMES], -1)
    vertical_features, horizontal_features = np.broadcast_arrays(
        _compute_hypothesis_features(vertical, line_logits[0])[:, None],
        _compute_hypothesis_features(horizontal, line_logits[1]),
    )
    orders = (
        [vertical_features, horizontal_features, pair_features],
        [horizontal_features, vertical_features, pair_features],
    )
    return np.stack([np.concatenate(blocks, -1, dtype=np.float32) for blocks in orders])


def _compute_hypothesis_features(hypotheses: AxisHypotheses, logits: LineLogits) -> FloatArray:
    """Return an array of shape (hypothesis_count, len(HYPOTHESIS_FEATURE_NAMES)).

    All features saturate, so that the network generalizes to sheets larger than its training data.
    """
    boundary_logits = np.maximum(logits.seam, logits.start)
    features = (
        _compute_geometry_features(hypotheses, logits.axis_length)
        | _compute_cut_features(hypotheses, boundary_logits)
        | _compute_missed_seam_features(hypotheses, boundary_logits)
        | _compute_background_features(hypotheses, logits.background)
    )
    return np.stack([features[name] for name in HYPOTHESIS_FEATURE_NAMES], 1, dtype=np.float32)


def _compute_geometry_features(
    hypotheses: AxisHypotheses, axis_length: int
) -> dict[str, FloatArray]:
    pitch = hypotheses.pitch
    lines_before = hypotheses.start
    lines_after = axis_length - hypotheses.stop
    return {
        "relative_score": np.arcsinh((hypotheses.score - hypotheses.score.max()) / 3),
        "score": np.arcsinh(hypotheses.score / 10).clip(max=4),
        "span_score": hypotheses.span_score.clip(-20, 30) / 10,
        "log_tile_count": np.log(hypotheses.tile_count.clip(max=32)),
        "has_one_tile": hypotheses.tile_count == 1,
        "has_two_tiles": hypotheses.tile_count == 2,
        "log_pitch": np.log(pitch.clip(max=256)),
        "has_fractional_pitch": pitch % 1 > 0,
        "has_jpeg_block_pitch": pitch % JPEG_BLOCK_SIZE == 0,
        "has_gutter": hypotheses.gutter > 0,
        "log_gutter": np.log1p(hypotheses.gutter.clip(max=32)),
        "has_remainder": hypotheses.remainder > 0,
        "relative_remainder": hypotheses.remainder / pitch,
        "has_border_before": hypotheses.has_border_before,
        "has_border_after": hypotheses.has_border_after,
        "has_lines_before": lines_before > 0,
        "has_lines_after": lines_after > 0,
        "is_centered": lines_before == lines_after,
        "relative_lines_before": (lines_before / pitch).clip(max=1.5),
        "relative_lines_after": (lines_after / pitch).clip(max=1.5),
    }


def _compute_cut_features(
    hypotheses: AxisHypotheses, boundary_logits: FloatArray
) -> dict[str, FloatArray]:
    """Return statistics of the logits at each hypothesis's cuts."""
    count = len(hypotheses.tile_count)
    hypothesis, edge = hypotheses.list_cut_positions()
    adjacent_logits = np.maximum(np.roll(boundary_logits, 1), np.roll(boundary_logits, -1))
    dilated_logits = np.maximum(boundary_logits, adjacent_logits)
    is_fractional = hypotheses.pitch[hypothesis] % 1 > 0
    cut_logits = np.where(is_fractional, dilated_logits[edge], boundary_logits[edge])
    cut_logits = cut_logits.clip(MIN_CUT_LOGIT, MAX_CUT_LOGIT)
    cut_count = np.bincount(hypothesis, minlength=count).clip(1)
    min_logit = np.full(count, MAX_CUT_LOGIT)
    max_logit = np.full(count, MIN_CUT_LOGIT)
    np.minimum.at(min_logit, hypothesis, cut_logits)
    np.maximum.at(max_logit, hypothesis, cut_logits)
    return {
        "mean_cut_logit": np.bincount(hypothesis, cut_logits, count) / cut_count / 10,
        "cut_fraction_above_0": np.bincount(hypothesis, cut_logits > 0, count) / cut_count,
        "cut_fraction_above_4": np.bincount(hypothesis, cut_logits > 4, count) / cut_count,
        "cut_fraction_above_9": np.bincount(hypothesis, cut_logits > 9, count) / cut_count,
        "min_cut_logit": min_logit / 10,
        "max_cut_logit": max_logit / 10,
    }


def _compute_missed_seam_features(
    hypotheses: AxisHypotheses, boundary_logits: FloatArray
) -> dict[str, FloatArray]:
    """Return statistics of the logit peaks in each span that lie over 1.5 px from every cut."""
    peaks = find_peaks(boundary_logits, 0)
    start = hypotheses.start[:, None]
    phase = (peaks - start + 1.5) % hypotheses.pitch[:, None]
    is_in_span = (peaks > start + 1) & (peaks < hypotheses.stop[:, None] - 1)
    missed_logits = boundary_logits[peaks].clip(max=MAX_CUT_LOGIT) * (is_in_span & (phase > 3))
    return {
        "max_missed_logit": missed_logits.max(1, initial=0) / 10,
        "log_missed_count": np.log1p((missed_logits > 0).sum(1).clip(max=32)),
        "log_strong_missed_count": np.log1p((missed_logits > 6).sum(1).clip(max=32)),
    }


def _compute_background_features(
    hypotheses: AxisHypotheses, background_logits: FloatArray
) -> dict[str, FloatArray]:
    """Return the fraction of background lines in each hypothesis's first and last tile."""
    cumsum = np.append(0, np.cumsum(background_logits[:-1] > 0))
    size = hypotheses.size.astype(np.intp)
    start = hypotheses.start
    stop = hypotheses.stop - hypotheses.remainder
    return {
        "first_tile_background_fraction": (cumsum[start + size] - cumsum[start]) / size,
        "last_tile_background_fraction": (cumsum[stop] - cumsum[stop - size]) / size,
    }
