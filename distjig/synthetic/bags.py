"""Random bags of many kinds, for the models that learn from the solver's own results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageOps

from distjig.core.arrays import PixelArray
from distjig.core.layout import Layout
from distjig.synthetic.drawings import DrawingGenerator
from distjig.synthetic.effects import decode_jpeg, encode_jpeg, round_to_uint8
from distjig.synthetic.mixing import mix
from distjig.synthetic.sampling import sample_integer, sample_item, sample_key, sample_log_uniform

type Size = tuple[int, int]  # width and height, or columns and rows

_KIND_PROBABILITIES = {"medium": 0.55, "small": 0.25, "tiny": 0.12, "strips": 0.08}
_COLUMN_RANGES = {"medium": (12, 30), "small": (2, 12), "tiny": (2, 5), "strips": (8, 30)}
_ASPECT_RATIOS = (0.56, 0.67, 0.75, 1, 1.33)  # height over width
_DRAWING_PROBABILITY = 0.2  # that a source image is a drawing
_STANDARD_PIECE_SIZE = 28


class LabeledBag(NamedTuple):
    """Shuffled pieces and their true placements."""

    pixels: PixelArray
    truth: Layout
    is_rotated: bool


def generate_bag(
    photos: Sequence[Image.Image], fonts: Sequence[Path], is_huge: bool, rng: Generator
) -> LabeledBag:
    """Return a bag of up to 29 images of random sizes, often degraded.

    If `is_huge`, the images are enlarged to thousands of pieces each.
    """
    kind = "huge" if is_huge else sample_key(_KIND_PROBABILITIES, rng)
    piece_size, shapes = _sample_shapes(kind, rng)
    # The images of one album have the same frame.
    frame = (sample_integer(3, 40, rng), sample_item(["white", "black"], rng))
    frame_probability = 0.9 if rng.random() < 0.12 else 0.02
    photo_indices = rng.choice(len(photos), len(shapes), replace=len(shapes) > len(photos))
    images = []
    for index, (cols, rows) in zip(photo_indices, shapes, strict=True):
        image = photos[index]
        if rng.random() < _DRAWING_PROBABILITY:
            image = DrawingGenerator(fonts, photos, rng).draw_image()
        size = (cols * piece_size[0], rows * piece_size[1])
        has_frame = rng.random() < frame_probability and min(size) > 200
        images.append(_augment_image(image, size, frame if has_frame else None, rng))
    degradations = _sample_degradations(kind, min(piece_size), rng)
    bag = _mix_images(images, piece_size, rng.random() < 0.65, rng, **degradations)
    if kind == "medium" and rng.random() < 0.15:  # a ragged band across the first image is lost
        cols, rows = shapes[0]
        band_centers = cols * rng.uniform(0.3, 0.7) + rng.normal(0, 1, bag.truth.row.max() + 1)
        distance = np.abs(bag.truth.col - band_centers[bag.truth.row])
        kept = np.flatnonzero((bag.truth.puzzle > 0) | (distance > 1.5))
        return LabeledBag(bag.pixels[kept], bag.truth.take_pieces(kept), bag.is_rotated)
    return bag


def generate_high_resolution_bag(photos: Sequence[Image.Image], rng: Generator) -> LabeledBag:
    """Return a bag of up to 8 large `photos`, which resemble each other less than enlarged ones."""
    images = []
    for index in rng.permutation(len(photos))[: rng.integers(2, 9)]:
        size = sample_log_uniform(2000, 8400, rng)
        image = ImageOps.contain(photos[index], (size, size), Image.Resampling.BICUBIC)
        images.append(decode_jpeg(encode_jpeg(np.asarray(image), sample_integer(65, 93, rng))))
    return _mix_images(images, (_STANDARD_PIECE_SIZE, _STANDARD_PIECE_SIZE), True, rng)


def generate_printed_bag(fonts: Sequence[Path], rng: Generator) -> LabeledBag:
    """Return a bag of pages or codes in large tiles, whose blank seams resemble image borders."""
    generator = DrawingGenerator(fonts, [], rng)
    if rng.random() < 0.55:
        draw_image = generator.draw_page
        shape = rng.integers(6, 15, 2)
        resampling = Image.Resampling.LANCZOS
    else:
        draw_image = generator.draw_code
        shape = np.full(2, rng.integers(4, 10))
        resampling = Image.Resampling.NEAREST
    drawings = [draw_image() for _ in range(2 if rng.random() < 0.15 else 1)]
    piece_size = np.maximum(drawings[0].size // shape, 24)
    images = [np.asarray(image.resize(tuple(shape * piece_size), resampling)) for image in drawings]
    return _mix_images(images, tuple(piece_size.tolist()), rng.random() < 0.5, rng)


def _mix_images(
    images: list[PixelArray], piece_size: Size, is_rotated: bool, rng: Generator, **options: Any
) -> LabeledBag:
    seed = sample_integer(0, 2**31, rng)
    bag = mix(images, piece_size=piece_size, rotate=is_rotated, seed=seed, **options)
    assert bag.truth is not None
    return LabeledBag(bag.pixels, bag.truth, is_rotated)


def _sample_shapes(kind: str, rng: Generator) -> tuple[Size, list[Size]]:
    """Return the size of a piece, and the columns and rows of each image."""
    size = sample_item([16, 24, 40, 56, 75], rng)
    if kind == "huge" or (kind != "small" and rng.random() < 0.7):
        size = _STANDARD_PIECE_SIZE
    if kind == "huge":
        col_counts = rng.integers(45, rng.choice([100, 140, 220]), rng.integers(1, 15))
    else:
        image_count = rng.integers(5, 30) if kind == "tiny" else rng.choice([1, 1, 2, 3, 4, 5])
        col_counts = rng.integers(*_COLUMN_RANGES[kind], image_count)
    shapes = [
        (cols, max(2, round(cols * sample_item(_ASPECT_RATIOS, rng))))
        for cols in col_counts.tolist()
    ]
    if rng.random() < 0.45:  # as from one camera
        shapes = [shapes[0]] * len(shapes)
    if kind == "tiny" and rng.random() < 0.5:
        shapes[0] = (24, 18)
    if kind != "strips":
        return (size, size), shapes
    length = size * sample_integer(8, 24, rng)
    if rng.random() < 0.4:
        return (length, size), [(1, count) for count, _ in shapes]
    return (size, length), [(count, 1) for count, _ in shapes]


def _sample_degradations(kind: str, piece_size: int, rng: Generator) -> dict[str, float]:
    """Return keyword arguments of `mix`."""
    options = [  # name, probability, value
        ("drop", 0.35 if kind in ("medium", "small") else 0, rng.uniform(0.02, 0.4)),
        ("erode", 0.25, sample_integer(1, 2 + piece_size // 12, rng)),
        ("noise", 0.15, rng.uniform(1, 12)),
        ("exposure", 0.08, rng.uniform(0.02, 0.15)),
        ("tile_jpeg" if kind == "small" else "sheet_jpeg", 0.15, sample_integer(65, 96, rng)),
    ]
    factor = 0.3 if kind == "huge" else 1
    return {name: value for name, chance, value in options if rng.random() < factor * chance}


def _augment_image(
    image: Image.Image, size: Size, frame: tuple[int, str] | None, rng: Generator
) -> PixelArray:
    """Return `image` at `size`, mostly JPEG-compressed and often smoother, like real inputs.

    `frame` is the width and the color of a frame to paint over its edges.
    """
    if rng.random() < 0.25:
        image = image.crop((0, 0, image.width * 2 // 3, image.height // 2))
    image = ImageOps.fit(image, size, Image.Resampling.LANCZOS)
    is_large = min(size) > 1000  # wallpapers are often dim, hazy or gray
    if rng.random() < 0.15:  # clipped highlights or shadows
        image = _scale_levels(image, rng.uniform(1.2, 2), sample_item([0, -100], rng))
    if is_large and rng.random() < 0.2:  # gray images have false matches with each other
        image = image.convert("L").convert("RGB")
    if frame:
        image = ImageOps.expand(ImageOps.crop(image, frame[0]), *frame)
    if rng.random() < 0.2:
        return np.asarray(image)
    if is_large and rng.random() < 0.3:
        gain = rng.uniform(0.25, 0.7)
        image = _scale_levels(image, gain, (1 - gain) * rng.uniform(0, 230))
    pixels = np.asarray(image)
    if is_large:  # enlarging has removed the sensor noise
        noise = rng.uniform(0, 3) * rng.standard_normal((size[1], size[0], 1), np.float32)
        pixels = round_to_uint8(pixels + noise)
    return decode_jpeg(encode_jpeg(pixels, sample_integer(60, 92, rng)))


def _scale_levels(image: Image.Image, gain: float, offset: float) -> Image.Image:
    return image.point(round_to_uint8(gain * np.arange(256) + offset).tolist() * 3)
