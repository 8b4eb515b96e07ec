"""Oblong tiles whose files have the transposed size, because they were rotated by a quarter turn.

The bag stores such a tile rotated clockwise by a further quarter turn, so that all have one shape.
"""

from dataclasses import dataclass, field

import numpy as np

from distjig.core.arrays import BoolArray
from distjig.inputs.profile import InputProfile


@dataclass(frozen=True, eq=False)
class SidewaysProfile(InputProfile):
    """The profile of oblong tiles that come in both orientations."""

    is_sideways: BoolArray = field(kw_only=True)  # (piece_count,)


def is_similar_size(shape: tuple[int, ...], tile_size: tuple[int, int]) -> bool:
    """Return whether the height and width in `shape` are within one pixel of `tile_size`."""
    return abs(shape[0] - tile_size[0]) <= 1 and abs(shape[1] - tile_size[1]) <= 1


def is_sideways_size(shape: tuple[int, ...], tile_size: tuple[int, int]) -> bool:
    """Return whether `shape` is similar to the transpose of `tile_size`, and not to itself."""
    return is_similar_size(shape, tile_size[::-1]) and not is_similar_size(shape, tile_size)


def mark_sideways_tiles(
    sizes: list[tuple[int, int]], tile_size: tuple[int, int], profile: InputProfile
) -> InputProfile:
    """Return `profile` with the sideways tiles among `sizes`, if all others have `tile_size`."""
    is_sideways = np.array([is_sideways_size(size, tile_size) for size in sizes])
    upright_count = sum(is_similar_size(size, tile_size) for size in sizes)
    if not is_sideways.any() or upright_count + is_sideways.sum() < len(sizes):
        return profile
    height, width = tile_size
    return SidewaysProfile(**vars(profile), is_sideways=is_sideways).prepend_note(
        f"{is_sideways.sum():,} of {len(sizes):,} tiles are {height} × {width} px, and were taken "
        f"for tiles of {width} × {height} px that are rotated by a quarter turn."
    )
