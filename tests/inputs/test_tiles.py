"""Sampling the pixel format of tile files."""

import tracemalloc

import numpy as np
from PIL import Image

from distjig.inputs.decoding import ImageFile
from distjig.inputs.tiles import FORMAT_SAMPLE_SIZE, sample_pixel_format


def write_tile(path, shape, dtype=np.uint8):
    Image.fromarray(np.zeros(shape, dtype)).save(path)
    return ImageFile.from_path(path)


def test_sampled_format_covers_all_tiles_of_similar_size(tmp_path):
    files = [
        write_tile(tmp_path / "rgb.png", (20, 30, 3)),
        write_tile(tmp_path / "deep.png", (19, 30), np.uint16),
        write_tile(tmp_path / "alpha.png", (20, 31, 2)),
        write_tile(tmp_path / "other-size.png", (10, 10, 3)),
    ]
    assert sample_pixel_format(files, "tiles", (20, 30)) == (19, 30, 4, np.uint16)


def test_format_sampling_does_not_hold_the_sample_in_memory(tmp_path):
    files = [write_tile(tmp_path / "tile.png", (512, 512, 3))] * FORMAT_SAMPLE_SIZE
    tracemalloc.start()
    try:
        pixel_format = sample_pixel_format(files, "tiles", (512, 512))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5 * pixel_format.piece_bytes
