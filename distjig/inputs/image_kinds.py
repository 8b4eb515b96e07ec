"""Classification of image files as tiles, sheets, photographs or shreds, and dispatch to a reader.

The readers of photographs and shreds are imported lazily, because OpenCV is slow to import.
"""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from distjig.config.options import MIN_PIECE_SIZE
from distjig.core.arrays import IntArray
from distjig.core.errors import InputError
from distjig.execution.memory import require_memory
from distjig.inputs.bag import Bag
from distjig.inputs.decoded_image import DecodedImage, read_image
from distjig.inputs.decoding import DECODE_BYTES_PER_PIXEL, ImageFile, read_jpeg_quantization
from distjig.inputs.partial_tiles import find_full_tile_size, mark_partial_tiles, pad_partial_tile
from distjig.inputs.photos.background import has_plain_background
from distjig.inputs.pixel_source import convert_to_common_format
from distjig.inputs.profile import DEFAULT_PROFILE, InputProfile
from distjig.inputs.sheets.grid_detection import Grid, Size
from distjig.inputs.sheets.sheet_reader import find_most_common_tile_size, read_sheet, read_sheets
from distjig.inputs.sideways_tiles import mark_sideways_tiles
from distjig.inputs.tiles import (
    IMAGES_PER_CHUNK,
    SizeMismatchError,
    find_most_common_size,
    read_header_sizes,
    read_tiles,
    sample_files,
)

if TYPE_CHECKING:
    from distjig.inputs.photos.photo_reader import CaptureParameters

MAX_SAMPLE_IMAGES = 7  # the kind of input is decided by a majority of this many
MAX_SAMPLE_PIXELS = 2**27
MIN_STRIP_ASPECT_RATIO = 6  # of an image that may be one shredded strip
MIN_STRIP_LENGTH = 600  # px
MIN_SHEET_SIZE = 4 * MIN_PIECE_SIZE


class _ImageInput(NamedTuple):
    """The arguments that all readers of image files share."""

    files: list[ImageFile]
    source: str
    base_profile: InputProfile
    mean_area: float  # pixels per image, in a sample


def read_images(
    files: list[ImageFile],
    source: str,
    size: Size | None,
    shape: Size | None,
    base_profile: InputProfile = DEFAULT_PROFILE,
) -> Bag:
    """Return the pieces in `files`, read as the kind of input that a sample of them shows.

    `size` is the user's piece height and width, and `shape` the user's rows and columns.
    """
    sampled_files = sample_files(files, MAX_SAMPLE_IMAGES)
    sizes = np.array(read_header_sizes(sampled_files))
    jpeg_step = float(np.median([read_jpeg_quantization(file) for file in sampled_files]))
    profile = replace(base_profile, jpeg_step=jpeg_step)
    images = _ImageInput(files, source, profile, sizes.prod(1).mean())
    if size:
        return _read_with_piece_size(images, sizes, size, shape)
    are_elongated = bool(
        np.median(sizes.max(1) / sizes.min(1)) >= MIN_STRIP_ASPECT_RATIO
        and np.median(sizes.max(1)) >= MIN_STRIP_LENGTH
    )
    if len(files) > 1 and np.median(sizes.min(1)) < MIN_SHEET_SIZE and not are_elongated:
        return _read_as_tiles(images)
    decoded_count = int(MAX_SAMPLE_PIXELS // images.mean_area) + 1
    sample = [read_image(file) for file in sampled_files[:decoded_count]]
    return _read_by_content(images, sample, are_elongated, shape)


def are_possible_sheets(files: list[ImageFile]) -> bool:
    """Return whether `files` may be sheets rather than the tiles of one bag.

    They may if half of a sample have a confident grid, if there is only one, or if the whole
    sample is unreadable.
    """
    is_any_readable = False
    sheet_count = 0
    for file in sample_files(files, MAX_SAMPLE_IMAGES):
        with suppress(InputError):
            (size,) = read_header_sizes([file])
            is_any_readable = True
            if min(size) >= MIN_SHEET_SIZE and _detect_confident_grid(read_image(file)):
                sheet_count += 1
        if 2 * sheet_count >= min(len(files), MAX_SAMPLE_IMAGES):
            return True
    return len(files) == 1 or not is_any_readable


def _read_with_piece_size(
    images: _ImageInput, sampled_sizes: IntArray, size: Size, shape: Size | None
) -> Bag:
    """Read the images as tiles if they have about `size`, and as sheets if they are larger."""
    if (np.abs(sampled_sizes - size) <= 1).all(1).any():
        return _read_as_tiles(images)
    if len(images.files) == 1:
        sheet = read_image(images.files[0])
        return read_sheet(sheet, images.source, size, shape, images.base_profile)
    if (sampled_sizes > size).any():
        return _read_as_sheets(images, size, is_size_detected=False)
    return _read_as_tiles(images)


def _read_by_content(
    images: _ImageInput, sample: list[DecodedImage], are_elongated: bool, shape: Size | None
) -> Bag:
    """Try in order: shreds, photographs of skewed tiles, sheets, other photographs, and tiles."""
    has_background = 2 * sum(has_plain_background(image.rgb) for image in sample) > len(sample)
    if (are_elongated or has_background) and (bag := _try_read_as_shreds(images, sample)):
        return bag
    capture = _detect_photographs(sample) if has_background else None
    if capture and capture.is_skewed:
        return _read_as_photographs(images, capture)
    if len(images.files) == 1:
        if capture and not sample[0].grid_detector.rank_grids(shape)[0].is_confident:
            return _read_as_photographs(images, capture)
        return read_sheet(sample[0], images.source, None, shape, images.base_profile)
    grids = [grid for image in sample if (grid := _detect_confident_grid(image, shape))]
    if 2 * len(grids) > len(sample):
        return _read_as_sheets(images, find_most_common_tile_size(grids), is_size_detected=True)
    if capture:
        return _read_as_photographs(images, capture)
    if 4 * len(grids) > len(sample):
        profile = images.base_profile.prepend_note(
            f"Each image was read as one tile, but some show a grid, such as {grids[0]}. "
            "If they are sheets, pass --each or --piece-size."
        )
        images = images._replace(base_profile=profile)
    return _read_as_tiles(images)


def _detect_confident_grid(image: DecodedImage, shape: Size | None = None) -> Grid | None:
    if min(image.size) < MIN_SHEET_SIZE:
        return None
    grid = image.grid_detector.rank_grids(shape)[0]
    return grid if grid.is_confident else None


def _try_read_as_shreds(images: _ImageInput, sample: list[DecodedImage]) -> Bag | None:
    from distjig.inputs.shreds.shred_reader import estimate_strip_geometry, read_shreds

    geometry = estimate_strip_geometry(sample)
    if geometry is None:
        return None
    if geometry.strips_per_image > 1:
        grid = _detect_confident_grid(sample[0])
        if grid and all(cuts.pitch % 1 == 0 for cuts in grid.axes):
            return None  # strips with regular gutters are a sheet
    return read_shreds(images.files, images.source, geometry, images.base_profile)


def _detect_photographs(sample: list[DecodedImage]) -> CaptureParameters | None:
    from distjig.inputs.photos.photo_reader import estimate_capture_parameters

    capture = estimate_capture_parameters(sample)
    if capture and capture.has_fixed_position and not capture.is_skewed:
        return None  # tile files with a plain margin
    return capture


def _read_as_photographs(images: _ImageInput, capture: CaptureParameters) -> Bag:
    from distjig.inputs.photos.photo_reader import read_photos

    return read_photos(images.files, images.source, capture, images.mean_area, images.base_profile)


def _read_as_sheets(images: _ImageInput, size: Size, is_size_detected: bool) -> Bag:
    # Two RGB copies of each finished sheet's tiles, and the decoding of one more sheet.
    required_bytes = images.mean_area * (6 * (len(images.files) - 1) + DECODE_BYTES_PER_PIXEL)
    hint = "Pass --each, or use a Parquet bag instead."
    require_memory(required_bytes, f"Reading {images.source}", hint)
    sheets = map(read_image, images.files)
    return read_sheets(sheets, images.source, size, is_size_detected, images.base_profile)


def _read_as_tiles(images: _ImageInput) -> Bag:
    """Read tiles of one size, or else full and partial tiles, or oblongs in both orientations."""
    files = images.files
    with suppress(SizeMismatchError):
        if len(files) <= IMAGES_PER_CHUNK or _has_uniform_size(files):
            return read_tiles(files, images.source, images.base_profile)
    sizes = read_header_sizes(files)
    if full_size := find_full_tile_size(sizes):
        return _read_with_partial_tiles(images, sizes, full_size)
    profile = mark_sideways_tiles(sizes, find_most_common_size(files), images.base_profile)
    return read_tiles(files, images.source, profile)


def _has_uniform_size(files: list[ImageFile]) -> bool:
    """Compare a random sample that is large enough to include a source image's last row."""
    indices = np.random.default_rng(0).integers(len(files), size=8 * int(np.sqrt(len(files))))
    sizes = read_header_sizes([files[index] for index in np.unique(indices)])
    return bool(np.ptp(sizes, axis=0).max() <= 1)


def _read_with_partial_tiles(images: _ImageInput, sizes: list[Size], full_size: Size) -> Bag:
    files, source, base_profile, _ = images
    required_bytes = 10 * len(files) * full_size[0] * full_size[1]
    require_memory(required_bytes, f"Reading {source}", "Omit the partial tiles.")
    decoded_images = [read_image(file) for file in files]
    padded_tiles = [pad_partial_tile(image.original_pixels, full_size) for image in decoded_images]
    tiles = np.stack(convert_to_common_format(padded_tiles))
    matching_pixels, profile = mark_partial_tiles(tiles, np.array(sizes), source, base_profile)
    return Bag.from_pixels(
        tiles,
        source,
        [file.name for file in files],
        profile=profile,
        matching_pixels=matching_pixels,
        icc_profiles=[image.icc_profile for image in decoded_images],
    )
