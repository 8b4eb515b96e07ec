"""The randomized degradations of training, each with a severity from 0 to 1."""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from distjig.core.arrays import IntArray, PixelArray
from distjig.core.geometry import cut_tiles, paste_tiles, rotate_pixels
from distjig.synthetic.effects import (
    apply_jpeg,
    compute_illumination,
    crop_pieces,
    draw_chips,
    round_to_uint8,
    sample_exposure_gains,
    sample_noise,
)

_JPEG_MCU_SIZE = 16  # pixels across a minimum coded unit with 4:2:0 subsampling
_WARP_PADDING = 4  # pixels


def erode_pieces(
    cells: PixelArray, height: int, width: int, jitter: float, rng: Generator
) -> PixelArray:
    """Crop a piece from each cell: from the center if `jitter` is 0, from anywhere if it is 1."""
    slack = np.array(cells.shape[1:3]) - (height, width)
    if not jitter:
        top, left = slack // 2
        return cells[:, top : top + height, left : left + width]
    fractions = 0.5 + jitter * rng.uniform(-0.5, 0.5, (len(cells), 2))
    top, left = (fractions * (slack + 1)).astype(int).T
    return crop_pieces(cells, top, left, height, width)


def apply_degradations(
    pieces: PixelArray, severities: Mapping[str, float], rng: Generator
) -> PixelArray:
    """Return `pieces` with each degradation that `severities` names.

    With a probability of 0.1, a degradation affects only a random subset of the pieces.
    """
    for name, degrade in _DEGRADATION_FUNCTIONS.items():
        if name in severities:
            degraded = degrade(pieces, severities[name], rng)
            if rng.random() < 0.1:
                is_unaffected = rng.random(len(pieces)) < rng.uniform(0.2, 0.8)
                degraded = np.where(is_unaffected[:, None, None, None], pieces, degraded)
            pieces = degraded
    return pieces


def get_jpeg_quality(severity: float) -> int:
    """Return the JPEG quality, from 98 down to 35, of `severity`."""
    return int(np.interp(severity, [0, 0.8, 1], [98, 70, 35]))


def _misalign_pieces(pieces: PixelArray, severity: float, rng: Generator) -> PixelArray:
    """Apply the residual similarity transform of a photographed and rectified tile."""
    _, height, width, _ = pieces.shape
    error = 0.1 + 0.7 * severity  # standard deviation, in pixels
    center = np.array([width, height]) / 2
    margins = (_WARP_PADDING, _WARP_PADDING)
    padded = np.pad(pieces, [(0, 0), margins, margins, (0, 0)], "edge")
    if rng.random() < 0.4:  # the table is visible from one pixel beyond the edge
        color = rng.integers(256, size=3)
        border = _WARP_PADDING - 1
        padded[:, :border] = padded[:, -border:] = color
        padded[:, :, :border] = padded[:, :, -border:] = color
    warped = []
    for piece in padded:
        angle, scale_error = rng.normal(0, error / center.max(), 2)
        linear = np.array([[1 + scale_error, -angle], [angle, 1 + scale_error]])
        shift = center + _WARP_PADDING - linear @ center + rng.normal(0, error, 2)
        matrix = np.c_[linear, shift].ravel().tolist()
        warped.append(
            Image.fromarray(piece).transform(
                (width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
            )
        )
    return np.array(warped)


def _chip_pieces(pieces: PixelArray, severity: float, rng: Generator) -> PixelArray:
    max_radius = 0.04 + 0.1 * severity
    radius_range = (0.3 * max_radius, max_radius)
    brightness = rng.integers(256) if rng.random() < 0.7 else 0
    color = tuple(int(level) for level in brightness * rng.uniform(0.75, 1, 3))
    chip_counts = rng.poisson(rng.uniform(0.5, 4), len(pieces))
    return np.stack(
        [
            draw_chips(piece, chip_count, radius_range, color, rng)
            for piece, chip_count in zip(pieces, chip_counts, strict=True)
        ]
    )


def _vary_exposure(pieces: PixelArray, severity: float, rng: Generator) -> PixelArray:
    piece_count, height, width, _ = pieces.shape
    gains = sample_exposure_gains(piece_count, 0.02 + 0.18 * severity, rng)
    if rng.random() < 0.3:  # white balance
        gains = gains * (1 + rng.normal(0, rng.uniform(0, 0.04), (piece_count, 1, 1, 3)))
    values = pieces * gains.astype(np.float32)
    if rng.random() < 0.35:
        slopes = rng.normal(0, rng.uniform(0, 0.03), (2, piece_count, 1, 1))
        illumination = compute_illumination(height, width, slopes, rng.uniform(0, 0.04))
        values *= illumination.astype(np.float32)
    return round_to_uint8(values)


def _blur_pieces(pieces: PixelArray, severity: float, rng: Generator) -> PixelArray:
    """Blur each piece alone, or into its neighbors on a sheet, as rescaling the sheet does."""
    blur = ImageFilter.GaussianBlur(0.3 + 0.9 * severity)
    sheet = _ShuffledSheet(pieces, rng.random() < 0.5, rng)
    return sheet.extract_pieces(np.asarray(Image.fromarray(sheet.pixels).filter(blur)))


def _add_noise(pieces: PixelArray, severity: float, rng: Generator) -> PixelArray:
    sigma = np.float32(np.exp(0.4 + 2.5 * severity))
    channel_count = 3 if rng.random() < 0.85 else 1
    return round_to_uint8(pieces + sigma * sample_noise((*pieces.shape[:3], channel_count), rng))


def _compress_pieces(pieces: PixelArray, severity: float, rng: Generator) -> PixelArray:
    """Apply JPEG compression to one shuffled sheet, or to each piece as its own file."""
    sheet = _ShuffledSheet(pieces, rng.random() < 0.3, rng)
    return sheet.extract_pieces(apply_jpeg(sheet.pixels, get_jpeg_quality(severity), rng))


# In the order of application.
_DEGRADATION_FUNCTIONS = {
    "chipped": _chip_pieces,
    "misaligned": _misalign_pieces,
    "uneven": _vary_exposure,
    "blurred": _blur_pieces,
    "noisy": _add_noise,
    "jpeg": _compress_pieces,
}


class _ShuffledSheet:
    """One image of shuffled and rotated pieces, so that a filter runs once for all of them.

    If `is_padded`, each piece starts at a JPEG block and has a margin that isolates it.
    """

    def __init__(self, pieces: PixelArray, is_padded: bool, rng: Generator) -> None:
        self._shape = pieces.shape
        piece_count, height, width, _ = pieces.shape
        rotation_step = 1 if height == width else 2
        rotation_indices: IntArray = rng.integers(4 // rotation_step, size=(piece_count,))
        self._quarter_turns = rotation_step * rotation_indices
        if rng.random() >= 0.6:
            self._quarter_turns[:] = 0
        col_count = int(piece_count**0.5)
        cell_count = -(-piece_count // col_count) * col_count
        # Repeated pieces complete the last row.
        self._order = np.resize(rng.permutation(piece_count), cell_count)
        cells = self._rotate_pieces(pieces, 1)[self._order]
        self._margin = _JPEG_MCU_SIZE if is_padded else 0
        if is_padded:
            margins = [
                (_JPEG_MCU_SIZE, -length % _JPEG_MCU_SIZE or _JPEG_MCU_SIZE)
                for length in (height, width)
            ]
            cells = np.pad(cells, [(0, 0), *margins, (0, 0)], "edge")
        self._cell_size = cells.shape[1:3]
        self.pixels = paste_tiles(cells.reshape(-1, col_count, *cells.shape[1:]))

    def extract_pieces(self, pixels: PixelArray) -> PixelArray:
        """Return the pieces of `pixels`, a filtered sheet, in their original order and rotation."""
        piece_count, height, width, _ = self._shape
        start = self._margin
        cells = cut_tiles(pixels, *self._cell_size)
        pieces = cells[:, :, start : start + height, start : start + width]
        pieces = pieces.reshape(-1, height, width, 3)[np.argsort(self._order[:piece_count])]
        return self._rotate_pieces(pieces, -1)

    def _rotate_pieces(self, pieces: PixelArray, sign: int) -> PixelArray:
        rotated = pieces.copy()
        for quarter_turns in set(self._quarter_turns) - {0}:
            is_selected = self._quarter_turns == quarter_turns
            rotated[is_selected] = rotate_pixels(pieces[is_selected], sign * quarter_turns)
        return rotated
