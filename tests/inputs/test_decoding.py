"""Pixel values from TIFF variants, multi-frame files and PNG files with large metadata."""

import io
import struct
import subprocess
import sys
import zipfile
import zlib

import imagecodecs
import numpy as np
import pyarrow as pa
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

import distjig
from distjig import InputError
from distjig.inputs.decoding import (
    ImageFile,
    decode_image,
    get_icc_profile,
    get_oriented_size,
    open_image,
)
from distjig.inputs.discovery import find_images

ORIENTATION_TAG = 274
XMP_TAG = 700


def make_pixels(dtype="u1", channel_count=3, seed=0):
    rng = np.random.default_rng(seed)
    shape = (16, 24, channel_count)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def encode_tiff(samples, **options):
    if options.get("planarconfig") == "separate":
        samples = np.moveaxis(samples, 2, 0)
    stream = io.BytesIO()
    tifffile.imwrite(stream, np.squeeze(samples), **options)
    return stream.getvalue()


def encode_with_pillow(image, format_name, **options):
    stream = io.BytesIO()
    image.save(stream, format_name, **options)
    return stream.getvalue()


def decode_bytes(content):
    with open_image(ImageFile("tile", content)) as image:
        header_size = get_oriented_size(image)
        pixels = decode_image(image, "tile")
    assert header_size == pixels.shape[:2]
    return pixels


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    ("channel_count", "options"),
    [
        (1, {}),
        (1, {"byteorder": ">", "bigtiff": True, "compression": "zlib"}),
        (3, {"photometric": "rgb", "tile": (16, 16), "compression": "lzw"}),
        (3, {"photometric": "rgb", "planarconfig": "separate", "byteorder": ">"}),
        (3, {"photometric": "minisblack", "planarconfig": "separate"}),
        (3, {"photometric": "minisblack", "planarconfig": "contig"}),
        (2, {"photometric": "minisblack", "planarconfig": "contig"}),
        (4, {"photometric": "minisblack", "planarconfig": "separate"}),
        (5, {"photometric": "minisblack", "planarconfig": "contig"}),
        (2, {"photometric": "minisblack", "extrasamples": ["unassalpha"]}),
        (4, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    ],
)
def test_tiff_samples_keep_their_values_and_type(dtype, channel_count, options):
    expected = make_pixels(dtype, channel_count)
    assert_identical(decode_bytes(encode_tiff(expected, **options)), expected)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"), [("u4", 16843009, 0), ("i1", 1, -128), ("i2", 257, -32768)]
)
def test_full_range_tiff_tiles_match_their_8_bit_equivalents(tmp_path, dtype, scale, offset):
    expected = np.stack([make_pixels(seed=seed) for seed in range(4)])
    expected[:, 0] = 0
    expected[:, 1] = 255
    for index, tile in enumerate((expected.astype(int) * scale + offset).astype(dtype)):
        tifffile.imwrite(tmp_path / f"{index}.tif", tile, photometric="rgb")
    assert_identical(distjig.load(tmp_path).pixels, expected)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("i2", -1), ("f4", 1)])
def test_white_is_zero_is_inverted(dtype, white):
    stored = make_pixels(dtype, 1)
    assert_identical(decode_bytes(encode_tiff(stored, photometric="miniswhite")), white - stored)


@pytest.mark.parametrize(("bit_depth", "gain"), [(1, 255), (2, 85), (4, 17), (12, 1)])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_packed_tiff_samples_are_expanded(bit_depth, gain, photometric):
    stored = make_pixels("u2" if bit_depth > 8 else "u1", 1) % 2**bit_depth
    expected = stored if photometric == "minisblack" else 2**bit_depth - 1 - stored
    content = encode_tiff(stored, photometric=photometric, bitspersample=bit_depth)
    assert_identical(decode_bytes(content), expected * gain)


@pytest.mark.parametrize(("dtype", "opaque"), [("u1", 255), ("u2", 65535), ("f4", 1)])
@pytest.mark.parametrize(("color_count", "photometric"), [(1, "minisblack"), (3, "rgb")])
def test_premultiplied_alpha_is_divided_out(dtype, opaque, color_count, photometric):
    expected = np.full((16, 24, color_count + 1), opaque * 2 / 3).astype(dtype)
    expected[..., -1] = opaque / 5
    expected[0] = 0
    stored = expected.copy()
    stored[..., :-1] = expected[..., :-1] / 5
    content = encode_tiff(stored, photometric=photometric, extrasamples=["assocalpha"])
    np.testing.assert_allclose(decode_bytes(content), expected, rtol=1e-6, strict=True)


def test_16_bit_cmyk_keeps_its_depth():
    stored = make_pixels("u2", 4) // 5 * 5
    stored[..., 3] = 65535 // 5
    expected = (65535 - stored[..., :3]) // 5 * 4
    assert_identical(decode_bytes(encode_tiff(stored, photometric="separated")), expected)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[(mode, "raw") for mode in ("1", "P", "PA", "LA", "RGBX", "CMYK", "YCbCr", "LAB")],
        *[("1", compression) for compression in ("group3", "group4", "tiff_ccitt", "packbits")],
        *[(mode, "jpeg") for mode in ("L", "RGB", "RGBA", "YCbCr", "CMYK")],
        *[(mode, "tiff_lzw") for mode in ("P", "YCbCr")],
    ],
)
def test_8_bit_tiff_modes_agree_with_pillow(mode, compression):
    source = Image.fromarray(make_pixels()).convert(mode)
    content = encode_with_pillow(source, "TIFF", compression=compression)
    expected_mode = {"1": "L", "L": "L", "LA": "LA", "PA": "RGBA", "RGBA": "RGBA"}.get(mode, "RGB")
    expected = np.atleast_3d(Image.open(io.BytesIO(content)).convert(expected_mode))
    assert_identical(decode_bytes(content), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("mode", "tag"), [("RGB", ORIENTATION_TAG), ("YCbCr", ORIENTATION_TAG), ("RGB", XMP_TAG)]
)
def test_tiff_orientation_is_applied_once(mode, tag, orientation):
    stored = Image.fromarray(make_pixels()).convert(mode)
    xmp = f'<a tiff:Orientation="{orientation}"/>'.encode()
    value = xmp if tag == XMP_TAG else orientation
    content = encode_with_pillow(stored, "TIFF", tiffinfo={tag: value})
    stored.getexif()[ORIENTATION_TAG] = orientation
    expected = np.asarray(ImageOps.exif_transpose(stored).convert("RGB"))
    assert_identical(decode_bytes(content), expected)


def test_unloaded_pillow_tiff_gives_the_same_pixels_as_its_file():
    stored = make_pixels("u2", 1)
    image = Image.open(io.BytesIO(encode_tiff(stored, photometric="miniswhite")))
    assert_identical(distjig.load([image]).own_pixels[0], 65535 - stored)


def test_leading_thumbnail_is_skipped_and_the_profile_is_kept(tmp_path):
    expected = make_pixels()
    with tifffile.TiffWriter(tmp_path / "tile.tif") as writer:
        writer.write(expected[::2, ::2], subfiletype=1)
        writer.write(expected, iccprofile=b"profile")
    assert_identical(distjig.load(tmp_path).pixels, expected[None])
    with open_image(ImageFile.from_path(tmp_path / "tile.tif")) as image:
        assert get_icc_profile(image) == b"profile"


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((5, 16, 32), {"volumetric": True, "tile": (16, 16)}, "ImageDepth 5"),
        ((5, 16, 24), {"truncate": True}, "stack of images"),
        ((5, 16, 24), {"truncate": True, "imagej": True}, "stack of images"),
    ],
)
def test_tiff_layouts_that_would_lose_pixels_are_rejected(tmp_path, shape, options, message):
    tifffile.imwrite(tmp_path / "a.tif", np.ones(shape, "u1"), photometric="minisblack", **options)
    with pytest.raises(InputError, match=rf"a\.tif.*{message}"):
        distjig.load(tmp_path)


@pytest.mark.parametrize("page_count", [1, 5])
@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"tile": (16, 16)}])
@pytest.mark.parametrize("fraction", [0.004, 0.5, 0.7])
def test_truncated_tiff_is_an_error(tmp_path, page_count, options, fraction):
    content = encode_tiff(np.stack([make_pixels()] * page_count), photometric="rgb", **options)
    (tmp_path / "a.tif").write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InputError, match=r"Cannot read a\.tif"):
        distjig.load(tmp_path)


def test_every_page_is_found_among_thousands_of_tiff_files(tmp_path):
    content = encode_tiff(make_pixels()[:4, :4], photometric="rgb")
    for index in range(5002):
        (tmp_path / f"{index}.tif").write_bytes(content)
    tifffile.imwrite(tmp_path / "1.tif", np.zeros((2, 4, 4, 3), "u1"), photometric="rgb")
    names = [file.name for file in find_images([tmp_path])[0]]
    assert len(names) == 5003
    assert names[1:4] == ["1.tif:p0", "1.tif:p1", "2.tif"]


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("format_name", ["PNG", "GIF", "WEBP", "TIFF"])
def test_every_frame_is_a_piece_among_several_files(tmp_path, format_name, is_zipped):
    expected = np.stack([make_pixels(seed=seed) // 64 * 64 for seed in range(4)])
    first, *frames = map(Image.fromarray, expected)
    contents = {
        "a.png": encode_with_pillow(first, "PNG"),
        "b.png": encode_with_pillow(  # the content decides, not the extension
            frames[0], format_name, save_all=True, append_images=frames[1:], lossless=True
        ),
    }
    with zipfile.ZipFile(tmp_path / "tiles.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            (tmp_path / name).write_bytes(content)
            archive.writestr(name, content)
    bag = distjig.load(tmp_path / "tiles.zip" if is_zipped else tmp_path)
    assert bag.names.to_pylist() == ["a.png", "b.png:p0", "b.png:p1", "b.png:p2"]
    assert_identical(bag.pixels, expected)


def test_table_cell_with_several_frames_is_an_error():
    content = imagecodecs.apng_encode(np.stack([make_pixels(seed=seed) for seed in range(3)]))
    with pytest.raises(InputError, match="row 0 of the table has 3 pages or frames"):
        distjig.load(pa.table({"image": [content]}))


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_16_bit_animation_frames_keep_their_values(tmp_path, channel_count):
    expected = np.stack([make_pixels("u2", channel_count, seed) for seed in range(5)])
    (tmp_path / "a.png").write_bytes(imagecodecs.apng_encode(np.squeeze(expected)))
    assert_identical(distjig.load(tmp_path).own_pixels, expected)


def encode_chunk(chunk_type, data):
    body = chunk_type + data
    return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))


def test_partial_16_bit_frame_is_composited_over_its_predecessor(tmp_path):
    expected = np.stack([make_pixels("u2")] * 2)
    expected[1, 3, 5] = 1000
    content = imagecodecs.apng_encode(expected)
    control = struct.pack(">5I2H2B", 1, 1, 1, 5, 3, 1, 1, 0, 0)
    data = struct.pack(">I", 2) + zlib.compress(struct.pack(">B3H", 0, 1000, 1000, 1000))
    chunks = map(encode_chunk, (b"fcTL", b"fdAT", b"IEND"), (control, data, b""), strict=True)
    (tmp_path / "a.png").write_bytes(content[: content.rindex(b"fcTL") - 4] + b"".join(chunks))
    assert_identical(distjig.load(tmp_path).own_pixels, expected)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize(
    ("chunk_type", "header"), [(b"iCCP", b"icc\0\0"), (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0")]
)
def test_png_metadata_may_exceed_a_megabyte(dtype, chunk_type, header):
    expected = make_pixels(dtype)
    previous_limit = PngImagePlugin.MAX_TEXT_CHUNK
    content = imagecodecs.png_encode(expected)
    chunk = encode_chunk(chunk_type, header + zlib.compress(b" " * 3_000_000))
    assert_identical(decode_bytes(content[:33] + chunk + content[33:]), expected)
    assert previous_limit == PngImagePlugin.MAX_TEXT_CHUNK


def test_png_tiles_do_not_import_tifffile(tmp_path):
    Image.fromarray(make_pixels()).save(tmp_path / "a.png")
    code = "import distjig, sys; distjig.load(sys.argv[1]); sys.exit('tifffile' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == 0


@pytest.mark.parametrize("options", [{}, {"tile": (16, 16)}, {"bigtiff": True, "byteorder": ">"}])
def test_each_page_of_a_subsampled_jpeg_tiff_keeps_its_color(tmp_path, options):
    colors = np.array([[200, 40, 90], [10, 180, 250], [90, 90, 20]], np.uint8)
    # The size is a multiple of the TIFF tile size, since JPEG would blend in any padding.
    expected = np.tile(colors[:, None, None], (1, 16, 32, 1))
    tifffile.imwrite(tmp_path / "a.tif", expected, photometric="rgb", compression="jpeg", **options)
    np.testing.assert_allclose(distjig.load(tmp_path).pixels.astype(int), expected, atol=2)
