"""The batches of the orientation model: random upright views of photographs and pages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.postprocess.orientation_views import VIEW_SIZE, ZOOMS

PAGE_PROBABILITY = 0.15
PHOTO_ZOOM_PROBABILITIES = (0.13, 0.32, 0.37, 0.18)
PAGE_ZOOM_PROBABILITIES = (0.08, 0.1, 0.22, 0.6)
PYRAMID_LEVEL_COUNT = 4


class ViewBatch(NamedTuple):
    """Upright views, in the form of `orientation_network.build_inputs`."""

    pixels: FloatArray  # (view_count, 3, VIEW, VIEW)
    extents: FloatArray  # (view_count, 2, 2)
    zoom_index: IntArray  # (view_count,)


def compute_image_weights(photo_count: int, page_count: int) -> FloatArray:
    """Return the probability of each photograph, followed by that of each page."""
    weights = np.concatenate(
        [
            np.full(photo_count, 1 - PAGE_PROBABILITY) / photo_count,
            np.full(page_count, PAGE_PROBABILITY) / page_count,
        ]
    )
    probabilities: FloatArray = weights / weights.sum()
    return probabilities


class ViewSampler:
    """Samples views. Only photographs are mirrored, since the direction of text is a cue."""

    def __init__(self, photos: Sequence[Image.Image], pages: Sequence[Image.Image]) -> None:
        self._pyramids = [
            [image.reduce(2**level) for level in range(PYRAMID_LEVEL_COUNT)]
            for image in (*photos, *pages)
        ]
        self._photo_count = len(photos)
        self._probabilities = compute_image_weights(len(photos), len(pages))

    def sample_views(self, count: int, rng: Generator) -> ViewBatch:
        """Return `count` views, each of a random crop that takes the role of the entire image."""
        image_index = rng.choice(len(self._pyramids), count, p=self._probabilities)
        is_photo = image_index < self._photo_count
        zoom_index = np.where(
            is_photo,
            rng.choice(len(ZOOMS), count, p=PHOTO_ZOOM_PROBABILITIES),
            rng.choice(len(ZOOMS), count, p=PAGE_ZOOM_PROBABILITIES),
        )
        # Sizes and positions have shape (count, 2), with the vertical axis first.
        image_size = np.array([self._pyramids[index][0].size[::-1] for index in image_index])
        crop_size = image_size * rng.uniform(0.55, 1, (count, 2))
        span = crop_size.min(1) / np.take(ZOOMS, zoom_index)
        span *= np.exp(rng.uniform(-0.25, 0.25, count))
        view_size = span[:, None] * np.exp(rng.uniform(-0.08, 0.08, (count, 2)))
        view_size = np.minimum(view_size, crop_size)
        offset = (crop_size - view_size) * rng.random((count, 2))
        corner = (image_size - crop_size) * rng.random((count, 2)) + offset
        extents = 2 * np.stack([offset, offset + view_size], 2) / crop_size[..., None] - 1

        levels = np.log2(span / VIEW_SIZE).clip(0, PYRAMID_LEVEL_COUNT - 1).astype(int)
        boxes = np.hstack([corner[:, ::-1], (corner + view_size)[:, ::-1]]) / 2 ** levels[:, None]
        filters = rng.choice([Image.Resampling.BILINEAR, Image.Resampling.HAMMING], count)
        pixels = np.empty((count, VIEW_SIZE, VIEW_SIZE, 3), np.uint8)
        for view, box in enumerate(boxes.tolist()):
            image = self._pyramids[image_index[view]][levels[view]]
            pixels[view] = image.resize((VIEW_SIZE, VIEW_SIZE), filters[view], box)
        is_mirrored = is_photo & (rng.random(count) < 0.5)
        pixels[is_mirrored] = pixels[is_mirrored, :, ::-1]
        extents[is_mirrored, 1] = -extents[is_mirrored, 1, ::-1]
        return ViewBatch(_jitter_view_colors(pixels, rng), extents.astype(np.float32), zoom_index)


def _jitter_view_colors(pixels: PixelArray, rng: Generator) -> FloatArray:
    """Return `pixels` with channels first, and a random saturation, gain and gamma per view."""
    count = len(pixels)
    shape = (count, 1, 1)
    saturation = np.where(rng.random(shape) < 0.1, 0, rng.uniform(0.5, 1.4, shape))
    gain = np.exp(rng.normal(0, 0.06, (count, 1, 3)) + rng.uniform(-0.4, 0.2, shape))
    matrix = (255 * (saturation * np.eye(3) + (1 - saturation) / 3) * gain).astype(np.float32)
    gamma = np.exp(rng.uniform(-0.35, 0.35, shape)).astype(np.float32)
    values = (pixels.reshape(count, -1, 3) * np.float32(1 / 255)) ** gamma
    jittered: FloatArray = (matrix.mT @ values.mT).clip(0, 255)
    return jittered.reshape(count, 3, VIEW_SIZE, VIEW_SIZE)
