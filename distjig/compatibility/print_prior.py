"""Priors for printed pages and codes, whose sides are often blank: text lines and margins."""

from math import prod

import numpy as np

from distjig.compatibility.text_lines import compute_text_line_log_odds
from distjig.config.parameters import SCORING
from distjig.core.arrays import BoolArray, FloatArray, PixelArray
from distjig.inputs.piece_batches import extract_in_batches
from distjig.inputs.pieces import PieceSet

MIN_PIECES = 9
MAX_PIECES = 1024  # the prior is a dense table, whose size is quadratic in the piece count
MAX_PIXELS = 2**26  # of the whole bag
MIN_BACKGROUND_FRACTION = 0.6  # of the pixels of a printed page
# Differences from the background, in 8-bit levels of the green channel.
INK_THRESHOLD = 48
BACKGROUND_TOLERANCE = 12
MIN_MARGIN_PIXELS = 4


def compute_print_log_odds(
    pieces: PieceSet, rotation_step: int, is_drawn: bool
) -> FloatArray | None:
    """Return (side_count, side_count) prior log-odds, or None if no prior applies to the bag.

    `is_drawn` is whether the degradation classifier found drawn graphics or text.
    """
    if not MIN_PIECES <= pieces.count <= min(MAX_PIECES, MAX_PIXELS // prod(pieces.size)):
        return None
    if not is_drawn and not _has_uniform_background(pieces):
        return None
    is_ink = detect_ink(extract_in_batches(pieces, np.arange(pieces.count), _extract_green))
    log_odds = compute_text_line_log_odds(is_ink, rotation_step)
    # Between text lines, blank sides are too common to indicate a margin.
    if log_odds is None and is_drawn:
        return _compute_margin_log_odds(is_ink)
    return log_odds


def _has_uniform_background(pieces: PieceSet) -> bool:
    """Return whether most pixels of a few evenly spaced pieces have the background's level."""
    piece_indices = np.arange(0, pieces.count, pieces.count // MIN_PIECES)
    contrast = _compute_contrast(extract_in_batches(pieces, piece_indices, _extract_green))
    return bool((contrast < BACKGROUND_TOLERANCE).mean() >= MIN_BACKGROUND_FRACTION)


def _compute_margin_log_odds(is_ink: BoolArray) -> FloatArray | None:
    """Return a bonus for each inked side, if the blank sides suffice to form a whole margin.

    In an image with a blank margin, every inked side has a partner.
    """
    is_inked = find_inked_sides(is_ink)
    # A square image of n pieces has 4 × sqrt(n) border sides.
    if (~is_inked).sum() ** 2 < 16 * len(is_ink):
        return None
    inked_side_counts: FloatArray = np.add.outer(is_inked, is_inked, dtype=np.float32)
    return np.float32(SCORING.inked_side_bonus) * inked_side_counts


def detect_ink(pixels: PixelArray) -> BoolArray:
    """Return the (piece_count, height, width) ink mask of RGB or green-only `pixels`."""
    return _compute_contrast(pixels) > INK_THRESHOLD


def _extract_green(pixels: PixelArray) -> PixelArray:
    return pixels[..., 1:2]


def _compute_contrast(pixels: PixelArray) -> PixelArray:
    """Return each pixel's absolute difference from the mode of the green channel."""
    green = pixels[..., pixels.shape[-1] // 2]
    background = np.uint8(np.bincount(green[:, ::3, ::3].ravel()).argmax())
    contrast: PixelArray = np.maximum(green, background) - np.minimum(green, background)
    return contrast


def find_inked_sides(is_ink: BoolArray) -> BoolArray:
    """Return, with shape (side_count,), whether a side has ink within `MIN_MARGIN_PIXELS`."""
    strips = (
        is_ink[:, :MIN_MARGIN_PIXELS],
        is_ink[:, :, -MIN_MARGIN_PIXELS:],
        is_ink[:, -MIN_MARGIN_PIXELS:],
        is_ink[:, :, :MIN_MARGIN_PIXELS],
    )
    return np.column_stack([strip.any((1, 2)) for strip in strips]).ravel()
