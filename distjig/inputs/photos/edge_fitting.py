"""Subpixel refinement of a tile's corners from the color edges along its sides.

Each side is divided into sections, whose edges are located independently. A depth is a distance in
pixels along a side's inward normal.
"""

from typing import NamedTuple

import cv2
import numpy as np

from distjig.core.arrays import FloatArray
from distjig.inputs.photos.background import SegmentedPhoto
from distjig.inputs.photos.boxes import (
    UNIT_SQUARE,
    compute_inward_normals,
    compute_side_vectors,
    measure_box,
)

SECTIONS_PER_SIDE = 8
DEPTH_STEP = 0.5  # px
MAX_SHADOW_WIDTH = 0.1  # fraction of the tile size
MIN_SHADOW_BRIGHTNESS = 0.55  # fraction of the background's brightness
PERSPECTIVE_STD = 0.004  # of a corner from that of a rectangle, as a fraction of the tile size
EDGE_DEPTH_STD = 0.15  # px, for a strong edge
HALF_WEIGHT_STRENGTH = 10  # 8-bit levels; an edge this strong has half the weight
IRLS_ITERATIONS = 3
DAMPING = 1e-2
MAX_INDEPENDENT_RADIUS = 3  # px; in a wider search, the sections of a side vote for one depth


class EdgeProfiles(NamedTuple):
    """Color profiles across a box's sides. The last two have shape (4, sections, depth_count)."""

    depths: FloatArray  # (depth_count,)
    gradient: FloatArray  # the color change at each depth
    outer_residual: FloatArray  # the distance from background and shadow colors just outside it


def compute_channel_rms(colors: FloatArray) -> FloatArray:
    """Return the root mean square over the last axis of `colors` (height, width, 3)."""
    return np.sqrt(cv2.transform(colors * colors, np.full((1, 3), 1 / 3)))


def refine_corners(photo: SegmentedPhoto, box: FloatArray, aspect_ratio: float) -> FloatArray:
    """Return the quadrilateral near `box` that best fits the edges in `photo`.

    The fit is coarse to fine, by iteratively reweighted least squares with Cauchy weights. Where
    edges are faint, a prior favors a rectangle of `aspect_ratio` (longer to shorter side).
    """
    corners = box.astype(np.float64)
    size = measure_box(box).mean()
    prior_precision = (
        _compute_distortion_projector(box, aspect_ratio) / (PERSPECTIVE_STD * size) ** 2
    )
    # The search radius and the scale of the Cauchy loss, in pixels.
    schedule = (max(5, MAX_SHADOW_WIDTH * size), 1.5), (2.5, 0.7), (1.5, 0.4)
    for search_radius, loss_scale in schedule:
        depth, strength = _locate_edges(photo, corners, search_radius)
        jacobian = _compute_depth_jacobian(corners)
        weight = (strength**2 / (strength**2 + HALF_WEIGHT_STRENGTH**2)) / EDGE_DEPTH_STD**2
        residual = np.zeros(len(depth))
        for _ in range(IRLS_ITERATIONS):
            weighted_transpose = jacobian.T * weight / (1 + (residual / loss_scale) ** 2)
            normal_matrix = weighted_transpose @ jacobian + prior_precision + DAMPING * np.eye(8)
            target = weighted_transpose @ depth - prior_precision @ corners.ravel()
            displacement = np.linalg.solve(normal_matrix, target)
            residual = jacobian @ displacement - depth
        corners = corners + displacement.reshape(4, 2)
    return corners.astype(np.float32)


def _compute_distortion_projector(box: FloatArray, aspect_ratio: float) -> FloatArray:
    """Return the (8, 8) projection of flat corners that removes every similar rectangle.

    The rectangle has `aspect_ratio`, and is wide or tall as `box` is.
    """
    width, height = measure_box(box)
    rectangle = (UNIT_SQUARE - 0.5) * ((aspect_ratio, 1) if width > height else (1, aspect_ratio))
    x_translation = np.tile([1, 0], 4)
    y_translation = np.tile([0, 1], 4)
    rotation = (rectangle[:, ::-1] * (-1, 1)).ravel()
    similarity_basis = np.stack([x_translation, y_translation, rectangle.ravel(), rotation], 1)
    projector: FloatArray = np.eye(8) - similarity_basis @ np.linalg.pinv(similarity_basis)
    return projector


def _list_side_fractions(count: int) -> FloatArray:
    """Return `count` evenly spaced positions along a side that avoid its corners."""
    return 0.03 + 0.94 * (np.arange(count) + 0.5) / count


def _compute_depth_jacobian(corners: FloatArray) -> FloatArray:
    """Return the derivatives of each section's depth by the corners, shape (4 * sections, 8)."""
    jacobian = np.zeros((4, SECTIONS_PER_SIDE, 4, 2))
    fraction = _list_side_fractions(SECTIONS_PER_SIDE)[:, None]
    for side, normal in enumerate(compute_inward_normals(corners)):
        jacobian[side, :, side] = (1 - fraction) * normal
        jacobian[side, :, (side + 1) % 4] = fraction * normal
    return jacobian.reshape(-1, 8)


def sample_edge_profiles(
    photo: SegmentedPhoto, corners: FloatArray, search_radius: float
) -> EdgeProfiles:
    """Return each section's mean profile, to `search_radius` pixels on both sides of the box."""
    side_vectors = compute_side_vectors(corners)
    samples_per_section = max(2, int(np.hypot(*side_vectors[0]) / SECTIONS_PER_SIDE))
    max_step = round(search_radius / DEPTH_STEP) + 4  # four more for the finite differences
    depths = np.arange(-max_step, max_step + 1) * DEPTH_STEP
    fractions = _list_side_fractions(SECTIONS_PER_SIDE * samples_per_section)
    points = corners.T[..., None] + fractions * side_vectors.T[..., None]
    points = points[..., None] + depths * compute_inward_normals(corners).T[..., None, None]
    x, y = points.reshape(2, -1, len(depths)).astype(np.float32)
    contrast = cv2.remap(photo.contrast, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    # A shadow scales the background color, so its contrast is a negative multiple of that color.
    color = photo.background.color.astype(np.float32)
    shading = (contrast @ color / (color @ color)).clip(MIN_SHADOW_BRIGHTNESS - 1, 0)

    def average_sections(colors: FloatArray) -> FloatArray:
        rms = compute_channel_rms(colors).reshape(4, SECTIONS_PER_SIDE, samples_per_section, -1)
        return np.asarray(rms.mean(2))

    gradient = average_sections(contrast[:, 2:] - contrast[:, :-2])
    residual = average_sections(contrast - shading[..., None] * color)
    outer_indices = np.arange(-2, len(depths) - 4).clip(0)  # three steps outside `depths[1:-1]`
    return EdgeProfiles(depths[1:-1], gradient, residual[..., outer_indices])


def _locate_edges(
    photo: SegmentedPhoto, corners: FloatArray, search_radius: float
) -> tuple[FloatArray, FloatArray]:
    """Return the depth and the strength of each section's edge, both of shape (4 * sections,)."""
    depths, gradient, outer_residual = sample_edge_profiles(photo, corners, search_radius)
    # The tile's edge is sharper than a shadow's, and lies outside every edge in its content.
    sharpness = gradient[..., 3:-3] - (gradient[..., :-6] + gradient[..., 6:]) / 2
    max_outer_residual = np.maximum.accumulate(outer_residual, 2)[..., 3:-3]
    score = sharpness.clip(0) / (max_outer_residual + 4 * photo.background.noise_level + 4)
    if search_radius > MAX_INDEPENDENT_RADIUS:
        depth_count = score.shape[2]
        consensus = cv2.blur(np.sqrt(score).sum(1), (3, 1)).argmax(1)
        score *= np.abs(np.arange(depth_count) - consensus[:, None, None]) <= 0.15 * depth_count
    # The subpixel depth is the centroid of the gradient's peak above its surroundings.
    window = 3 + score.argmax(2)[..., None] + np.arange(-3, 4)
    peak = np.take_along_axis(gradient, window, 2)
    weights = (peak[..., 1:-1] - peak[..., [0, -1]].max(2, keepdims=True)).clip(1e-6)
    depth = (weights * depths[window[..., 1:-1]]).sum(2) / weights.sum(2)
    return depth.ravel(), weights.sum(2).ravel() / 2
