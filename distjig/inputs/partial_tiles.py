"""Partial tiles: the smaller tiles of a source image's last row or column.

A partial tile is padded in its middle, so that in any rotation its four edges lie where those of a
full tile do. The inserted lines are removed from the output image.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from distjig.core.arrays import Array, BoolArray, IntArray, PixelArray
from distjig.inputs.bag import compute_intensity_mapping
from distjig.inputs.profile import InputProfile

MARKER_COLOR = (255, 0, 255)
MARKER_INSET = 8  # unmarked lines at each edge, in all but the smallest tiles


def find_full_tile_size(sizes: list[tuple[int, int]]) -> tuple[int, int] | None:
    """Return the size of a full tile, or None unless all other `sizes` are of partial tiles."""
    counts = Counter(sizes)
    common_sizes = [size for size, count in counts.items() if 2 * count >= max(counts.values())]
    full_height, full_width = max(common_sizes, key=lambda size: size[0] * size[1])
    heights = {height for height, width in counts if width == full_width and height < full_height}
    widths = {width for height, width in counts if height == full_height and width < full_width}
    partial_lengths = heights | widths
    if full_height == full_width:  # square tiles may be rotated by a quarter turn
        heights = partial_lengths
        widths = partial_lengths
    is_consistent = all(
        height in heights | {full_height} and width in widths | {full_width}
        for height, width in counts
    )
    # Source images yield few distinct partial lengths, and many tiles of each.
    has_few_lengths = 2 * len(partial_lengths) <= max(4, len(sizes) // 4)
    return (full_height, full_width) if is_consistent and has_few_lengths else None


def pad_partial_tile(tile: Array, size: tuple[int, ...]) -> Array:
    """Pad the leading axes of `tile` to `size`. Each half stays at its edge, mirrored inward."""
    for axis, full_length in enumerate(size):
        length = tile.shape[axis]
        if length < full_length:
            mirrored = np.pad(np.arange(length), (0, full_length), mode="symmetric")
            head_length = full_length - length // 2 - (full_length - length) // 2
            head = mirrored[:head_length]
            tail = length - 1 - mirrored[: full_length - head_length][::-1]
            tile = tile.take(np.append(head, tail), axis)
    return tile


def find_original_lines(length: int, full_length: int) -> BoolArray:
    """Return the mask of the lines that padding from `length` to `full_length` did not insert."""
    lines = np.arange(full_length)
    return (lines < length - length // 2) | (lines >= full_length - length // 2)


def mark_partial_tiles(
    tiles: Array, extents: IntArray, source: str, profile: InputProfile
) -> tuple[PixelArray | None, InputProfile]:
    """Return the pixels to match for padded `tiles`, and `profile` with their `extents`.

    `extents` has shape (tile_count, 2): the heights and widths before padding. The inserted lines
    get MARKER_COLOR, so that a partial edge matches only another one, even in a flat region.
    If no tile is partial, the result is (None, profile).
    """
    size = tiles.shape[1:3]
    partial_indices = np.flatnonzero((extents < size).any(1))
    if not len(partial_indices):
        return None, profile
    extents = np.minimum(extents, size)
    marked = compute_intensity_mapping(tiles, source).to_rgb(tiles).copy()
    for axis, full_length in enumerate(size):
        inset = min(MARKER_INSET, full_length // 3)
        for index in partial_indices:
            is_marked = ~find_original_lines(extents[index, axis], full_length)
            is_marked[:inset] = False
            is_marked[-inset:] = False
            np.moveaxis(marked[index], axis, 0)[is_marked] = MARKER_COLOR
    note = f"{len(partial_indices):,} tiles are partial, as in an image's last row or column."
    return marked, replace(profile, extents=extents).prepend_note(note)
