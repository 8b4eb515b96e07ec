"""Search for the outermost lines of pixels of some pieces among all lines of other pieces.

Where two patches overlap, the edge line of one recurs inside the other, at a distance of one
stride from its edge. A line is described by cosine coefficients of its derivative. Their cosine
similarity is invariant to each piece's gain and offset, and tolerates noise and compression.

Axis 0 has the rows of a piece, whose positions give the vertical stride; axis 1 has the columns.
"""

from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, BoolArray, FloatArray, IntArray, PixelArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.execution.engine import Engine
from distjig.inputs.piece_batches import extract_in_batches
from distjig.inputs.pieces import PieceSet

FEATURE_COUNT = 24
EDGE_LINE_COUNT = 4  # lines at an edge that must all differ, which excludes enlarged pixels
# Distance between the descriptors of adjacent lines, in 8-bit levels. Rounding alone gives 3.
MIN_LINE_CONTRAST = 4.0
CONTINUITY_REGULARIZER = 8.0  # in the same unit; it ranks faint edges last
SIMILARITIES_PER_BLOCK = 2**18  # fits a core's cache
SIMILARITIES_PER_TASK = 2**27


class EdgeQueries(NamedTuple):
    """Edge lines to search for. Each array has one row per query."""

    piece: IntArray
    axis: IntArray
    is_last_line: BoolArray
    descriptors: FloatArray  # unit vectors, shape (query_count, FEATURE_COUNT)
    adjacent_distance: FloatArray  # minimum cosine distance between adjacent lines at that edge


class LineMatches(NamedTuple):
    """The most similar line of another piece. Each array has one row per query."""

    distance: FloatArray  # cosine distance; infinite if there was no other piece
    piece: IntArray
    axis: IntArray
    line: IntArray
    is_reversed: BoolArray


def get_lines(pixels: PixelArray, axis: int) -> Array:
    """Return a view of the green channel with the lines of `axis` as its rows."""
    green = pixels[..., 1]
    return green.swapaxes(-1, -2) if axis else green


@cache
def _build_basis(length: int) -> FloatArray:
    """Return the projection of lines to descriptors, with shape (length, FEATURE_COUNT).

    Column `j` has the parity of `j + 1`, so reversing a line negates its even features. Long lines
    get frequencies up to half the Nyquist frequency, which differ between adjacent lines.
    """
    spacing = max(1, length // (2 * FEATURE_COUNT)) | 1
    frequency = 1 + spacing * np.arange(FEATURE_COUNT)
    cosines = np.cos(np.pi * np.outer(np.arange(length) + 0.5, frequency) / length)
    derivative_gain = 2 * np.sin(np.pi * frequency / (2 * length)) * (frequency < length)
    basis: FloatArray = (cosines * derivative_gain * np.sqrt(2 / length)).astype(np.float32)
    return basis


def _describe_lines(lines: Array) -> FloatArray:
    """Return the descriptors of `lines` (..., length), with shape (..., FEATURE_COUNT)."""
    descriptors: FloatArray = lines.astype(np.float32) @ _build_basis(lines.shape[-1])
    return descriptors


def _normalize_descriptors(descriptors: FloatArray) -> FloatArray:
    """Return unit vectors, except for uniform lines, whose descriptors stay near zero."""
    norms = np.sqrt(np.einsum("...i,...i->...", descriptors, descriptors))
    normalized: FloatArray = descriptors / norms.clip(1)[..., None]
    return normalized


def _describe_edges(pixels: PixelArray) -> FloatArray:
    """Return the descriptors of the lines at each edge, from the outside inwards.

    The shape is (piece_count, axis, is_last_line, EDGE_LINE_COUNT, FEATURE_COUNT).
    """
    depth = np.arange(EDGE_LINE_COUNT)
    line_indices = np.stack([depth, -1 - depth])
    by_axis = [_describe_lines(get_lines(pixels, axis)[:, line_indices]) for axis in range(2)]
    return np.stack(by_axis, axis=1)


def select_queries(pieces: PieceSet, piece_indices: IntArray, query_count: int) -> EdgeQueries:
    """Return up to `query_count` edges of `piece_indices`, half of them on each axis.

    Half are the edges whose adjacent lines differ most, which determine a stride best. The others
    are textured edges whose adjacent lines are most similar, which also match an abutting piece.
    """
    descriptors = extract_in_batches(pieces, piece_indices, _describe_edges)
    contrast = np.linalg.norm(np.diff(descriptors, axis=3), axis=4).min(3)
    texture = np.linalg.norm(descriptors[..., 0, :], axis=3)
    continuity = texture / (contrast + CONTINUITY_REGULARIZER)
    is_selected = np.zeros(contrast.shape, bool)
    for axis in range(2):
        for criterion in (contrast, continuity):
            is_eligible = (contrast[:, axis] > MIN_LINE_CONTRAST) & ~is_selected[:, axis]
            cost = np.where(is_eligible, -criterion[:, axis], np.inf)
            rank = np.argsort(np.argsort(cost, axis=None, stable=True)).reshape(cost.shape)
            is_selected[:, axis] |= is_eligible & (rank < query_count // 4)
    position, axes, is_last_line = np.nonzero(is_selected)
    unit_vectors = _normalize_descriptors(descriptors[is_selected])
    adjacent_distance = 1 - (unit_vectors[:, 1:] * unit_vectors[:, :-1]).sum(2).max(1)
    return EdgeQueries(
        piece_indices[position], axes, is_last_line == 1, unit_vectors[:, 0], adjacent_distance
    )


def find_line_matches(
    engine: Engine, pieces: PieceSet, queries: EdgeQueries, piece_indices: IntArray
) -> LineMatches:
    """Return each query's nearest line among the ascending `piece_indices`, in either direction."""
    similarities_per_piece = 2 * len(queries.piece) * sum(pieces.size)
    batch_size = min(
        get_batch_size(similarities_per_piece, SIMILARITIES_PER_TASK),
        get_batch_size(8 * prod(pieces.size)),  # RGB, and the green channel as float32
    )
    jobs = ((pieces, queries, batch) for batch in split_batches(piece_indices, batch_size))
    results = engine.map_tasks(_search_lines, jobs)
    nearest = next(results)
    for matches in results:
        is_nearer = matches.distance < nearest.distance
        columns = zip(matches, nearest, strict=True)
        nearest = LineMatches(*(np.where(is_nearer, new, old) for new, old in columns))
    return nearest


def _search_lines(pieces: PieceSet, queries: EdgeQueries, piece_indices: IntArray) -> LineMatches:
    """Return each query's nearest line in one batch of pieces, by exhaustive search."""
    height, width = pieces.size
    pixels = pieces.take_pixels(piece_indices)
    by_axis = [_describe_lines(get_lines(pixels, axis)) for axis in range(2)]
    database = _normalize_descriptors(np.concatenate(by_axis, axis=1))
    reversal_factors = np.resize(np.array([-1, 1], np.float32), FEATURE_COUNT)
    vectors = np.concatenate([queries.descriptors, queries.descriptors * reversal_factors])
    vector_piece = np.tile(queries.piece, 2)
    vector_axis = np.tile(queries.axis, 2)

    rows = np.arange(len(vectors))
    best_similarity = np.full(len(vectors), -np.inf, np.float32)
    best_index = np.zeros(len(vectors), np.int64)
    block_size = get_batch_size(len(vectors) * (height + width), SIMILARITIES_PER_BLOCK)
    for start in range(0, len(piece_indices), block_size):
        block = slice(start, start + block_size)
        similarities = vectors @ database[block].reshape(-1, FEATURE_COUNT).T
        by_piece = similarities.reshape(len(vectors), -1, height + width)
        by_piece[vector_piece[:, None] == piece_indices[block]] = -np.inf
        if height != width:  # rows and columns differ in length, so they cannot match
            by_piece[vector_axis == 0, :, height:] = -np.inf
            by_piece[vector_axis == 1, :, :height] = -np.inf
        index = similarities.argmax(1)
        similarity = similarities[rows, index]
        is_better = similarity > best_similarity
        best_similarity[is_better] = similarity[is_better]
        best_index[is_better] = index[is_better] + start * (height + width)

    query_count = len(queries.piece)
    is_reversed = best_similarity[query_count:] > best_similarity[:query_count]
    selected = np.arange(query_count) + query_count * is_reversed
    position, line = np.divmod(best_index[selected], height + width)
    axis = (line >= height).astype(np.int64)
    distance = 1 - best_similarity[selected]
    return LineMatches(distance, piece_indices[position], axis, line - axis * height, is_reversed)
