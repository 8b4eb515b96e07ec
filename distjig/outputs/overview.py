"""Arranging several images in one overview image."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from distjig.core.arrays import PixelArray

GAP_PIXELS = 12
TARGET_ASPECT_RATIO = 2.2  # width over height
SHELF_WIDTH_FACTOR = 1.15  # allows for the unused space at the end of each shelf


def pack_shelves(
    sizes: list[tuple[int, int]], gap: int
) -> tuple[list[tuple[int, int]], tuple[int, int]]:
    """Place boxes of `sizes` (width, height) in order, `gap` apart, by next-fit shelf packing.

    Return each box's top-left corner (x, y), and the (width, height) of their bounding box.
    """
    area = sum((width + gap) * (height + gap) for width, height in sizes)
    max_width = SHELF_WIDTH_FACTOR * np.sqrt(TARGET_ASPECT_RATIO * area)
    corners = []
    x = y = 0
    right = bottom = 1
    for width, height in sizes:
        if x and x + width > max_width:
            x = 0
            y = bottom + gap
        corners.append((x, y))
        right = max(right, x + width)
        bottom = max(bottom, y + height)
        x += width + gap
    return corners, (right, bottom)


def draw_overview(images: Iterable[PixelArray], reduction_factor: int) -> PixelArray:
    """Return the RGBA `images`, downscaled by `reduction_factor`, on a transparent background."""
    thumbnails = [Image.fromarray(image).reduce(reduction_factor) for image in images]
    corners, size = pack_shelves([thumbnail.size for thumbnail in thumbnails], GAP_PIXELS)
    overview = Image.new("RGBA", size)
    for thumbnail, corner in zip(thumbnails, corners, strict=True):
        overview.paste(thumbnail, corner)
    return np.asarray(overview)
