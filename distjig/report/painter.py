"""Rasterization of a style for each piece or side into a paletted PNG that covers the atlas."""

import io
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from PIL import Image

from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.core.geometry import paste_tiles
from distjig.core.layout import Layout
from distjig.report.atlas import MAX_IMAGE_PIXELS

MIN_CELL_PIXELS = 2  # cells of this size have no patterns
MAX_CELL_PIXELS = 12


class Color(IntEnum):
    """The palette indices of the colors that have a meaning."""

    GREEN = 0
    RED = 1
    ORANGE = 2
    BLUE = 3
    YELLOW = 4
    BLACK = 5
    WHITE = 6
    GRAY = 7
    TRANSPARENT = 8


# The first four are the colors of Hammoudeh's thesis, with distinct lightness so that they can be
# distinguished without hue.
_COLOR_CODES = {
    Color.GREEN: "7ee08a",
    Color.RED: "b3101c",
    Color.ORANGE: "f59a23",
    Color.BLUE: "2563eb",
    Color.YELLOW: "fbe77a",
    Color.BLACK: "000000",
    Color.WHITE: "ffffff",
    Color.GRAY: "9aa0a6",
    Color.TRANSPARENT: "000000",
}
# Green means correct and red incorrect in every overlay, so no category has either color.
_CATEGORY_CODES = ["88ccee", "332288", "ddcc77", "aa4499", "0077bb", "8c6d31", "f0b6da", "555555"]
_PALETTE = bytes.fromhex("".join([*_COLOR_CODES.values(), *_CATEGORY_CODES]))
CATEGORY_COLORS = range(len(Color), len(Color) + len(_CATEGORY_CODES))  # palette indices


class Style(NamedTuple):
    """The appearance of a piece or side."""

    color: int  # palette index
    pattern: str = ""  # none, "dot", "bar" or, for pieces only, "cross"


class Overlay(NamedTuple):
    """An image to composite over the atlas, with its explanation."""

    name: str
    description: str
    image: bytes  # PNG
    legend: list[tuple[bytes, str]]  # a PNG swatch and a label for each entry


class OverlayPainter:
    """Draws overlays of the atlas, in which unplaced pieces and empty cells are transparent.

    `cell_pieces` is `Atlas.piece`.
    """

    def __init__(self, cell_pieces: IntArray, layout: Layout) -> None:
        self._cell_pieces = cell_pieces
        self._layout = layout
        max_even_size = np.sqrt(MAX_IMAGE_PIXELS / cell_pieces.size) // 2 * 2
        self._cell_size = int(np.clip(max_even_size, MIN_CELL_PIXELS, MAX_CELL_PIXELS))

    def paint_pieces(
        self,
        name: str,
        description: str,
        style_index: IntArray,
        styles: list[Style],
        labels: dict[int, str],
    ) -> Overlay:
        """Draw each piece as a square. `style_index` has shape (piece_count,).

        `labels` maps the style indices of the legend, in its order, to their texts.
        """
        sprites = [_draw_square(self._cell_size, style) for style in styles]
        legend = [
            (_encode_paletted_png(_draw_square(MAX_CELL_PIXELS, styles[index])), label)
            for index, label in labels.items()
        ]
        return Overlay(name, description, self._render_sprites(sprites, style_index), legend)

    def paint_sides(
        self,
        name: str,
        description: str,
        style_index: IntArray,
        styles: list[Style],
        labels: list[str],
    ) -> Overlay:
        """Draw each side as a triangle. `style_index` has shape (side_count,).

        `labels` has a legend text for each style.
        """
        side_by_direction = (np.arange(4) - self._layout.quarter_turns[:, None]) % 4
        style_by_direction = np.take_along_axis(style_index.reshape(-1, 4), side_by_direction, 1)
        # There is a sprite for each combination of four styles. Its index has their indices as
        # digits in base `len(styles)`, with direction 0 as the least significant.
        sprite_index = style_by_direction @ (len(styles) ** np.arange(4))
        combinations = np.indices([len(styles)] * 4).reshape(4, -1).T[:, ::-1]
        sprites = [
            _draw_triangles(self._cell_size, [styles[index] for index in combination])
            for combination in combinations
        ]
        legend = [
            (_encode_paletted_png(_draw_triangles(MAX_CELL_PIXELS, [style] * 4)), label)
            for style, label in zip(styles, labels, strict=True)
        ]
        return Overlay(name, description, self._render_sprites(sprites, sprite_index), legend)

    def _render_sprites(self, sprites: list[PixelArray], sprite_index: IntArray) -> bytes:
        """Return a PNG with `sprites[sprite_index[piece]]` in the cell of each placed piece."""
        # Both arrays get a last entry, so that piece -1 and sprite -1 are transparent.
        transparent = _draw_square(self._cell_size, Style(Color.TRANSPARENT))
        sprite_table = np.array([*sprites, transparent])
        sprite_index = np.append(np.where(self._layout.puzzle < 0, -1, sprite_index), -1)
        tiles = sprite_table[sprite_index[self._cell_pieces]]
        return _encode_paletted_png(paste_tiles(tiles[..., None])[..., 0])


def _compute_pixel_centers(size: int) -> tuple[FloatArray, FloatArray]:
    """Return y and x of each pixel of a square, from -0.5 to 0.5, each of shape (size, size)."""
    y, x = (np.indices((size, size)) + 0.5) / size - 0.5
    return y, x


def _draw_square(size: int, style: Style) -> PixelArray:
    """Return palette indices of shape (size, size)."""
    square = np.full((size, size), style.color, np.uint8)
    if style.pattern and size > MIN_CELL_PIXELS:
        y, x = np.abs(_compute_pixel_centers(size))
        masks = {
            "cross": (y == x) & (y < 0.35),
            "dot": np.maximum(y, x) < 0.2,
            "bar": (y < 0.13) & (x < 0.35),
        }
        is_light = style.color in (Color.ORANGE, Color.YELLOW)
        square[masks[style.pattern]] = Color.BLACK if is_light else Color.WHITE
    return square


def _draw_triangles(size: int, styles: list[Style]) -> PixelArray:
    """Return palette indices of shape (size, size). `styles` is clockwise from the top."""
    y, x = _compute_pixel_centers(size)
    # The small terms break ties on the diagonals, so that the four triangles are congruent.
    direction = np.argmax([-y - x / 99, x - y / 99, y + x / 99, y / 99 - x], 0)
    # Distances from the center, parallel and perpendicular to the nearest side.
    tangential, radial = np.sort(np.abs([y, x]), 0)
    masks = {
        "dot": (tangential < 0.1) & (abs(radial - 0.33) < 0.1),
        "bar": (tangential < 0.25) & (abs(radial - 0.37) < 0.06),
    }
    square = np.empty((size, size), np.uint8)
    for index, style in enumerate(styles):
        is_in_triangle = direction == index
        square[is_in_triangle] = style.color
        if style.pattern and size > MIN_CELL_PIXELS:
            square[is_in_triangle & masks[style.pattern]] = Color.WHITE
    return square


def _encode_paletted_png(palette_indices: PixelArray) -> bytes:
    image = Image.fromarray(np.ascontiguousarray(palette_indices))
    image.putpalette(_PALETTE)
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3, transparency=Color.TRANSPARENT.value)
    return buffer.getvalue()
