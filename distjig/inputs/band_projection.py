"""The linear projection of any number of spectral bands to three color channels."""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, FloatArray

# Orthonormal rows: luminance, red minus blue, and magenta minus green. These are the principal
# components of photographs (Ohta et al., 1980), whose statistics the seam model has learned.
_COLOR_AXES = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


class BandProjection(NamedTuple):
    """An affine map from bands to RGB of unbounded range."""

    means: FloatArray  # (band_count,), float32
    weights: FloatArray  # (3, band_count), float32

    def project_bands(self, values: Array) -> FloatArray:
        """Map `values` (..., band_count) to (..., 3). Non-finite values count as the mean."""
        with np.errstate(over="ignore", invalid="ignore"):
            centered = values.astype(np.float32, order="C")
            centered -= self.means
            centered[~np.isfinite(centered)] = 0
            # Unlike a BLAS product, this rounds the same way for every batch size.
            rgb: FloatArray = np.einsum("...b,cb->...c", centered, self.weights)
        return rgb


def fit_band_projection(pairs: FloatArray) -> BandProjection:
    """Return the projection on the first three principal components of the standardized bands.

    `pairs` has shape (2, pair_count, band_count): adjacent pixels, with NaN for missing values.
    The covariance is that between the pixels of a pair, and each band is weighted by its
    correlation between them, so that bands of white noise contribute nothing.
    """
    valid_counts = np.maximum((~np.isnan(pairs)).sum((0, 1)), 1)
    means = np.nansum(pairs, (0, 1), float) / valid_counts
    centered = np.nan_to_num(pairs - means, copy=False)
    variances = np.einsum("pib,pib->b", centered, centered) / valid_counts
    variances[variances == 0] = np.inf  # gives a constant band the gain 0
    covariance = centered[0].T @ centered[1]
    correlations = 2 * covariance.diagonal() / (valid_counts * variances)
    gains = np.abs(correlations) / np.sqrt(variances)
    covariance *= gains * gains[:, None]
    components = np.linalg.eigh(covariance + covariance.T).eigenvectors.T[::-1][:3]
    # The sign of an eigenvector is arbitrary. Bright bands should give a bright image.
    components = components * np.where(components.sum(1, keepdims=True) < 0, -1, 1)
    weights = _COLOR_AXES[: len(components)].T @ (components * gains)
    return BandProjection(means.astype(np.float32), weights.astype(np.float32))
