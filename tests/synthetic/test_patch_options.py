"""The options `mirror`, `overlap`, `duplicates` and `normalize` of `mix`."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import LAKE, crop_photo, run_cli
from PIL import Image

import distjig
from distjig.core.errors import InputError
from distjig.evaluation.image_sampling import count_image_pieces
from distjig.evaluation.suites import read_suite


@pytest.fixture
def image_path(tmp_path):
    Image.fromarray(crop_photo(LAKE)).save(tmp_path / "lake.png")
    return tmp_path / "lake.png"


def test_truth_restores_overlapping_mirrored_copies(tmp_path, image_path):
    options = ["--mirror", "--overlap", "14", "--duplicates", "0.2"]
    assert run_cli("mix", image_path, "-o", tmp_path / "bag", *options).returncode == 0
    pieces = distjig.load(tmp_path / "bag").pixels
    rows = pq.read_table(tmp_path / "bag" / "truth.parquet").to_pylist()
    copy_counts = Counter((row["row"], row["col"]) for row in rows)
    assert Counter(copy_counts.values()) == {1: 228, 2: 57}  # of 15 x 19 cells
    assert 0.4 < np.mean([row["mirrored"] for row in rows]) < 0.6
    for row, piece in zip(rows, pieces, strict=True):
        restored = np.rot90(piece[:, ::-1] if row["mirrored"] else piece, -row["rotation"] // 90)
        expected = crop_photo(LAKE)[14 * row["row"] :, 14 * row["col"] :][:28, :28]
        assert np.array_equal(restored, expected)


def test_normalize_scales_each_piece_to_the_full_range():
    image = np.full((8, 16, 3), 100, np.uint8)
    image[0, 0] = (110, 151, 100)
    bag = distjig.mix(image, piece_size=8, rotate=False, normalize=True)
    textured, flat = bag.pixels[np.argsort(bag.truth.col)]
    assert textured[0, 0].tolist() == [50, 255, 0]
    assert not flat.any()


@pytest.mark.parametrize(("name", "value"), [("overlap", 28), ("overlap", 1.5), ("duplicates", 2)])
def test_invalid_value_is_rejected(name, value):
    with pytest.raises(InputError, match=f"--{name} must be"):
        distjig.mix(crop_photo(LAKE), **{name: value})


def test_suite_sweeps_the_options(tmp_path, image_path):
    (tmp_path / "suite.toml").write_text(
        '[[bags]]\npictures = "lake.png"\nmirror = [false, true]\noverlap = [0, 9]\n'
        "duplicates = 0.5\nnormalize = true"
    )
    bag_specs = read_suite(str(tmp_path / "suite.toml"), None).bags
    assert len({bag_spec.group for bag_spec in bag_specs}) == 4
    for bag_spec in bag_specs:
        bag = distjig.mix(image_path, **bag_spec.mix_options)
        assert len(bag) == 1.5 * count_image_pieces(image_path, bag_spec.settings)
        assert bag.truth.is_mirrored.any() == bag_spec.settings["mirror"]
