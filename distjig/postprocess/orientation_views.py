"""The orientation network's inputs: small square crops of puzzles at several zoom levels.

They are area-resampled directly from the pieces. Every step is symmetric, so rotating a puzzle
rotates its views.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, FloatArray, IntArray, PixelArray
from distjig.inputs.pieces import PieceSet

VIEW_SIZE = 32  # side length of a view, in pixels
ZOOMS = (1, 2, 4, 10)  # the image's shorter side divided by the side of a view's window
MAX_VIEWS_PER_AXIS = 3
MIN_WINDOW_PIXELS = 48  # side length in the image; a smaller window shows mostly noise
MAX_UNCOVERED_WINDOW_FRACTION = 0.1  # a shorter remainder of an axis gets no further window
MAX_MOSAIC_PIECES = 8192  # a larger image is subsampled by rows and columns of pieces
PIXELS_PER_FETCH = 2**22  # large, for few queries
PIXELS_PER_RESAMPLING = 2**16  # small, so that the float32 copies fit the CPU cache
OUTPUT_ROWS_PER_PRODUCT = 32
MIN_OVERLAP_PIXELS = 1e-6  # a smaller overlap is rounding error


class Views(NamedTuple):
    """The views of one zoom level, for puzzles of one shape."""

    pixels: FloatArray  # (puzzle_count, view_count, 3, VIEW, VIEW)
    extents: FloatArray  # (view_count, 2, 2): (top, bottom), (left, right); the image is [-1, 1]²


class _Intervals(NamedTuple):
    """Intervals of equal length on one axis of an image, in pixels."""

    starts: Array
    length: float

    def split_evenly(self, part_count: int) -> _Intervals:
        """Return `part_count` consecutive subintervals of each interval."""
        length = self.length / part_count
        return _Intervals((self.starts[:, None] + length * np.arange(part_count)).ravel(), length)

    def compute_overlaps(self, other: _Intervals) -> Array:
        """Return the intersection lengths, with a row per interval and a column per `other`."""
        starts = self.starts[:, None]
        overlaps: Array = np.minimum(starts + self.length, other.starts + other.length)
        overlaps -= np.maximum(starts, other.starts)
        overlaps[overlaps < MIN_OVERLAP_PIXELS] = 0
        return overlaps

    def build_resampler(self, source: _Intervals) -> FloatArray:
        """Return the matrix that averages values on the intervals `source` over these intervals."""
        overlaps = self.compute_overlaps(source)
        weights: FloatArray = (overlaps / overlaps.sum(1, keepdims=True)).astype(np.float32)
        return weights


def render_views(pieces: PieceSet, grid: IntArray, quarter_turns: IntArray) -> Iterator[Views]:
    """Yield the views of each of `ZOOMS` for which the puzzles are large enough.

    `grid` holds each cell's piece or -1, and `quarter_turns` its rotation. Both have shape
    (puzzle_count, row_count, col_count).
    """
    image_size = np.multiply(grid.shape[1:], pieces.size)
    widest, *window_sizes = (image_size.min() / zoom for zoom in ZOOMS)
    window_sizes = [widest, *(size for size in window_sizes if size >= MIN_WINDOW_PIXELS)]
    # The wide views share one mosaic. The last zoom needs fewer pieces, at a higher resolution.
    last_zoom = len(ZOOMS) - 1
    for shared_sizes in filter(None, (window_sizes[:last_zoom], window_sizes[last_zoom:])):
        windows = [[_place_windows(length, size) for length in image_size] for size in shared_sizes]
        mosaic, pixel_intervals = _build_mosaic(pieces, grid, quarter_turns, windows)
        for zoom_windows in windows:
            pixels = _resample_windows(mosaic, pixel_intervals, zoom_windows)
            yield Views(pixels, _compute_extents(zoom_windows, image_size))


def _resample_windows(
    mosaic: FloatArray, pixel_intervals: list[_Intervals], windows: list[_Intervals]
) -> FloatArray:
    """Return `Views.pixels` for each pair of a vertical and a horizontal window."""
    vertical, horizontal = (
        axis_windows.split_evenly(VIEW_SIZE).build_resampler(intervals)
        for axis_windows, intervals in zip(windows, pixel_intervals, strict=True)
    )
    puzzle_count = len(mosaic)
    pixels: FloatArray = vertical @ mosaic @ horizontal.T
    pixels = pixels.reshape(puzzle_count, 3, -1, VIEW_SIZE, len(horizontal) // VIEW_SIZE, VIEW_SIZE)
    return pixels.transpose(0, 2, 4, 1, 3, 5).reshape(puzzle_count, -1, 3, VIEW_SIZE, VIEW_SIZE)


def _compute_extents(windows: list[_Intervals], image_size: IntArray) -> FloatArray:
    """Return `Views.extents` for each pair of a vertical and a horizontal window."""
    vertical, horizontal = (
        2 * (axis_windows.starts[:, None] + [0, axis_windows.length]) / length - 1
        for axis_windows, length in zip(windows, image_size, strict=True)
    )
    extents = np.stack(np.broadcast_arrays(vertical[:, None], horizontal), 2)
    return extents.reshape(-1, 2, 2).astype(np.float32)


def _place_windows(axis_length: float, window_size: float) -> _Intervals:
    """Return evenly spaced windows, which overlap if they can cover the whole axis."""
    covering_count = int(np.ceil(axis_length / window_size - MAX_UNCOVERED_WINDOW_FRACTION))
    count = min(covering_count, MAX_VIEWS_PER_AXIS)
    if count * window_size > axis_length:
        return _Intervals(np.linspace(0, axis_length - window_size, count), window_size)
    centers = (np.arange(count) + 0.5) * axis_length / count
    return _Intervals(centers - window_size / 2, window_size)


def _build_mosaic(
    pieces: PieceSet, grid: IntArray, quarter_turns: IntArray, windows: list[list[_Intervals]]
) -> tuple[FloatArray, list[_Intervals]]:
    """Downsample the rows and columns of pieces that `windows[zoom][axis]` intersect.

    Returns the mosaic (puzzle_count, 3, height, width), and its pixels' intervals on both axes.
    """
    finest_pixel_size = windows[-1][0].length / VIEW_SIZE
    covered_pixels = [len(window.starts) * window.length for window in windows[0]]
    covered_pieces = np.minimum(np.divide(covered_pixels, pieces.size), grid.shape[1:])
    stride = np.sqrt(covered_pieces.prod() / MAX_MOSAIC_PIECES)
    selected_lines = []
    pixel_intervals = []
    resamplers = []
    for axis, (line_count, piece_size) in enumerate(zip(grid.shape[1:], pieces.size, strict=True)):
        lines = _subsample_lines(line_count, stride)
        band_size = line_count * piece_size / len(lines)
        bands = _Intervals(band_size * np.arange(len(lines)), band_size)
        is_visible = np.any([window[axis].compute_overlaps(bands).any(0) for window in windows], 0)
        required_resolution = int(np.ceil(piece_size / finest_pixel_size))
        resolution = 1 if stride > 1 else min(required_resolution, piece_size)
        selected_lines.append(lines[is_visible])
        visible_bands = _Intervals(bands.starts[is_visible], band_size)
        pixel_intervals.append(visible_bands.split_evenly(resolution))
        piece_interval = _Intervals(np.zeros(1), piece_size)
        piece_pixels = piece_interval.split_evenly(piece_size)
        resamplers.append(piece_interval.split_evenly(resolution).build_resampler(piece_pixels))
    rows, cols = selected_lines
    grid = grid[:, rows[:, None], cols]
    quarter_turns = quarter_turns[:, rows[:, None], cols]
    thumbnails = _render_thumbnails(pieces, grid, quarter_turns, *resamplers)
    shape = (len(grid), 3, len(pixel_intervals[0].starts), len(pixel_intervals[1].starts))
    return thumbnails.transpose(0, 3, 1, 4, 2, 5).reshape(shape), pixel_intervals


def _subsample_lines(line_count: int, stride: float) -> IntArray:
    """Return about one in `stride` of the line indices, symmetric about the center."""
    if stride <= 1 or line_count < 4 * stride:
        return np.arange(line_count)
    half_count = int(line_count / stride / 2)
    first_half = (2 * np.arange(half_count) + 1) * line_count // (4 * half_count)
    return np.concatenate([first_half, line_count - 1 - first_half[::-1]])


def _render_thumbnails(
    pieces: PieceSet,
    grid: IntArray,
    quarter_turns: IntArray,
    vertical: FloatArray,
    horizontal: FloatArray,
) -> FloatArray:
    """Return each cell's piece, resampled by `vertical` and `horizontal` and rotated.

    The result has shape (*grid.shape, 3, height, width).
    """
    thumbnails = np.zeros((grid.size, 3, len(vertical), len(horizontal)), np.float32)
    occupied = np.argsort(grid, None)[np.count_nonzero(grid < 0) :]  # by ascending piece
    piece_area = pieces.size[0] * pieces.size[1]
    for fetch_slice in _iter_slices(len(occupied), PIXELS_PER_FETCH // piece_area):
        cells = occupied[fetch_slice]
        pixels = pieces.take_pixels(grid.flat[cells])
        for batch in _iter_slices(len(pixels), PIXELS_PER_RESAMPLING // piece_area):
            thumbnails[cells[batch]] = _resample_pieces(pixels[batch], vertical, horizontal)
    for rotation in np.unique(quarter_turns[quarter_turns > 0]):
        cells = np.flatnonzero(quarter_turns == rotation)
        thumbnails[cells] = np.rot90(thumbnails[cells], -rotation, (2, 3))
    thumbnails = thumbnails.reshape(*grid.shape, *thumbnails.shape[1:])
    if (grid < 0).any():
        _interpolate_holes(thumbnails, grid < 0)
    return thumbnails


def _interpolate_holes(thumbnails: FloatArray, is_hole: Array) -> None:
    """Fill each hole with the mean color of nearby pieces, by normalized convolution."""
    channels = np.concatenate([np.moveaxis(thumbnails.mean((4, 5)), 3, 0), [~is_hole]])
    _, row_count, col_count = is_hole.shape
    blurred = _build_blur_matrix(row_count) @ channels @ _build_blur_matrix(col_count)
    colors = np.moveaxis(blurred[:3] / np.maximum(blurred[3], 1e-30), 0, 3)
    thumbnails[is_hole] = colors[is_hole][..., None, None]


def _build_blur_matrix(line_count: int) -> Array:
    """Return the weights 1 / (1 + distance⁴) between all pairs of lines."""
    lines = np.arange(line_count, dtype=np.float64)
    weights: Array = 1 / (1 + (lines[:, None] - lines) ** 4)
    return weights


def _iter_slices(count: int, batch_size: int) -> Iterator[slice]:
    batch_size = max(batch_size, 1)
    return (slice(start, start + batch_size) for start in range(0, count, batch_size))


def _resample_pieces(
    pixels: PixelArray, vertical: FloatArray, horizontal: FloatArray
) -> FloatArray:
    """Return `pixels` (count, height, width, 3) as (count, 3, len(vertical), len(horizontal))."""
    count, height, width, _ = pixels.shape
    input_rows = pixels.reshape(count, height, -1)
    bands = []
    # `vertical` is banded, so for a long strip each block of its rows needs few input rows.
    for block in _iter_slices(len(vertical), OUTPUT_ROWS_PER_PRODUCT):
        nonzero_rows = np.flatnonzero(vertical[block].any(0))
        support = slice(nonzero_rows[0], nonzero_rows[-1] + 1)
        bands.append(vertical[block, support] @ input_rows[:, support].astype(np.float32))
    output_rows = np.concatenate(bands, 1)
    planar = output_rows.reshape(count, -1, width, 3).transpose(0, 3, 1, 2).reshape(-1, width)
    resampled: FloatArray = planar @ horizontal.T
    return resampled.reshape(count, 3, len(vertical), len(horizontal))
