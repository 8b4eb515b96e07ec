"""The degradations of `mix`."""

import numpy as np
import pytest
from helpers import TEA, crop_photo
from PIL import Image

import distjig


def test_jitter_crops_each_piece_at_a_random_offset():
    pieces = distjig.mix(crop_photo(TEA, 4, 4)).pixels
    eroded = distjig.mix(crop_photo(TEA, 4, 4), erode=2, jitter=True).pixels
    offsets = [
        [(y, x) for y in range(5) for x in range(5) if (piece[y:, x:][:24, :24] == crop).all()]
        for piece, crop in zip(pieces, eroded, strict=True)
    ]
    assert all(offsets)
    assert len({matches[0] for matches in offsets}) > 5


def test_fit_resizes_the_image_and_exposure_scales_each_piece():
    bag = distjig.mix(np.full((90, 70, 3), 100, np.uint8), fit="280x140", exposure=0.2)
    assert bag.truth.compute_shapes().tolist() == [[5, 10]]
    assert not np.ptp(bag.pixels, (1, 2, 3)).any()
    assert 80 <= bag.pixels.min() < 90 < 110 < bag.pixels.max() <= 120


@pytest.mark.parametrize("options", [{"sheet_jpeg": 80}, {"tile_jpeg": 80}])
def test_jpeg_files_decode_to_the_pixels_of_the_bag(tmp_path, options):
    clean = distjig.mix(crop_photo(TEA, 4, 5))
    bag = distjig.mix(crop_photo(TEA, 4, 5), tmp_path, **options)
    assert 0 < np.abs(bag.pixels - clean.pixels.astype(int)).mean() < 10
    assert np.array_equal(distjig.load(tmp_path, 28).pixels, bag.pixels)
    assert {Image.open(path).format for path in tmp_path.rglob("*.jpg")} == {"JPEG"}


def test_jpeg_sheet_has_no_empty_cell():
    assert len(distjig.mix(crop_photo(TEA, 1, 13), sheet_jpeg=80)) == 12


def test_table_photograph_shows_the_tile_inside_the_background(tmp_path):
    image = np.full((100, 200, 3), (250, 5, 5), np.uint8)
    photos = distjig.mix(image, tmp_path, piece_size=100, table=True).pixels.astype(int)
    is_tile = (photos[..., 0] > 200) & (photos[..., 1:].max(3) < 20)
    assert photos.shape == (2, 135, 135, 3)
    assert is_tile.sum((1, 2)) == pytest.approx(100**2, 0.1)
    assert not is_tile[:, :5].any()
    assert len(list(tmp_path.glob("tiles/*.jpg"))) == 2
