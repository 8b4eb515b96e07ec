"""Enumeration and scoring of the hypotheses for cutting one axis of a sheet into tiles.

A hypothesis's score is the sum of the logits of the edges that it cuts, plus its log prior. Half
the true tile size loses at the cuts that are not seams, and twice the size at the seams it misses.
"""

from typing import NamedTuple

import numpy as np

from distjig.config.options import MIN_PIECE_SIZE
from distjig.core.arrays import FloatArray, IntArray
from distjig.inputs.sheets.axis_spans import AxisSpans, enumerate_spans
from distjig.inputs.sheets.line_features import LineLogits

INVISIBLE_SEAM_PROBABILITY = 0.03  # the seam's two tiles are adjacent in the source image too
BACKGROUND_LOGIT_BIAS = 2
MAX_SCORED_CUTS = 2**20  # over all hypotheses of one gutter width
SAMPLED_CUTS_PER_HYPOTHESIS = 12  # to prune the hypotheses if they have more cuts than that
INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2
# Log priors, relative to tiles of an integer size that fill the span without gutters.
REMAINDER_LOG_PRIOR = -2.5
GUTTER_LOG_PRIOR = -4.0
FRACTIONAL_PITCH_LOG_PRIOR = -2.0


class AxisHypotheses(NamedTuple):
    """Hypotheses for one axis, as arrays of shape (hypothesis_count,). Lengths are in pixels.

    Tile `i` starts at `start + i * pitch`.
    """

    start: IntArray
    stop: IntArray  # of the last tile, or of the remainder after it
    pitch: FloatArray
    gutter: IntArray
    tile_count: IntArray  # the number of full tiles
    remainder: IntArray  # lines after the full tiles, too few for another
    has_border_before: IntArray  # 1 for an unshuffled border, 0 for a margin or nothing
    has_border_after: IntArray
    span_score: FloatArray  # the part of `score` that is for `start` and `stop`
    score: FloatArray

    @property
    def size(self) -> FloatArray:
        """The tile size without the gutter."""
        return self.pitch - self.gutter

    def list_cut_positions(self) -> tuple[IntArray, IntArray]:
        """Return the hypothesis index and the edge of every cut between two tiles."""
        return _list_cut_positions(self.start, self.pitch, self.tile_count, self.remainder)

    def take_rows(self, indices: IntArray) -> AxisHypotheses:
        """Return the hypotheses at `indices`."""
        return AxisHypotheses(*(column[indices] for column in self))


class _Tilings(NamedTuple):
    """Unscored hypotheses of one gutter width."""

    span_index: IntArray
    pitch: FloatArray
    tile_count: IntArray
    remainder: IntArray


def enumerate_axis_hypotheses(logits: LineLogits, gutter_widths: list[int]) -> AxisHypotheses:
    """Return the plausible hypotheses with their scores. The first leaves the axis uncut."""
    seam, start, stop = map(_allow_invisible_seams, (logits.seam, logits.start, logits.stop))
    background_log_probability = -np.logaddexp(0, -logits.background[:-1] - BACKGROUND_LOGIT_BIAS)
    background_cumsum = np.append(0, np.cumsum(background_log_probability))
    spans = enumerate_spans(LineLogits(seam, start, stop, logits.background), background_cumsum)
    hypotheses = [_score_hypotheses(spans, 0, seam, _blur_logits(seam))]
    for gutter in gutter_widths:
        if gutter >= logits.axis_length:
            continue
        # The evidence for a gutter that ends at each edge.
        background = background_cumsum - _shift_right(background_cumsum, gutter)
        exact_logits = start + _shift_right(stop, gutter) + background
        blurred_logits = _blur_logits(start) + _shift_right(_blur_logits(stop), gutter) + background
        hypotheses.append(_score_hypotheses(spans, gutter, exact_logits, blurred_logits))
    return AxisHypotheses(*map(np.concatenate, zip(*hypotheses, strict=True)))


def _allow_invisible_seams(logits: FloatArray) -> FloatArray:
    """Add INVISIBLE_SEAM_PROBABILITY to the likelihood ratios, which bounds them from below."""
    bounded: FloatArray = np.logaddexp(logits, np.float32(np.log(INVISIBLE_SEAM_PROBABILITY)))
    return bounded


def _shift_right(values: FloatArray, distance: int) -> FloatArray:
    return np.concatenate([np.full(distance, values[0]), values[:-distance]])


def _blur_logits(logits: FloatArray) -> FloatArray:
    """Return the logits of a cut whose position is known only to within one pixel."""
    return np.log(np.convolve(np.exp(logits.clip(max=30)), [0.25, 0.5, 0.25], "same"))


def _enumerate_tilings(spans: AxisSpans, gutter: int, axis_length: int) -> _Tilings:
    """Divide each span into any number of equal tiles, and into integer tiles with a remainder."""
    extent = spans.stop - spans.start + gutter
    min_pitch = MIN_PIECE_SIZE + gutter
    has_no_border = spans.has_border_before + spans.has_border_after == 0

    exact_span, cut_count = _concatenate_ranges(extent // min_pitch)
    # A single tile has neither gutters nor a border.
    is_valid = (cut_count > 0) | (has_no_border & (gutter == 0))[exact_span]
    exact_span = exact_span[is_valid]
    exact_count = cut_count[is_valid] + 1

    # A border is a remainder already, and so is a margin that lies only after the tiles.
    can_have_remainder = has_no_border & ((spans.start > 0) | (spans.stop == axis_length))
    pitch_counts = np.where(can_have_remainder, extent // 2 - min_pitch + 1, 0)
    inexact_span, inexact_pitch = _concatenate_ranges(pitch_counts)
    inexact_pitch += min_pitch
    inexact_count, excess = np.divmod(extent[inexact_span], inexact_pitch)
    has_remainder = excess > gutter

    return _Tilings(
        span_index=np.append(exact_span, inexact_span[has_remainder]),
        pitch=np.append(extent[exact_span] / exact_count, inexact_pitch[has_remainder]),
        tile_count=np.append(exact_count, inexact_count[has_remainder]),
        remainder=np.append(np.zeros(len(exact_span), np.int64), excess[has_remainder] - gutter),
    )


def _score_hypotheses(
    spans: AxisSpans, gutter: int, exact_logits: FloatArray, blurred_logits: FloatArray
) -> AxisHypotheses:
    """Return the hypotheses of one `gutter` width. A fractional pitch uses `blurred_logits`."""
    tilings = _enumerate_tilings(spans, gutter, len(exact_logits) - 1)
    if tilings.tile_count.sum() > MAX_SCORED_CUTS:
        tilings = _prune_tilings(tilings, spans, np.maximum(exact_logits, blurred_logits))
    span_index, pitch, tile_count, remainder = tilings

    start = spans.start[span_index]
    span_score = spans.score[span_index]
    is_fractional = pitch % 1 > 0
    hypothesis, edge = _list_cut_positions(start, pitch, tile_count, remainder)
    all_logits = np.concatenate([exact_logits, blurred_logits])
    cut_logits = all_logits[edge + len(exact_logits) * is_fractional[hypothesis]]
    evidence = np.bincount(hypothesis, cut_logits, len(span_index))
    score = evidence + span_score + GUTTER_LOG_PRIOR * (gutter > 0)
    score += FRACTIONAL_PITCH_LOG_PRIOR * is_fractional - np.log(tile_count)
    # About pitch / tile_count + 1 pitches with a remainder give the same tile count.
    score += np.where(remainder > 0, REMAINDER_LOG_PRIOR - np.log(pitch / tile_count + 1), 0)
    return AxisHypotheses(
        start=start,
        stop=spans.stop[span_index],
        pitch=pitch,
        gutter=np.full(len(span_index), gutter),
        tile_count=tile_count,
        remainder=remainder,
        has_border_before=spans.has_border_before[span_index],
        has_border_after=spans.has_border_after[span_index],
        span_score=span_score,
        score=score,
    )


def _prune_tilings(tilings: _Tilings, spans: AxisSpans, logits: FloatArray) -> _Tilings:
    """Keep the tilings that score best on a sample of their cuts, and those of a single tile."""
    start = spans.start[tilings.span_index]
    cut_count = tilings.tile_count - 1
    sampled_score = np.zeros(len(start))
    # A low-discrepancy sequence does not alias with any grid.
    for fraction in np.arange(1, SAMPLED_CUTS_PER_HYPOTHESIS + 1) * INVERSE_GOLDEN_RATIO % 1:
        tile_index = 1 + np.floor(fraction * cut_count)
        sampled_score += logits[(start + tile_index * tilings.pitch + 0.5).astype(np.intp)]
    order = np.argsort(-sampled_score * cut_count, kind="stable")
    best = order[np.cumsum(tilings.tile_count[order]) <= MAX_SCORED_CUTS]
    kept = np.union1d(best, np.flatnonzero(cut_count == 0))
    return _Tilings(*(column[kept] for column in tilings))


def _list_cut_positions(
    start: IntArray, pitch: FloatArray, tile_count: IntArray, remainder: IntArray
) -> tuple[IntArray, IntArray]:
    hypothesis, cut_index = _concatenate_ranges(tile_count - (remainder == 0))
    edge = start[hypothesis] + (cut_index + 1) * pitch[hypothesis] + 0.5
    return hypothesis, edge.astype(np.intp)


def _concatenate_ranges(counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return all pairs (i, j) with 0 <= j < counts[i], as two arrays."""
    counts = counts.clip(0)
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) - (np.cumsum(counts) - counts)[index]
