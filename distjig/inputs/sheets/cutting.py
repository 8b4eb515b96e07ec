"""Cutting one sheet along its grid.

The lines outside the grid are dropped as a margin, kept as an unshuffled border, or cut into a
row or column of partial tiles.
"""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, BoolArray, FloatArray, IntArray, PixelArray
from distjig.inputs.decoded_image import DecodedImage
from distjig.inputs.intensity import has_alpha
from distjig.inputs.partial_tiles import pad_partial_tile
from distjig.inputs.sheets.grid_detection import AxisCuts, Grid
from distjig.inputs.sheets.line_features import JPEG_BLOCK_SIZE
from distjig.inputs.sheets.sheet_info import UnshuffledBorder

MIN_MARGIN_BACKGROUND_FRACTION = 0.8  # a margin's other lines may be a caption, or blurred
MIN_SHUFFLED_Z_SCORE = 2.5  # of a remainder's sharpness at the seams, against other edges


class SheetTiles(NamedTuple):
    """The tiles of one sheet, in row-major order."""

    tiles: Array  # (tile_count, height, width, channels)
    cells: IntArray  # (tile_count, 2): row and column
    extents: IntArray  # (tile_count, 2): height and width before padding
    border: UnshuffledBorder | None


class _OuterLines(NamedTuple):
    """The numbers of lines of image content before and after the full tiles of one axis."""

    before: int
    after: int


def cut_sheet(sheet: DecodedImage, grid: Grid, keep_border: bool) -> SheetTiles:
    """Return the tiles of `sheet`, without margins, gutters and fully transparent cells.

    A remainder becomes partial tiles if it was shuffled, or if `keep_border` is false.
    """
    pixels = sheet.original_pixels
    outer_lines = _count_outer_lines(sheet, grid)
    partial_height, partial_width = _find_partial_size(sheet, grid, outer_lines, keep_border)
    rows, heights = _list_tile_lines(grid.vertical, partial_height)
    cols, widths = _list_tile_lines(grid.horizontal, partial_width)
    tiles = _take_lines(pixels, rows.ravel(), cols.ravel())
    tiles = tiles.reshape(*rows.shape, *cols.shape, -1).swapaxes(1, 2)
    is_visible = _find_visible_tiles(tiles)
    cells = np.argwhere(is_visible)
    extents = np.stack([heights[cells[:, 0]], widths[cells[:, 1]]], 1)
    border = None
    if keep_border and not (partial_height or partial_width) and np.any(outer_lines):
        border_rows, border_cols = (
            np.r_[:before, lines.ravel(), length - after : length]
            for lines, (before, after), length in zip(
                (rows, cols), outer_lines, sheet.size, strict=True
            )
        )
        image = _take_lines(pixels, border_rows, border_cols)
        border = UnshuffledBorder(image, outer_lines[0].before, outer_lines[1].before)
    return SheetTiles(tiles[is_visible], cells, extents, border)


def _find_partial_size(
    sheet: DecodedImage, grid: Grid, outer_lines: list[_OuterLines], keep_border: bool
) -> list[int]:
    """Return the height of the partial row and the width of the partial column; 0 for none."""
    remainders = [
        lines.after if lines.after < cuts.size else 0
        for cuts, lines in zip(grid.axes, outer_lines, strict=True)
    ]
    if not keep_border:
        return remainders
    if any(lines.before for lines in outer_lines):  # only a border can lie before the tiles
        return [0, 0]
    if any(remainders[axis] and _is_remainder_shuffled(sheet.rgb, grid, axis) for axis in (0, 1)):
        return remainders
    return [0, 0]


def _take_lines(image: Array, rows: IntArray, cols: IntArray) -> Array:
    """Return `image[rows][:, cols]`, without copying along an axis that is taken whole."""
    for axis, lines in enumerate((rows, cols)):
        if not np.array_equal(lines, np.arange(image.shape[axis])):
            image = image.take(lines, axis)
    return image


def _find_visible_tiles(tiles: Array) -> BoolArray:
    """Return the mask (rows, cols) of tiles that are not fully transparent, or else of all."""
    if has_alpha(tiles.shape[-1]):
        is_visible = np.asarray(tiles[..., -1].any((2, 3)))
        if is_visible.any():
            return is_visible
    return np.ones(tiles.shape[:2], bool)


def _list_tile_lines(cuts: AxisCuts, partial_length: int) -> tuple[IntArray, IntArray]:
    """Return the sheet's line indices for each tile, and each tile's length before padding.

    The shapes are (tile_count, cuts.size) and (tile_count,). A tile that is longer than
    `cuts.size` loses its middle line, so that both of its edges are kept.
    """
    size = cuts.size
    offsets = np.arange(size)
    lines = (
        np.where(offsets < size // 2, cuts.starts[:, None], cuts.stops[:, None] - size) + offsets
    )
    lengths = np.full(len(lines), size)
    if not partial_length:
        return lines, lengths
    partial_lines = cuts.stops[-1] + cuts.gutter + np.arange(partial_length)
    padded_lines = pad_partial_tile(partial_lines, (size,))
    return np.vstack([lines, padded_lines]), np.append(lengths, partial_length)


def _count_outer_lines(sheet: DecodedImage, grid: Grid) -> list[_OuterLines]:
    """Return the lines outside the full tiles that are not margin, for each axis.

    Plain lines only at the right and bottom are not margin, since many images have a white edge.
    """
    all_lines = []
    lines_without_margin = []
    has_leading_margin = False
    for cuts, logits in zip(grid.axes, sheet.grid_detector.line_logits, strict=True):
        is_background = logits.background[:-1] > 0
        before = is_background[: cuts.starts[0]]
        after = is_background[cuts.stops[-1] + cuts.gutter :]
        has_leading_margin |= len(before) > 0 and _is_margin(before)
        all_lines.append(_OuterLines(len(before), len(after)))
        lines_without_margin.append(_OuterLines(0, 0 if _is_margin(after) else cuts.remainder))
    return lines_without_margin if has_leading_margin else all_lines


def _is_margin(is_background: BoolArray) -> bool:
    return bool(is_background.sum() >= MIN_MARGIN_BACKGROUND_FRACTION * len(is_background) - 1)


def _is_remainder_shuffled(image: PixelArray, grid: Grid, axis: int) -> bool:
    """Return whether the remainder of `axis` is discontinuous at the seams of the other axis."""
    cuts = grid.axes[axis]
    cross_cuts = grid.axes[1 - axis]
    seams = cross_cuts.starts[1:]
    if not len(seams) or cross_cuts.gutter:
        return True
    lines = np.moveaxis(image, axis, 0)
    sharpness = _compute_edge_sharpness(lines[cuts.stops[-1] + cuts.gutter :])
    # JPEG blocks cause discontinuities too, so the control edges have the seams' block phases.
    is_control = np.isin(np.arange(len(sharpness)) % JPEG_BLOCK_SIZE, seams % JPEG_BLOCK_SIZE)
    is_control[seams] = False
    if is_control.sum() < len(seams) / 2:  # too few, so the last full tiles are the reference
        tile_sharpness = _compute_edge_sharpness(lines[cuts.starts[-1] : cuts.stops[-1]])
        return bool(sharpness[seams].mean() > tile_sharpness[seams].mean() / 2)
    standard_error = sharpness[is_control].std() / np.sqrt(len(seams))
    excess = sharpness[seams].mean() - sharpness[is_control].mean()
    return bool(excess > MIN_SHUFFLED_Z_SCORE * standard_error)


def _compute_edge_sharpness(strip: PixelArray) -> FloatArray:
    """Return the color step at each column edge of `strip`, minus the mean of its neighbors."""
    step = np.log1p(np.abs(np.diff(strip.astype(np.float32), axis=1)).sum(2)).mean(0)
    return np.pad(step[1:-1] - (step[:-2] + step[2:]) / 2, 2)
