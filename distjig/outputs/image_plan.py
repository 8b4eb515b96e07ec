"""The plan of one output image, and the pasting of its pieces."""

from collections.abc import Callable
from math import ceil, prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distjig.core.arrays import Array, BoolArray, IntArray, view_as_items
from distjig.core.geometry import rotate_pixels
from distjig.core.grouping import split_by_label
from distjig.core.layout import Layout
from distjig.inputs.intensity import MAX_CHANNELS, has_alpha
from distjig.outputs.image_finish import ImageFinish, compute_cell_box


class ImagePlan(NamedTuple):
    """The pieces of one output image or band, with their cells and orientations."""

    name: str  # of the file
    pieces: IntArray  # ascending piece indices; the next four fields have the same shape
    row: IntArray
    col: IntArray
    quarter_turns: IntArray
    is_mirrored: BoolArray  # left to right, before the rotation
    shape: tuple[int, int]  # rows and columns of cells in the complete image
    has_holes: bool
    icc_profile: bytes | None
    finish: ImageFinish | None = None
    overlap: tuple[int, int] = (0, 0)  # pixels that adjacent pieces share, as (x, y)
    overlapped_rows: int = 0  # rows of cells below its own into which a piece extends
    band_rows: range | None = None  # the rows of cells that a band shows

    @classmethod
    def from_cells(
        cls,
        name: str,
        piece_indices: IntArray,
        row: IntArray,
        col: IntArray,
        quarter_turns: IntArray,
        icc_profile: bytes | None,
    ) -> ImagePlan:
        """Return the plan of an image that extends from cell (0, 0) to the last occupied cells."""
        shape = (int(row.max()) + 1, int(col.max()) + 1)
        return cls(
            name=name,
            pieces=piece_indices.astype(np.int32),
            row=row.astype(np.int32),
            col=col.astype(np.int32),
            quarter_turns=quarter_turns.astype(np.int8),
            is_mirrored=np.zeros(len(piece_indices), bool),
            shape=shape,
            has_holes=len(piece_indices) < prod(shape),
            icc_profile=icc_profile,
        )

    def take_pieces(self, positions: IntArray) -> ImagePlan:
        """Return the plan of the same image with only the pieces at the ascending `positions`."""
        return self._replace(
            pieces=self.pieces[positions],
            row=self.row[positions],
            col=self.col[positions],
            quarter_turns=self.quarter_turns[positions],
            is_mirrored=self.is_mirrored[positions],
        )

    def split_into_bands(self, max_rows: int) -> list[ImagePlan]:
        """Return plans for bands from top to bottom, which read about `max_rows` rows of cells.

        A band includes the pieces that extend into it from above. It shows at least as many rows
        as that adds, so that no piece is read more than twice.
        """
        row_count = self.shape[0]
        rows_per_band = max(1, self.overlapped_rows, max_rows - self.overlapped_rows)
        members_by_row = split_by_label(self.row, row_count)
        bands = []
        for top in range(0, row_count, rows_per_band):
            rows = range(top, min(top + rows_per_band, row_count))
            members = members_by_row[max(0, top - self.overlapped_rows) : rows.stop]
            band = self.take_pieces(np.sort(np.concatenate(members)))
            bands.append(band._replace(name=f"{self.name}-{top}", band_rows=rows, icc_profile=None))
        return bands

    def render_image(self, tiles: Array, convert: Callable[[Array], Array] = np.asarray) -> Array:
        """Return the image from `tiles`, which has shape (len(pieces), height, width, channels).

        Holes are 0. An image with holes gets an alpha channel, as in `add_alpha_channel`. `convert`
        is the function that produced `tiles` from the original pixels.
        """
        oriented_tiles = self.orient_tiles(tiles)
        image = self.paste_lines(oriented_tiles, self.compute_line_range(tiles.shape[1]))
        return self.finish.apply_to_image(image, convert) if self.finish else image

    def orient_tiles(self, tiles: Array) -> Array:
        """Return `tiles` mirrored and rotated, and with an alpha channel if the image has holes."""
        tiles = add_alpha_channel(tiles) if self.has_holes else np.ascontiguousarray(tiles)
        orientations = self.quarter_turns + 4 * self.is_mirrored
        if not orientations.any():
            return tiles
        oriented_tiles = np.empty_like(tiles)
        for orientation in np.unique(orientations).tolist():
            is_mirrored, quarter_turns = divmod(orientation, 4)
            mask = orientations == orientation
            items = view_as_items(tiles)[mask]
            if is_mirrored:
                items = items[:, :, ::-1]
            view_as_items(oriented_tiles)[mask] = rotate_pixels(items, quarter_turns)
        return oriented_tiles

    def compute_line_range(self, piece_height: int) -> range:
        """Return the lines of pixels of the complete image that this plan shows."""
        rows = self.band_rows or range(self.shape[0])
        stride = piece_height - self.overlap[1]
        last_lines = self.overlap[1] if rows.stop == self.shape[0] else 0
        return range(rows.start * stride, rows.stop * stride + last_lines)

    def paste_lines(self, oriented_tiles: Array, lines: range) -> Array:
        """Return `lines` of the image from the result of `orient_tiles`, without `finish`.

        A pixel that several pieces share is copied from one, never blended. Complete pieces are
        pasted first and their centers last, so the seams run along the middle of the overlaps.
        """
        _, height, width, channel_count = oriented_tiles.shape
        overlap_x, overlap_y = self.overlap
        stride_x = width - overlap_x
        stride_y = height - overlap_y
        image_shape = (len(lines), self.shape[1] * stride_x + overlap_x, channel_count)
        image = np.zeros(image_shape, oriented_tiles.dtype)
        # A view of shape (columns, lines, width, channels), in which the columns may overlap.
        columns = as_strided(
            image,
            (self.shape[1], len(lines), width, channel_count),
            (stride_x * image.strides[1], *image.strides),
        )
        first_row = int(self.row.min(initial=self.shape[0]))
        members_by_row = split_by_label(self.row - first_row)
        for y_span in _list_paste_spans(height, overlap_y):
            for x_span in _list_paste_spans(width, overlap_x):
                for row, members in enumerate(members_by_row, first_row):
                    top = row * stride_y - lines.start
                    start = max(top + y_span.start, 0)
                    stop = min(top + y_span.stop, len(lines))
                    if start < stop:
                        pixels = oriented_tiles[members, start - top : stop - top, x_span]
                        columns[self.col[members], start:stop, x_span] = pixels
        return image

    def compute_cell_box(self, piece_size: tuple[int, int]) -> list[int] | None:
        """Return [left, top, right, bottom] of the cells in pixels, or None if they fill the image.

        `piece_size` is (height, width). The cell of an overlapping piece is its center.
        """
        if self.finish:
            return compute_cell_box(self.finish, self.shape, piece_size)
        if not any(self.overlap):
            return None
        overlap_x, overlap_y = self.overlap
        left = overlap_x // 2
        top = overlap_y // 2
        right = left + self.shape[1] * (piece_size[1] - overlap_x)
        bottom = top + self.shape[0] * (piece_size[0] - overlap_y)
        return [left, top, right, bottom]


def _list_paste_spans(length: int, overlap: int) -> list[slice]:
    """Return the ranges of a piece to paste along one axis: all of it, and then its center."""
    if not overlap:
        return [slice(0, length)]
    return [slice(0, length), slice(overlap // 2, overlap // 2 + length - overlap)]


def get_image_name(puzzle: int, suffix: str = ".png") -> str:
    """Return the file name of the image of `puzzle`."""
    return f"puzzle-{puzzle:03d}{suffix}"


def plan_puzzle_images(
    layout: Layout, is_mirrored: BoolArray, piece_size: tuple[int, int], overlap: tuple[int, int]
) -> list[ImagePlan]:
    """Return the plan of each puzzle, without `finish` and ICC profile.

    `piece_size` is (height, width), and `overlap` is (x, y) along the axes of an unrotated piece.
    """
    plans = []
    for puzzle, members in enumerate(layout.list_members()):
        cells = layout.take_pieces(members)
        plan = ImagePlan.from_cells(
            get_image_name(puzzle), members, cells.row, cells.col, cells.quarter_turns, None
        )
        overlap_x, overlap_y = overlap
        if overlap_x != overlap_y and cells.quarter_turns[0] % 2:
            overlap_y, overlap_x = overlap
        plans.append(
            plan._replace(
                is_mirrored=is_mirrored[members],
                overlap=(overlap_x, overlap_y),
                overlapped_rows=ceil(overlap_y / (piece_size[0] - overlap_y)),
            )
        )
    return plans


def add_alpha_channel(tiles: Array) -> Array:
    """Return `tiles` (piece_count, height, width, channels), with opaque alpha if gray or RGB."""
    tiles = np.ascontiguousarray(tiles)
    channel_count = tiles.shape[3]
    if has_alpha(channel_count) or channel_count > MAX_CHANNELS:
        return tiles
    opaque = np.iinfo(tiles.dtype).max if tiles.dtype.kind in "iu" else 1
    with_alpha = np.full((*tiles.shape[:3], channel_count + 1), opaque, tiles.dtype)
    view_as_items(with_alpha[..., :channel_count])[:] = view_as_items(tiles)
    return with_alpha
