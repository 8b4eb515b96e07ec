"""Per-line evidence for tile boundaries along one axis of a sheet.

A line is one row or column of pixels, and edge `i` is the boundary just before line `i`. A small
network classifies each edge from statistics of the lines around it.
"""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import FloatArray, PixelArray
from distjig.models.grid_networks import run_grid_network

MAX_SAMPLES_PER_LINE = 192  # more samples cost time and add little accuracy
SECTIONS_PER_LINE = 4  # a seam may be visible along one pair of tiles only
WINDOW_RADIUS = 4  # edges on either side whose features the network receives
STENCIL_PADDING = 4  # further mirrored lines at either end, for the finite differences
JPEG_BLOCK_SIZE = 8  # px
MAX_BREADTH = 1024  # px; the feature `log_breadth` saturates here

# The features of one edge, in the network's column order.
LINE_STATISTIC_NAMES = (
    "luma_step",
    "chroma_step",
    "smoothed_luma_step",
    "mean_absolute_step",
    "mean_signed_step",
    "step_curvature",
    "wide_luma_step",
    "near_peak",
    "far_peak",
    "max_section_peak",
    "min_section_peak",
    "gradient_change",
    "texture_change",
    "texture",
    "mean_luma_deviation",
    "max_luma_deviation",
    "chroma_deviation",
)
LINE_FEATURE_NAMES = (*LINE_STATISTIC_NAMES, "is_on_jpeg_block", "is_interior")
# The features of the whole axis, which follow those of the 2 * REACH + 1 edges.
AXIS_FEATURE_NAMES = (
    *(f"median_{name}" for name in LINE_STATISTIC_NAMES),
    *(f"upper_quantile_{name}" for name in LINE_STATISTIC_NAMES),
    *(f"jpeg_block_excess_{name}" for name in LINE_STATISTIC_NAMES),
    "log_sample_count",
    "log_breadth",
)


class LineLogits(NamedTuple):
    """Log-likelihood ratios of each edge against a tile's interior, shape (length + 1,)."""

    seam: FloatArray  # two tiles meet
    start: FloatArray  # a tile starts after a margin or a gutter
    stop: FloatArray  # a tile stops before a margin or a gutter
    background: FloatArray  # the line after the edge is margin or gutter

    @property
    def axis_length(self) -> int:
        """The number of lines."""
        return len(self.seam) - 1


def predict_line_logits(image: PixelArray, axis: int) -> LineLogits:
    """Classify the edges between the rows (`axis` 0) or the columns (`axis` 1) of an RGB image."""
    inputs = stack_feature_windows(*compute_line_features(image, axis))
    return LineLogits(*run_grid_network("lines", inputs).T)


def stack_feature_windows(line_features: FloatArray, axis_features: FloatArray) -> FloatArray:
    """Return the network's input, one row per edge, from the results of `compute_line_features`."""
    edge_count = len(line_features) - 2 * WINDOW_RADIUS
    windows = [line_features[shift : shift + edge_count] for shift in range(2 * WINDOW_RADIUS + 1)]
    return np.hstack([*windows, np.broadcast_to(axis_features, (edge_count, len(axis_features)))])


def compute_line_features(image: PixelArray, axis: int) -> tuple[FloatArray, FloatArray]:
    """Return the features of each edge of `axis`, and those of the whole axis.

    The first array has shape (length + 1 + 2 * REACH, len(LINE_FEATURE_NAMES)), with REACH
    mirrored edges at either end. The second has shape (len(AXIS_FEATURE_NAMES),).
    """
    length = image.shape[axis]
    breadth = image.shape[1 - axis]
    sample_count = min(MAX_SAMPLES_PER_LINE, breadth) // SECTIONS_PER_LINE * SECTIONS_PER_LINE
    edges = np.arange(-WINDOW_RADIUS, length + 1 + WINDOW_RADIUS)
    is_on_jpeg_block = edges % JPEG_BLOCK_SIZE == 0
    is_interior = (edges > 0) & (edges < length)
    statistics = _compute_line_statistics(_sample_lines(image, axis, sample_count), len(edges))
    columns = [statistics[name] for name in LINE_STATISTIC_NAMES]
    line_features = np.stack([*columns, is_on_jpeg_block, is_interior], 1, dtype=np.float32)

    sorted_interior = np.sort(line_features[is_interior, : len(columns)], axis=0)
    sorted_blocks = np.sort(line_features[is_on_jpeg_block, : len(columns)], axis=0)
    median = sorted_interior[len(sorted_interior) // 2]
    upper_quantile = sorted_interior[len(sorted_interior) * 15 // 16]
    jpeg_block_excess = sorted_blocks[len(sorted_blocks) // 3] - median
    log_sizes = np.log([sample_count, min(breadth, MAX_BREADTH)])
    axis_features = [median, upper_quantile, jpeg_block_excess, log_sizes]
    return line_features, np.concatenate(axis_features, dtype=np.float32)


def _sample_lines(image: PixelArray, axis: int, sample_count: int) -> FloatArray:
    """Return evenly spaced pixels of each line, shape (3, sample_count, padded_length).

    The lines are mirrored at both ends, so that every edge has lines on both sides.
    """
    breadth = image.shape[1 - axis]
    positions = ((np.arange(sample_count) + 0.5) * breadth / sample_count).astype(np.intp)
    samples = image.take(positions, 1 - axis).transpose(2, 1 - axis, axis)
    lines = np.pad(np.arange(image.shape[axis]), WINDOW_RADIUS + STENCIL_PADDING, mode="symmetric")
    padded: FloatArray = samples[:3].take(lines, 2).astype(np.float32)
    return padded


def _compress_magnitude(values: FloatArray) -> FloatArray:
    compressed: FloatArray = np.log(np.abs(values) + np.float32(1))
    return compressed


def _compute_line_statistics(samples: FloatArray, edge_count: int) -> dict[str, FloatArray]:
    """Return each of LINE_STATISTIC_NAMES, shape (edge_count,), from `_sample_lines`."""
    red, green, blue = samples
    luma = 0.3 * red + 0.59 * green + 0.11 * blue
    red_chroma = red - luma
    blue_chroma = blue - luma

    def take_edges(values: FloatArray, shift: int = 0) -> FloatArray:
        """Return, for each edge moved by `shift`, the line after it or the step across it."""
        first = STENCIL_PADDING + shift - (luma.shape[1] - values.shape[1])
        return values[:, first : first + edge_count]

    step = np.diff(luma)  # across the edges
    gradient = np.diff(luma, axis=0)  # along the lines
    log_step = _compress_magnitude(step)
    texture = _compress_magnitude(gradient)
    chroma_step = _compress_magnitude(np.abs(np.diff(red_chroma)) + np.abs(np.diff(blue_chroma)))
    smoothed_step = _compress_magnitude(step.reshape(-1, 2, step.shape[1]).sum(1))
    # How far an edge's step exceeds the steps one edge away (near) and two edges away (far).
    near_peak = take_edges(log_step) - np.maximum(take_edges(log_step, -1), take_edges(log_step, 1))
    far_peak = take_edges(log_step) - np.maximum(take_edges(log_step, -2), take_edges(log_step, 2))
    section_peaks = far_peak.reshape(SECTIONS_PER_LINE, -1, edge_count).mean(1)
    curvature = 2 * take_edges(step) - take_edges(step, -1) - take_edges(step, 1)
    luma_deviation = np.abs(take_edges(luma) - take_edges(luma).mean(0))
    chroma_deviation = take_edges(red_chroma).std(0) + take_edges(blue_chroma).std(0)
    gradient_change = take_edges(gradient) - take_edges(gradient, -1)
    return {
        "luma_step": take_edges(log_step).mean(0),
        "chroma_step": take_edges(chroma_step).mean(0),
        "smoothed_luma_step": take_edges(smoothed_step).mean(0),
        "mean_absolute_step": _compress_magnitude(np.abs(take_edges(step)).mean(0)),
        "mean_signed_step": _compress_magnitude(take_edges(step).mean(0)),
        "step_curvature": _compress_magnitude(curvature).mean(0),
        "wide_luma_step": _compress_magnitude(take_edges(luma, 1) - take_edges(luma, -2)).mean(0),
        "near_peak": np.sqrt(np.maximum(near_peak, 0).mean(0)),
        "far_peak": np.sqrt((np.maximum(far_peak, 0) ** 2).mean(0)),
        "max_section_peak": section_peaks.max(0),
        "min_section_peak": section_peaks.min(0),
        # Texture changes across a seam, but continues across an edge in the source image.
        "gradient_change": _compress_magnitude(gradient_change).mean(0),
        "texture_change": np.abs(take_edges(texture, 1) - take_edges(texture, -2)).mean(0),
        "texture": take_edges(texture).mean(0),
        "mean_luma_deviation": _compress_magnitude(luma_deviation.mean(0)),
        "max_luma_deviation": _compress_magnitude(luma_deviation.max(0)),
        "chroma_deviation": _compress_magnitude(chroma_deviation),
    }
