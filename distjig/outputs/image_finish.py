"""Post-processing of a rendered puzzle: cropping padding, restoring a border, aligning strips."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, BoolArray, IntArray
from distjig.core.geometry import rotate_pixels
from distjig.core.layout import Layout
from distjig.inputs.bag import Bag
from distjig.inputs.partial_tiles import find_original_lines
from distjig.outputs.strip_alignment import estimate_strip_offsets, shift_strips


class ImageFinish(NamedTuple):
    """The post-processing of one rendered puzzle. Fields that are None have no effect."""

    # Masks of the pixel rows and columns that are not padding of partial tiles.
    line_masks: tuple[BoolArray, BoolArray] | None = None
    # The sheet with its unshuffled border, in original pixels, into which the puzzle is pasted.
    border_image: Array | None = None
    # The (top, left) of the puzzle in `border_image`, in pixels.
    paste_offset: tuple[int, int] = (0, 0)
    # The downward shift in pixels of each column of cells, for shredder strips.
    strip_offsets: IntArray | None = None

    def apply_to_image(self, image: Array, convert: Callable[[Array], Array]) -> Array:
        """Return the post-processed `image`. `convert` maps original pixels to its format."""
        if self.line_masks is not None:
            row_mask, column_mask = self.line_masks
            image = image[row_mask][:, column_mask]
        if self.strip_offsets is not None:
            return shift_strips(image, self.strip_offsets)
        if self.border_image is None:
            return image
        bordered: Array = convert(self.border_image[None])[0].copy()
        top, left = self.paste_offset
        bordered[top : top + image.shape[0], left : left + image.shape[1]] = image
        return bordered


def compute_cell_box(
    finish: ImageFinish, grid_shape: tuple[int, int], piece_size: tuple[int, int]
) -> list[int]:
    """Return [left, top, right, bottom] of the uncropped cells, in pixels of the final image.

    `grid_shape` is (rows, columns) of cells, and `piece_size` is (height, width).
    """
    row_count, column_count = grid_shape
    height, width = piece_size
    top, left = finish.paste_offset
    if finish.line_masks is not None:
        row_mask, column_mask = finish.line_masks
        top = int(row_mask[:height].sum()) - height
        left = int(column_mask[:width].sum()) - width
    return [left, top, left + column_count * width, top + row_count * height]


def plan_image_finish(bag: Bag, layout: Layout, piece_indices: IntArray) -> ImageFinish | None:
    """Return the post-processing of the puzzle made of `piece_indices`, or None if it has none."""
    border = bag.profile.sheets.border if bag.profile.sheets else None
    if border and is_border_filled(bag, layout):
        return ImageFinish(border_image=border.image, paste_offset=(border.top, border.left))
    puzzle = layout.take_pieces(piece_indices)
    if bag.profile.are_shreds and not puzzle.row.any():
        left_to_right = piece_indices[np.argsort(puzzle.col)]
        strip_offsets = np.zeros(puzzle.col.max() + 1, int)
        strip_offsets[layout.col[left_to_right]] = estimate_strip_offsets(
            rotate_pixels(bag.pixels[piece], layout.quarter_turns[piece]) for piece in left_to_right
        )
        return ImageFinish(strip_offsets=strip_offsets)
    if bag.profile.extents is None:
        return None
    extents = bag.profile.extents[piece_indices]
    is_sideways = puzzle.quarter_turns[:, None] % 2 == 1
    heights, widths = np.where(is_sideways, extents[:, ::-1], extents).T
    row_mask = _compute_line_mask(puzzle.row, heights, bag.height)
    column_mask = _compute_line_mask(puzzle.col, widths, bag.width)
    return ImageFinish(line_masks=(row_mask, column_mask))


def _compute_line_mask(cell_indices: IntArray, lengths: IntArray, full_length: int) -> BoolArray:
    """Return which lines of pixels to keep along one axis, from each piece's cell and length.

    A row or column of cells keeps the length of its longest tile, so that no tile loses a pixel.
    """
    max_lengths = np.zeros(cell_indices.max() + 1, int)
    np.maximum.at(max_lengths, cell_indices, lengths)
    return np.concatenate(
        [find_original_lines(length or full_length, full_length) for length in max_lengths]
    )


def is_border_filled(bag: Bag, layout: Layout) -> bool:
    """Return whether all pieces form one puzzle with the shape of their sheet."""
    return not layout.puzzle.any() and tuple(layout.compute_shapes()[0]) == bag.profile.sheet_shape
