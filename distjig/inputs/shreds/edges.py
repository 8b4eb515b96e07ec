"""Tracing and straightening the two long edges of vertical paper strips."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from distjig.core.arrays import Array, BoolArray, FloatArray, IntArray, PixelArray

MIN_BACKGROUND_CONTRAST = 40  # 8-bit levels between the background and the paper
FRINGE_WIDTH = 1.5  # px at each edge where paper and background are mixed
EDGE_SMOOTHING_ROWS = 5
CENTERLINE_SMOOTHING = 0.04  # the window for the edges that the middle follows, in strip lengths
RAGGED_EDGE_ZONE = 0.25  # in strip widths: the zone that is warped to straighten a ragged edge
MIN_ROW_WIDTH_RATIO = 0.6  # to a strip's median width; a narrower row's edges are interpolated
MAX_WIDTH_RATIO = 1.6  # to the median width; anything wider is not a single strip
SPLIT_TOLERANCE = 0.2  # in strip widths: how far touching strips may be from an integer count
MIN_SPLIT_ROW_FRACTION = 0.7  # of their rows, which must be within that tolerance
ROWS_PER_OUTLINE_POINT = 32


class StripEdges(NamedTuple):
    """The x coordinates at which the paper starts and stops, for each row from `top` on."""

    top: int
    left: FloatArray
    right: FloatArray

    @property
    def length(self) -> int:
        """The number of rows."""
        return len(self.left)

    @property
    def width(self) -> float:
        """The median width in pixels."""
        return float(np.median(self.right - self.left))

    def to_outline(self) -> FloatArray:
        """Return points (x, y), clockwise from the top left, shape (point_count, 2)."""
        point_count = self.length // ROWS_PER_OUTLINE_POINT + 2
        rows = np.linspace(0, self.length - 1, point_count).astype(int)
        row_y = self.top + rows + (rows == rows[-1])  # the last point lies below the last row
        x = np.r_[self.left[0], self.right[rows], self.left[rows[:0:-1]]]
        y = np.r_[row_y[0], row_y, row_y[:0:-1]]
        return np.stack([x, y], 1)


def estimate_background_color(sample: list[PixelArray]) -> FloatArray | None:
    """Return the color of the images' outermost columns, or None if the paper has it too."""
    border_colors = np.concatenate([image[::8, [0, -1]].reshape(-1, 3) for image in sample])
    all_colors = np.concatenate([image[::8, ::4].reshape(-1, 3) for image in sample])
    color = np.median(border_colors, 0)
    is_background = np.abs(border_colors - color).max(1) < MIN_BACKGROUND_CONTRAST / 2
    is_foreground = np.abs(all_colors - color).max(1) > MIN_BACKGROUND_CONTRAST
    # Strips of a dark photograph are as dark in the middle as at the border.
    return color if is_background.mean() > max(0.6, 1.2 - is_foreground.mean()) else None


def get_full_image_edges(image: Array) -> StripEdges:
    """Return the edges of a strip that fills `image`."""
    height, width = image.shape[:2]
    return StripEdges(0, np.zeros(height), np.full(height, float(width)))


def find_foreground(image: PixelArray, background_color: FloatArray | None) -> BoolArray:
    """Return the mask of the paper, which is the whole image if `background_color` is None."""
    if background_color is None:
        return np.ones(image.shape[:2], bool)
    lower_bound = background_color - MIN_BACKGROUND_CONTRAST
    upper_bound = background_color + MIN_BACKGROUND_CONTRAST
    paper = cv2.bitwise_not(cv2.inRange(image, lower_bound, upper_bound))
    paper = cv2.morphologyEx(paper, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    # Black print on a black background would otherwise split a strip, or look like a notch.
    vertical_kernel = np.ones((len(image) // 160 | 1, 1), np.uint8)
    return cv2.morphologyEx(paper, cv2.MORPH_CLOSE, vertical_kernel) > 0


def find_edges(paper: BoolArray, expected_width: int | None = None) -> list[StripEdges]:
    """Return the edges of each strip in the mask `paper`, from left to right.

    If `expected_width` is given, strips that touch are separated.
    """
    contours, _ = cv2.findContours(paper.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    long_contours = [points for points in contours if 2 * cv2.boundingRect(points)[3] > len(paper)]
    long_contours.sort(key=lambda points: points[..., 0].min() + points[..., 0].max())
    components = []
    for contour in long_contours:
        left, _, width, _ = cv2.boundingRect(contour)
        filled = np.zeros((len(paper), width), np.uint8)
        cv2.drawContours(filled, [contour], 0, 1, cv2.FILLED, offset=(-left, 0))
        components.append((filled > 0, left))
    strips = []
    for mask, left in components or [(paper, 0)]:
        if expected_width and (touching_strips := _split_strips(mask, left, expected_width)):
            strips += touching_strips
        elif len(long_contours) > 1:
            strips += _trace_strip(mask, left)
        else:  # the only strip may consist of several components
            strips += _trace_strip(_erase_neighbors(paper, contours), 0)
    return strips


def _erase_neighbors(paper: BoolArray, contours: Sequence[Array]) -> BoolArray:
    """Erase the components that lie beside the largest one, since they cannot be parts of it."""
    mask = paper.astype(np.uint8)
    if len(contours) > 1:
        largest, *others = sorted(contours, key=cv2.contourArea, reverse=True)
        left, _, width, height = cv2.boundingRect(largest)
        strip_width = cv2.contourArea(largest) / height
        for contour in others:
            is_beside = not left <= contour[..., 0].mean() < left + width
            if is_beside and cv2.contourArea(contour) > strip_width**2:
                cv2.drawContours(mask, [contour], 0, 0, cv2.FILLED)
    return mask > 0


def _find_row_bounds(mask: BoolArray) -> tuple[IntArray, IntArray]:
    """Return each row's first set column, and the column after its last."""
    return mask.argmax(1), mask.shape[1] - mask[:, ::-1].argmax(1)


def _trace_strip(paper: BoolArray, x_offset: int) -> list[StripEdges]:
    """Return the single strip in `paper`, or no strip if it covers under half of the rows."""
    left, right = _find_row_bounds(paper)
    widths = np.where(paper.any(1), right - left, 0)
    if 2 * np.count_nonzero(widths > 4 * FRINGE_WIDTH) < len(paper):
        return []
    median_width = np.median(widths[widths > 0])
    is_wide_enough = widths > MIN_ROW_WIDTH_RATIO * median_width
    rows = np.flatnonzero(is_wide_enough & (widths < MAX_WIDTH_RATIO * median_width))
    if not len(rows):
        return []
    all_rows = np.arange(rows[0], rows[-1] + 1)
    return [_interpolate_edges(all_rows, rows, left[rows] + x_offset, right[rows] + x_offset)]


def _interpolate_edges(all_rows: IntArray, rows: IntArray, left: Array, right: Array) -> StripEdges:
    """Return the edges in `all_rows`, from the columns `left` and `right` measured in `rows`."""
    left = _smooth_edge(np.interp(all_rows, rows, left), EDGE_SMOOTHING_ROWS)
    right = _smooth_edge(np.interp(all_rows, rows, right), EDGE_SMOOTHING_ROWS)
    return StripEdges(int(all_rows[0]), left + FRINGE_WIDTH, right - FRINGE_WIDTH)


def _split_strips(paper: BoolArray, x_offset: int, expected_width: int) -> list[StripEdges]:
    """Return the strips in `paper`, if its rows are two or more times `expected_width` wide."""
    pixel_counts = paper.sum(1)
    relative_widths = pixel_counts / (expected_width + 2 * FRINGE_WIDTH)
    strip_count = round(np.median(relative_widths[relative_widths > 0])) if paper.any() else 0
    rows = np.flatnonzero(np.abs(relative_widths - strip_count) < SPLIT_TOLERANCE)
    if strip_count < 2 or len(rows) < MIN_SPLIT_ROW_FRACTION * np.count_nonzero(pixel_counts):
        return []
    mask = paper[rows]
    fractions = mask.cumsum(1, np.float32) / pixel_counts[rows, None].astype(np.float32)
    centers = np.stack(
        [(fractions >= (index + 0.5) / strip_count).argmax(1) for index in range(strip_count)], 1
    )
    # Each pixel of paper belongs to the strip with the nearest center.
    midpoints = (centers[:, :-1] + centers[:, 1:] + 1) // 2
    bounds = np.pad(midpoints, [(0, 0), (1, 1)], constant_values=(0, paper.shape[1]))
    columns = np.arange(paper.shape[1])
    strips = []
    for start, stop in pairwise(bounds.T):
        strip_mask = mask & (columns >= start[:, None]) & (columns < stop[:, None])
        left, right = _find_row_bounds(strip_mask)
        # A strip may extend beyond the ends of its neighbors.
        rows_above = _count_paper_rows(paper[: rows[0], left[0] : right[0]][::-1])
        rows_below = _count_paper_rows(paper[rows[-1] + 1 :, left[-1] : right[-1]])
        all_rows = np.arange(rows[0] - rows_above, rows[-1] + 1 + rows_below)
        strips.append(_interpolate_edges(all_rows, rows, left + x_offset, right + x_offset))
    return strips


def _count_paper_rows(band: BoolArray) -> int:
    """Return the number of leading rows of `band` that are mostly paper."""
    return int((2 * band.sum(1) > band.shape[1]).cumprod().sum())


def _smooth_edge(edge: FloatArray, window_size: int) -> FloatArray:
    """Return the moving average of `edge` over `window_size` rows."""
    smoothed = cv2.blur(edge[:, None], (1, window_size), borderType=cv2.BORDER_REPLICATE)
    return np.asarray(smoothed)[:, 0]


def rectify_strip(image: PixelArray, edges: StripEdges, width: int) -> PixelArray:
    """Return the strip between `edges`, warped to shape (edges.length, width, 3).

    The middle follows the smoothed edges, and their raggedness affects only the zone next to each
    edge, so that the print is distorted as little as possible.
    """
    window_size = int(CENTERLINE_SMOOTHING * edges.length) | 1
    left = _smooth_edge(edges.left, window_size)
    right = _smooth_edge(edges.right, window_size)
    curves = np.stack([left, right, edges.left - left, edges.right - right], 1).astype(np.float32)
    fraction = (np.arange(width, dtype=np.float32) + 0.5) / width
    left_zone = (1 - fraction / RAGGED_EDGE_ZONE).clip(0)
    right_zone = (1 - (1 - fraction) / RAGGED_EDGE_ZONE).clip(0)
    x = curves @ np.stack([1 - fraction, fraction, left_zone, right_zone]) - np.float32(0.5)
    rows = np.arange(edges.top, edges.top + edges.length, dtype=np.float32)
    y = np.repeat(rows[:, None], width, 1)
    return np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
