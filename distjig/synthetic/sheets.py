"""Generated sheets of shuffled tiles, each with its true grid.

Pairs of values, and lists of two, are ordered by array axis: vertical first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageOps

from distjig.core.arrays import BoolArray, FloatArray, IntArray, PixelArray
from distjig.synthetic.drawings import sample_background_color
from distjig.synthetic.effects import apply_jpeg
from distjig.synthetic.sampling import sample_integer, sample_item, sample_key, sample_log_uniform
from distjig.synthetic.sheet_images import SMOOTH_RESAMPLINGS, SUBJECT_PROBABILITIES, generate_image

MAX_SHEET_SIZE = 900  # pixels, before borders, rescaling and margins
UNCUT = "uncut"  # the kind of an image that is no sheet
KIND_PROBABILITIES = {
    "plain": 0.36,
    "strips": 0.12,
    "margin": 0.07,
    "rescaled": 0.14,
    "borders": 0.13,  # a border around every tile, or gutters
    "partial": 0.07,  # the last row or column has smaller tiles
    "unshuffled": 0.07,  # an outer part of the image stays in position
    "window": 0.04,  # a screenshot
}
_MARGIN_PROBABILITIES = {"margin": 1, "window": 1, "rescaled": 0.6, "borders": 0.3, "strips": 0.1}
_MIN_TILE_SIZES = {"rescaled": 16, "window": 16, "borders": 12}  # pixels; 8 for other kinds


class AxisTruth(NamedTuple):
    """The true tiles along one axis."""

    starts: FloatArray  # (tile_count,)
    stops: FloatArray
    is_discontinuous: BoolArray  # (tile_count - 1,): whether the image breaks after the tile
    has_unshuffled_part: BoolArray  # (2,): before the first tile, and after the last

    def matches_cuts(self, starts: IntArray, stops: IntArray, tolerance: float) -> bool:
        """Return whether these are the complete tiles. A continuous boundary may be left uncut."""
        detected = np.stack([starts, stops], 1).ravel()
        expected = np.stack([self.starts, self.stops], 1).ravel()
        is_required = np.concatenate([[True], self.is_discontinuous.repeat(2), [True]])
        sizes = self.stops - self.starts
        if sizes[-1] < sizes[0] - tolerance - 0.5:  # a partial tile
            is_required[-1] = False
        is_close = np.abs(detected[:, None] - expected) <= tolerance
        return bool(is_close.any(1).all() and is_close.any(0)[is_required].all())


class GeneratedSheet(NamedTuple):
    """A sheet, its ground truth, and how it was made."""

    pixels: PixelArray
    axes: list[AxisTruth]
    kind: str
    subject: str
    jpeg_quality: int | None
    scale: float

    @property
    def tolerance(self) -> float:
        """The pixels by which a correct cut may be off: none, unless the sheet was rescaled."""
        return 0 if self.scale == 1 else 1 + max(1, self.scale) / 2


def generate_sheet(
    photos: Sequence[Image.Image], rng: Generator, kind: str | None = None
) -> GeneratedSheet:
    """Return a sheet of `kind`: `UNCUT`, or a key of `KIND_PROBABILITIES`, by default at random."""
    kind = kind or sample_key(KIND_PROBABILITIES, rng)
    subject = sample_key(SUBJECT_PROBABILITIES, rng)
    tile_counts, tile_size = _sample_grid(kind, rng)
    remainders = _sample_remainders(kind, tile_size, rng)
    height, width = (tile_counts * tile_size + remainders.sum(1)).tolist()
    pixels = np.asarray(generate_image(photos, subject, (width, height), rng))
    edges = [remainders[a, 0] + np.arange(tile_counts[a] + 1) * tile_size[a] for a in (0, 1)]
    if kind == "partial":
        edges = [np.union1d(edges[axis], [pixels.shape[axis]]) for axis in (0, 1)]
    if kind == UNCUT:
        edges = [axis_edges[[0, -1]] for axis_edges in edges]
        discontinuities = [np.zeros(0, bool)] * 2
    else:
        pixels, discontinuities = _shuffle_until_discontinuous(pixels, edges, rng)
    spans = [np.stack([axis_edges[:-1], axis_edges[1:]]) for axis_edges in edges]
    if kind == "borders":
        pixels, spans = _add_tile_borders(pixels, tile_counts, tile_size, rng)

    image = Image.fromarray(pixels)
    scale = 1.0
    if kind == "rescaled" or (kind in ("borders", "window", "strips") and rng.random() < 0.2):
        min_scale = max(0.45, 11 / min(np.diff(span, axis=0).min() for span in spans))
        max_scale = max(min_scale, 2 - max(height, width) / 1200)
        scale = np.exp(rng.uniform(np.log(min_scale), np.log(max_scale)))
        resampling = sample_item([*SMOOTH_RESAMPLINGS, Image.Resampling.BOX], rng)
        image = image.resize(tuple(np.rint(scale * np.array(image.size)).astype(int)), resampling)
        spans = [spans[axis] * (image.size[1 - axis] / pixels.shape[axis]) for axis in (0, 1)]
    if rng.random() < _MARGIN_PROBABILITIES.get(kind, 0):
        image, offset = _add_margins(image, kind == "window", rng)
        spans = [spans[axis] + offset[axis] for axis in (0, 1)]
    pixels = np.asarray(image)
    jpeg_quality = sample_integer(60, 96, rng) if rng.random() < 0.5 else None
    if jpeg_quality:
        pixels = apply_jpeg(pixels, jpeg_quality, rng)
    is_unshuffled = (remainders > 0) & (kind == "unshuffled")
    axes = [
        AxisTruth(spans[a][0], spans[a][1], discontinuities[a], is_unshuffled[a]) for a in (0, 1)
    ]
    return GeneratedSheet(pixels, axes, kind, subject, jpeg_quality, scale)


def _sample_grid(kind: str, rng: Generator) -> tuple[IntArray, IntArray]:
    """Return the number of complete tiles along each axis, and their size in pixels."""
    if kind == UNCUT and rng.random() < 0.4:  # as small as one tile
        return np.ones(2, int), np.full(2, sample_log_uniform(32, 200, rng))
    rows = sample_log_uniform(3 if kind in ("partial", "unshuffled", "window") else 2, 40, rng)
    cols = rows if rng.random() < 0.5 else int(np.clip(rows * rng.uniform(0.6, 1.8), 2, 40))
    if kind == "strips":
        cols = max(cols, 3)
        length = sample_log_uniform(100, 500, rng)
        width = sample_log_uniform(max(8, 120 // cols), MAX_SHEET_SIZE // cols, rng)
        axis_order = sample_item([[0, 1], [0, 1], [1, 0]], rng)
        return np.array([1, cols])[axis_order], np.array([length, width])[axis_order]
    min_size = _MIN_TILE_SIZES.get(kind, 8)
    count = max(rows, cols)
    size_range = (max(min_size, 96 // count), min(MAX_SHEET_SIZE // count, 300))
    size = np.full(2, sample_log_uniform(*size_range, rng))
    if rng.random() < 0.3:
        size[0] = max(min_size, size[0] * rng.uniform(0.5, 1.2))
    if rng.random() < 0.25:  # aligned with JPEG blocks
        size = np.maximum(size // 8 * 8, min_size)
    return np.array([rows, cols]), size


def _sample_remainders(kind: str, tile_size: IntArray, rng: Generator) -> IntArray:
    """Return, for each axis, the pixels of the image before and after its complete tiles."""
    remainders = np.zeros((2, 2), int)
    if kind in ("partial", "unshuffled"):
        axes = sample_item([(1, 1), (1, 1), (0, 1), (1, 0)], rng)
        remainders[:, 1] = rng.integers(1, tile_size - 1) * axes
    if kind == "unshuffled" and rng.random() < 0.2:  # the grid is centered
        remainders[:, 0] = remainders[:, 1] // 2
        remainders[:, 1] -= remainders[:, 0]
    return remainders


def _shuffle_until_discontinuous(
    pixels: PixelArray, edges: list[IntArray], rng: Generator
) -> tuple[PixelArray, list[BoolArray]]:
    """Return a sheet with a visible seam, and each axis's `AxisTruth.is_discontinuous`.

    Tiles are exchanged only with tiles of the same size, and only square ones are rotated.
    """
    is_rotated = rng.random() < 0.25
    cells = np.moveaxis(np.indices([len(axis_edges) - 1 for axis_edges in edges]), 0, -1)
    sizes = np.stack(np.meshgrid(*map(np.diff, edges), indexing="ij"), -1)
    origins = cells.copy()
    quarter_turns = np.zeros(cells.shape[:2], int)
    discontinuities: list[BoolArray] = []
    while not any(flags.any() for flags in discontinuities):
        for size in np.unique(sizes.reshape(-1, 2), axis=0):
            has_size = (sizes == size).all(-1)
            origins[has_size] = rng.permutation(cells[has_size])
            if is_rotated and size[0] == size[1]:
                quarter_turns[has_size] = rng.integers(4, size=has_size.sum())
        discontinuities = [_find_discontinuities(origins, quarter_turns, axis) for axis in (0, 1)]

    def get_slices(row: int, col: int) -> tuple[slice, slice]:
        return slice(*edges[0][row : row + 2]), slice(*edges[1][col : col + 2])

    sheet = pixels.copy()
    for row, col in cells.reshape(-1, 2):
        tile = pixels[get_slices(*origins[row, col])]
        sheet[get_slices(row, col)] = np.rot90(tile, quarter_turns[row, col])
    return sheet, discontinuities


def _find_discontinuities(origins: IntArray, quarter_turns: IntArray, axis: int) -> BoolArray:
    """Return, for each boundary along `axis`, whether any two tiles at it are false neighbors."""
    step = np.eye(2, dtype=int)[axis]
    rotation = np.array([[0, 1], [-1, 0]])
    # For each rotation of two true neighbors, the difference of their original cells.
    expected_steps = np.stack([step, rotation @ step, -step, -rotation @ step])
    expected = expected_steps[np.delete(quarter_turns, 0, axis)]
    are_neighbors = (np.diff(origins, axis=axis) == expected).all(-1)
    are_neighbors &= np.diff(quarter_turns, axis=axis) == 0
    is_discontinuous: BoolArray = ~are_neighbors.all(1 - axis)
    return is_discontinuous


def _add_tile_borders(
    sheet: PixelArray, tile_counts: IntArray, tile_size: IntArray, rng: Generator
) -> tuple[PixelArray, list[IntArray]]:
    """Return `sheet` with borders or gutters, inserted or painted over, and its tiles' spans."""
    before = sample_log_uniform(1, tile_size.min() // 4, rng)
    after = before if rng.random() < 0.6 else 0
    tiles = sheet.reshape(tile_counts[0], tile_size[0], tile_counts[1], tile_size[1], 3)
    if rng.random() < 0.4 and tile_size.min() - before - after >= 8:
        tiles = tiles[:, before : tile_size[0] - after, :, before : tile_size[1] - after]
    inner_size = np.array([tiles.shape[1], tiles.shape[3]])
    pitch = inner_size + before + after
    shape = (tile_counts[0], pitch[0], tile_counts[1], pitch[1], 3)
    bordered = np.full(shape, sample_background_color(rng), np.uint8)
    bordered[:, before : before + inner_size[0], :, before : before + inner_size[1]] = tiles
    cropped = 0 if after else before  # gutters lie only between tiles
    starts = [np.arange(tile_counts[axis]) * pitch[axis] + before - cropped for axis in (0, 1)]
    spans = [np.stack([starts[axis], starts[axis] + inner_size[axis]]) for axis in (0, 1)]
    return bordered.reshape(*(tile_counts * pitch), 3)[cropped:, cropped:], spans


def _add_margins(
    image: Image.Image, is_window: bool, rng: Generator
) -> tuple[Image.Image, tuple[int, int]]:
    """Return `image` in plain margins or in a program's window, and its offset (top, left)."""
    widths = [sample_log_uniform(2, 70, rng) if rng.random() < 0.93 else 0 for _ in range(4)]
    left, top, right, bottom = [widths[0]] * 4 if rng.random() < 0.35 else widths
    if is_window:  # space for a title bar and a status line
        top += 36
        bottom += 36
    framed = ImageOps.expand(image, (left, top, right, bottom), sample_background_color(rng))
    if is_window:
        draw = ImageDraw.Draw(framed)
        title_bar = (0, 0, framed.width, sample_integer(8, 24, rng))
        draw.rectangle(title_bar, sample_background_color(rng))
        for y in (sample_integer(2, 16, rng), framed.height - sample_integer(16, 30, rng)):
            draw.text((sample_integer(0, 60, rng), y), "Moves: 0   Time: 0:00   Shuffle", "gray")
    return framed, (top, left)
