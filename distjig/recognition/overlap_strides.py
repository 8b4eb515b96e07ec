"""Estimation of the constant stride at which overlapping patches were cut.

Each edge line that recurs in another piece votes for a stride, if the whole region that the two
pieces would share agrees as well. An edge whose nearest line is another piece's edge, without such
agreement, votes for abutting pieces.
"""

from math import ceil, prod, sqrt
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, FloatArray, IntArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.execution.engine import Engine
from distjig.inputs.pieces import PieceSet
from distjig.recognition.overlap_lines import (
    EDGE_LINE_COUNT,
    EdgeQueries,
    LineMatches,
    find_line_matches,
    get_lines,
    select_queries,
)

# Queries whose neighbor is expected among the searched pieces of a complete bag. The search costs
# time in proportion to this number and to the piece count. Most bags need only the first round.
PAIR_COUNTS = (24, 96, 384)
# The votes for an overlap that justify the next round.
MIN_VOTES_PER_PAIR = 0.03
MIN_VOTES_PER_ABUTTING_VOTE = 0.18
SUFFICIENT_VOTE_COUNT = 24  # for one stride on each axis, to end the search
MIN_QUERY_COUNT = 128
MIN_DATABASE_PIECES = 64
# Of a match's distance or residual to that between adjacent lines of the query's own piece.
MAX_LINE_DISTANCE_RATIO = 0.6
MAX_RESIDUAL_RATIO = 0.4
MAX_SINGLE_LINE_RESIDUAL_RATIO = 0.02  # abutting edges are often similar, but not identical
MAX_LINE_OFFSET = 2  # pixels
MIN_VOTE_COUNT = 4  # two seams, each seen from both sides
MIN_CONSISTENT_FRACTION = 0.7  # of the votes, for a stride and its multiples
MAX_STRAY_FRACTION = 0.2  # of the votes for an overlap, which may contradict the result
MAX_STRIDES_PER_PIECE = 8  # the multiples of a smaller stride would explain any votes
MIN_RELATIVE_SUPPORT = 0.35  # of a stride's votes to those of the mode
MIN_ABUTTING_DEVIATIONS = 3.0  # standard deviations above chance
DUPLICATE = 0  # the stride of a piece's copy
UNVERIFIED = -1


class StrideVotes(NamedTuple):
    """The evidence from one search."""

    # Per axis, the votes for each stride from 0 to the piece size. The last entry is for abutting
    # pieces, and counts only votes in excess of chance.
    histograms: list[FloatArray]
    # Verified matches between a row and a column, which show that pieces are quarter-turned.
    transposed_count: int

    def count_overlapping(self) -> float:
        """Return the number of votes for any overlap."""
        return sum(histogram[:-1].sum() for histogram in self.histograms)

    def count_abutting(self) -> float:
        """Return the number of votes for abutting pieces."""
        return sum(histogram[-1] for histogram in self.histograms)


def collect_stride_votes(engine: Engine, pieces: PieceSet) -> StrideVotes | None:
    """Return the votes of the first conclusive round of searching, or None if too few match."""
    for pair_count in PAIR_COUNTS:
        votes = _search_strides(engine, pieces, pair_count)
        expected_pair_count = min(pair_count, 4 * pieces.count)
        if votes.count_overlapping() < MIN_VOTES_PER_PAIR * expected_pair_count:
            return None
        if votes.count_overlapping() < MIN_VOTES_PER_ABUTTING_VOTE * votes.count_abutting():
            return None
        if min(histogram.max() for histogram in votes.histograms) >= SUFFICIENT_VOTE_COUNT:
            break
    return votes


def select_strides(votes: StrideVotes) -> tuple[int, int] | None:
    """Return the vertical and horizontal stride in pixels, or None if the pieces do not overlap.

    Repeated content, such as glyphs or tile maps, also gives votes, but at unrelated strides. A
    result is therefore returned only if it explains the votes of both axes.
    """
    vertical, horizontal = votes.histograms
    sizes = (len(vertical) - 1, len(horizontal) - 1)
    strides = (_select_stride(vertical), _select_stride(horizontal))
    is_transposed = votes.transposed_count > MAX_STRAY_FRACTION * votes.count_overlapping()
    if sizes[0] == sizes[1] and (is_transposed or strides == sizes):
        stride = _select_stride(vertical + horizontal)
        strides = (stride, stride)
    stray_count = sum(
        histogram[:-1].sum() - histogram[stride:-1:stride].sum()
        for histogram, stride in zip(votes.histograms, strides, strict=True)
    )
    if strides == sizes or stray_count > MAX_STRAY_FRACTION * votes.count_overlapping():
        return None
    return strides


def _select_stride(histogram: FloatArray) -> int:
    """Return the smallest stride that explains `histogram`, or else the piece size.

    With an overlap of half or more, pieces also match at multiples of the stride, about equally
    often.
    """
    size = len(histogram) - 1
    min_count = max(MIN_VOTE_COUNT, MIN_RELATIVE_SUPPORT * histogram.max())
    for stride in range(ceil(size / MAX_STRIDES_PER_PIECE), size):
        is_consistent = histogram[stride::stride].sum() >= MIN_CONSISTENT_FRACTION * histogram.sum()
        if histogram[stride] >= min_count and is_consistent:
            return stride
    return size


def _search_strides(engine: Engine, pieces: PieceSet, pair_count: int) -> StrideVotes:
    """Return the votes from samples that contain about `pair_count` pairs of neighbors."""
    comparison_count = pair_count * pieces.count
    query_count = max(MIN_QUERY_COUNT, pair_count, round(sqrt(comparison_count) / 4))
    rng = np.random.default_rng(pair_count)

    def sample_pieces(count: int) -> IntArray:
        return np.sort(rng.choice(pieces.count, min(count, pieces.count), replace=False))

    (queries,) = engine.map_tasks(
        select_queries, [(pieces, sample_pieces(query_count), query_count)]
    )
    histograms = [np.zeros(size + 1) for size in pieces.size]
    if not len(queries.piece):
        return StrideVotes(histograms, 0)
    database_count = max(MIN_DATABASE_PIECES, ceil(comparison_count / query_count))
    matches = find_line_matches(engine, pieces, queries, sample_pieces(database_count))

    is_near = matches.distance < MAX_LINE_DISTANCE_RATIO * queries.adjacent_distance
    batches = split_batches(np.flatnonzero(is_near), get_batch_size(6 * prod(pieces.size)))
    strides = np.full(len(is_near), UNVERIFIED)
    if is_near.any():
        jobs = ((pieces, queries, matches, batch) for batch in batches)
        strides[is_near] = np.concatenate(list(engine.map_tasks(_verify_matches, jobs)))

    for axis, size in enumerate(pieces.size):
        is_on_axis = queries.axis == axis
        np.add.at(histograms[axis], strides[is_on_axis & (strides > DUPLICATE)], 1)
        lines = matches.line[is_on_axis & (strides == UNVERIFIED)]
        chance_count = 2 * len(lines) / size
        excess_count = np.isin(lines, (0, size - 1)).sum() - chance_count
        if excess_count > MIN_ABUTTING_DEVIATIONS * sqrt(chance_count):
            histograms[axis][size] = excess_count
    is_transposed = (strides > DUPLICATE) & (queries.axis != matches.axis)
    return StrideVotes(histograms, int(is_transposed.sum()))


def _verify_matches(
    pieces: PieceSet, queries: EdgeQueries, matches: LineMatches, query_indices: IntArray
) -> IntArray:
    """Return the stride of each match in `query_indices`, or `DUPLICATE` or `UNVERIFIED`."""
    pairs = np.column_stack([queries.piece, matches.piece])[query_indices]
    piece_indices, positions = np.unique(pairs, return_inverse=True)
    pixels = pieces.take_pixels(piece_indices)
    strides = np.full(len(query_indices), UNVERIFIED)
    for row, index in enumerate(query_indices):
        lines = get_lines(pixels[positions[row, 0]], queries.axis[index])
        other_lines = get_lines(pixels[positions[row, 1]], matches.axis[index])
        if queries.is_last_line[index]:
            lines = lines[::-1]
        if matches.is_reversed[index]:
            other_lines = other_lines[:, ::-1]
        # The shared region extends from the matched line to one of the two edges. The wider region
        # is tested first, since a copy of the piece also shares the single matched line.
        line = matches.line[index]
        regions = [other_lines[line:], other_lines[line::-1]]
        for region in sorted(regions, key=len, reverse=True):
            if _is_shared_region(lines, region):
                strides[row] = len(lines) - len(region)
                break
    return strides


def _is_shared_region(lines: Array, region: Array) -> bool:
    """Return whether `region` equals the first of `lines`, up to gain, offsets and noise.

    The residual must be well below the difference between adjacent lines, which is what abutting
    pieces achieve. Lines are also compared at small offsets, since a straight contour resembles
    any other of the same slope.
    """
    depth = len(region)
    expected = lines[: max(depth, EDGE_LINE_COUNT)].astype(np.float32)
    expected -= expected.mean(1, keepdims=True)
    actual = region - region.mean(1, keepdims=True, dtype=np.float32)
    gain = np.linalg.norm(expected[:depth]) / max(float(np.linalg.norm(actual)), 1e-6)
    residual = np.square(expected[:depth] - gain * actual).mean()
    windows = np.lib.stride_tricks.sliding_window_view(expected[1:], 2 * MAX_LINE_OFFSET + 1, 1)
    centers = expected[:-1, MAX_LINE_OFFSET:-MAX_LINE_OFFSET, None]
    differences = np.square(windows - centers).mean(1)  # shape (line, offset)
    reference = differences.min() if depth < EDGE_LINE_COUNT else differences.mean(0).min()
    max_ratio = MAX_SINGLE_LINE_RESIDUAL_RATIO if depth == 1 else MAX_RESIDUAL_RATIO
    return bool(residual < max_ratio * reference)
