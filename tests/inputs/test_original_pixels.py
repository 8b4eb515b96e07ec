"""High bit depths, outliers and transparency, in the matched pixels and in the output images."""

import io
from functools import partial

import imagecodecs
import numpy as np
import pytest
from helpers import LAKE, OTTERS, crop_photo, quick_settings
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

import distjig
from distjig.core.geometry import cut_tiles
from distjig.outputs import rendering
from distjig.storage import png

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def cut_shuffled_tiles(image):
    tiles = cut_tiles(image, 28, 28).reshape(-1, 28, 28, image.shape[2])
    return tiles[np.random.default_rng(0).permutation(len(tiles))]


def save_tiles(directory, image, encode, extension="png"):
    """Save each tile as HEIGHT-INDEX.EXTENSION, so that several images can share `directory`."""
    directory.mkdir(exist_ok=True)
    for index, tile in enumerate(cut_shuffled_tiles(image)):
        (directory / f"{len(image)}-{index}.{extension}").write_bytes(encode(tile))
    return directory


def encode_with_pillow(tile, icc_profile=None):
    stream = io.BytesIO()
    Image.fromarray(tile).save(stream, "PNG", icc_profile=icc_profile)
    return stream.getvalue()


def encode_planar_tiff(tile):
    planes = np.moveaxis(tile, 2, 0).copy()
    return imagecodecs.tiff_encode(planes, photometric="rgb", planarconfig="separate")


def read_first_puzzle(directory):
    return np.atleast_3d(imagecodecs.png_decode((directory / "puzzle-000.png").read_bytes()))


def scale_to_bit_depth(image, bit_depth):
    return np.rint(image * ((2**bit_depth - 1) / 255)).astype(np.uint16)


@pytest.mark.parametrize("bit_depth", [10, 12, 14, 16])
def test_high_bit_depths_map_to_the_8_bit_values(bag, bit_depth):
    assert (distjig.load(scale_to_bit_depth(bag.pixels, bit_depth)).pixels == bag.pixels).all()


@pytest.mark.parametrize(
    ("dtype", "scale", "outlier"),
    [("u2", 1, 65535), ("i4", 1, 300), ("i2", 1, -9999), ("f4", 255, 1e6), ("f8", 255, np.nan)],
)
@pytest.mark.parametrize("index", [np.s_[5, 9, 9], np.s_[5]], ids=["pixel", "piece"])
def test_outlier_does_not_affect_other_pixels(bag, dtype, scale, outlier, index):
    if outlier == 300 and index == 5:
        outlier = 3000  # an entire piece that is only slightly brighter is not an outlier
    values = (bag.pixels / scale).astype(dtype)
    values[index] = outlier
    rgb = distjig.load(values).pixels
    rgb[index] = bag.pixels[index]
    assert (rgb == bag.pixels).all()


@pytest.mark.parametrize(
    "transform",
    [lambda pixels: pixels / 127.5 - 1, lambda pixels: pixels / 1e4, lambda pixels: pixels + 3e4],
)
def test_nonstandard_range_is_stretched(bag, transform):
    rgb = distjig.load(transform(bag.pixels)).pixels
    assert np.corrcoef(rgb.ravel(), bag.pixels.ravel())[0, 1] > 0.999
    assert np.ptp(rgb) == 255


@pytest.mark.parametrize(
    ("channel_count", "extension", "encode"),
    [
        (1, "png", imagecodecs.png_encode),
        (3, "png", imagecodecs.png_encode),
        (3, "jp2", lambda tile: imagecodecs.jpeg2k_encode(tile, level=0, reversible=True)),
        (3, "ppm", lambda tile: b"P6 28 28 65535\n" + tile.astype(">u2").tobytes()),
        (3, "tif", lambda tile: imagecodecs.tiff_encode(tile, photometric="rgb")),
        (3, "tif", encode_planar_tiff),
    ],
)
def test_12_bit_values_are_preserved_in_output(tmp_path, channel_count, extension, encode):
    photo = crop_photo(OTTERS, 4, 5)[..., :channel_count]
    expected = scale_to_bit_depth(photo, 12)
    directory = save_tiles(tmp_path / "tiles", expected, encode, extension)
    solution = distjig.solve(directory, tmp_path / "out", rotate=False)
    assert np.array_equal(read_first_puzzle(tmp_path / "out"), expected)
    assert np.array_equal(solution.images(own=True)[0], expected)
    assert (solution.images()[0][..., :3] == photo).all()


def test_8_bit_tile_is_promoted_among_16_bit_tiles(tmp_path):
    image = scale_to_bit_depth(crop_photo(OTTERS, 6, 10), 16)
    save_tiles(tmp_path, image, imagecodecs.png_encode)
    Image.new("LA", (28, 28), (100, 200)).save(tmp_path / "168-1.png")  # outside the format sample
    pixels = distjig.load(tmp_path).own_pixels
    assert (pixels[1] == 257 * np.array([100, 100, 100, 200])).all()
    assert (pixels[2:, ..., :3] == cut_shuffled_tiles(image)[2:]).all()
    assert (pixels[2:, ..., 3] == 65535).all()


@pytest.mark.parametrize("gray_level", [0, 255])
def test_content_in_alpha_channel_is_solved_and_preserved(tmp_path, gray_level):
    expected = np.full((112, 140, 4), gray_level, np.uint8)
    expected[..., 3] = crop_photo(OTTERS, 4, 5)[..., 1]
    directory = save_tiles(tmp_path / "tiles", expected, encode_with_pillow)
    solution = distjig.solve(directory, tmp_path / "out", rotate=False)
    assert np.array_equal(read_first_puzzle(tmp_path / "out"), expected)
    assert np.array_equal(solution.images()[0], expected)


def test_each_puzzle_keeps_its_icc_profile(tmp_path):
    encode_with_profile = partial(encode_with_pillow, icc_profile=SRGB_PROFILE)
    save_tiles(tmp_path, crop_photo(OTTERS, 7, 9), encode_with_profile)
    save_tiles(tmp_path, crop_photo(LAKE), encode_with_pillow)
    distjig.solve(tmp_path, tmp_path / "out")
    images = [Image.open(tmp_path / "out" / f"puzzle-00{puzzle}.png") for puzzle in (0, 1)]
    assert [image.info.get("icc_profile") for image in images] == [None, SRGB_PROFILE]


def test_floats_are_written_in_16_bits_and_integers_unchanged(tmp_path):
    image = crop_photo(OTTERS, 4, 5)
    for values, expected in [
        (image / 255, scale_to_bit_depth(image, 16)),
        (image.astype(int), image),
    ]:
        distjig.solve(cut_shuffled_tiles(values), tmp_path, rotate=False, overwrite=True)
        assert np.array_equal(read_first_puzzle(tmp_path), expected)


@quick_settings
@given(st.lists(st.integers(1, 9), min_size=1), st.integers(1, 4), st.sampled_from(["u1", "u2"]))
def test_encoded_bands_concatenate_to_a_valid_png(heights, channel_count, dtype):
    rng = np.random.default_rng(0)
    bands = [
        rng.integers(2**16, size=(height, 7, channel_count)).astype(dtype) for height in heights
    ]
    band_infos, encoded_bands = zip(*map(png.encode_band, bands), strict=True)
    header, trailer = png.build_header_and_trailer(band_infos, SRGB_PROFILE)
    content = b"".join([header, *encoded_bands, trailer])
    assert np.array_equal(np.atleast_3d(imagecodecs.png_decode(content)), np.concatenate(bands))
    Image.open(io.BytesIO(content)).load()


def test_banded_rendering_matches_direct_rendering(tmp_path, monkeypatch):
    solution = distjig.solve(cut_shuffled_tiles(crop_photo(OTTERS))[1:], rotate=False)
    solution.layout.row[solution.layout.row > 3] += 4  # creates bands without any piece
    monkeypatch.setattr(rendering, "PIXELS_PER_BAND", 2 * 10 * 28 * 28)
    monkeypatch.setattr(png, "BYTES_PER_BATCH", 10_000)
    solution.save(tmp_path)
    assert np.array_equal(read_first_puzzle(tmp_path), solution.images()[0])
    assert [path.name for path in tmp_path.glob(".*")] == [".distjig-files.json"]
