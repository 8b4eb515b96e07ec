"""The elementary degradations of pixels, from which all simulators are composed."""

import io
from functools import cache
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from PIL import Image, ImageDraw

from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.inputs.decoding import ImageFile, read_rgb_image

type Color = tuple[int, ...]

_NOISE_POOL_SIZE = 2**23  # samples


def round_to_uint8(values: FloatArray) -> PixelArray:
    """Return `values` rounded to the nearest level from 0 to 255."""
    pixels: PixelArray = np.rint(values).clip(0, 255).astype(np.uint8)
    return pixels


def crop_pieces(
    pieces: PixelArray, top: IntArray, left: IntArray, height: int, width: int
) -> PixelArray:
    """Return the window of `height` × `width` pixels at each piece's own `top` and `left`."""
    windows = sliding_window_view(pieces, (height, width, 3), (1, 2, 3))
    cropped: PixelArray = windows[np.arange(len(pieces)), top, left, 0]
    return cropped


def draw_chips(
    piece: PixelArray,
    chip_count: int,
    radius_range: tuple[float, float],
    color: Color,
    rng: Generator,
) -> PixelArray:
    """Return `piece` with discs on its edges. `radius_range` is a fraction of its shorter side."""
    image = Image.fromarray(piece)
    for _ in range(chip_count):
        center = rng.permutation([rng.random(), float(rng.integers(2))]) * image.size
        radius = rng.uniform(*radius_range) * min(image.size)
        ImageDraw.Draw(image).circle(center.tolist(), radius, color)
    return np.asarray(image)


def sample_exposure_gains(piece_count: int, amplitude: float, rng: Generator) -> FloatArray:
    """Return uniform factors within 1 ± `amplitude`, shape (piece_count, 1, 1, 1)."""
    return 1 + amplitude * rng.uniform(-1, 1, (piece_count, 1, 1, 1))


def compute_illumination(height: int, width: int, slopes: FloatArray, falloff: float) -> FloatArray:
    """Return the gain of a light to one side and of vignetting, shape (..., height, width, 1).

    `slopes[0]` and `slopes[1]` are the vertical and horizontal gradients, and `falloff` is the
    quadratic loss, in coordinates from -1 to 1.
    """
    y = np.linspace(-1, 1, height)[:, None]
    x = np.linspace(-1, 1, width)
    gain: FloatArray = 1 + (slopes[0] - falloff * y) * y + (slopes[1] - falloff * x) * x
    return gain[..., None]


def sample_noise(shape: tuple[int, ...], rng: Generator) -> FloatArray:
    """Return standard normal noise, as a slice of a fixed pool, which is faster than sampling."""
    size = prod(shape)
    if size >= _NOISE_POOL_SIZE:
        return rng.standard_normal(shape, np.float32)
    start = rng.integers(_NOISE_POOL_SIZE - size)
    return _get_noise_pool()[start : start + size].reshape(shape)


@cache
def _get_noise_pool() -> FloatArray:
    return np.random.default_rng(0).standard_normal(_NOISE_POOL_SIZE, np.float32)


def encode_jpeg(pixels: PixelArray, quality: int, subsampling: str = "4:2:0") -> bytes:
    """Return the content of a JPEG file of the RGB image `pixels`."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=subsampling)
    return buffer.getvalue()


def decode_jpeg(content: bytes) -> PixelArray:
    """Return the RGB pixels that `solve` would read from a JPEG file with `content`."""
    return read_rgb_image(ImageFile("the JPEG", content))


def apply_jpeg(pixels: PixelArray, quality: int, rng: Generator) -> PixelArray:
    """Return `pixels` after JPEG compression with a random chroma subsampling."""
    subsampling = "4:2:0" if rng.random() < 0.75 else "4:4:4"
    return decode_jpeg(encode_jpeg(pixels, quality, subsampling))
