"""The inputs of the seam network: overlapping, contrast-normalized windows along each side.

A line is a row or column of pixels parallel to the side; line 0 is the outermost.
"""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.kernels.jit import as_readonly, jit_helper, jit_kernel

STRIDE = 4  # pixels along the side between adjacent windows
WINDOW_LENGTH = 8  # pixels along the side in one window
RAW_LINE_COUNT = 8  # one JPEG block deep, so that the block grid is visible
LINE_COUNT = RAW_LINE_COUNT + 2  # plus the means of lines 8-15 and 16-31, for smooth gradients
CONTRAST_LINE_COUNT = 3  # the outermost lines, which dominate a window's contrast
INPUTS_PER_CHANNEL = LINE_COUNT * WINDOW_LENGTH
INPUT_SIZE = 3 * INPUTS_PER_CHANNEL + 8  # see `feature_names.SEAM_FEATURES`


class SideWindows(NamedTuple):
    """The windows of some sides. Each array has shape (window_count, side_count, channels)."""

    inputs: FloatArray  # `INPUT_SIZE` channels
    edge_color: FloatArray  # Y, Cb and Cr of the outermost line, and the constant 0
    contrast: FloatArray  # of the luma and of the chroma, and the constant 1


def count_windows(length: int) -> int:
    """Return the number of windows of a side of `length` pixels."""
    return -(-length // STRIDE)


def extract_side_windows(pieces: PixelArray, parity: int, sample_count: int) -> SideWindows:
    """Return the windows of the top and bottom (`parity` 0) or right and left (1) sides.

    `pieces` has shape (piece_count, height, width, 3). Each side is resampled to `sample_count`
    evenly spaced pixels, rounded up to a multiple of `STRIDE`.
    """
    piece_count, height, width, _ = pieces.shape
    length, depth = (height, width) if parity else (width, height)
    window_count = count_windows(sample_count)
    resampled_length = window_count * STRIDE
    # The sample positions are symmetric, because the facing side is read in the other direction.
    half = ((np.arange(resampled_length // 2) + 0.5) * length / resampled_length).astype(np.int64)
    padding = np.zeros((WINDOW_LENGTH - STRIDE) // 2, np.int64)
    positions = np.concatenate([padding, half, length - 1 - half[::-1], length - 1 - padding])
    lines = np.arange(min(depth, 4 * RAW_LINE_COUNT))[:, None]
    pixel_indices = positions * width + width - 1 - lines if parity else lines * width + positions
    # The opposite side is the same pixels of the piece rotated by 180 degrees.
    byte_offsets = 3 * np.stack([pixel_indices, height * width - 1 - pixel_indices])
    shape = (window_count, 2 * piece_count)
    windows = SideWindows(
        np.empty((*shape, INPUT_SIZE), np.float32),
        np.empty((*shape, 4), np.float32),
        np.empty((*shape, 3), np.float32),
    )
    flat_pieces = as_readonly(np.ascontiguousarray(pieces).reshape(piece_count, -1))
    strip = np.empty((3, LINE_COUNT, len(positions)), np.float32)
    _fill_windows(flat_pieces, byte_offsets.astype(np.uint64), strip, windows)
    return windows


@jit_kernel
def _fill_windows(
    pieces: PixelArray, byte_offsets: IntArray, strip: FloatArray, windows: SideWindows
) -> None:
    """Fill `windows` for two sides of each of the flattened `pieces`; `strip` is scratch space."""
    for side in range(2 * len(pieces)):
        _read_strip(pieces[side >> 1], byte_offsets[side & 1], strip)
        for window in range(len(windows.inputs)):
            _normalize_window(
                strip,
                window * STRIDE,
                windows.inputs[window, side],
                windows.edge_color[window, side],
                windows.contrast[window, side],
            )


@jit_helper
def _read_strip(piece: PixelArray, byte_offsets: IntArray, strip: FloatArray) -> None:
    """Fill `strip`, shape (3, LINE_COUNT, position_count), with one side's zero-centered YCbCr.

    Indices are unsigned, so that Numba emits no check for negative ones.
    """
    depth = len(byte_offsets)
    for line in range(LINE_COUNT):
        start = line if line < RAW_LINE_COUNT else RAW_LINE_COUNT * (line - RAW_LINE_COUNT + 1)
        stop = min(line + 1 if line < RAW_LINE_COUNT else 2 * start, depth)
        start = min(start, depth - 1)
        scale = np.float32(1 / (stop - start))
        for position in range(byte_offsets.shape[1]):
            red = 0
            green = 0
            blue = 0
            for pixel_line in range(start, stop):
                offset = byte_offsets[pixel_line, position]
                red += piece[offset]
                green += piece[offset + np.uint64(1)]
                blue += piece[offset + np.uint64(2)]
            # The coefficients are those of ITU-R BT.601.
            luma = np.float32(299 * red + 587 * green + 114 * blue) * np.float32(0.001)
            strip[0, line, position] = luma * scale - np.float32(128)
            strip[1, line, position] = (np.float32(blue) - luma) * scale * np.float32(0.564)
            strip[2, line, position] = (np.float32(red) - luma) * scale * np.float32(0.713)


@jit_helper
def _normalize_window(
    strip: FloatArray, start: int, inputs: FloatArray, edge_color: FloatArray, contrast: FloatArray
) -> None:
    """Fill the three outputs for the window of `strip` that begins at position `start`."""
    luma_energy = np.float32(0)
    chroma_energy = np.float32(0)
    center_start = start + (WINDOW_LENGTH - STRIDE) // 2
    for channel in range(3):
        mean = np.float32(0)
        for position in range(STRIDE):
            mean += strip[channel, 0, center_start + position] * np.float32(1 / STRIDE)
        edge_color[channel] = mean
        for line in range(LINE_COUNT):
            energy = np.float32(0)
            for position in range(WINDOW_LENGTH):
                value = strip[channel, line, np.uint64(start + position)] - mean
                inputs[channel * INPUTS_PER_CHANNEL + line * WINDOW_LENGTH + position] = value
                energy += value * value
            energy *= np.float32(
                1 / (CONTRAST_LINE_COUNT * WINDOW_LENGTH) if line < CONTRAST_LINE_COUNT else 0.001
            )
            if channel:
                chroma_energy += energy * np.float32(0.5)
            else:
                luma_energy += energy
    # The floors account for the quantization noise of 8-bit pixels.
    contrast[0] = np.sqrt(luma_energy + np.float32(0.2))
    contrast[1] = np.sqrt(chroma_energy + np.float32(0.1))
    contrast[2] = 1
    edge_color[3] = 0
    luma_scale = np.float32(1) / contrast[0]
    chroma_scale = np.float32(1) / contrast[1]
    for index in range(INPUTS_PER_CHANNEL):
        inputs[index] *= luma_scale
    for index in range(INPUTS_PER_CHANNEL, 3 * INPUTS_PER_CHANNEL):
        inputs[index] *= chroma_scale
    summary_start = 3 * INPUTS_PER_CHANNEL
    for channel in range(3):
        inputs[summary_start + channel] = edge_color[channel] * np.float32(1 / 64)
    inputs[summary_start + 3] = np.log(contrast[0]) - np.float32(1)
    inputs[summary_start + 4] = np.log(contrast[1])
    inputs[summary_start + 5] = luma_scale
    inputs[summary_start + 6] = chroma_scale
    inputs[summary_start + 7] = 1
