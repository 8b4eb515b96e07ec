"""Pieces with any number of spectral bands."""

import numpy as np
import pytest
import tifffile
from helpers import LAKE, crop_photo, cut_photo_tiles
from PIL import Image

import distjig
from distjig.inputs import pixel_source


def make_scene(band_count, dtype):
    """Return mixtures of a photograph's colors. Among many, the first three bands are useless."""
    rng = np.random.default_rng(0)
    scene = crop_photo(LAKE) @ rng.uniform(0, 4, (3, band_count))
    if band_count > 4:
        scene[..., 0] = 7
        scene[..., 1:3] = rng.uniform(0, 30_000, (*scene.shape[:2], 2))
    return scene.astype(dtype)


def cut_scene(scene):
    tiles = scene.reshape(8, 28, 10, 28, -1).swapaxes(1, 2).reshape(80, 28, 28, -1)
    return np.random.default_rng(0).permutation(tiles)


def save_tiles(directory, tiles):
    directory.mkdir()
    for index, tile in enumerate(tiles):
        path = directory / f"{index}.tif"
        tifffile.imwrite(path, tile, photometric="minisblack", planarconfig="contig")
    return directory


@pytest.mark.parametrize(("band_count", "dtype"), [(2, "f4"), (4, "u2"), (13, "i2")])
def test_tiff_tiles_are_written_back_with_all_bands(tmp_path, band_count, dtype):
    scene = make_scene(band_count, dtype)
    distjig.solve(save_tiles(tmp_path / "tiles", cut_scene(scene)), tmp_path / "out", rotate=False)
    with tifffile.TiffFile(tmp_path / "out" / "puzzle-000.tif") as file:
        np.testing.assert_array_equal(file.asarray(), scene, strict=True)
        assert not any(file.pages.first.extrasamples)
    assert Image.open(tmp_path / "out" / "puzzle-000.png").mode == "RGB"


def test_array_with_missing_data_is_solved_scored_and_reported(tmp_path):
    truth = distjig.mix(crop_photo(LAKE), tmp_path / "bag", rotate=False)
    tiles = (truth.pixels @ np.random.default_rng(0).uniform(0, 4, (3, 9))).astype("f4")
    tiles[:, 10:12, 10:12, 4] = np.nan
    tiles[0, 8:20, 8:20] = -3e38
    solution = distjig.solve(tiles, tmp_path / "out", rotate=False)
    written = tifffile.imread(tmp_path / "out" / "puzzle-000.tif")
    np.testing.assert_array_equal(written, solution.images(own=True)[0], strict=True)
    assert written.shape == (224, 280, 9)
    assert distjig.score(tmp_path / "out", tmp_path / "bag").summary["perfect"] == 1
    distjig.write_report(tmp_path / "out", tmp_path / "bag")
    assert "Found 1 picture" in (tmp_path / "out" / "report.html").read_text()


def test_projection_does_not_depend_on_the_chunks(tmp_path, monkeypatch):
    tiles = np.concatenate([cut_scene(make_scene(6, "u2"))] * 4)
    expected = distjig.load(tiles).pixels
    monkeypatch.setattr(pixel_source, "BYTES_PER_CHUNK", 17 * tiles[0].nbytes)
    np.save(tmp_path / "tiles.npy", tiles.astype(">u2"))
    mapping = distjig.load(tmp_path / "tiles.npy").intensity_mapping
    np.testing.assert_array_equal([mapping.to_rgb(tile) for tile in tiles], expected)


def test_float_pieces_are_also_written_as_tiff(tmp_path):
    elevations = cut_photo_tiles(crop_photo(LAKE))[..., 1].astype("f4") * 3.3 - 50
    solution = distjig.solve(elevations, tmp_path, rotate=False)
    written = tifffile.imread(tmp_path / "puzzle-000.tif")
    np.testing.assert_array_equal(written, solution.images(own=True)[0][..., 0], strict=True)


@pytest.mark.parametrize("value", [0, np.nan])
def test_constant_bands_give_constant_pixels(value):
    assert np.ptp(distjig.load(np.full((3, 8, 8, 5), value)).pixels) == 0


def test_inconsistent_bands_are_rejected(tmp_path):
    tiles = [np.ones((8, 8, band_count), "u1") for band_count in (5, 6)]
    with pytest.raises(distjig.InputError, match=r"have [56] bands and others [56]"):
        distjig.load(save_tiles(tmp_path / "tiles", tiles))
    with pytest.raises(distjig.InputError, match="Move the channels last"):
        distjig.load(np.zeros((4, 13, 64, 64)))
