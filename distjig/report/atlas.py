"""A texture atlas of all puzzles and the unplaced pieces, small enough for a browser."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from distjig.core.arrays import BoolArray, IntArray, PixelArray
from distjig.core.errors import InputError
from distjig.core.geometry import cut_tiles, rotate_pixels
from distjig.core.layout import Layout
from distjig.execution.limits import get_core_count
from distjig.execution.threads import start_thread_engine
from distjig.inputs.bag import count_montage_columns, draw_montage
from distjig.inputs.decoding import ImageFile, open_image, read_rgb_image
from distjig.outputs.overview import pack_shelves
from distjig.outputs.solution import LEFTOVERS_FILE, get_image_name, select_shown_leftovers
from distjig.storage.paths import StoragePath

MAX_IMAGE_PIXELS = 16_000_000  # mobile browsers reject larger images
MAX_SIDE_PIXELS = 16_000  # within WebP's limit of 16,383
MAX_LOSSLESS_PIXELS = 500_000
MAX_MONTAGE_PIECES = 2000
MAX_DECODING_THREADS = 4
_LOSSY_QUALITY = 88
_LOSSLESS_EFFORT = 20  # WebP's `quality` is the compression effort in lossless mode


class Atlas(NamedTuple):
    """The output images of a result, packed into one grid of cells."""

    cell_pieces: IntArray  # (row_count, column_count): the piece in each cell, or -1
    pixels: PixelArray  # RGBA, transparent where there is no piece
    boxes: list[dict[str, int]]  # x, y, rows and cols of each puzzle, then of the unplaced pieces
    previews: dict[str, bytes]  # by file name: WebP of each image that differs from its cells

    @property
    def cell_size(self) -> tuple[int, int]:
        """The height and width of a cell, in pixels."""
        row_count, column_count = self.cell_pieces.shape
        return self.pixels.shape[0] // row_count, self.pixels.shape[1] // column_count


def build_atlas(
    directory: StoragePath,
    layout: Layout,
    height: int,
    width: int,
    cell_boxes: dict[str, list[int]] | None = None,
) -> Atlas:
    """Read the output images in `directory`, whose pieces have `height` × `width` pixels.

    `cell_boxes` is the entry of `run.json`. It locates the cells in each image that is not exactly
    its grid of pieces, such as one with a border, partial tiles or overlapping pieces.
    """
    grids = _build_piece_grids(layout, height, width)
    corners, (column_count, row_count) = pack_shelves(
        [grid.shape[::-1] for grid in grids.values()], 1
    )
    scale = min(1, _compute_max_scale(row_count * height, column_count * width))
    cell_height = max(1, int(height * scale))
    cell_width = max(1, int(width * scale))
    atlas = Atlas(
        cell_pieces=np.full((row_count, column_count), -1, np.int32),
        pixels=np.zeros((row_count * cell_height, column_count * cell_width, 4), np.uint8),
        boxes=[],
        previews={},
    )
    atlas_tiles = cut_tiles(atlas.pixels, cell_height, cell_width)  # a writable view
    cell_boxes = cell_boxes or {}
    jobs = (
        (
            directory / name,
            (grid.shape[1] * cell_width, grid.shape[0] * cell_height),
            cell_boxes.get(name),
        )
        for name, grid in grids.items()
    )
    with start_thread_engine(min(get_core_count(), MAX_DECODING_THREADS)) as engine:
        images = engine.map_tasks(_read_cells, jobs)
        for (pixels, preview), name, (x, y) in zip(images, grids, corners, strict=True):
            if preview:
                atlas.previews[name] = preview
            grid = grids[name]
            window = np.s_[y : y + grid.shape[0], x : x + grid.shape[1]]
            has_piece = grid >= 0
            atlas.cell_pieces[window] = grid
            atlas_tiles[window][has_piece] = cut_tiles(pixels, cell_height, cell_width)[has_piece]
            atlas.boxes.append({"x": x, "y": y, "rows": grid.shape[0], "cols": grid.shape[1]})
    return atlas


def _build_piece_grids(layout: Layout, height: int, width: int) -> dict[str, IntArray]:
    """Return the piece index or -1 of each cell of each output image, by file name."""
    grids = {}
    for puzzle, piece_indices in enumerate(layout.list_members()):
        row = layout.row[piece_indices]
        col = layout.col[piece_indices]
        grid = np.full((row.max() + 1, col.max() + 1), -1)
        grid[row, col] = piece_indices
        grids[get_image_name(puzzle)] = grid
    if (layout.puzzle < 0).any():
        unplaced = select_shown_leftovers(layout, height, width)
        column_count = count_montage_columns(len(unplaced), height, width)
        padded = np.pad(unplaced, (0, -len(unplaced) % column_count), constant_values=-1)
        grids[LEFTOVERS_FILE] = padded.reshape(-1, column_count)
    return grids


def _compute_max_scale(height: int, width: int) -> float:
    """Return the largest factor by which an image of this size may be scaled for a browser."""
    area_scale = float(np.sqrt(MAX_IMAGE_PIXELS / (height * width)))
    return min(area_scale, MAX_SIDE_PIXELS / max(height, width))


def _read_cells(
    path: StoragePath, size: tuple[int, int], cell_box: list[int] | None
) -> tuple[PixelArray, bytes | None]:
    """Return the cells of an image as RGBA of `size` (width, height).

    If the cells are the `cell_box` of the image, also return a preview of the entire image.
    """
    if not path.is_file():
        raise InputError(f"{path} is missing. Solve the bag again to restore it.")
    file = ImageFile(str(path), path.read_bytes())
    image = Image.fromarray(read_rgb_image(file))
    cells = image
    preview = None
    if cell_box:
        left, top, right, bottom = cell_box
        cells = image.crop((left, top, right, bottom))
        preview = _encode_preview(file, image, size[0] / cells.width)
    return np.asarray(cells.resize(size, Image.Resampling.BOX).convert("RGBA")), preview


def _encode_preview(file: ImageFile, image: Image.Image, scale: float) -> bytes:
    """Return `image`, the RGB pixels of `file`, as WebP with the file's alpha, at up to `scale`."""
    with open_image(file) as original:
        if isinstance(original, Image.Image) and "A" in original.getbands():
            image = image.copy()
            image.putalpha(original.getchannel("A"))
    scale = min(scale, _compute_max_scale(image.height, image.width))
    width, height = (max(1, round(length * scale)) for length in image.size)
    return encode_webp(np.asarray(image.resize((width, height), Image.Resampling.BOX)))


def draw_bag_montage(
    atlas: Atlas, layout: Layout, is_mirrored: BoolArray
) -> tuple[PixelArray, int]:
    """Return a montage of the first pieces in their input order and orientation, and their count.

    A result does not contain its input, so the pixels come from `atlas`. `is_mirrored` has shape
    (piece_count,).
    """
    row, col = np.nonzero(atlas.cell_pieces >= 0)
    first_cells = np.argsort(atlas.cell_pieces[row, col])[:MAX_MONTAGE_PIECES]
    row = row[first_cells]
    col = col[first_cells]
    piece_indices = atlas.cell_pieces[row, col]
    tiles = cut_tiles(atlas.pixels, *atlas.cell_size)[row, col]
    rotations = layout.quarter_turns[piece_indices]
    if tiles.shape[1] != tiles.shape[2]:
        rotations = rotations & 2  # an oblong cell cannot hold a tile rotated by 90 degrees
    for quarter_turns in np.unique(rotations).tolist():
        has_rotation = rotations == quarter_turns
        tiles[has_rotation] = rotate_pixels(tiles[has_rotation], -quarter_turns)
    # Output images show the unplaced pieces as they were given.
    is_drawn_mirrored = is_mirrored[piece_indices] & (layout.puzzle[piece_indices] >= 0)
    tiles[is_drawn_mirrored] = tiles[is_drawn_mirrored, :, ::-1]
    return draw_montage(tiles[..., :3]), len(tiles)


def encode_webp(pixels: PixelArray) -> bytes:
    """Return `pixels` as a WebP file, which is lossless up to `MAX_LOSSLESS_PIXELS`."""
    image = Image.fromarray(pixels)
    is_lossless = image.width * image.height <= MAX_LOSSLESS_PIXELS
    image.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
    quality = _LOSSLESS_EFFORT if is_lossless else _LOSSY_QUALITY
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", lossless=is_lossless, quality=quality, method=1)
    return buffer.getvalue()
