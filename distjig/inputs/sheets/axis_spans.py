"""Candidates for where the tiles start and stop along one axis, and for their gutter width.

Outside the tiles lies either a margin, which is plain background, or a border, which is an
unshuffled part of the source image.
"""

from typing import NamedTuple

import numpy as np

from distjig.config.options import MIN_PIECE_SIZE
from distjig.core.arrays import FloatArray, IntArray
from distjig.inputs.sheets.line_features import LineLogits

MAX_ENDPOINTS_PER_KIND = 3  # margins and borders, at each end of an axis
MAX_GUTTER_WIDTHS = 3
# Log priors, relative to tiles that start at the image's edge.
MARGIN_LOG_PRIOR = -1.0
BORDER_LOG_PRIOR = -5.0
MIN_MARGIN_SCORE = -12
MIN_BORDER_LOGIT = 2
MIN_GUTTER_LOGIT = 1


class AxisSpans(NamedTuple):
    """Intervals of an axis that the tiles may cover. Each array has shape (span_count,)."""

    start: IntArray
    stop: IntArray
    has_border_before: IntArray  # 1 for a border, 0 for a margin or nothing
    has_border_after: IntArray
    score: FloatArray  # log-odds of both endpoints


class _Endpoint(NamedTuple):
    offset: int  # lines from the nearer end of the axis
    has_border: bool
    score: float


def find_peaks(values: FloatArray, threshold: float) -> IntArray:
    """Return the indices of the interior local maxima of `values` that exceed `threshold`."""
    interior = values[1:-1]
    is_peak = (interior > threshold) & (interior >= values[:-2]) & (interior > values[2:])
    return 1 + np.flatnonzero(is_peak)


def enumerate_spans(logits: LineLogits, background_cumsum: FloatArray) -> AxisSpans:
    """Return all pairs of plausible endpoints. The first span is the whole axis.

    `background_cumsum[i]` is the log-probability that all lines before edge `i` are background.
    """
    length = logits.axis_length
    reversed_cumsum = background_cumsum[-1] - background_cumsum[::-1]
    starts = _find_endpoints(logits.start, logits.seam, background_cumsum)
    stops = _find_endpoints(logits.stop[::-1], logits.seam[::-1], reversed_cumsum)
    pairs = [
        (start, stop)
        for start in starts
        for stop in stops
        if start.offset + stop.offset + MIN_PIECE_SIZE <= length
    ]
    return AxisSpans(
        start=np.array([start.offset for start, _ in pairs], np.int64),
        stop=np.array([length - stop.offset for _, stop in pairs], np.int64),
        has_border_before=np.array([start.has_border for start, _ in pairs], np.int64),
        has_border_after=np.array([stop.has_border for _, stop in pairs], np.int64),
        score=np.array([start.score + stop.score for start, stop in pairs], np.float64),
    )


def _find_endpoints(
    start_logits: FloatArray, seam_logits: FloatArray, background_cumsum: FloatArray
) -> list[_Endpoint]:
    """Return where the tiles may start: at edge 0, after a margin, or after a border."""
    # An endpoint that may lie anywhere also pays the log of the number of positions.
    position_log_prior = -np.log(len(seam_logits) / 8)
    half = len(seam_logits) // 2
    margin_scores = (
        start_logits[:half] + background_cumsum[:half] + MARGIN_LOG_PRIOR + position_log_prior
    )
    margin_offsets = 1 + np.argsort(-margin_scores[1:], kind="stable")[:MAX_ENDPOINTS_PER_KIND]

    boundary_logits = np.maximum(start_logits, seam_logits)
    peaks = find_peaks(boundary_logits[:half], MIN_BORDER_LOGIT)
    is_strong = boundary_logits[peaks] >= boundary_logits[peaks].max(initial=0) / 2
    border_offsets = peaks[is_strong][:MAX_ENDPOINTS_PER_KIND].tolist()
    if len(border_offsets) > 1:
        # The border's seam may be faint, but it lies one pitch before the first strong seam.
        extrapolated_offset = 2 * border_offsets[0] - border_offsets[1]
        if extrapolated_offset > 0:
            border_offsets.append(extrapolated_offset)

    margins = [
        _Endpoint(offset, False, margin_scores[offset])
        for offset in margin_offsets.tolist()
        if margin_scores[offset] > MIN_MARGIN_SCORE
    ]
    borders = [
        _Endpoint(offset, True, boundary_logits[offset] + BORDER_LOG_PRIOR + position_log_prior)
        for offset in border_offsets
    ]
    return [_Endpoint(0, False, 0), *margins, *borders]


def find_gutter_widths(axis_logits: list[LineLogits]) -> list[int]:
    """Return the most common distances from a tile's stop to the next start, on both axes."""
    widths = []
    weights = []
    for logits in axis_logits:
        starts = find_peaks(logits.start, MIN_GUTTER_LOGIT)
        stops = find_peaks(logits.stop, MIN_GUTTER_LOGIT)
        next_start = np.searchsorted(starts, stops, side="right")
        is_paired = next_start < len(starts)
        starts = starts[next_start[is_paired]]
        stops = stops[is_paired]
        widths.append(starts - stops)
        weights.append(logits.start[starts] + logits.stop[stops])
    votes = np.bincount(np.concatenate(widths), np.concatenate(weights))
    best_widths = np.argsort(-votes, kind="stable")[:MAX_GUTTER_WIDTHS]
    return [int(width) for width in best_widths if votes[width] > 0]
