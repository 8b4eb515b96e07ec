"""Conversion of the foreground that no detected piece covers into unusable pieces."""

import cv2
import numpy as np

from distjig.core.arrays import BoolArray, FloatArray, PixelArray
from distjig.inputs.extraction import Detection

# Foreground within this fraction of a piece's shorter side from its outline is shadow or fringe.
OUTLINE_TOLERANCE = 0.15
# A region is dust if its area is below either limit.
MAX_DUST_SIDE = 0.2  # the side of a square, as a fraction of a piece's shorter side
MAX_DUST_AREA = 0.005  # fraction of a piece's area


def add_leftovers(
    pieces: list[Detection], image: PixelArray, foreground: BoolArray, size: tuple[int, int]
) -> list[Detection]:
    """Return `pieces`, then one unusable detection of `size` per uncovered foreground region.

    An image with neither pieces nor regions yields one detection without an outline.
    """
    outlines = [piece.outline for piece in pieces if piece.outline is not None]
    detections = list(pieces)
    for outline in _find_uncovered_regions(foreground, outlines, size):
        left, top = outline.min(0).astype(int)
        right, bottom = outline.max(0).astype(int) + 1
        pixels = _fit_to_canvas(image[top:bottom, left:right], size)
        detections.append(Detection(pixels, outline, is_usable=False))
    return detections or [Detection(_fit_to_canvas(image, size), None, is_usable=False)]


def _find_uncovered_regions(
    foreground: BoolArray, outlines: list[FloatArray], size: tuple[int, int]
) -> list[FloatArray]:
    """Return the convex hull of each foreground region outside `outlines`, clockwise.

    `size` is the height and width of a piece.
    """
    short_side = min(size)
    min_area = max((MAX_DUST_SIDE * short_side) ** 2, MAX_DUST_AREA * size[0] * size[1])
    covered = np.zeros(foreground.shape, np.uint8)
    for outline in outlines:
        cv2.fillPoly(covered, [np.rint(outline - 0.5).astype(np.int32)], 1)
    kernel_size = 2 * max(2, round(OUTLINE_TOLERANCE * short_side)) + 1
    kernel = np.ones((kernel_size, kernel_size), np.uint8)
    is_distant = foreground & (cv2.dilate(covered, kernel) == 0)
    if not is_distant.any():
        return []
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_distant.view(np.uint8))
    is_large = statistics[:, cv2.CC_STAT_AREA] >= min_area
    is_large[0] = False  # the background label
    # Dilation restores the part within the tolerance, and joins the components of one object.
    dilated = cv2.dilate(is_large[labels].view(np.uint8), kernel)
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(dilated)
    is_uncovered = foreground & (covered == 0)
    hulls = []
    for label in range(1, label_count):
        left, top, width, height = statistics[label, :4]
        window = np.s_[top : top + height, left : left + width]
        region = (labels[window] == label) & is_uncovered[window]
        hull = cv2.convexHull(cv2.findNonZero(region.view(np.uint8))).reshape(-1, 2)
        top_left_index = hull.sum(1).argmin()
        hulls.append(np.roll(hull, -top_left_index, 0) + np.array([left, top]) + 0.5)
    return hulls


def _fit_to_canvas(image: PixelArray, size: tuple[int, int]) -> PixelArray:
    """Center all of `image` on a white canvas of `size`, downscaled if it is larger."""
    scale = min(1, size[0] / image.shape[0], size[1] / image.shape[1])
    height, width = (max(1, round(length * scale)) for length in image.shape[:2])
    top = (size[0] - height) // 2
    left = (size[1] - width) // 2
    canvas = np.full((*size, 3), 255, np.uint8)
    canvas[top : top + height, left : left + width] = cv2.resize(
        image, (width, height), interpolation=cv2.INTER_AREA
    )
    return canvas
