"""The reader of photographs of tiles that lie apart on a plain background."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from distjig.core.arrays import FloatArray, PixelArray
from distjig.core.text import format_count
from distjig.execution.limits import get_core_count
from distjig.execution.memory import require_memory
from distjig.execution.native_threads import limit_native_threads
from distjig.inputs.bag import Bag
from distjig.inputs.decoded_image import DecodedImage, read_image
from distjig.inputs.decoding import DECODE_BYTES_PER_PIXEL, ImageFile
from distjig.inputs.extraction import Detection, ImageExtraction, extract_pieces
from distjig.inputs.foreground import add_leftovers
from distjig.inputs.photos.boxes import measure_box
from distjig.inputs.photos.corners import find_rectangular_blobs, find_tiles, segment_photo
from distjig.inputs.photos.rectification import inpaint_chips, rectify_tile
from distjig.inputs.profile import InputProfile

MAX_ESTIMATION_SIZE = 1200  # px; a larger photograph is downscaled to estimate the tile size
MAX_TILE_SIZE = 256  # px; photographs are downscaled by an integer until the tiles are no larger
MAX_SIZE_DEVIATION = 1.1  # the median ratio between a rectangle's sides and the median sides
MAX_SQUARE_ASPECT_RATIO = 1.03
MIN_SKEW_DEGREES = 0.2  # tiles that were laid out by hand have a larger median skew
MAX_FIXED_POSITION_DEVIATION = 0.25  # px
TILE_PIXELS_PER_BLURRED_LINE = 100


class CaptureParameters(NamedTuple):
    """What the photographs of one bag have in common. Sizes are in pixels after downscaling."""

    downscale_factor: int
    blob_sides: FloatArray  # the shorter and longer side of a tile with its shadow
    tile_size: tuple[int, int]  # the height and width of a rectified tile
    background_color: FloatArray
    is_skewed: bool  # if not, the tiles may be those of a sheet with gutters
    has_fixed_position: bool  # all tiles have the same corners, as in tile files with a margin


@limit_native_threads()
def estimate_capture_parameters(sample: list[DecodedImage]) -> CaptureParameters | None:
    """Return the parameters, or None unless most images show rectangles of one size."""
    sample_factor = -(-max(max(image.size) for image in sample) // MAX_ESTIMATION_SIZE)
    photos = [segment_photo(_downscale_image(image.rgb, sample_factor)) for image in sample]
    boxes_by_photo = [find_rectangular_blobs(photo) for photo in photos]
    if 2 * sum(map(bool, boxes_by_photo)) <= len(sample):
        return None
    box_sides = np.sort([measure_box(box) for boxes in boxes_by_photo for box in boxes])
    blob_sides = _snap_to_square(np.median(box_sides, 0))
    log_deviation = np.median(np.abs(np.log(box_sides / blob_sides)).max(1))
    if len(box_sides) < 2 or log_deviation > np.log(MAX_SIZE_DEVIATION):
        return None

    corners = np.array([tile for photo in photos for tile in find_tiles(photo, blob_sides)])
    sizes = np.array([measure_box(tile) for tile in corners])
    factor = -(-round(np.median(sizes.max(1)) * sample_factor) // MAX_TILE_SIZE)
    tile_sides = _snap_to_square(np.median(np.sort(sizes), 0)) * sample_factor / factor
    short_side, long_side = np.rint(tile_sides).astype(int).tolist()
    # The blobs' mean size with the aspect ratio of the refined tiles.
    blob_scale = blob_sides.mean() / (short_side + long_side) * 2
    is_wide = np.median(sizes[:, 0] - sizes[:, 1]) > 0
    top_sides = corners[:, 1] - corners[:, 0]
    skew_degrees = np.degrees(np.median(np.abs(top_sides[:, 1] / top_sides[:, 0])))
    position_deviation = np.median(np.abs(corners - np.median(corners, 0)))
    return CaptureParameters(
        downscale_factor=factor,
        blob_sides=blob_scale * np.array([short_side, long_side]) * sample_factor / factor,
        tile_size=(short_side, long_side) if is_wide else (long_side, short_side),
        background_color=np.median([photo.background.color for photo in photos], 0),
        is_skewed=bool(skew_degrees > MIN_SKEW_DEGREES),
        has_fixed_position=bool(position_deviation < MAX_FIXED_POSITION_DEVIATION),
    )


def _snap_to_square(sides: FloatArray) -> FloatArray:
    """Replace a shorter and a longer side by their mean if they are nearly equal."""
    return np.full(2, sides.mean()) if sides[1] < MAX_SQUARE_ASPECT_RATIO * sides[0] else sides


def _downscale_image(image: PixelArray, factor: int) -> PixelArray:
    """Average blocks of `factor` × `factor` pixels, dropping incomplete ones where possible."""
    height, width = (max(1, length // factor) for length in image.shape[:2])
    cropped = np.ascontiguousarray(image[: height * factor, : width * factor])
    if factor == 1:
        return cropped
    return np.asarray(cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA))


@limit_native_threads()
def read_photos(
    files: list[ImageFile],
    source: str,
    capture: CaptureParameters,
    mean_area: float,
    base_profile: InputProfile,
) -> Bag:
    """Return the rectified tiles in `files`, which have about `mean_area` pixels each.

    A foreground region or a photograph that yields no tile becomes an unusable piece.
    """
    tile_bytes = 9 * len(files) * np.prod(capture.tile_size)  # three RGB copies
    decoding_bytes = get_core_count() * DECODE_BYTES_PER_PIXEL * mean_area
    hint = "Split the photographs into several bags."
    require_memory(tile_bytes + decoding_bytes, f"Reading {source}", hint)
    extracted = extract_pieces(files, _extract_tiles, capture)
    unusable = extracted.unusable_pieces
    tiles = np.stack(extracted.pieces)
    matching_pixels = inpaint_chips(tiles).copy()
    # Noise matches nothing, whereas plain background would match any flat tile.
    matching_pixels[unusable] = np.random.default_rng(0).integers(256, size=tiles[unusable].shape)
    profile = replace(
        base_profile,
        kind="photographs",
        origins=extracted.origins,
        unusable_pieces=tuple(unusable),
        blur=max(1, round(min(capture.tile_size) / TILE_PIXELS_PER_BLURRED_LINE)),
    )
    note = (
        f"Found and straightened {format_count(len(tiles) - len(unusable), 'tile')} "
        f"in {format_count(len(files), 'photograph')}."
    )
    return Bag.from_pixels(
        tiles,
        source,
        extracted.names,
        profile=profile.prepend_note(note),
        matching_pixels=matching_pixels,
        icc_profiles=extracted.icc_profiles,
    )


def _extract_tiles(file: ImageFile, capture: CaptureParameters) -> ImageExtraction:
    """Return one photograph's pieces, with outlines in its full-resolution coordinates."""
    image = read_image(file)
    pixels = _downscale_image(image.rgb, capture.downscale_factor)
    tiles = []
    foreground = np.zeros(pixels.shape[:2], bool)
    if min(pixels.shape[:2]) > min(capture.tile_size) / 2:
        photo = segment_photo(pixels)
        foreground = photo.foreground
        for corners in find_tiles(photo, capture.blob_sides):
            tile, tile_corners = rectify_tile(
                pixels, photo.background, corners, capture.tile_size, capture.background_color
            )
            tiles.append(Detection(tile, tile_corners + 0.5))  # outlines have integers at edges
    detections = [
        detection.map_outline(lambda outline: outline * capture.downscale_factor)
        for detection in add_leftovers(tiles, pixels, foreground, capture.tile_size)
    ]
    return ImageExtraction(detections, image.icc_profile)
