"""A model of a photograph's plain background: one color times a quadratic illumination field.

The field also gives the illumination and the exposure at the tiles.
"""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import BoolArray, FloatArray, PixelArray

BORDER_FRACTION = 0.04  # of the shorter side; this border is initially assumed to be background
MIN_PHOTO_SIZE = 24  # px
MAX_PROBE_SIZE = 400  # px; `has_plain_background` subsamples a larger image
MAX_FIT_SAMPLES = 2000  # pixels
FIT_ITERATIONS = 3
ILLUMINATION_RIDGE_WEIGHT = 3e-5  # per sample
MIN_NOISE_LEVEL = 0.5  # 8-bit levels
MAX_PLAIN_NOISE_LEVEL = 9.0  # 8-bit levels
MIN_PLAIN_INLIER_FRACTION = 0.7
OUTLIER_THRESHOLD = 3.5  # multiples of the noise level


class Background(NamedTuple):
    """A fitted background model."""

    color: FloatArray  # (3,) RGB
    illumination: FloatArray  # (6,) coefficients of 1, x, y, xy, x² and y²; the field is near 1
    noise_level: float  # the median of the pixels' RMS residuals, in 8-bit levels
    inlier_fraction: float  # of the pixels to which it was fitted

    def evaluate_illumination(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return the illumination at coordinates that run from -1 to 1 over the photograph."""
        constant, c_x, c_y, c_xy, c_xx, c_yy = self.illumination.tolist()
        field: FloatArray = constant + (c_x + c_xx * x + c_xy * y) * x + (c_y + c_yy * y) * y
        return field

    def render_image(self, height: int, width: int) -> FloatArray:
        """Return the modeled background, shape (height, width, 3)."""
        x = np.linspace(-1, 1, width, dtype=np.float32)
        y = np.linspace(-1, 1, height, dtype=np.float32)
        return self.evaluate_illumination(x, y[:, None])[..., None] * self.color


class SegmentedPhoto(NamedTuple):
    """A photograph separated into background and foreground."""

    background: Background
    contrast: FloatArray  # (height, width, 3): the photograph minus its background, in levels
    hulls: list[FloatArray]  # the convex hull of each foreground component, largest first
    foreground: BoolArray  # every pixel that differs from the background, including dust


def has_plain_background(photo: PixelArray) -> bool:
    """Return whether the background model fits the border of the RGB image `photo`."""
    if min(photo.shape[:2]) < MIN_PHOTO_SIZE:
        return False
    stride = max(photo.shape) // MAX_PROBE_SIZE + 1
    if min(photo.shape[:2]) > 8 * stride:
        photo = photo[::stride, ::stride]
    background = fit_background(photo, make_border_mask(*photo.shape[:2]))
    is_smooth = background.noise_level < MAX_PLAIN_NOISE_LEVEL
    return is_smooth and background.inlier_fraction > MIN_PLAIN_INLIER_FRACTION


def make_border_mask(height: int, width: int) -> BoolArray:
    """Return the mask of an image's outermost lines, shape (height, width)."""
    thickness = max(2, round(BORDER_FRACTION * min(height, width)))
    mask = np.ones((height, width), bool)
    mask[thickness:-thickness, thickness:-thickness] = False
    return mask


def fit_background(photo: PixelArray, mask: BoolArray) -> Background:
    """Fit the model to the pixels in `mask`, by alternating least squares on the inliers."""
    height, width = mask.shape
    indices = np.flatnonzero(mask)
    row, col = np.divmod(indices[:: len(indices) // MAX_FIT_SAMPLES + 1], width)
    sample_count = len(row)
    x = 2 * col / (width - 1) - 1
    y = 2 * row / (height - 1) - 1
    basis = np.stack([np.ones(sample_count), x, y, x * y, x * x, y * y])
    samples = np.ascontiguousarray(photo[row, col].T, np.float64)  # channels first, for speed
    median_index = sample_count // 2
    color = np.sort(samples)[:, median_index]
    illumination = np.eye(6)[0]
    # Illumination is nearly uniform, which determines the terms that the samples leave free.
    ridge = np.diag([0, 1, 1, 1, 1, 1]) * ILLUMINATION_RIDGE_WEIGHT * sample_count
    for iteration in range(FIT_ITERATIONS + 1):
        squared_error = ((color[:, None] * (illumination @ basis) - samples) ** 2).sum(0) / 3
        median_error = float(np.partition(squared_error, median_index)[median_index]) ** 0.5
        noise_level = max(median_error, MIN_NOISE_LEVEL)
        is_inlier = squared_error < (OUTLIER_THRESHOLD * noise_level) ** 2
        if iteration < FIT_ITERATIONS:
            color = np.maximum(samples @ is_inlier / is_inlier.sum(), 1)
            brightness = color @ samples / (color @ color)
            inlier_basis = basis * is_inlier
            normal_matrix = inlier_basis @ basis.T + ridge
            illumination = np.linalg.solve(normal_matrix, inlier_basis @ brightness)
    return Background(color.astype(np.float32), illumination, noise_level, float(is_inlier.mean()))
