"""The reader of scanned shredder strips: one per image, or several on a plain background."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import BoolArray, FloatArray, PixelArray
from distjig.core.errors import InputError
from distjig.core.text import format_count
from distjig.execution.memory import require_memory
from distjig.execution.native_threads import limit_native_threads
from distjig.inputs.bag import Bag
from distjig.inputs.decoded_image import DecodedImage, read_image
from distjig.inputs.decoding import ImageFile
from distjig.inputs.extraction import Detection, ImageExtraction, extract_pieces
from distjig.inputs.foreground import add_leftovers
from distjig.inputs.profile import InputProfile
from distjig.inputs.shreds.edges import (
    MAX_WIDTH_RATIO,
    StripEdges,
    estimate_background_color,
    find_edges,
    find_foreground,
    get_full_image_edges,
    rectify_strip,
)

MAX_SHREDS = 4000  # every pair is scored
MAX_STRIP_LENGTH = 16_000  # px
MIN_ASPECT_RATIO = 12  # of a strip's length to its width
MIN_PAPER_FRACTION = 0.6  # of the pixels of a strip without a background
MIN_PAPER_LEVEL = 160  # 8-bit green
MAX_NOMINAL_LENGTH_RATIO = 1.1  # to the sample's median length
LENGTH_HEADROOM = 1.01  # on the sample's longest strip, for strips on a background
MAX_LENGTH_RATIO = 1.5  # to the nominal length; all strips are padded to the longest, then scaled


class StripGeometry(NamedTuple):
    """What the strips of one bag have in common."""

    is_horizontal: bool  # in their image files
    background_color: FloatArray | None  # None if each image is cropped to its strip
    size: tuple[int, int]  # the nominal length and the median width, in pixels
    strips_per_image: float


@limit_native_threads()
def estimate_strip_geometry(sample: list[DecodedImage]) -> StripGeometry | None:
    """Return the geometry, or None unless the images show strips of paper or on a background."""
    are_tall = np.median([np.log(image.size[0] / image.size[1]) for image in sample]) >= 0
    for is_horizontal in (False, True) if are_tall else (True, False):
        if geometry := _estimate_oriented_geometry(sample, is_horizontal):
            return geometry
    return None


def _estimate_oriented_geometry(
    sample: list[DecodedImage], is_horizontal: bool
) -> StripGeometry | None:
    images = [_rotate_to_vertical(image.rgb, is_horizontal) for image in sample]
    background_color = estimate_background_color(images)
    strips = []
    for image in images:
        strips += _find_strips(find_foreground(image, background_color), background_color)
    if len(strips) < max(2, len(sample) / 2):
        return None
    width = np.median([strip.width for strip in strips])
    lengths = [strip.length for strip in strips]
    if not MIN_ASPECT_RATIO * width <= np.median(lengths) <= MAX_STRIP_LENGTH:
        return None
    length = min(max(lengths), MAX_NOMINAL_LENGTH_RATIO * np.median(lengths))
    if background_color is not None:
        length *= LENGTH_HEADROOM
    elif np.median(list(map(_estimate_paper_fraction, images))) <= MIN_PAPER_FRACTION:
        return None
    size = round(length), round(width)
    return StripGeometry(is_horizontal, background_color, size, len(strips) / len(sample))


def _rotate_to_vertical(image: PixelArray, is_horizontal: bool) -> PixelArray:
    return np.ascontiguousarray(np.rot90(image, -1) if is_horizontal else image)


def _find_strips(
    paper: BoolArray, background_color: FloatArray | None, expected_width: int | None = None
) -> list[StripEdges]:
    if background_color is None:
        return [get_full_image_edges(paper)]
    return find_edges(paper, expected_width)


def _estimate_paper_fraction(image: PixelArray) -> float:
    """Return the fraction of pixels that are about as bright as blank paper; 0 in a dark image."""
    green = image[::4, :, 1]
    paper_level = np.quantile(green, 0.8)
    return float((green > 0.92 * paper_level).mean()) if paper_level > MIN_PAPER_LEVEL else 0


@limit_native_threads()
def read_shreds(
    files: list[ImageFile], source: str, geometry: StripGeometry, base_profile: InputProfile
) -> Bag:
    """Return the rectified strips in `files`, vertical and padded to one length.

    A foreground region or an image that yields no strip becomes an unusable piece.
    """
    nominal_length, width = geometry.size
    _check_capacity(source, round(len(files) * geometry.strips_per_image), nominal_length, width)
    pieces, names, origins, icc_profiles, unusable = extract_pieces(
        files, _extract_strips, geometry
    )
    length = max(nominal_length, *map(len, pieces))
    _check_capacity(source, len(pieces), length, width)
    # Padding in place and clearing the list keep at most two copies of the strips in memory.
    for index, piece in enumerate(pieces):
        pieces[index] = _pad_strip(piece, length)
    strips = np.stack(pieces)
    pieces.clear()
    matching_pixels = None
    if unusable:
        matching_pixels = strips.copy()
        matching_pixels[unusable] = 255  # a blank strip matches nothing
    profile = replace(base_profile, kind="shreds", origins=origins, unusable_pieces=tuple(unusable))
    note = f"Found {format_count(len(strips) - len(unusable), 'shredded strip')}."
    return Bag.from_pixels(
        strips,
        source,
        names,
        profile=profile.prepend_note(note),
        matching_pixels=matching_pixels,
        icc_profiles=icc_profiles,
    )


def _check_capacity(source: str, strip_count: int, length: int, width: int) -> None:
    if strip_count > MAX_SHREDS:
        raise InputError(
            f"{source} holds about {strip_count:,} shredded strips; the limit is {MAX_SHREDS:,}."
        )
    pixel_bytes = 6 * strip_count * length * width  # two RGB copies
    score_bytes = 400 * strip_count**2
    hint = "Split them into several bags."
    require_memory(pixel_bytes + score_bytes, f"Solving the strips in {source}", hint)


def _extract_strips(file: ImageFile, geometry: StripGeometry) -> ImageExtraction:
    """Return one image's pieces, with outlines in its coordinates. Each strip keeps its length."""
    image = read_image(file)
    pixels = _rotate_to_vertical(image.rgb, geometry.is_horizontal)
    nominal_length, width = geometry.size
    paper = find_foreground(pixels, geometry.background_color)
    strips = []
    if len(pixels) <= 2 * MAX_STRIP_LENGTH:
        for edges in _find_strips(paper, geometry.background_color, width):
            has_strip_width = width / 3 < edges.width < MAX_WIDTH_RATIO * width
            if has_strip_width and edges.length <= MAX_LENGTH_RATIO * nominal_length:
                strips.append(Detection(rectify_strip(pixels, edges, width), edges.to_outline()))
    detections = add_leftovers(strips, pixels, paper, geometry.size)

    def undo_rotation(outline: FloatArray) -> FloatArray:
        x, y = outline.T
        return np.stack([y, pixels.shape[1] - x], 1)

    if geometry.is_horizontal:
        detections = [detection.map_outline(undo_rotation) for detection in detections]
    return ImageExtraction(detections, image.icc_profile)


def _pad_strip(strip: PixelArray, length: int) -> PixelArray:
    """Pad both ends of `strip` with the color of its blank paper, to `length` rows."""
    padded = np.empty((length, *strip.shape[1:]), np.uint8)
    padded[:] = np.quantile(strip[::16].reshape(-1, 3), 0.7, axis=0)
    start = (length - len(strip)) // 2
    padded[start : start + len(strip)] = strip
    return padded
