"""`distjig.mix`: cut images into a shuffled bag with its ground truth, and save it."""

from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from PIL import Image, ImageOps

from distjig.config.options import (
    MIN_PIECE_SIZE,
    PieceSize,
    check_choice,
    check_number,
    parse_pair,
    parse_piece_size,
)
from distjig.core.arrays import IntArray, PixelArray
from distjig.core.errors import InputError
from distjig.core.geometry import cut_tiles, get_rotation_step, paste_tiles, rotate_pixels
from distjig.core.layout import Layout
from distjig.core.truth_layout import TruthLayout
from distjig.execution.memory import require_memory
from distjig.inputs import parquet
from distjig.inputs.bag import Bag
from distjig.inputs.path_inputs import exclude_output_paths
from distjig.schemas import TRUTH_COLUMNS
from distjig.storage.formats import write_table
from distjig.storage.manifest import TRUTH_FILE
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import PathLike, StoragePath
from distjig.storage.png import encode_png
from distjig.synthetic.bag_degradation import BagDegradation, degrade_pieces
from distjig.synthetic.effects import decode_jpeg, encode_jpeg
from distjig.synthetic.source_images import ImageInputs, read_source_images
from distjig.synthetic.table_photos import MIX_CAPTURE

STORAGE_FORMS = ("parquet", "tiles", "sheet")
MAX_JPEG_SIZE = 65_500  # pixels on either axis, the limit of libjpeg
BAG_FILE_PATTERN = r"(pieces|truth)\.parquet|tiles|sheet\.(png|jpg)"


def mix(
    pictures: ImageInputs,
    out: PathLike | None = None,
    *,
    piece_size: PieceSize = 28,
    fit: PieceSize | None = None,
    rotate: bool = True,
    seed: int = 0,
    drop: float = 0,
    erode: int = 0,
    jitter: bool = False,
    exposure: float = 0,
    noise: float = 0,
    sheet_jpeg: int = 0,
    tile_jpeg: int = 0,
    table: bool = False,
    mirror: bool = False,
    overlap: int = 0,
    duplicates: float = 0,
    normalize: bool = False,
    form: str | None = None,
    overwrite: bool = False,
) -> Bag:
    """Cut images into one shuffled bag, whose `truth` has the origin of each piece.

    Parameters
    ----------
    pictures
        Image files, directories of them, Pillow images, or arrays of shape (height, width, 3).
        The pixels to the right of and below the last complete piece are dropped.
    out
        A directory in which to save the pieces and `truth.parquet`.
    piece_size
        `28`, `"51x27"` or `(width, height)`.
    fit
        A size, in the same forms, to which each image is first scaled and cropped.
    rotate
        Whether to rotate each piece at random: by multiples of 90 degrees if it is square, and of
        180 degrees otherwise.
    drop, erode, noise
        The fraction of pieces to remove, the pixels to cut off every side, and the standard
        deviation of Gaussian noise in 8-bit levels.
    jitter, exposure
        Whether to erode each piece off center, and the largest relative error of its brightness.
    sheet_jpeg, tile_jpeg, table
        The JPEG quality of one sheet or of each tile, and whether to simulate a photograph of each
        tile on a table. `out` then holds those JPEG files, unless `form` names another form.
    mirror, overlap
        Whether to mirror each piece with probability 0.5, and the pixels that adjacent pieces have
        in common.
    duplicates
        The fraction of pieces that get a second copy, which is rotated and degraded independently.
    normalize
        Whether to scale each piece's values to the range from 0 to 255.
    form
        How `out` holds the pieces: "parquet", "tiles" (one PNG each) or "sheet" (one PNG).
    """
    width, height = parse_piece_size(piece_size)
    fit_size = None
    if fit is not None:
        fit_size = parse_pair("--fit", fit, "N or WxH in pixels", MIN_PIECE_SIZE)
    degradation = BagDegradation(
        drop,
        erode,
        jitter,
        exposure,
        noise,
        sheet_jpeg,
        tile_jpeg,
        table,
        mirror,
        overlap,
        duplicates,
        normalize,
    )
    degradation.check_values(width, height)
    form = form or degradation.default_form
    check_choice("--as", form, STORAGE_FORMS)
    check_number("--seed", seed, 0, whole=True)
    with ExitStack() as stack:
        if out is not None:
            directory = stack.enter_context(
                OutputDirectory(out, BAG_FILE_PATTERN, TRUTH_FILE, overwrite)
            )
            pictures = exclude_output_paths(pictures, out, BAG_FILE_PATTERN)
        rng = np.random.default_rng(seed)
        images = (
            (name, _fit_image(pixels, fit_size)) for name, pixels in read_source_images(pictures)
        )
        names, grids = _cut_images(images, height, width, overlap, 0 if jitter else erode)
        rotation_step = get_rotation_step(height, width, rotate)
        pieces, truth = _shuffle_pieces(grids, rotation_step, degradation, rng)
        bag = Bag.from_pixels(degrade_pieces(pieces, degradation, rng), "the mixed bag")
        bag.explicit_names = pa.array(np.arange(len(bag))).cast(pa.string())
        bag.truth = truth
        bag.pictures = names
        jpeg_files = _compress_bag(bag, degradation)
        if out is not None:
            with directory.stage_files() as staging_directory:
                stored_files = jpeg_files if form == degradation.default_form else {}
                _write_bag(bag, staging_directory, form, stored_files)
    return bag


def _fit_image(pixels: PixelArray, size: tuple[int, int] | None) -> PixelArray:
    if size is None:
        return pixels
    require_memory(8 * size[0] * size[1], "A picture of that --fit", "Choose a smaller one.")
    return np.asarray(ImageOps.fit(Image.fromarray(pixels), size))


def _cut_images(
    images: Iterable[tuple[str, PixelArray]], height: int, width: int, overlap: int, erosion: int
) -> tuple[list[str], list[PixelArray]]:
    """Return each image's name, and its eroded tiles as a view of shape (rows, cols, h, w, 3)."""
    names = []
    grids = []
    for name, pixels in images:
        if pixels.shape[0] < height or pixels.shape[1] < width:
            raise InputError(f"{name} is smaller than one piece of {width} × {height} px.")
        windows = sliding_window_view(pixels, (height, width, pixels.shape[2]))
        tiles = windows[:: height - overlap, :: width - overlap, 0]
        names.append(name)
        grids.append(tiles[:, :, erosion : height - erosion, erosion : width - erosion])
    return names, grids


def _shuffle_pieces(
    grids: list[PixelArray], rotation_step: int, degradation: BagDegradation, rng: Generator
) -> tuple[PixelArray, TruthLayout]:
    """Return the shuffled, rotated and mirrored pieces, and their true placements.

    It empties `grids`, so that the memory of each image is released once it is copied.
    """
    first_tiles = np.cumsum([0, *(grid.shape[0] * grid.shape[1] for grid in grids)])
    if degradation.overlap:  # the pieces may be many times larger than the images
        require_memory(
            round(first_tiles[-1] * (1 + degradation.duplicates) * grids[0][0, 0].nbytes),
            f"A bag with `overlap` (--overlap) {degradation.overlap}",
            "Choose a smaller one.",
        )
    tile_indices = _sample_tile_indices(int(first_tiles[-1]), degradation, rng)
    piece_count = len(tile_indices)
    truth = TruthLayout.from_layout(Layout(*np.zeros((4, piece_count), np.int64)))
    truth.puzzle[:] = np.searchsorted(first_tiles, tile_indices, "right") - 1
    truth.quarter_turns[:] = rotation_step * rng.integers(4 // rotation_step, size=piece_count)
    if degradation.mirror:
        truth.is_mirrored[:] = rng.integers(2, size=piece_count)
    pieces = np.empty((piece_count, *grids[0].shape[2:]), np.uint8)
    for image_index, indices in enumerate(truth.list_members()):
        grid = grids.pop(0)
        row, col = np.divmod(tile_indices[indices] - first_tiles[image_index], grid.shape[1])
        truth.row[indices] = row
        truth.col[indices] = col
        for quarter_turns in range(0, 4, rotation_step):
            mask = truth.quarter_turns[indices] == quarter_turns
            pieces[indices[mask]] = rotate_pixels(grid[row[mask], col[mask]], -quarter_turns)
        mirrored_indices = indices[truth.is_mirrored[indices]]
        pieces[mirrored_indices] = pieces[mirrored_indices, :, ::-1]
    grids.clear()  # the last images may have lost all their pieces
    return pieces, truth


def _sample_tile_indices(tile_count: int, degradation: BagDegradation, rng: Generator) -> IntArray:
    """Return each piece's index among the tiles of all images, after `drop` and `duplicates`."""
    distinct_count = max(1, round(tile_count * (1 - degradation.drop)))
    tile_indices = np.argsort(rng.permutation(tile_count))[:distinct_count]
    if copy_count := round(distinct_count * degradation.duplicates):
        tile_indices = rng.permutation(np.append(tile_indices, tile_indices[:copy_count]))
    piece_count = len(tile_indices)
    while degradation.sheet_jpeg and piece_count % _choose_sheet_rows(piece_count):
        piece_count -= 1  # a JPEG file cannot mark a cell as empty
    return tile_indices[:piece_count]


def _compress_bag(bag: Bag, degradation: BagDegradation) -> dict[str, bytes]:
    """Apply any JPEG compression to `bag.pixels`, and return the JPEG files by relative path."""
    files = {}
    if degradation.sheet_jpeg:
        files["sheet.jpg"], sheet = _compress_image(draw_sheet(bag), degradation.sheet_jpeg)
        bag.pixels[:] = cut_tiles(sheet, bag.height, bag.width).reshape(bag.pixels.shape)
    elif degradation.tile_jpeg or degradation.table:
        quality = degradation.tile_jpeg or MIX_CAPTURE.jpeg_quality
        for index, piece in enumerate(bag.pixels):
            files[f"tiles/{index}.jpg"], piece[:] = _compress_image(piece, quality)
    return files


def _compress_image(pixels: PixelArray, quality: int) -> tuple[bytes, PixelArray]:
    """Return the content of a JPEG file of `pixels`, and its decoded pixels."""
    if max(pixels.shape) > MAX_JPEG_SIZE:
        raise InputError(
            f"The bag is too large for one JPEG sheet: {max(pixels.shape):,} px exceeds "
            f"{MAX_JPEG_SIZE:,} px. Use `tile_jpeg` (--tile-jpeg)."
        )
    content = encode_jpeg(pixels, quality)
    return content, decode_jpeg(content)


def build_truth_table(bag: Bag) -> pa.Table:
    """Return the content of `truth.parquet` for a bag from `mix`."""
    if bag.truth is None:
        raise InputError(f"{bag.source} has no truth. Only a bag from `mix` has one.")
    image_names = pa.array(bag.pictures).take(bag.truth.puzzle)
    is_mirrored = TruthLayout.from_layout(bag.truth).is_mirrored
    cell_columns = bag.truth.to_columns().values()
    columns = [np.arange(len(bag)), bag.names, *cell_columns, image_names, is_mirrored]
    return pa.table(dict(zip(TRUTH_COLUMNS, columns, strict=True)))


def _write_bag(bag: Bag, directory: StoragePath, form: str, jpeg_files: dict[str, bytes]) -> None:
    """Write the truth, and the pieces: as `jpeg_files` if there are any, else losslessly."""
    write_table(build_truth_table(bag), directory / TRUTH_FILE)
    if form == "tiles":
        (directory / "tiles").make_directory()
    if jpeg_files:
        for name, content in jpeg_files.items():
            (directory / name).write_bytes(content)
    elif form == "parquet":
        parquet.write_parquet(bag, directory / parquet.PIECES_FILE)
    elif form == "tiles":
        for index, piece in enumerate(bag.pixels):
            (directory / "tiles" / f"{index}.png").write_bytes(encode_png(piece))
    else:
        (directory / "sheet.png").write_bytes(encode_png(draw_sheet(bag)))


def _choose_sheet_rows(piece_count: int) -> int:
    """Return a divisor of `piece_count` near its square root, or else the rounded-down root."""
    root = int(np.sqrt(piece_count))
    return next((rows for rows in range(root, root // 2, -1) if piece_count % rows == 0), root)


def draw_sheet(bag: Bag) -> PixelArray:
    """Return the pieces as one nearly square image. Any cells left over are transparent."""
    row_count = _choose_sheet_rows(len(bag))
    tiles = bag.pixels
    if empty_count := -len(bag) % row_count:
        tiles = np.pad(tiles, [(0, 0), (0, 0), (0, 0), (0, 1)], constant_values=255)  # alpha
        tiles = np.pad(tiles, [(0, empty_count), (0, 0), (0, 0), (0, 0)])
    return paste_tiles(tiles.reshape(row_count, -1, *tiles.shape[1:]))
