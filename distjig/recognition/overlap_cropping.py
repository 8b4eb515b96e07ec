"""Cropping of overlapping pieces to their central regions, which abut."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil, prod

import numpy as np

from distjig.config.options import MIN_PIECE_SIZE
from distjig.core.arrays import IntArray, PixelArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.inputs.pieces import PieceSet


def crop_to_strides(pieces: PieceSet, strides: tuple[int, int]) -> PieceSet:
    """Return `pieces` with only the central (height, width) of `strides` pixels of each.

    The region is centered, so that it does not depend on a piece's rotation or mirroring. It is
    enlarged if it is below the minimum piece size.
    """
    height, width = (stride * ceil(MIN_PIECE_SIZE / stride) for stride in strides)
    # Square regions of oblong pieces would permit quarter turns, so they are stretched.
    if height == width and pieces.size[0] > pieces.size[1]:
        height += 1
    elif height == width and pieces.size[0] < pieces.size[1]:
        width += 1
    size = (height, width)
    batch_size = get_batch_size(12 * prod(pieces.size))  # interpolation works in float32
    take_pixels = partial(_take_centers, pieces.take_pixels, strides, size, batch_size)
    return replace(pieces, size=size, take_pixels=take_pixels)


def _take_centers(
    take_pixels: Callable[[IntArray], PixelArray],
    strides: tuple[int, int],
    size: tuple[int, int],
    batch_size: int,
    piece_indices: IntArray,
) -> PixelArray:
    """Return the central `strides` pixels of the pieces, with shape (piece_count, *size, 3)."""
    centers = np.empty((len(piece_indices), *size, 3), np.uint8)
    for positions in split_batches(np.arange(len(piece_indices)), batch_size):
        pixels = take_pixels(piece_indices[positions])
        for axis in range(2):
            pixels = _resample_center(pixels, axis + 1, strides[axis], size[axis])
        centers[positions] = pixels
    return centers


def _resample_center(pixels: PixelArray, axis: int, length: int, sample_count: int) -> PixelArray:
    """Return the central `length` pixels along `axis`, interpolated linearly to `sample_count`.

    With an odd overlap, the center starts at half a pixel, and each sample averages two pixels.
    """
    start = (pixels.shape[axis] - length) / 2
    positions = start + (np.arange(sample_count) + 0.5) * (length / sample_count) - 0.5
    positions = positions.clip(0, pixels.shape[axis] - 1)
    lower: PixelArray = pixels.take(np.floor(positions).astype(int), axis)
    weights = (positions % 1).astype(np.float32)
    if not weights.any():
        return lower
    upper = pixels.take(np.ceil(positions).astype(int), axis)
    weights = weights.reshape(-1, *[1] * (pixels.ndim - 1 - axis))
    resampled: PixelArray = np.rint(lower * (1 - weights) + upper * weights).astype(np.uint8)
    return resampled
