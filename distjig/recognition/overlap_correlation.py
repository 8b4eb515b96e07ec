"""Cross-correlation of the strips along two sides, over all translations in a window.

Pixels are band-pass filtered, which removes vignetting, and divided by their local contrast, so
that faint texture counts as much as a bright object.
"""

from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, FloatArray, IntArray, PixelArray
from distjig.inputs.piece_batches import extract_in_batches
from distjig.inputs.pieces import PieceSet

# Standard deviations of Gaussian filters, in reduced pixels.
NOISE_SIGMA = 0.7
ILLUMINATION_SIGMA = 3.0
CONTRAST_SIGMA = 4.0
MIN_VARIANCE = 0.05  # in squared 8-bit levels; keeps uniform regions near zero
PIXELS_PER_BLOCK = 2**19  # of the correlations that are computed at once


class ShiftWindow(NamedTuple):
    """The translations to test, in pixels that were reduced by the factor `reduction`."""

    reduction: float
    min_overlap: int
    max_overlap: int
    max_offset: int  # along the side, in either direction

    def list_overlaps(self) -> IntArray:
        """Return the overlap of each row of a correlation map."""
        return np.arange(self.min_overlap, self.max_overlap + 1)

    def list_offsets(self) -> IntArray:
        """Return the offset of each column of a correlation map."""
        return np.arange(-self.max_offset, self.max_offset + 1)


def list_side_groups(size: tuple[int, int]) -> list[list[int]]:
    """Return the groups of side indices that have equal lengths, and may therefore meet."""
    return [[0, 1, 2, 3]] if size[0] == size[1] else [[0, 2], [1, 3]]


def list_group_sides(piece_indices: IntArray, side_indices: list[int]) -> IntArray:
    """Return the side id of each strip from `extract_strips`."""
    sides: IntArray = (4 * piece_indices[:, None] + side_indices).ravel()
    return sides


def extract_strips(
    pieces: PieceSet, piece_indices: IntArray, side_indices: list[int], window: ShiftWindow
) -> FloatArray:
    """Return the filtered strips of some sides, with shape (strip_count, max_overlap, length).

    Row 0 is the outermost line, and columns run clockwise around the piece.
    """
    extract = partial(_extract_batch_strips, side_indices=side_indices, window=window)
    strips = extract_in_batches(pieces, piece_indices, extract)
    return strips.reshape(-1, *strips.shape[2:])


def _extract_batch_strips(
    pixels: PixelArray, side_indices: list[int], window: ShiftWindow
) -> FloatArray:
    filtered = np.stack([_filter_piece(piece, window.reduction) for piece in pixels])
    strips = [np.rot90(filtered, side, (1, 2))[:, : window.max_overlap] for side in side_indices]
    return np.stack(strips, axis=1)


def _filter_piece(piece: PixelArray, reduction: float) -> FloatArray:
    """Return the reduced, band-pass filtered luminance of `piece` over its local contrast."""
    import cv2

    def blur_image(image: Array, sigma: float) -> Array:
        return cv2.GaussianBlur(image, (0, 0), sigma)

    height, width = (ceil(length / reduction) for length in piece.shape[:2])
    gray = cv2.cvtColor(np.ascontiguousarray(piece), cv2.COLOR_RGB2GRAY).astype(np.float32)
    reduced = cv2.resize(gray, (width, height), interpolation=cv2.INTER_AREA)
    detail = blur_image(reduced, NOISE_SIGMA) - blur_image(reduced, ILLUMINATION_SIGMA)
    filtered: FloatArray = detail / np.sqrt(blur_image(detail**2, CONTRAST_SIGMA) + MIN_VARIANCE)
    return filtered


def compute_correlations(strips: FloatArray, others: FloatArray, window: ShiftWindow) -> FloatArray:
    """Return the correlation of all pairs of strips, in standard deviations of unrelated strips.

    The shape is (len(strips), len(others), overlap_count, offset_count). A facing strip is rotated
    by a half turn, so the correlation is a convolution, whose row `i` is the overlap `i + 1`.
    """
    from scipy import fft

    _, depth, length = strips.shape
    overlaps = window.list_overlaps()
    # The padding keeps the circular convolution from wrapping into the window.
    shape = (
        fft.next_fast_len(2 * depth - window.min_overlap),
        fft.next_fast_len(length + window.max_offset, real=True),
    )
    columns = (length - 1 + window.list_offsets()) % shape[1]
    spectra = fft.rfft2(strips, shape)
    correlations = np.empty((len(strips), len(others), len(overlaps), len(columns)), np.float32)
    powers = np.abs(spectra).reshape(len(strips), -1) ** 2
    block_size = max(1, PIXELS_PER_BLOCK // (shape[0] * shape[1]))
    for start in range(0, len(others), block_size):
        block = slice(start, start + block_size)
        other_spectra = fft.rfft2(others[block], shape)
        # By Parseval's theorem, this is the variance that each shared pixel contributes.
        energy = powers @ np.abs(other_spectra).reshape(len(other_spectra), -1).T ** 2
        variance = 2 * energy / (shape[0] * shape[1] * (depth * length) ** 2)
        for index, spectrum in enumerate(spectra):
            rows = fft.ifft(spectrum * other_spectra, axis=1, overwrite_x=True)[:, overlaps - 1]
            sums = fft.irfft(rows, shape[1])[..., columns]
            deviation = np.sqrt(np.outer(variance[index], overlaps * length) + 1)
            correlations[index, block] = sums / deviation[..., None]
    return correlations
