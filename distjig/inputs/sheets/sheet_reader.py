"""The reader of shuffled sheets: images that consist of a grid of tiles."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from distjig.config.options import MIN_PIECE_SIZE
from distjig.core.arrays import Array, IntArray, PixelArray
from distjig.core.errors import InputError
from distjig.inputs.bag import Bag, compute_intensity_mapping
from distjig.inputs.decoded_image import DecodedImage
from distjig.inputs.decoding import decode_image, get_icc_profile
from distjig.inputs.partial_tiles import mark_partial_tiles
from distjig.inputs.pixel_source import convert_to_common_format
from distjig.inputs.profile import DEFAULT_PROFILE, InputProfile
from distjig.inputs.sheets.cutting import SheetTiles, cut_sheet
from distjig.inputs.sheets.grid_detection import Grid, Size
from distjig.inputs.sheets.sheet_info import EACH_OPTION_HINT, SheetInfo

MAX_ALTERNATIVE_GRIDS = 2
MAX_PIXELS_FOR_ALTERNATIVES = 2**24  # a larger sheet is cut along its most probable grid only
MIN_BLURRED_STEP_RATIO = 1.6  # to the median step between a tile's lines
MAX_BLURRED_LINES = 3
BLUR_SAMPLE_SIZE = 256  # tiles


class _CutSheet(NamedTuple):
    """What is kept of a sheet after cutting, so that the full image can be freed."""

    name: str
    icc_profile: bytes | None
    content: SheetTiles


def wrap_in_memory_image(image: Array | Image.Image) -> DecodedImage:
    """Return a Pillow image or an array (height, width[, channels]) as a `DecodedImage`."""
    if isinstance(image, Image.Image):
        return DecodedImage("the image", decode_image(image, "the image"), get_icc_profile(image))
    native_dtype = image.dtype.newbyteorder("=")
    return DecodedImage("the array", np.atleast_3d(image).astype(native_dtype, copy=False))


def read_sheet(
    sheet: DecodedImage,
    source: str,
    size: Size | None,
    shape: Size | None,
    base_profile: InputProfile = DEFAULT_PROFILE,
) -> Bag:
    """Return the tiles of one sheet. An image without seams becomes a bag of one piece.

    `size` is the user's tile height and width, and `shape` the user's rows and columns.
    """
    _check_sheet_size(sheet)
    ranked_grids = sheet.grid_detector.rank_grids(shape)
    if size:
        grids = [_require_grid_of_size(sheet, ranked_grids, size)]
    elif sheet.size[0] * sheet.size[1] > MAX_PIXELS_FOR_ALTERNATIVES:
        grids = ranked_grids[:1]
    else:
        grids = ranked_grids[: 1 + MAX_ALTERNATIVE_GRIDS]

    def build_bag_for_grid(grid: Grid, alternative_bags: tuple[Bag, ...] = ()) -> Bag:
        content = cut_sheet(sheet, grid, keep_border=True)
        cut_sheets = [_CutSheet(sheet.name, sheet.icc_profile, content)]
        cells = _list_cells(cut_sheets)
        row_count, col_count = (content.cells.max(0) + 1).tolist()
        profile = replace(
            base_profile,
            sheet_shape=(row_count, col_count) if row_count * col_count == len(cells) else None,
            sheets=SheetInfo(cells, grid, ranked_grids[0], content.border, alternative_bags),
        )
        return _build_bag(cut_sheets, source, profile, report_size=not size and len(cells) > 1)

    return build_bag_for_grid(grids[0], tuple(map(build_bag_for_grid, grids[1:])))


def read_sheets(
    sheets: Iterable[DecodedImage],
    source: str,
    size: Size,
    is_size_detected: bool,
    base_profile: InputProfile,
) -> Bag:
    """Return the tiles of `size` of several sheets as one bag.

    If `is_size_detected`, a sheet that confidently has another tile size is an error.
    """
    cut_sheets = []
    reported_grids = None
    for sheet in sheets:
        _check_sheet_size(sheet)
        ranked_grids = sheet.grid_detector.rank_grids()
        detected = ranked_grids[0]
        if is_size_detected and detected.is_confident and not detected.has_size(size, tolerance=2):
            raise InputError(
                f"{sheet.name} shows {detected}, but other sheets in {source} have tiles of "
                f"{size[1]} × {size[0]} px, so they cannot form one bag. {EACH_OPTION_HINT}"
            )
        grid = _require_grid_of_size(sheet, ranked_grids, size)
        if reported_grids is None or (detected.is_confident and detected.shape != grid.shape):
            reported_grids = grid, detected
        content = cut_sheet(sheet, grid, keep_border=False)
        cut_sheets.append(_CutSheet(sheet.name, sheet.icc_profile, content))
    assert reported_grids
    profile = replace(base_profile, sheets=SheetInfo(_list_cells(cut_sheets), *reported_grids))
    return _build_bag(cut_sheets, source, profile, report_size=is_size_detected)


def find_most_common_tile_size(grids: list[Grid]) -> Size:
    """Return the tile height and width that most of `grids` have."""
    return Counter(grid.size for grid in grids).most_common(1)[0][0]


def _check_sheet_size(sheet: DecodedImage) -> None:
    height, width = sheet.size
    if min(height, width) < MIN_PIECE_SIZE:
        raise InputError(
            f"{sheet.name} is {width} × {height} px. "
            f"A sheet's tiles must be at least {MIN_PIECE_SIZE} px in height and width."
        )


def _require_grid_of_size(sheet: DecodedImage, ranked_grids: list[Grid], size: Size) -> Grid:
    """Return a grid of tiles of `size`, which must divide the sheet or agree with its seams."""
    for grid in ranked_grids:
        if grid.has_size(size):
            return grid
    if unranked_grid := sheet.grid_detector.find_grid_of_size(size):
        return unranked_grid
    height, width = sheet.size
    detection = f" It shows {ranked_grids[0]}." if ranked_grids[0].is_confident else ""
    raise InputError(
        f"{sheet.name} is {width} × {height} px, which is not divisible into "
        f"{size[1]} × {size[0]} px tiles.{detection} Correct or omit `piece_size` (--piece-size)."
    )


def _list_cells(cut_sheets: list[_CutSheet]) -> IntArray:
    """Return the sheet index, row and column of each tile, shape (tile_count, 3)."""
    cells = [sheet.content.cells for sheet in cut_sheets]
    sheet_index = np.repeat(np.arange(len(cells)), list(map(len, cells)))
    return np.column_stack([sheet_index, np.concatenate(cells)])


def _build_bag(
    cut_sheets: list[_CutSheet], source: str, profile: InputProfile, report_size: bool
) -> Bag:
    """Return the bag of all tiles, completing `profile` with what their pixels show."""
    assert profile.sheets
    cells = profile.sheets.cells.tolist()
    names = [f"{cut_sheets[index].name}:r{row}c{col}" for index, row, col in cells]
    icc_profiles = [cut_sheets[index].icc_profile for index, _, _ in cells]
    parts = convert_to_common_format([sheet.content.tiles for sheet in cut_sheets])
    tiles = parts[0] if len(parts) == 1 else np.concatenate(parts)

    sample = tiles[:: -(-len(tiles) // BLUR_SAMPLE_SIZE)]
    rgb_sample = compute_intensity_mapping(tiles, source).to_rgb(sample)
    blur = _count_blurred_lines(rgb_sample, profile.sheets.grid)
    profile = replace(profile, kind="sheets", blur=blur)
    if report_size:
        height, width = tiles.shape[1:3]
        profile = profile.prepend_note(
            f"Tile size found: {width} × {height} px. --piece-size overrides it."
        )
    extents = np.concatenate([sheet.content.extents for sheet in cut_sheets])
    matching_pixels, profile = mark_partial_tiles(tiles, extents, source, profile)
    return Bag.from_pixels(
        tiles,
        source,
        names,
        profile=profile,
        matching_pixels=matching_pixels,
        icc_profiles=icc_profiles,
    )


def _count_blurred_lines(tiles: PixelArray, grid: Grid) -> int:
    """Return the number of lines at a tile's edges into which rescaling has blurred the seams."""
    max_count = min(MAX_BLURRED_LINES, (min(tiles.shape[1:3]) - MIN_PIECE_SIZE) // 2)
    blurred_count = 0
    for axis in np.flatnonzero(np.array(grid.shape) > 1):
        green = np.moveaxis(tiles[..., 1], 1 + axis, 1)
        # The outermost lines at both ends of each tile, from the edge inward.
        ends = np.concatenate([green[:, :MIN_PIECE_SIZE], green[:, : -MIN_PIECE_SIZE - 1 : -1]])
        steps = np.abs(np.diff(ends.astype(np.int16), axis=1)).mean((0, 2))
        threshold = MIN_BLURRED_STEP_RATIO * np.median(steps[MAX_BLURRED_LINES:]) + 0.5
        is_blurred = steps[:max_count] > threshold
        blurred_count = max(blurred_count, int(is_blurred.cumprod().sum()))
    return blurred_count
