"""Simulated photographs of loose tiles on a table.

The two renderers share the parameters, the chips and the camera. `photograph_pieces` is the one of
`mix`, whose output is fixed for each seed. `photograph_tiles` adds perspective, shadows, texture
and several tiles per photograph, and returns the true corners.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from distjig.core.arrays import FloatArray, PixelArray
from distjig.synthetic.effects import compute_illumination, draw_chips, encode_jpeg, round_to_uint8
from distjig.synthetic.sampling import sample_item

UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)  # (x, y), clockwise
SUPERSAMPLING = 2  # `photograph_tiles` renders at this multiple of the output resolution
MAX_OFFSET = 0.05  # of a tile from the center of its cell, as a fraction of its size
CHIP_RADIUS_RANGE = (0.02, 0.06)  # as a fraction of a tile's size


class CaptureParameters(NamedTuple):
    """What the photographs of one bag share. Lengths are fractions of a tile's size."""

    table_color: tuple[float, ...] = (120, 90, 70)
    table_texture: float = 0  # standard deviation, in levels
    max_angle: float = 4  # degrees
    max_scale_error: float = 0.02
    max_corner_shift: float = 0  # causes perspective distortion
    shadow_width: float = 0
    light_falloff: float = 0.06
    max_exposure_error: float = 0.08
    max_chip_count: int = 3
    chip_color: tuple[float, ...] = (205, 185, 160)
    noise: float = 1.5  # standard deviation, in levels
    jpeg_quality: int = 92
    cell_size: float = 1.35  # of the area that each tile lies in
    tiles_per_row: int = 1  # a photograph has as many rows

    @classmethod
    def sample_randomly(cls, rng: Generator) -> CaptureParameters:
        """Return parameters from a wide distribution."""
        max_angle = sample_item([2, 8, 25], rng)
        return cls(
            table_color=tuple(rng.uniform(20, 235) + rng.uniform(-20, 20, 3)),
            table_texture=sample_item([0, 1, 3], rng),
            max_angle=max_angle,
            max_scale_error=rng.uniform(0, 0.08),
            max_corner_shift=sample_item([0, 0.005, 0.015], rng),
            shadow_width=sample_item([0, 0.02, 0.04], rng),
            light_falloff=rng.uniform(0, 0.15),
            max_exposure_error=rng.uniform(0, 0.15),
            max_chip_count=int(rng.integers(4)),
            chip_color=tuple(rng.uniform(120, 230) + np.array([20, 0, -25]) * rng.random()),
            noise=rng.uniform(0.5, 4),
            jpeg_quality=int(rng.integers(80, 98)),
            cell_size=rng.uniform(1.35, 1.8) + max_angle / 50,
            tiles_per_row=sample_item([1, 1, 2, 3], rng),
        )


MIX_CAPTURE = CaptureParameters()  # except for the table's color, which is random


def photograph_pieces(pieces: PixelArray, rng: Generator) -> PixelArray:
    """Return an uncompressed photograph of each piece, on one plain table under one light."""
    height, width = (round(MIX_CAPTURE.cell_size * length) for length in pieces.shape[1:3])
    table_color = tuple(rng.integers(30, 226, 3).tolist())
    slopes = rng.uniform(-0.05, 0.05, 2)
    illumination = compute_illumination(height, width, slopes, MIX_CAPTURE.light_falloff)
    photos = np.empty((len(pieces), height, width, 3), np.uint8)
    for photo, piece in zip(photos, pieces, strict=True):
        tile = Image.fromarray(_chip_tile(piece, MIX_CAPTURE, rng))
        scene = Image.new("RGB", (width, height), table_color)
        scene.paste(tile, ((width - tile.width) // 2, (height - tile.height) // 2))
        matrix = _sample_camera_transform(scene.size, tile.size, rng)
        view = scene.transform(
            scene.size,
            Image.Transform.AFFINE,
            matrix,
            Image.Resampling.BILINEAR,
            fillcolor=table_color,
        )
        photo[:] = _simulate_sensor(np.asarray(view), illumination, MIX_CAPTURE, rng)
    return photos


def _sample_camera_transform(
    scene_size: tuple[int, int], tile_size: tuple[int, int], rng: Generator
) -> tuple[float, ...]:
    """Return Pillow's affine matrix from the photograph to the scene: a random similarity."""
    scale = rng.uniform(1 - MIX_CAPTURE.max_scale_error, 1 + MIX_CAPTURE.max_scale_error)
    angle = np.radians(rng.uniform(-MIX_CAPTURE.max_angle, MIX_CAPTURE.max_angle))
    # Points are complex numbers, so a rotation with scaling is one multiplication.
    factor = scale * np.exp(1j * angle)
    center = complex(*scene_size) / 2
    offset = complex(*rng.uniform(-MAX_OFFSET, MAX_OFFSET, 2) * tile_size)
    origin = center - factor * (center + offset)
    return factor.real, -factor.imag, origin.real, factor.imag, factor.real, origin.imag


def photograph_tiles(
    tiles: PixelArray, capture: CaptureParameters, rng: Generator
) -> tuple[bytes, FloatArray]:
    """Return a JPEG file of up to `capture.tiles_per_row` squared `tiles`, and their corners.

    The corners have shape (tile_count, 4, 2), as (x, y) with pixel centers at integers.
    """
    import cv2  # here, so that `mix` does not load OpenCV

    tile_size = np.array(tiles.shape[2:0:-1]) if len(tiles) else np.array([64, 64])
    cell_size = capture.cell_size * tile_size.max() * SUPERSAMPLING
    photo_size = round(capture.tiles_per_row * cell_size / SUPERSAMPLING)
    scene_size = SUPERSAMPLING * photo_size
    coarse_texture = rng.normal(0, capture.table_texture, (scene_size // 3, scene_size // 12))
    texture = cv2.resize(coarse_texture, (scene_size, scene_size))
    scene = (capture.table_color + texture[..., None]).astype(np.float32)
    true_corners = []
    for index, tile in enumerate(tiles):
        row, col = divmod(index, capture.tiles_per_row)
        corners = SUPERSAMPLING * _sample_corners(tile_size, capture, rng)
        corners += (np.array([col, row]) + 0.5) * cell_size
        true_corners.append(corners / SUPERSAMPLING - 0.5)
        shadow_width = capture.shadow_width * tile_size.max() * SUPERSAMPLING
        _draw_tile(scene, _chip_tile(tile, capture, rng), corners, shadow_width)
    view = cv2.resize(scene, (photo_size, photo_size), interpolation=cv2.INTER_AREA)
    slopes = capture.light_falloff * np.array([-0.3, 0.6])
    illumination = compute_illumination(photo_size, photo_size, slopes, capture.light_falloff)
    photo = _simulate_sensor(view, illumination, capture, rng)
    return encode_jpeg(photo, capture.jpeg_quality), np.array(true_corners)


def _sample_corners(
    tile_size: FloatArray, capture: CaptureParameters, rng: Generator
) -> FloatArray:
    """Return a tile's corners relative to the center of its cell, shape (4, 2)."""
    angle = np.radians(rng.uniform(-1, 1) * capture.max_angle)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    quadrilateral = UNIT_SQUARE - 0.5 + rng.uniform(-1, 1, (4, 2)) * capture.max_corner_shift
    scale = 1 + capture.max_scale_error * rng.uniform(-1, 1)
    offset = rng.uniform(-MAX_OFFSET, MAX_OFFSET, 2) * tile_size
    corners: FloatArray = quadrilateral * tile_size @ rotation * scale + offset
    return corners


def _draw_tile(
    scene: FloatArray, tile: PixelArray, corners: FloatArray, shadow_width: float
) -> None:
    """Draw `tile` and its shadow into the square `scene`, in the quadrilateral `corners`."""
    import cv2

    size = (len(scene), len(scene))
    tile_corners = UNIT_SQUARE * tile.shape[1::-1]
    homography = cv2.getPerspectiveTransform(
        (tile_corners - 0.5).astype(np.float32), (corners - 0.5).astype(np.float32)
    )
    warped = cv2.warpPerspective(
        tile, homography, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    mask = cv2.warpPerspective(np.ones(tile.shape[:2]), homography, size, flags=cv2.INTER_NEAREST)
    if shadow_width:
        shifted_mask = np.roll(mask, round(shadow_width), (0, 1))
        scene *= 1 - 0.35 * cv2.GaussianBlur(shifted_mask, (0, 0), shadow_width / 2)[..., None]
    scene[mask > 0] = warped[mask > 0]


def _chip_tile(tile: PixelArray, capture: CaptureParameters, rng: Generator) -> PixelArray:
    chip_count = int(rng.integers(capture.max_chip_count + 1))
    color = tuple(round(level) for level in capture.chip_color)
    return draw_chips(tile, chip_count, CHIP_RADIUS_RANGE, color, rng)


def _simulate_sensor(
    view: FloatArray, illumination: FloatArray, capture: CaptureParameters, rng: Generator
) -> PixelArray:
    """Return `view` under `illumination`, with a random exposure and sensor noise."""
    exposure = rng.uniform(1 - capture.max_exposure_error, 1 + capture.max_exposure_error)
    return round_to_uint8(rng.normal(view * (illumination * exposure), capture.noise))
