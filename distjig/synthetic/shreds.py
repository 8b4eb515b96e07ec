"""Simulated shredding and scanning of grayscale pages at 300 dpi."""

import cv2
import numpy as np
from numpy.random import Generator

from distjig.core.arrays import FloatArray, PixelArray


def sample_smooth_noise(shape: tuple[int, int], period: int, rng: Generator) -> FloatArray:
    """Return rows of standard normal values `period` columns apart, interpolated linearly."""
    knots = rng.standard_normal((shape[0], shape[1] // period + 2), np.float32)
    return cv2.resize(knots, shape[::-1])


def shred_page(page: PixelArray, width: int, is_ragged: bool, rng: Generator) -> list[PixelArray]:
    """Return the RGB strips of `page`, about `width` pixels wide, from left to right.

    If `is_ragged`, they are curved, creased and on a black background; otherwise they are cropped.
    """
    length = len(page)
    strip_count = page.shape[1] // width
    wobble = 1.5 * sample_smooth_noise((strip_count + 1, length), 30, rng)
    wobble = wobble + rng.uniform(-2, 2, (strip_count + 1, 1))
    cuts = np.arange(strip_count + 1)[:, None] * width + wobble * float(is_ragged)
    paper_color = rng.uniform(0.9, 1, 3) if is_ragged else np.ones(3)
    strips = []
    for index in range(strip_count):
        loss = np.abs(rng.uniform(0, 2.5, (2, 1)) + 0.8 * sample_smooth_noise((2, length), 60, rng))
        margin = int(rng.integers(16, 30)) if is_ragged else 0
        row_count = length - int(rng.integers(30 if is_ragged else 3))
        col_count = width + 2 * margin if is_ragged else width - 3
        # The page coordinates of each pixel of the scan.
        y = np.arange(row_count) + rng.normal(0, 7)
        y += 2 * sample_smooth_noise((1, row_count), 700, rng)[0]
        x = np.arange(col_count) - margin + index * width + 1.5
        x = x + margin / 4 * sample_smooth_noise((1, row_count), 900, rng).T
        y = np.broadcast_to(y[:, None], x.shape).astype(np.float32)
        gray = cv2.remap(page, x.astype(np.float32), y, cv2.INTER_LINEAR, borderValue=255)
        strip = gray[..., None] * paper_color
        strip += 2 * rng.standard_normal((row_count, col_count, 1), np.float32)
        if is_ragged:
            strip -= _sample_blemishes(row_count, col_count, rng)[..., None]
        left, right = (cuts[index : index + 2] + loss * [[1], [-1]])[:, :row_count, None]
        strip[(x < left) | (x > right)] = 0 if is_ragged else 255
        strips.append(strip.clip(0, 255).astype(np.uint8))
    return strips


def _sample_blemishes(row_count: int, col_count: int, rng: Generator) -> FloatArray:
    """Return the darkening by creases along a strip, and by the tape that holds its ends."""
    darkening: FloatArray = 6 * np.abs(sample_smooth_noise((1, col_count), 4, rng))
    darkening = darkening.repeat(row_count, 0)
    for row in (rng.integers(40, 250), row_count - rng.integers(20, 100)):
        darkening[row : row + 4] += rng.uniform(0, 110)
    return darkening


def sample_edge_pairs(
    page: PixelArray, scale: float, shape: tuple[int, int, int], rng: Generator
) -> FloatArray:
    """Return the ink, from 0 to 1, of the right and the left edges at parallel cuts of `page`.

    `shape` is (cut_count, row_count, depth), and the result has shape (2, *shape). The page is
    reduced by about `scale`. The cuts share their text lines, as competing candidates do.
    """
    cut_count, row_count, depth = shape
    band = _sample_band(page, row_count, scale * np.exp(rng.uniform(-0.2, 0.25)), rng)
    per_row = (2 * cut_count, row_count)
    per_edge = (2 * cut_count, 1, 1)
    positions = np.linspace(40, band.shape[1] - 40, cut_count) + rng.uniform(-8, 8, cut_count)
    cuts = positions[:, None] + rng.random() * sample_smooth_noise((cut_count, row_count), 16, rng)
    # A varying width of paper is lost at the cut, and the strips are cropped imprecisely.
    loss = np.abs(rng.normal(0.7, 0.8, per_edge[:2])) + 0.4 * sample_smooth_noise(per_row, 20, rng)
    loss *= rng.choice([0.4, 1, 2])
    distance = loss[..., None] + (np.arange(depth) + 0.5) * rng.uniform(0.88, 1.12, per_edge)
    direction = np.repeat([-1, 1], cut_count).reshape(per_edge)
    x = np.tile(cuts, (2, 1))[..., None] + direction * distance
    y = np.arange(row_count) + rng.uniform(-0.7, 0.7, per_edge[:2])
    y += 0.45 * sample_smooth_noise(per_row, 50, rng)
    y = y[..., None] + distance * rng.normal(0, 0.025, per_edge)
    map_x, map_y = (values.reshape(-1, depth).astype(np.float32) for values in (x, y))
    gray = cv2.remap(band, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return _degrade_edges(1 - gray.reshape(x.shape) / 255, rng).reshape(2, *shape)


def _sample_band(page: PixelArray, row_count: int, scale: float, rng: Generator) -> PixelArray:
    """Return `row_count` rows of `page` reduced by `scale`, preferably rows with ink."""
    if rng.random() < 0.08:
        page = page[::-1, ::-1]
    height = int(row_count * scale)
    bands = [page[top : top + height] for top in rng.integers(len(page) - height - 1, size=2)]
    band = min(bands, key=lambda band: bool(band[::8, ::8].min() > 230))
    size = (int(page.shape[1] / scale), row_count)
    return np.asarray(cv2.resize(band, size, interpolation=cv2.INTER_AREA), np.uint8)


def _degrade_edges(ink: FloatArray, rng: Generator) -> FloatArray:
    """Return `ink` (edge_count, row_count, depth) with tears, shadows, creases and noise."""
    edge_count, row_count, depth = ink.shape
    per_row = (edge_count, row_count)
    per_edge = (edge_count, 1, 1)
    column = np.arange(depth)
    ink = ink * rng.uniform(0.85, 1.15, per_edge)
    tear_depth = rng.choice([-3, 0, 1], per_edge) + sample_smooth_noise(per_row, 12, rng)[..., None]
    ink *= (column + 1 - tear_depth).clip(0, 1)
    shadow_offset = rng.choice([-4, -2, -1, 0], per_edge)
    shadow_depth = shadow_offset + 0.9 * sample_smooth_noise(per_row, 4, rng)[..., None]
    ink += rng.uniform(0.05, 0.7, per_edge) * (shadow_depth + 0.5 - column).clip(0, 1)
    ink += rng.uniform(0, 0.05, per_edge) * sample_smooth_noise(per_row, 40, rng)[..., None]
    ink += rng.uniform(0, 0.04) * rng.standard_normal((edge_count, 1, depth))
    ink += rng.uniform(0, 0.04) * rng.standard_normal(ink.shape, np.float32)
    return ink.clip(0, 1).astype(np.float32)
