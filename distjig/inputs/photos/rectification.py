"""Perspective and illumination correction of photographed tiles, and inpainting of their chips."""

import cv2
import numpy as np

from distjig.core.arrays import FloatArray, PixelArray
from distjig.inputs.photos.background import Background
from distjig.inputs.photos.boxes import UNIT_SQUARE, measure_box

MIN_BACKGROUND_LEVEL = 8  # a darker background is mostly noise and black-level offset
GAIN_OFFSET = 2  # 8-bit levels added to both terms of the gain, to stabilize it
MAX_CHIP_DEPTH = 0.08  # fraction of the tile size
CHIP_SAMPLE_SIZE = 512  # tiles from which the chip color is estimated
COLOR_BIN_WIDTH = 12  # 8-bit levels
MIN_CHIP_COLOR_EXCESS = 0.004  # of its fraction near the edges over its fraction further inside
CHIP_COLOR_TOLERANCE = 14  # 8-bit levels


def rectify_tile(
    photo: PixelArray,
    background: Background,
    corners: FloatArray,
    size: tuple[int, int],
    reference_color: FloatArray,
) -> tuple[PixelArray, FloatArray]:
    """Return the tile at `corners` with the height and width `size`, and its corners in that order.

    Its brightness is scaled as if the background had `reference_color` everywhere.
    """
    height, width = size
    box_width, box_height = measure_box(corners)
    if height != width and (box_width > box_height) != (width > height):
        corners = np.roll(corners, -1, 0)
    tile_corners = (UNIT_SQUARE * (width, height) - 0.5).astype(np.float32)
    to_photo = cv2.getPerspectiveTransform(tile_corners, corners)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    tile = cv2.warpPerspective(photo, to_photo, (width, height), None, flags, cv2.BORDER_REPLICATE)

    points = cv2.perspectiveTransform(np.indices((width, height), np.float32).T.copy(), to_photo)
    x, y = np.moveaxis(2 * points / (np.array(photo.shape[1::-1]) - 1) - 1, 2, 0)
    # The gain is 1 on a black background, which does not measure the illumination.
    local_level = np.maximum(
        background.evaluate_illumination(x, y) * background.color.mean(), MIN_BACKGROUND_LEVEL
    )
    reference_level = max(reference_color.mean(), MIN_BACKGROUND_LEVEL)
    gain = (reference_level + GAIN_OFFSET) / (local_level + GAIN_OFFSET)
    return np.rint(tile * gain[..., None]).clip(0, 255).astype(np.uint8), corners


def inpaint_chips(tiles: PixelArray) -> PixelArray:
    """Return `tiles` (count, height, width, 3) with their chipped edges inpainted (Telea, 2004).

    A chip exposes the tile's material, whose color is common only near the edges. If there is no
    such color, `tiles` itself is returned.
    """
    max_depth = max(3, round(MAX_CHIP_DEPTH * min(tiles.shape[1:3])))
    chip_color = _estimate_chip_color(tiles[:: len(tiles) // CHIP_SAMPLE_SIZE + 1], max_depth)
    if chip_color is None:
        return tiles
    inpainted = tiles.copy()
    for tile in inpainted:
        mask = (np.abs(tile - chip_color).max(2) < CHIP_COLOR_TOLERANCE).astype(np.uint8)
        opened = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
        _, labels = cv2.connectedComponents(opened)
        edge_labels = np.concatenate([labels[:3], labels[-3:], labels[:, :3], labels[:, -3:]], None)
        # A component that reaches the interior is image content. Label 0 is the other colors.
        content_labels = np.append(labels[max_depth:-max_depth, max_depth:-max_depth], 0)
        chip_labels = np.setdiff1d(edge_labels, content_labels)
        if len(chip_labels):
            chip_mask = np.isin(labels, chip_labels).astype(np.uint8)
            dilated = cv2.dilate(chip_mask, np.ones((5, 5), np.uint8))
            tile[:] = cv2.inpaint(tile, dilated, 3, cv2.INPAINT_TELEA)
    return inpainted


def _estimate_chip_color(tiles: PixelArray, max_depth: int) -> FloatArray | None:
    """Return the color that is most overrepresented near the edges, compared with `max_depth`."""
    outer_colors = _take_ring_colors(tiles, max_depth // 4)
    outer_fraction = _compute_color_histogram(outer_colors)
    inner_fraction = _compute_color_histogram(_take_ring_colors(tiles, max_depth))
    difference = outer_fraction - inner_fraction
    excess = difference * difference.clip(0) / (outer_fraction + 1e-9)
    best_bin = np.unravel_index(excess.argmax(), excess.shape)
    if excess[best_bin] < MIN_CHIP_COLOR_EXCESS:
        return None
    is_in_window = ((outer_colors // COLOR_BIN_WIDTH - np.array(best_bin)) // 2 == 0).all(1)
    return np.asarray(np.median(outer_colors[is_in_window], 0), np.float32)


def _take_ring_colors(tiles: PixelArray, depth: int) -> PixelArray:
    """Return the pixels that lie `depth` lines from an edge of any tile, shape (count, 3)."""
    lines = tiles[:, depth], tiles[:, -1 - depth], tiles[:, :, depth], tiles[:, :, -1 - depth]
    return np.concatenate(lines, 1).reshape(-1, 3)


def _compute_color_histogram(colors: PixelArray) -> FloatArray:
    """Return the fraction of `colors` in each window of 2 × 2 × 2 RGB bins.

    The windows overlap, so that a color on a bin boundary counts in full.
    """
    bin_edges = np.arange(256 // COLOR_BIN_WIDTH + 2)
    counts, _ = np.histogramdd(colors // COLOR_BIN_WIDTH, [bin_edges] * 3)
    windows = np.lib.stride_tricks.sliding_window_view(counts / len(colors), (2, 2, 2))
    return np.asarray(windows.sum((3, 4, 5)))
