"""Segmentation of a photograph into tiles, each given by its four corners as in `boxes`.

`tile_sides` is the expected shorter and longer side of a tile, in pixels.
"""

import cv2
import numpy as np

from distjig.config.options import MIN_PIECE_SIZE
from distjig.core.arrays import FloatArray, PixelArray
from distjig.inputs.photos.background import SegmentedPhoto, fit_background, make_border_mask
from distjig.inputs.photos.boxes import UNIT_SQUARE, fit_bounding_box, measure_box
from distjig.inputs.photos.edge_fitting import (
    compute_channel_rms,
    refine_corners,
    sample_edge_profiles,
)

MIN_TILE_SIZE = 2 * MIN_PIECE_SIZE
MIN_COMPONENT_AREA = 0.002  # fraction of the photograph; a smaller component is dust
MIN_RECTANGLE_FILL = 0.9  # fraction of its bounding box that a rectangular hull fills
MAX_MERGE_GROWTH = 1.1  # ratio by which merged components may exceed a tile, or their prior size
TILE_SCALE_TOLERANCE = 1.35  # ratio by which a tile may differ from `tile_sides`
MIN_VISIBLE_FRACTION = 0.3  # of a tile's side, if the rest has the background's color
MIN_COMPLETE_ASPECT = 0.94  # fraction of the expected aspect ratio; a narrower box is extended
ROW_SCALE_TOLERANCE = 1.15  # ratio by which touching tiles in a row may differ from `tile_sides`
ROW_ASPECT_TOLERANCE = 0.03  # relative error of that row's aspect ratio
MIN_ROW_FILL = 0.93  # fraction of that row's bounding box that its convex hull must fill


def segment_photo(photo: PixelArray) -> SegmentedPhoto:
    """Separate the RGB image `photo` into its plain background and its foreground components."""
    height, width = photo.shape[:2]
    border_mask = make_border_mask(height, width)
    background_mask = border_mask
    for _ in range(2):  # the second pass fits all of the background that the first has found
        background = fit_background(photo, background_mask)
        contrast = photo.astype(np.float32)
        contrast -= background.render_image(height, width).astype(np.float32)
        threshold = 2 * background.noise_level + 3
        mask = (compute_channel_rms(cv2.blur(contrast, (3, 3))) > threshold).astype(np.uint8)
        opened = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
        contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        hulls = [
            hull
            for hull in map(cv2.convexHull, contours)
            if cv2.contourArea(hull) > MIN_COMPONENT_AREA * opened.size
        ]
        hull_mask = np.zeros((height, width), np.uint8)
        for hull in hulls:
            cv2.fillConvexPoly(hull_mask, hull, 1)
        background_mask = (cv2.dilate(hull_mask, np.ones((9, 9), np.uint8)) == 0) | border_mask
    hulls.sort(key=cv2.contourArea, reverse=True)
    polygons = [hull[:, 0].astype(np.float32) for hull in hulls]
    return SegmentedPhoto(background, contrast, polygons, opened > 0)


def find_rectangular_blobs(photo: SegmentedPhoto) -> list[FloatArray]:
    """Return the boxes of the rectangular components that have over half the median area."""
    if not photo.hulls:
        return []
    areas = np.array([cv2.contourArea(hull) for hull in photo.hulls])
    # The area-weighted median is robust both to specks and to a cluster of touching tiles.
    median_area = np.quantile(areas, 0.5, weights=areas, method="inverted_cdf")
    boxes = []
    for hull, area in zip(photo.hulls, areas, strict=True):
        box = fit_bounding_box(hull)
        sides = measure_box(box)
        is_large = 2 * area > median_area and sides.min() >= MIN_TILE_SIZE
        if is_large and area > MIN_RECTANGLE_FILL * sides.prod():
            boxes.append(box)
    return boxes


def find_tiles(photo: SegmentedPhoto, tile_sides: FloatArray) -> list[FloatArray]:
    """Return the subpixel corners of each tile of about `tile_sides`, in reading order."""
    short_side, long_side = tile_sides
    tiles = []
    for points in _merge_hulls(photo.hulls, tile_sides):
        box = fit_bounding_box(points)
        scales = np.sort(measure_box(box)) / tile_sides
        has_tile_scale = 1 / TILE_SCALE_TOLERANCE < scales.max() < TILE_SCALE_TOLERANCE
        if has_tile_scale and scales.min() > MIN_VISIBLE_FRACTION:
            full_box = _extend_narrow_box(photo, box, tile_sides)
            tiles.append(refine_corners(photo, full_box, long_side / short_side))
        elif cv2.contourArea(cv2.convexHull(points)) > MIN_ROW_FILL * measure_box(box).prod():
            tiles += _split_row(photo, box, tile_sides)
    return sorted(tiles, key=lambda tile: (tile[:, 1].mean() // long_side, tile[:, 0].mean()))


def _merge_hulls(hulls: list[FloatArray], tile_sides: FloatArray) -> list[FloatArray]:
    """Greedily merge the points of hulls that together fit in one tile.

    A tile that partly has the background's color is segmented as several components.
    """
    clusters: list[FloatArray] = []
    for hull in hulls:
        for index, cluster in enumerate(clusters):
            merged = np.vstack([cluster, hull])
            max_sides = MAX_MERGE_GROWTH * np.maximum(tile_sides, _measure_sorted_sides(cluster))
            if (_measure_sorted_sides(merged) <= max_sides).all():
                clusters[index] = merged
                break
        else:
            clusters.append(hull)
    return clusters


def _measure_sorted_sides(points: FloatArray) -> FloatArray:
    return np.sort(measure_box(fit_bounding_box(points)))


def _split_row(photo: SegmentedPhoto, box: FloatArray, tile_sides: FloatArray) -> list[FloatArray]:
    """Return the corners of the tiles in `box`, if it is one aligned row of touching tiles."""
    short_side, long_side = np.sort(measure_box(box))
    if short_side < MIN_TILE_SIZE:
        return []
    corners = refine_corners(photo, box, long_side / short_side)
    row_size = measure_box(corners)
    layouts = set()  # the axis of the row, and its tile count
    for tile_size in (tile_sides, tile_sides[::-1]):
        for axis in (0, 1):
            scale = row_size[1 - axis] / tile_size[1 - axis]
            count = float(row_size[axis] / (scale * tile_size[axis]))
            is_integer = abs(count - round(count)) < ROW_ASPECT_TOLERANCE * min(count, 4)
            if count > 1.5 and is_integer and 1 / ROW_SCALE_TOLERANCE < scale < ROW_SCALE_TOLERANCE:
                layouts.add((axis, round(count)))
    if len(layouts) != 1:
        return []
    ((axis, tile_count),) = layouts
    step = np.eye(2, dtype=np.float32)[axis]
    transform = cv2.getPerspectiveTransform(UNIT_SQUARE * (1 + (tile_count - 1) * step), corners)
    cells = np.stack([UNIT_SQUARE + index * step for index in range(tile_count)])
    return list(cv2.perspectiveTransform(cells, transform))


def _extend_narrow_box(
    photo: SegmentedPhoto, box: FloatArray, tile_sides: FloatArray
) -> FloatArray:
    """Return `box` with the aspect ratio of `tile_sides`, by moving its fainter side outward.

    A box is too narrow if a part of its tile has the background's color.
    """
    size = measure_box(box)
    expected_size = tile_sides if size[0] <= size[1] else tile_sides[::-1]
    scales = size / expected_size
    if scales.min() > MIN_COMPLETE_ASPECT * scales.max():
        return box
    side = 3 if scales[0] < scales[1] else 0  # left or top
    opposite_side = (side + 2) % 4
    strengths = sample_edge_profiles(photo, box, search_radius=4).gradient.max(2).sum(1)
    faint_side = side if strengths[side] < strengths[opposite_side] else opposite_side
    outward = box[faint_side] - box[faint_side - 1]
    extended = box.copy()
    extended[[faint_side, (faint_side + 1) % 4]] += outward * (scales.max() / scales.min() - 1)
    return extended
