"""A measure that is fitted to the bag itself, without labels.

A cut through the inside of a piece is a true seam. Canonical correlation analysis (Hotelling, 1936)
of the pixel lines on both sides of such cuts gives the projections that a seam preserves. The lines
are normalized first, so the measure is invariant to each piece's gain and offset.
"""

from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np

from distjig.compatibility.custom_embedding import EmbeddingMeasure
from distjig.core.arrays import FloatArray, PixelArray
from distjig.core.geometry import rotate_pixels

STRIP_DEPTH = 3  # lines of pixels on each side of a seam
COMPONENT_COUNT = 64
JPEG_BLOCK = 8  # pixels
MAX_CUT_SHORTFALL = 8  # if the block grid gives this many times too few cuts, any line is cut
# Cosines along the side that describe a line, at most, for luma and the two chroma channels.
MAX_FREQUENCIES = (96, 32, 32)
VARIANCE_FLOOR = 30.0  # in squared levels; it keeps the quantization noise of flat strips small
# The fraction of a strip's mean chroma that is kept. An offset of all channels does not change it.
CHROMA_MEAN_WEIGHT = 0.1
RIDGE = 1e-3  # added to the eigenvalues of the covariance of the normalized strips
# A component with the correlation r has the weight (|r| / (1 - r²)) ** WEIGHT_EXPONENT.
WEIGHT_EXPONENT = 0.6
_RGB_TO_YCC = np.array(
    [[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32
)


class EdgeProjection(NamedTuple):
    """The linear maps from the features of a strip to its key and its query.

    Both have shape (feature_count, COMPONENT_COUNT). A side's query is close to the key of its true
    neighbor, whose strip runs in the opposite direction.
    """

    key: FloatArray
    query: FloatArray


class AdaptedMeasure(EmbeddingMeasure):
    """The cosine similarity of canonical components, calibrated on a sample of the bag."""

    def _compute_vectors(self, pixels: PixelArray) -> FloatArray:
        vectors: FloatArray = self._function(pixels)  # unlike a user's, it is thread-safe
        return vectors


def extract_cut_strips(pixels: PixelArray, parity: int, cut_count: int) -> PixelArray:
    """Return the strips on both sides of evenly spaced cuts, parallel to the sides of `parity`.

    The result has shape (piece_count, cuts, 2, STRIP_DEPTH, length, 3), with the line at the cut
    first. There are at most `cut_count` cuts.
    """
    oriented = rotate_pixels(pixels, -parity)
    last_cut = oriented.shape[1] - STRIP_DEPTH
    # Cuts at multiples of 8 lines have the seams' phase on JPEG's block grid, and so their errors.
    cuts = np.arange(JPEG_BLOCK, last_cut + 1, JPEG_BLOCK)
    if MAX_CUT_SHORTFALL * len(cuts) < cut_count:
        cuts = np.arange(STRIP_DEPTH, last_cut + 1)
    cuts = cuts[:: ceil(len(cuts) / cut_count)]
    depth = np.arange(STRIP_DEPTH)
    lines = cuts[:, None, None] + np.stack([depth, -1 - depth])
    strips: PixelArray = oriented[:, lines]
    return strips


def fit_edge_projection(strip_pairs: PixelArray) -> EdgeProjection:
    """Fit the projections to true strip pairs of shape (pair_count, 2, STRIP_DEPTH, length, 3)."""
    first = compute_strip_features(strip_pairs[:, 0])
    second = compute_strip_features(strip_pairs[:, 1])
    # Reversing a strip negates its odd cosines. Averaging over both directions and both orders of a
    # pair makes the problem symmetric, so one eigendecomposition gives the maps of both sides.
    reversal_sign = _get_reversal_signs(strip_pairs.shape[3])
    has_equal_parity = reversal_sign[:, None] == reversal_sign
    scale = has_equal_parity / (2 * len(strip_pairs))
    covariance = (first.T @ first + second.T @ second) * scale
    cross_products = first.T @ second
    cross_covariance = (cross_products + cross_products.T) * scale

    variances, axes = np.linalg.eigh(covariance)
    whitening = axes / np.sqrt(variances.clip(0) + RIDGE)
    correlations, components = np.linalg.eigh(whitening.T @ cross_covariance @ whitening)
    kept = np.argsort(-np.abs(correlations), kind="stable")[:COMPONENT_COUNT]
    correlations = correlations[kept]
    weights = (np.abs(correlations) / (1 - correlations**2)) ** WEIGHT_EXPONENT
    key = whitening @ components[:, kept] * weights
    query = reversal_sign[:, None] * key * np.sign(correlations)
    padding = (0, 0), (0, COMPONENT_COUNT - len(kept))
    return EdgeProjection(*(np.pad(matrix, padding).astype(np.float32) for matrix in (key, query)))


def embed_sides(projections: tuple[EdgeProjection, ...], pixels: PixelArray) -> FloatArray:
    """Return the unit key and query of each side, shape (side_count, 2 * COMPONENT_COUNT).

    `projections` is indexed by the parity of the side.
    """
    vectors = np.empty((len(pixels), 4, 2, COMPONENT_COUNT), np.float32)
    for side in range(4):
        features = compute_strip_features(rotate_pixels(pixels, -side)[:, :STRIP_DEPTH])
        for role, matrix in enumerate(projections[side % 2]):
            vectors[:, side, role] = features @ matrix
    vectors /= np.linalg.norm(vectors, axis=3, keepdims=True) + 1e-9
    return vectors.reshape(4 * len(pixels), -1)


def compute_strip_features(strips: PixelArray) -> FloatArray:
    """Return the normalized cosine coefficients of (count, STRIP_DEPTH, length, 3) strips.

    The mean luma and most of the mean chroma are subtracted, and the rest is scaled to unit power.
    The result has shape (count, feature_count), in the order channel, line, frequency.
    """
    count, _, length, _ = strips.shape
    planes = (_RGB_TO_YCC @ strips.reshape(-1, 3).T).reshape(3, count, STRIP_DEPTH, length)
    means = planes.mean((2, 3), keepdims=True)
    means[1:] *= 1 - CHROMA_MEAN_WEIGHT
    planes -= means
    variance = np.einsum("cnij,cnij->n", planes, planes) / (3 * STRIP_DEPTH * length)
    coefficients = [
        (plane.reshape(-1, length) @ _build_cosine_basis(length, frequencies)).reshape(count, -1)
        for plane, frequencies in zip(planes, MAX_FREQUENCIES, strict=True)
    ]
    features: FloatArray = np.hstack(coefficients) / np.sqrt(variance + VARIANCE_FLOOR)[:, None]
    return features


@cache
def _build_cosine_basis(length: int, max_frequencies: int) -> FloatArray:
    """Return the first orthonormal DCT-II vectors, shape (length, frequency_count)."""
    frequency = np.arange(min(length, max_frequencies))
    basis = np.cos(np.pi * np.outer(np.arange(length) + 0.5, frequency) / length)
    normalized: FloatArray = (basis / np.linalg.norm(basis, axis=0)).astype(np.float32)
    return normalized


def _get_reversal_signs(length: int) -> FloatArray:
    """Return the factor, 1 or -1, by which reversing a strip changes each of its features."""
    frequencies = [np.tile(np.arange(min(length, count)), STRIP_DEPTH) for count in MAX_FREQUENCIES]
    return 1.0 - 2 * (np.concatenate(frequencies) % 2)
