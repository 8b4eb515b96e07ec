"""Vertical alignment of the strips of a reassembled page, so that its text lines continue."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from distjig.core.arrays import Array, FloatArray, IntArray, PixelArray

MAX_SHIFT_FRACTION = 0.015  # of a strip's length, between adjacent strips
SHIFT_PENALTY = 0.1  # the correlation that the largest shift must gain over no shift


def estimate_strip_offsets(strips: Iterable[PixelArray]) -> IntArray:
    """Return the downward offset in pixels of each strip, with a median of about 0.

    `strips` are in order from left to right, each of shape (height, width, 3). The shift between
    neighbors maximizes the cross-correlation of their ink profiles, minus a quadratic penalty.
    """
    relative_shifts = [0]
    for (_, left_profile), (right_profile, _) in pairwise(map(_compute_ink_profiles, strips)):
        max_shift = max(1, int(MAX_SHIFT_FRACTION * len(right_profile)))
        shifts = np.arange(-max_shift, max_shift + 1)
        correlation = np.correlate(np.pad(left_profile, max_shift), right_profile)
        objective = correlation - SHIFT_PENALTY * (shifts / max_shift) ** 2
        relative_shifts.append(int(shifts[objective.argmax()]))
    offsets: IntArray = np.cumsum(relative_shifts)
    return offsets - int(np.median(offsets))


def _compute_ink_profiles(strip: PixelArray) -> list[FloatArray]:
    """Return the darkness of each pixel row, for the left and the right half of `strip`.

    Each profile has mean 0, and a norm close to 1 unless its half is nearly blank.
    """
    profiles = []
    for half in np.array_split(strip[..., 1], 2, axis=1):
        brightness = half.mean(1)
        ink = brightness.mean() - brightness
        profiles.append(ink / (np.linalg.norm(ink) + np.sqrt(len(ink))))
    return profiles


def shift_strips(page: Array, offsets: IntArray) -> Array:
    """Return `page` (height, width, channels) with each strip moved down by its offset in pixels.

    The page grows by edge padding, so that no strip is cropped.
    """
    strips = np.split(page, len(offsets), axis=1)
    top_padding = offsets - offsets.min()
    bottom_padding = offsets.max() - offsets
    return np.hstack(
        [
            np.pad(strip, [(top, bottom), (0, 0), (0, 0)], "edge")
            for strip, top, bottom in zip(strips, top_padding, bottom_padding, strict=True)
        ]
    )
