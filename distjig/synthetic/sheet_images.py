"""The images that generated sheets show: photographs, posters, drawings, text and pixel art."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter, ImageOps

from distjig.synthetic.drawings import draw_shapes, sample_background_color
from distjig.synthetic.effects import apply_jpeg, round_to_uint8
from distjig.synthetic.pages import render_page
from distjig.synthetic.sampling import sample_integer, sample_item, sample_log_uniform
from distjig.synthetic.text import list_default_fonts

SUBJECT_PROBABILITIES = {
    "photo": 0.62,
    "poster": 0.1,
    "drawing": 0.2,
    "text": 0.05,
    "blocks": 0.03,
}
SMOOTH_RESAMPLINGS = [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS]
_PAGE_SIZE = (560, 756)


def generate_image(
    photos: Sequence[Image.Image], subject: str, size: tuple[int, int], rng: Generator
) -> Image.Image:
    """Return an RGB image of `size` (width, height) of a key of `SUBJECT_PROBABILITIES`."""
    image = _draw_subject(photos, subject, size, rng)
    image = image.convert("L" if rng.random() < 0.06 else "RGB").convert("RGB")
    if rng.random() < 0.1:  # letterbox bars, or a frame
        axes = sample_item([(0, 1), (1, 0), (1, 1)], rng)
        bar_widths = (size * rng.uniform(0.02, 0.14, 2) * axes).astype(int)
        image = image.resize(tuple(size - 2 * bar_widths))
        image = ImageOps.expand(image, tuple(bar_widths.tolist()), sample_background_color(rng))
    pixels = np.asarray(image)
    if rng.random() < 0.05:
        pixels = round_to_uint8(rng.normal(pixels, rng.uniform(2, 10)))
    if rng.random() < 0.3:
        pixels = apply_jpeg(pixels, sample_integer(60, 96, rng), rng)
    return Image.fromarray(pixels)


def _draw_subject(
    photos: Sequence[Image.Image], subject: str, size: tuple[int, int], rng: Generator
) -> Image.Image:
    if subject == "drawing":
        return draw_shapes(size, rng)
    if subject == "text":
        page = render_page(_PAGE_SIZE, list_default_fonts(), sample_integer(13, 25, rng), rng)
        return _crop_to_size(page, size, rng)
    image = _crop_to_size(sample_item(photos, rng), size, rng)
    if subject == "poster":
        color_count = sample_log_uniform(6, 40, rng)
        return image.filter(ImageFilter.BoxBlur(1)).quantize(color_count, Image.Quantize.FASTOCTREE)
    if subject == "blocks":  # a two-dimensional code, or pixel art
        block_counts = np.maximum(np.array(size) / rng.uniform(3, 12), 4).astype(int)
        code = Image.fromarray(rng.random(block_counts[::-1]) < 0.5)
        blocks = code if rng.random() < 0.5 else image.resize(tuple(block_counts))
        return blocks.resize(size, Image.Resampling.NEAREST)
    return image


def _crop_to_size(image: Image.Image, size: tuple[int, int], rng: Generator) -> Image.Image:
    """Return a random crop that spans at least half of `image` on one axis, scaled to `size`."""
    max_scale = min(image.width / size[0], image.height / size[1])
    scale = max_scale * rng.uniform(0.5, 1) if max_scale > 1 else max_scale
    extent = scale * np.array(size)
    left, top = rng.random(2) * np.maximum(image.size - extent - 0.01, 0)
    right, bottom = np.minimum(np.add((left, top), extent), image.size)
    return image.resize(size, sample_item(SMOOTH_RESAMPLINGS, rng), (left, top, right, bottom))
