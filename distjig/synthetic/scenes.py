"""Augmented crops of the training images, from which the seam model's batches are cut."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from distjig.core.arrays import FloatArray, PixelArray
from distjig.synthetic.drawings import DrawingGenerator
from distjig.synthetic.effects import apply_jpeg, round_to_uint8, sample_noise

# Drawing is slow, so drawings are cached, and each is replaced after a number of steps.
CACHED_DRAWING_COUNT = 16
STEPS_PER_DRAWING = 800
MAX_WEIGHTED_AREA = 10**6  # pixels; a photograph is sampled in proportion to its area, up to this


class SceneSampler:
    """Samples scenes from `photos` and, if there are `fonts`, from generated drawings."""

    def __init__(self, photos: Sequence[Image.Image], fonts: Sequence[Path]) -> None:
        self._photos = photos
        self._fonts = fonts
        areas = np.array([min(photo.width * photo.height, MAX_WEIGHTED_AREA) for photo in photos])
        self._probabilities = areas / areas.sum()
        self._drawings: dict[int, tuple[int, Image.Image]] = {}  # by slot: generation and image

    def sample_scene(
        self, size: tuple[int, int], is_drawn: bool, is_wide: bool, step: int, rng: Generator
    ) -> PixelArray:
        """Return a scene of `size` (width, height). If `is_wide`, it often shows most of a photo.

        The training `step` determines which drawings are in the cache.
        """
        if is_drawn and self._fonts:
            return _augment_drawing(self._sample_drawing(step, rng), size, rng)
        photo = self._photos[rng.choice(len(self._photos), p=self._probabilities)]
        return _augment_photo(photo, size, is_wide, rng)

    def _sample_drawing(self, step: int, rng: Generator) -> Image.Image:
        slot = int(rng.integers(CACHED_DRAWING_COUNT))
        generation = (step + slot * STEPS_PER_DRAWING // CACHED_DRAWING_COUNT) // STEPS_PER_DRAWING
        if slot not in self._drawings or self._drawings[slot][0] != generation:
            drawing_rng = np.random.default_rng([slot, generation])
            image = DrawingGenerator(self._fonts, self._photos, drawing_rng).draw_image()
            self._drawings[slot] = (generation, image)
        return self._drawings[slot][1]


def _augment_photo(
    photo: Image.Image, size: tuple[int, int], is_wide: bool, rng: Generator
) -> PixelArray:
    # Enlarged and faded crops imitate the skies and the blur of high-resolution photographs.
    is_enlarged = rng.random() < (0.2 if is_wide else 0.4)
    zoom = np.exp(rng.uniform(0.2, 1.9) if is_enlarged else rng.uniform(-0.45, 0.2))
    if is_wide and rng.random() < 0.4:
        zoom = min(zoom, max(size) / min(photo.size) * rng.uniform(0.8, 1.5))
    if rng.random() < 0.15:
        zoom = 1
    jpeg_offset = 0 if rng.random() < 0.8 else int(rng.integers(16))  # shifts the block grid
    if is_wide and rng.random() < 0.2:
        photo = _rotate_randomly(photo, rng)
    crop = _sample_crop(photo, (size[0] + jpeg_offset, size[1] + jpeg_offset), zoom, rng)
    if rng.random() < 0.5:
        crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if rng.random() < 0.15:
        crop = crop.filter(ImageFilter.UnsharpMask(1, int(rng.integers(40, 160)), 0))
    pixels = _jitter_colors(np.asarray(crop), 0.1 if is_wide else 0.25, rng)
    if rng.random() < (0.5 if is_wide else 0.7):
        quality = int(rng.integers(65, 86) if rng.random() < 0.55 else rng.integers(50, 99))
        pixels = apply_jpeg(pixels, quality, rng)
    return pixels[jpeg_offset:, jpeg_offset:]


def _augment_drawing(drawing: Image.Image, size: tuple[int, int], rng: Generator) -> PixelArray:
    zoom = 1 if rng.random() < 0.5 else np.exp(rng.uniform(-0.7, 0.3))
    pixels = np.asarray(_sample_crop(drawing, size, zoom, rng))
    if rng.random() < 0.4:
        pixels = _jitter_colors(pixels, 0, rng)
    if rng.random() < 0.3:
        pixels = apply_jpeg(pixels, int(rng.integers(60, 99)), rng)
    return pixels


def _sample_crop(
    image: Image.Image, size: tuple[int, int], zoom: float, rng: Generator
) -> Image.Image:
    """Return a crop of `size`, magnified by at least `zoom`, at times stretched or rotated."""
    quarter_turns = int(rng.integers(4))
    if rng.random() >= 0.6:
        quarter_turns = 0
    width, height = size[::-1] if quarter_turns % 2 else size
    stretch = np.exp(rng.normal(0, 0.15, 2)) if zoom != 1 and rng.random() < 0.3 else np.ones(2)
    extent = np.array([width, height]) / zoom * stretch
    extent = np.minimum(extent * min(1, *(image.size / extent)), image.size)
    left, top = (int(rng.integers(int(slack) + 1)) for slack in image.size - extent)
    resampling = int(rng.choice([Image.Resampling.LANCZOS, Image.Resampling.BICUBIC]))
    box = (left, top, left + extent[0], top + extent[1])
    crop = image.resize((width, height), resampling, box, reducing_gap=1.2)
    return crop.rotate(90 * quarter_turns, expand=True)


def _rotate_randomly(image: Image.Image, rng: Generator) -> Image.Image:
    """Return the largest centered square at a random angle that lies inside `image`."""
    angle = rng.uniform(0, np.pi / 2)
    cos = np.cos(angle)
    sin = np.sin(angle)
    size = int(min(*image.size, 800) / (cos + sin)) - 2
    left = image.width / 2 - size / 2 * (cos - sin)
    top = image.height / 2 - size / 2 * (sin + cos)
    matrix = (cos, -sin, left, sin, cos, top)
    return image.transform((size, size), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def _jitter_colors(pixels: PixelArray, fade_probability: float, rng: Generator) -> PixelArray:
    """Return `pixels` under a random affine color transform, often with sensor noise.

    A faded image has low contrast and a smooth gradient, like a sky.
    """
    saturation = 0.0 if rng.random() < 0.04 else rng.uniform(0.4, 1.3)
    has_color = saturation > 0
    matrix = saturation * np.eye(3) + (1 - saturation) / 3
    if has_color:
        matrix = matrix * rng.uniform(0.85, 1.15, 3)
        if rng.random() < 0.4:
            matrix = matrix[:, rng.permutation(3)]
    gain, offset, is_faded = _sample_tone_curve(fade_probability, has_color, rng)
    slopes = rng.normal(0, 8, (2, 1)) + rng.normal(0, 3, (2, 3)) * has_color
    if not is_faded:
        slopes[:] = 0
    height, width, _ = pixels.shape
    values = pixels.astype(np.float32).reshape(-1, 3) @ (gain * matrix).astype(np.float32)
    values = values.reshape(height, -1)  # long rows broadcast faster than triples
    values += (np.linspace(-1, 1, width)[:, None] * slopes[0] + offset).astype(np.float32).ravel()
    if is_faded:
        gradient = np.linspace(-1, 1, height)[:, None] * slopes[1]
        values += np.tile(gradient.astype(np.float32), width)
    values = values.reshape(pixels.shape)
    if rng.random() < (0.8 if is_faded else 0.4):
        noise = sample_noise((height, width, 3 if has_color and rng.random() < 0.4 else 1), rng)
        if rng.random() < 0.5:  # a camera's noise is correlated between adjacent pixels
            noise = 0.5 * (noise + np.roll(noise, 1, 0))
            noise = noise + np.roll(noise, 1, 1)
        values += np.float32(np.exp(rng.uniform(-1.2, 0.9))) * noise
    return round_to_uint8(values)


def _sample_tone_curve(
    fade_probability: float, has_color: bool, rng: Generator
) -> tuple[float, FloatArray, bool]:
    """Return a gain, an offset for each channel, and whether they fade the image."""
    gain = rng.uniform(0.75, 1.35)
    offset = np.full(3, rng.uniform(-20, 20))
    is_faded = rng.random() < fade_probability
    if not is_faded and rng.random() < 0.12:  # clipped highlights or shadows
        gain = rng.uniform(1, 2)
        offset = np.full(3, rng.choice([-1, 1]) * rng.uniform(30, 110))
    elif rng.random() < 0.06:  # a negative
        gain = -gain
        offset = 255 - offset
    if is_faded:
        gain = np.exp(rng.uniform(-3, -0.7))
        offset = (rng.uniform(0.05, 1) + rng.normal(0, 0.1, 3) * has_color) * 240 * (1 - gain)
    return gain, offset, is_faded
