"""Approximate nearest neighbors by brute-force quantized matrix multiplication.

Point `i` belongs to panel `i // LANES` and lane `i % LANES`. A query's shortlist is the two nearest
points of each lane, which SIMD minimum and maximum instructions can maintain without branches.

A shortlist entry is an int32: the bits of the positive float32 squared distance, with the lowest
`_PANEL_BITS` replaced by the panel. Entries therefore sort by distance, and an entry and its slot
together identify the point.
"""

import numpy as np

from distjig.core.arrays import FloatArray, IntArray
from distjig.kernels.gemm import (
    TILE_COLUMNS,
    TILE_ROWS,
    QuantizedPanels,
    QuantizedVectors,
    allocate_aligned,
    multiply_tile,
)
from distjig.kernels.jit import as_readonly, bitcast_to_int, jit_helper, jit_kernel, to_int64

LANES = TILE_COLUMNS
_PANEL_BITS = 13
_PANEL_MASK = (1 << _PANEL_BITS) - 1
MAX_POINTS = LANES << _PANEL_BITS
_SLOT_BITS = 8  # enough for the 2 * LANES slots of a shortlist
_SLOT_MASK = (1 << _SLOT_BITS) - 1
# These keep the points and the shortlists of a batch in the per-core cache.
_PANELS_PER_BATCH = 64
_QUERIES_PER_BATCH = 512
_MAX_POINTS_FOR_MEAN = 256
_EMPTY_ENTRY = np.int32(2**31 - 1)
_PADDING_DISTANCE = 1e30  # of the points that fill up the last panel


def retrieve_shortlist(queries: FloatArray, points: FloatArray) -> IntArray:
    """Return (query_count, 2 * LANES) unsorted entries, which `decode_point_index` decodes."""
    return _compute_shortlist(queries, *_quantize_points(points))


def find_nearest(queries: FloatArray, points: FloatArray, count: int) -> IntArray:
    """Return the (query_count, count) indices of each shortlist's nearest `points`, nearest first.

    `count` must not exceed the number of points.
    """
    nearest = np.empty((len(queries), count), np.int32)
    center, panels = _quantize_points(points)
    sort_keys = np.empty(2 * LANES, np.int64)
    for start in range(0, len(queries), _QUERIES_PER_BATCH):
        batch = slice(start, start + _QUERIES_PER_BATCH)
        shortlist = _compute_shortlist(queries[batch], center, panels)
        _select_nearest(shortlist, sort_keys, nearest[batch])
    return nearest


def _quantize_points(points: FloatArray) -> tuple[FloatArray, QuantizedPanels]:
    """Return the approximate mean of `points`, and the points relative to it as panels."""
    # Centering reduces the quantization error.
    center = points[:: 1 + len(points) // _MAX_POINTS_FOR_MEAN].mean(0)
    quantized = QuantizedVectors.from_floats(points - center, LANES)
    quantized.offset[:] = quantized.compute_squared_norms()
    quantized.offset[len(points) :] = _PADDING_DISTANCE
    return center, as_readonly(quantized.to_panels())


def _compute_shortlist(
    queries: FloatArray, center: FloatArray, panels: QuantizedPanels
) -> IntArray:
    quantized = QuantizedVectors.from_floats(queries - center)
    # The product yields |q|² + |p|² − 2 q·p + 1. The 1 keeps it positive despite rounding.
    quantized.offset[:] = quantized.compute_squared_norms() + 1
    quantized.scale[:] *= -2
    entries = allocate_aligned((2, len(quantized.scale) * LANES), np.int32)
    entries[:] = _EMPTY_ENTRY
    tile = allocate_aligned((TILE_ROWS, LANES), np.float32)
    _keep_two_nearest_per_lane(quantized, panels, tile, tile.ravel(), entries)
    nearest, second_nearest = entries.reshape(2, -1, LANES)[:, : len(queries)]
    return np.hstack([nearest, second_nearest])


@jit_helper
def decode_point_index(entry: np.int32, slot: int) -> int:
    """Return the point of the `entry` in `slot`. For an empty slot it is beyond the last point."""
    return int(entry & _PANEL_MASK) * LANES + slot % LANES


@jit_kernel
def _keep_two_nearest_per_lane(
    queries: QuantizedVectors,
    panels: QuantizedPanels,
    tile: FloatArray,
    flat_tile: FloatArray,
    entries: IntArray,
) -> None:
    """Update `entries`, of shape (2, query_count * LANES). `flat_tile` is a view of `tile`."""
    panel_count = len(panels.values)
    for first_panel in range(0, panel_count, _PANELS_PER_BATCH):
        for first_query in range(0, len(queries.scale), TILE_ROWS):
            nearest = entries[0, first_query * LANES :]
            second_nearest = entries[1, first_query * LANES :]
            for panel in range(first_panel, min(first_panel + _PANELS_PER_BATCH, panel_count)):
                multiply_tile(queries, first_query, panels, panel, tile)
                for slot in range(len(flat_tile)):
                    entry = np.int32(bitcast_to_int(flat_tile[slot]) & ~_PANEL_MASK | panel)
                    second_nearest[slot] = min(second_nearest[slot], max(nearest[slot], entry))
                    nearest[slot] = min(nearest[slot], entry)


@jit_kernel
def _select_nearest(shortlist: IntArray, sort_keys: IntArray, nearest: IntArray) -> None:
    """Write the points of each row's smallest entries to `nearest`. `sort_keys` is scratch."""
    for query in range(len(shortlist)):
        for slot in range(len(sort_keys)):
            sort_keys[slot] = to_int64(shortlist[query, slot]) << _SLOT_BITS | slot
        key = -(2**62)
        for rank in range(nearest.shape[1]):
            key = find_next_larger(sort_keys, key)
            nearest[query, rank] = decode_point_index(np.int32(key >> _SLOT_BITS), key & _SLOT_MASK)


@jit_helper
def find_next_larger(values: IntArray, bound: int) -> int:
    """Return the smallest of `values` above `bound`. A few SIMD scans are faster than a sort."""
    lower_limit = np.uint64(bound + 1)
    min_difference = np.uint64(2**64 - 1)
    for index in range(len(values)):
        # For a value below the limit, the unsigned difference wraps around and is large.
        min_difference = min(min_difference, np.uint64(values[index]) - lower_limit)
    return to_int64(lower_limit + min_difference)
