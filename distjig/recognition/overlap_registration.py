"""Detection of tiles whose overlap varies by some pixels, as those of a microscope's stage do.

A few sides are registered with all others. The tiles overlap if the significant correlation peaks
agree on the overlap.
"""

from math import ceil, prod, sqrt
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import BoolArray, FloatArray, IntArray, PixelArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.core.geometry import get_piece
from distjig.execution.engine import Engine
from distjig.inputs.piece_batches import extract_in_batches
from distjig.inputs.pieces import PieceSet
from distjig.recognition.overlap_correlation import (
    ShiftWindow,
    compute_correlations,
    extract_strips,
    list_group_sides,
    list_side_groups,
)

MIN_TILE_SIZE = 96  # pixels, also after reduction
MAX_TILE_COUNT = 512  # the measure registers all pairs of sides
MAX_ASPECT_RATIO = 2
QUERY_PIECE_COUNT = 8
SEARCH_PIXELS = 2**26  # summed over all correlations; tiles are reduced to meet it
PIECES_PER_TASK = 32
# Fractions of the tile size.
MAX_OVERLAP_FRACTION = 0.35
MAX_SHIFT_FRACTION = 0.05
MIN_JITTER_FRACTION = 0.005
MIN_PEAK_SCORE = 5.5  # standard deviations
MIN_PEAK_RATIO = 1.4  # to the best peak with any other side; periodic textures have many peaks
# Reduced pixels at which a peak must have fallen to half, unlike a ridge. Overlaps up to it are not
# tested, since abutting pieces correlate there too.
PEAK_RADIUS = 3
MIN_PEAK_COUNT = 4
MIN_CONSISTENT_FRACTION = 0.7
# The test for abutting pieces.
EDGE_SAMPLE_COUNT = 64  # along an edge
MAX_DISTANCE_RATIO = 0.5  # of the nearest edge's squared distance to the second nearest's
MAX_SEAM_RATIO = 3.0  # of that distance to the one between the piece's two outermost lines
MIN_ABUTTING_FRACTION = 0.25
MAX_ABUTTING_QUERIES = 128


class VariableOverlap(NamedTuple):
    """The distribution of the translation between adjacent tiles, in pixels."""

    strides: tuple[int, int]  # the vertical and the horizontal median
    jitter: float  # standard deviation of each coordinate


def estimate_variable_overlap(engine: Engine, pieces: PieceSet) -> VariableOverlap | None:
    """Return how adjacent tiles are translated, or None if they do not overlap."""
    if pieces.count > MAX_TILE_COUNT or min(pieces.size) < MIN_TILE_SIZE:
        return None
    if max(pieces.size) > MAX_ASPECT_RATIO * min(pieces.size):
        return None
    (lines,) = engine.map_tasks(
        extract_in_batches, [(pieces, np.arange(pieces.count), _sample_edge_lines)]
    )
    if _has_abutting_edges(lines):
        return None
    texture = np.log1p(np.abs(np.diff(lines)).mean((2, 3))).sum(1)
    query_pieces = np.sort(np.argsort(-texture, stable=True)[:QUERY_PIECE_COUNT])
    groups = list_side_groups(pieces.size)
    peaks = [_find_peaks(engine, pieces, query_pieces, group) for group in groups]
    axis, overlap, offset = np.concatenate(peaks).T

    medians = np.full(2, np.nan)
    is_consistent = np.zeros(len(axis), bool)
    for index, size in enumerate(pieces.size):
        is_near = _select_mode(overlap[axis == index], MAX_SHIFT_FRACTION * size)
        if is_near.sum() >= 2:
            is_consistent[axis == index] = is_near
            medians[index] = np.median(overlap[axis == index][is_near])
    if is_consistent.sum() < max(MIN_PEAK_COUNT, MIN_CONSISTENT_FRACTION * len(axis)):
        return None

    deviations = np.stack([overlap - medians[axis.astype(int)], offset])[:, is_consistent]
    jitter = max(
        np.sqrt(np.square(deviations).mean(1)).max(), MIN_JITTER_FRACTION * max(pieces.size)
    )
    # An axis without peaks is assumed to overlap by the same fraction as the other.
    fractions = medians / pieces.size
    fractions[np.isnan(fractions)] = np.nanmax(fractions)
    vertical, horizontal = np.rint((1 - fractions) * pieces.size).astype(int).tolist()
    return VariableOverlap((vertical, horizontal), float(jitter))


def select_reduction(size: tuple[int, int], full_cost: float, max_cost: float) -> float:
    """Return the factor by which to reduce tiles, for a cost that is proportional to their area."""
    return max(1.0, min(sqrt(full_cost / max_cost), min(size) / MIN_TILE_SIZE))


def _select_mode(values: FloatArray, radius: float) -> BoolArray:
    """Return the largest subset of `values` that is within `radius` of one of them."""
    is_near = np.abs(values - values[:, None]) <= radius
    return max(is_near, key=np.count_nonzero, default=np.zeros(0, bool))


def _find_peaks(
    engine: Engine, pieces: PieceSet, query_pieces: IntArray, side_indices: list[int]
) -> FloatArray:
    """Return the (axis, overlap, offset) in pixels of each query's best peak, if significant."""
    depth = pieces.size[side_indices[0] % 2]
    pair_count = 4 * len(side_indices) * len(query_pieces) * pieces.count
    full_cost = pair_count * 2 * MAX_OVERLAP_FRACTION * prod(pieces.size)
    reduction = select_reduction(pieces.size, full_cost, SEARCH_PIXELS)
    window = ShiftWindow(
        reduction,
        min_overlap=1,
        max_overlap=ceil(MAX_OVERLAP_FRACTION * depth / reduction) + PEAK_RADIUS,
        max_offset=ceil(MAX_SHIFT_FRACTION * max(pieces.size) / reduction) + PEAK_RADIUS,
    )
    (strips,) = engine.map_tasks(extract_strips, [(pieces, query_pieces, side_indices, window)])
    query_sides = list_group_sides(query_pieces, side_indices)
    batch_size = min(PIECES_PER_TASK, get_batch_size(strips.nbytes))
    batches = split_batches(np.arange(pieces.count), batch_size)
    jobs = ((pieces, batch, side_indices, window, query_sides, strips) for batch in batches)
    by_side = np.concatenate(list(engine.map_tasks(_find_batch_peaks, jobs)), axis=1)
    score, overlap, offset = by_side[np.arange(len(strips)), by_side[..., 0].argmax(1)].T
    second_score = np.partition(by_side[..., 0], -2, axis=1)[:, -2]
    peaks = np.column_stack([query_sides % 2, reduction * overlap, reduction * offset])
    significant: FloatArray = peaks[score > (MIN_PEAK_RATIO * second_score).clip(MIN_PEAK_SCORE)]
    return significant


def _find_batch_peaks(
    pieces: PieceSet,
    piece_indices: IntArray,
    side_indices: list[int],
    window: ShiftWindow,
    query_sides: IntArray,
    query_strips: FloatArray,
) -> FloatArray:
    """Return the (score, overlap, offset) of the highest sharp peak of each query and side."""
    strips = extract_strips(pieces, piece_indices, side_indices, window)
    maps = compute_correlations(query_strips, strips, window)
    sides = list_group_sides(piece_indices, side_indices)
    maps[get_piece(query_sides)[:, None] == get_piece(sides)] = 0

    inner = slice(PEAK_RADIUS, -PEAK_RADIUS)
    centers = maps[..., inner, inner]
    surroundings = np.zeros_like(centers)
    for shifted in (slice(None, -2 * PEAK_RADIUS), slice(2 * PEAK_RADIUS, None)):
        np.maximum(surroundings, maps[..., shifted, inner], out=surroundings)
        np.maximum(surroundings, maps[..., inner, shifted], out=surroundings)
    scores = np.where(centers > 2 * surroundings, centers, 0)
    flat_scores = scores.reshape(*scores.shape[:2], -1)
    row, column = np.divmod(flat_scores.argmax(2), scores.shape[3])
    overlap = window.list_overlaps()[inner][row]
    offset = window.list_offsets()[inner][column]
    return np.stack([flat_scores.max(2), overlap, offset], axis=2)


def _sample_edge_lines(pixels: PixelArray) -> FloatArray:
    """Return the two outermost lines of each side, with shape (piece_count, 4, 2, samples)."""
    lines = []
    for side in range(4):
        edge = np.rot90(pixels[..., 1], side, (1, 2))[:, :2]
        positions = np.linspace(0, edge.shape[2] - 1, EDGE_SAMPLE_COUNT).round().astype(int)
        lines.append(edge[..., positions])
    return np.stack(lines, axis=1).astype(np.float32)


def _has_abutting_edges(lines: FloatArray) -> bool:
    """Return whether many edges from `_sample_edge_lines` continue into exactly one other edge."""
    edges, inner_lines = lines.reshape(-1, 2, EDGE_SAMPLE_COUNT).swapaxes(0, 1)
    queries = np.arange(len(edges))[:: ceil(len(edges) / MAX_ABUTTING_QUERIES)]
    norms = np.square(edges).sum(1)
    distances = norms[queries, None] + norms - 2 * edges[queries] @ edges[:, ::-1].T
    distances[get_piece(queries)[:, None] == get_piece(np.arange(len(edges)))] = np.inf
    nearest, second_nearest = np.partition(distances, 1, axis=1)[:, :2].T
    inner_distance = np.square(edges - inner_lines).sum(1)[queries]
    is_unique = nearest < MAX_DISTANCE_RATIO * second_nearest
    is_continuous = nearest < MAX_SEAM_RATIO * inner_distance
    return bool(np.mean(is_unique & is_continuous) >= MIN_ABUTTING_FRACTION)
