"""The conventions for sides, directions and rotations.

The sides of a piece are 0 (top), 1 (right), 2 (bottom) and 3 (left) in its stored orientation.
Side `s` of piece `p` has the id `4 * p + s`, and -1 means no side. Directions on the grid are
numbered in the same order. After `t` clockwise quarter turns, side `s` faces direction
`(s + t) % 4`.

Functions of `Integer` accept scalars and arrays, and kernels may call them.
"""

from typing import Any

import numpy as np

from distjig.core.arrays import Array, BoolArray, IntArray, PixelArray
from distjig.core.jitable import mark_jitable

# The offset of the adjacent cell in each direction.
ROW_STEP = (-1, 0, 1, 0)
COL_STEP = (0, 1, 0, -1)

Integer = Any  # an integer scalar or array


@mark_jitable
def get_piece(side: Integer) -> Integer:
    """Return the index of the piece that `side` belongs to, or -1 if `side` is -1."""
    return side >> 2


@mark_jitable
def get_side(piece: Integer, side_index: Integer) -> Integer:
    """Return the id of side `side_index` (modulo 4) of `piece`."""
    return 4 * piece + (side_index & 3)


@mark_jitable
def rotate_side(side: Integer, quarter_turns: int) -> Integer:
    """Return the side of the same piece that is `quarter_turns` clockwise from `side`."""
    return (side & ~3) | ((side + quarter_turns) & 3)


@mark_jitable
def get_direction(side: Integer, quarter_turns: Integer) -> Integer:
    """Return the direction that `side` faces after its piece is rotated by `quarter_turns`."""
    return (side + quarter_turns) & 3


@mark_jitable
def get_facing_side(piece: Integer, quarter_turns: Integer, direction: Integer) -> Integer:
    """Return the side of `piece` that faces `direction` after a rotation by `quarter_turns`."""
    return 4 * piece + ((direction - quarter_turns) & 3)


@mark_jitable
def get_facing_rotation(side: Integer, direction: Integer) -> Integer:
    """Return the clockwise quarter turns after which `side` faces `direction`."""
    return (direction - side) & 3


def repeat_per_side(values: Array) -> Array:
    """Expand `values` from shape (piece_count,) to (side_count,)."""
    return np.repeat(values, 4)


def reduce_per_piece(ufunc: np.ufunc, values: Array) -> Array:
    """Reduce `values` from shape (side_count,) to (piece_count,) with a binary `ufunc`."""
    pairs = ufunc(values[0::2], values[1::2])
    reduced: Array = ufunc(pairs[0::2], pairs[1::2])
    return reduced


def get_rotation_step(height: int, width: int, rotate: bool) -> int:
    """Return the quarter turns between a piece's allowed rotations.

    The step is 1 for square pieces, 2 for other rectangles, and 4 if `rotate` is false.
    """
    if not rotate:
        return 4
    return 1 if height == width else 2


def list_sides(piece_indices: IntArray) -> IntArray:
    """Return the four side ids of each piece, with shape (4 * len(piece_indices),)."""
    sides: IntArray = (4 * piece_indices[:, None] + np.arange(4)).ravel()
    return sides


def take_piece_sides(values: Array, piece_indices: IntArray) -> Array:
    """Return `values[list_sides(piece_indices)]`, where `values` has shape (side_count,)."""
    return values.reshape(-1, 4).take(piece_indices, 0).ravel()


def rotate_pixels(pixels: PixelArray, quarter_turns: int) -> PixelArray:
    """Return a view of `pixels` (..., height, width, channels), rotated clockwise."""
    return np.rot90(pixels, -quarter_turns, (-3, -2))


def cut_tiles(image: PixelArray, height: int, width: int) -> PixelArray:
    """Return the tiles of `image`, with shape (rows, cols, height, width, channels).

    The grid starts at the top left. Partial tiles at the right and the bottom are dropped.
    """
    rows = image.shape[0] // height
    cols = image.shape[1] // width
    cropped = image[: rows * height, : cols * width]
    return cropped.reshape(rows, height, cols, width, image.shape[2]).swapaxes(1, 2)


def paste_tiles(tiles: PixelArray) -> PixelArray:
    """Return the image of `tiles` (rows, cols, height, width, channels), inverting `cut_tiles`."""
    rows, cols, height, width, channels = tiles.shape
    return tiles.swapaxes(1, 2).reshape(rows * height, cols * width, channels)


def find_closed_loops(neighbor_side: IntArray) -> BoolArray:
    """Return whether each side starts a closed 2 × 2 loop of matches (Son et al., 2014).

    `neighbor_side` has shape (side_count,), with -1 for an unmatched side. One step crosses a seam
    and moves to the next side clockwise. A loop returns to its start after four steps, but not two.
    """
    # The appended sentinel makes index -1 map to -1, so a broken path stays broken.
    after_one_step = np.append(np.where(neighbor_side >= 0, rotate_side(neighbor_side, 1), -1), -1)
    after_two_steps = after_one_step[after_one_step]
    start = np.arange(len(neighbor_side))
    is_closed: BoolArray = after_two_steps[after_two_steps][:-1] == start
    is_closed &= after_two_steps[:-1] != start
    return is_closed


def find_loop_matches(neighbor_side: IntArray, is_strong: BoolArray) -> BoolArray:
    """Return whether each side's match is in a 2 × 2 loop of strong matches, at either seam end.

    `neighbor_side`, `is_strong` and the result have shape (side_count,).
    """
    starts_loop = find_closed_loops(np.where(is_strong, neighbor_side, -1))
    return (neighbor_side >= 0) & (starts_loop | starts_loop[neighbor_side])
