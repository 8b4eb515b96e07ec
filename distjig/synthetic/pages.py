"""Generated pages in 8-bit grayscale: running text, and documents with a varied layout."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from distjig.core.arrays import PixelArray
from distjig.synthetic.effects import round_to_uint8
from distjig.synthetic.sampling import sample_integer, sample_item, sample_key, sample_log_uniform
from distjig.synthetic.text import Box, draw_text

_BLOCK_PROBABILITIES = {"text": 0.56, "heading": 0.18, "table": 0.08, "photo": 0.05, "gap": 0.13}


def sample_box(size: tuple[int, int], max_fraction: float, rng: Generator) -> Box:
    """Return a box within an image of `size`, of up to `max_fraction` of its width and height."""
    width, height = (int(length * max_fraction * rng.uniform(0.3, 1)) for length in size)
    left = sample_integer(0, size[0] - width, rng)
    top = sample_integer(0, size[1] - height, rng)
    return left, top, left + width, top + height


def render_page(
    size: tuple[int, int], fonts: Sequence[Path], font_size: int, rng: Generator
) -> Image.Image:
    """Return running text of `size` (width, height), at times ruled, skewed or binarized."""
    image = Image.new("L", size, 255)
    draw = ImageDraw.Draw(image)
    margin = int(font_size * rng.uniform(0.3, 3))
    draw_text(draw, (margin, margin, size[0] - margin, size[1] - margin), fonts, font_size, 0, rng)
    frame_count = sample_integer(1, 9, rng)
    if rng.random() < 0.25:
        for _ in range(frame_count):
            draw.rectangle(sample_box(size, 0.9, rng), None, 0, sample_integer(1, 4, rng))
    if rng.random() < 0.4:  # a scan
        image = image.rotate(rng.normal(0, 0.4), Image.Resampling.BICUBIC, fillcolor=255)
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, font_size / 30)))
    if rng.random() < 0.2:
        image = image.point([0] * 140 + [255] * 116)
    return image


def render_document(
    size: tuple[int, int], fonts: Sequence[Path], photos: Sequence[Image.Image], rng: Generator
) -> PixelArray:
    """Return a printed page without margins at about 300 dpi, of `size` (width, height).

    It is a column of paragraphs, headings, tables and, if there are any, `photos`.
    """
    width, height = size
    image = Image.new("L", size, 255)
    body_font = sample_item(fonts, rng)
    body_size = sample_log_uniform(30, 61, rng)
    line_spacing = rng.uniform(1.05, 2)
    top = sample_integer(0, 40, rng)
    while top < height:
        kind = sample_key(_BLOCK_PROBABILITIES, rng)
        font_size = int(body_size * rng.uniform(1, 1.7)) if kind == "heading" else body_size
        line_count = sample_integer(1, 3 if kind == "heading" else 9, rng)
        indents = np.where(rng.random(2) < 0.25, rng.uniform(0, 0.4 * width, 2), 0).astype(int)
        bottom = top + int(line_count * font_size * line_spacing) + 1
        box = (int(indents[0]), top, width - int(indents[1]), bottom)
        draw = ImageDraw.Draw(image)
        if kind == "photo" and photos:
            photo = sample_item(photos, rng).resize((box[2] - box[0], bottom - top))
            image.paste(photo.convert("L"), box[:2])
        if kind == "table":
            draw.rectangle(box, sample_item([255, 255, 200], rng), 0, 3)
        if kind in ("text", "heading", "table"):
            # The lines overshoot the box, so that the page's outermost columns also have ink.
            left = box[0] - sample_integer(0, font_size, rng)
            draw_text(
                draw,
                (left, top, box[2] + 4 * font_size, bottom),
                fonts if rng.random() < 0.15 else [body_font],
                font_size,
                0,
                rng,
                line_spacing=line_spacing,
                extra_spaces=sample_integer(0, 11, rng) if kind == "table" else 0,
                is_uppercase=rng.random() < (0.6 if kind == "heading" else 0.03),
                is_underlined=rng.random() < (0.55 if kind == "table" else 0.1),
            )
        top = bottom + int(rng.integers(2) * body_size * line_spacing)
    return _simulate_printing(np.asarray(image), rng)


def _simulate_printing(page: PixelArray, rng: Generator) -> PixelArray:
    """Return `page` blurred and faded, and at times with the rough strokes of a photocopy."""
    import cv2

    brightness = page.astype(np.float32) / 255
    if rng.random() < 0.4:
        noise = rng.uniform(0, 0.25) * rng.standard_normal(page.shape, np.float32)
        smoothed = cv2.GaussianBlur(brightness + noise, (0, 0), 1.1)
        brightness = (0.5 + 6 * (smoothed - rng.uniform(0.28, 0.7))).clip(0, 1)
    ink = 1 - cv2.GaussianBlur(brightness, (0, 0), rng.uniform(0.4, 1.5))
    return round_to_uint8(255 - 255 * rng.uniform(0.4, 1) * ink)
