"""`distjig.load` on arrays, Pillow images, tile files, sheets and stored bags."""

import io
import struct
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import LAKE, OTTERS, crop_photo
from PIL import ExifTags, Image

import distjig
from distjig import InputError
from distjig.core.geometry import paste_tiles, rotate_pixels
from distjig.inputs import discovery, parquet, pixel_source
from distjig.storage.paths import resolve_path
from distjig.synthetic.mixing import draw_sheet


@pytest.fixture
def tile_directory(tmp_path, bag):
    directory = tmp_path / "tiles"
    directory.mkdir()
    for index, piece in enumerate(bag.pixels[:12]):
        Image.fromarray(piece).save(directory / f"tile {index}.png")
    return directory


@pytest.mark.parametrize("form", ["parquet", "tiles", "sheet"])
@pytest.mark.parametrize("drop", [0, 0.01])  # 79 pieces fill no rectangle
def test_stored_bag_round_trips_in_every_form(tmp_path, form, drop):
    bag = distjig.mix(crop_photo(LAKE), tmp_path / "bag", form=form, drop=drop)
    assert (distjig.load(tmp_path / "bag").pixels == bag.pixels).all()


def test_ground_truth_reconstructs_source_image():
    bag = distjig.mix(crop_photo(LAKE), seed=3)
    cells = np.zeros((8, 10, 28, 28, 3), np.uint8)
    for piece, row, col, quarter_turns in zip(
        bag.pixels, bag.truth.row, bag.truth.col, bag.truth.quarter_turns, strict=True
    ):
        cells[row, col] = rotate_pixels(piece, quarter_turns)
    assert (paste_tiles(cells) == crop_photo(LAKE)).all()


def test_directory_zip_and_glob_agree_and_skip_other_files(tmp_path, tile_directory, bag):
    (tile_directory / "tile 11.png").rename(tile_directory / "tile 11 é.PNG")
    (tile_directory / "__MACOSX").mkdir()
    for name in (".DS_Store", "Thumbs.db", "read me.txt", "__MACOSX/tile 1.png", "._tile 1.png"):
        (tile_directory / name).write_bytes(b"junk")
    zip_path = tmp_path / "tiles.ZIP"
    with zipfile.ZipFile(zip_path, "w") as archive:
        for path in tile_directory.rglob("*"):
            archive.write(path, f"inner/{path.relative_to(tile_directory)}")
    for source in (tile_directory, zip_path, f"{tile_directory}/*", list(tile_directory.iterdir())):
        assert (distjig.load(source).pixels == bag.pixels[:12]).all(), source
    assert distjig.load(tile_directory).profile.notes == ("Skipped 5 stray files.",)
    assert distjig.load(tile_directory).names[10].as_py() == "tile 10.png"


def test_result_inside_tile_directory_is_ignored(tile_directory):
    distjig.solve(tile_directory, tile_directory / "out")
    assert len(distjig.load(tile_directory)) == 12


@pytest.mark.parametrize(
    ("mode", "extension"),
    [("L", "png"), ("P", "gif"), ("RGBA", "png"), ("LA", "png"), ("CMYK", "tif"), ("1", "bmp")],
)
def test_image_modes_are_converted_to_rgb(tmp_path, bag, mode, extension):
    image = Image.fromarray(bag.pixels[0]).convert(mode)
    image.save(tmp_path / f"tile.{extension}")
    assert (distjig.load(tmp_path).pixels[0] == np.asarray(image.convert("RGB"))).all()


@pytest.mark.parametrize("extension", ["png", "tif", "pgm"])
def test_16_bit_files_are_scaled_to_8_bits(tmp_path, bag, extension):
    gray = bag.pixels[0, ..., 1]
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / f"tile.{extension}")
    assert (distjig.load(tmp_path).pixels[0] == gray[..., None]).all()


@pytest.mark.parametrize("piece_size", [None, "28x20"])
def test_exif_rotation_is_applied(tmp_path, bag, piece_size):
    piece = bag.pixels[0, :20]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(rotate_pixels(piece, -1)).save(tmp_path / "tile.png", exif=exif)
    assert (distjig.load(tmp_path, piece_size).pixels[0] == piece).all()


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels / 255,
        lambda pixels: pixels.astype(np.float32),
        lambda pixels: pixels.astype(np.int64),
        lambda pixels: pixels.astype(np.uint16) * 257,
        lambda pixels: np.concatenate([pixels, np.full_like(pixels[..., :1], 255)], 3),
        lambda pixels: np.concatenate([pixels, np.zeros_like(pixels[..., :1])], 3),
        lambda pixels: (pixels.astype(np.uint16) * 257).astype(">u2"),
        np.asfortranarray,
        list,
    ],
)
def test_array_dtypes_and_layouts_give_identical_pixels(bag, convert):
    assert (distjig.load(convert(bag.pixels)).pixels == bag.pixels).all()


def test_pillow_images_of_mixed_modes_are_converted_to_rgb(bag):
    modes = ["P", "RGBA", "RGB"] * 3
    images = [
        Image.fromarray(piece).convert(mode) for piece, mode in zip(bag.pixels, modes, strict=False)
    ]
    expected = np.stack([image.convert("RGB") for image in images])
    assert np.array_equal(distjig.load(images).pixels, expected)
    assert np.array_equal(distjig.load(images[::3]).pixels, expected[::3])
    for source in (images[0], images[:1]):
        assert np.array_equal(distjig.mix(source, rotate=False).pixels, expected[:1])


def test_generators_of_paths_and_pieces_are_accepted(tmp_path, tile_directory, bag):
    solution = distjig.solve(tile_directory.glob("*.png"), tmp_path / "out")
    assert np.array_equal(solution.bag.pixels, distjig.load(tile_directory).pixels)
    assert np.array_equal(distjig.load(piece for piece in bag.pixels).pixels, bag.pixels)


def test_numpy_values_are_accepted_as_options(tmp_path, bag):
    constants = {"mini_assembly": np.int64(50), "new_board": np.float32(0.5)}
    run = distjig.solve(bag, tmp_path, shape=np.array([8, 10]), constants=constants).run
    assert run["options"]["shape"] == (8, 10)
    assert run["options"]["constants"]["mini_assembly"] == 50


def test_invalid_arguments_raise_specific_errors(tmp_path, bag, solution):
    for message, call in {
        "channels last": lambda: distjig.load(bag.pixels.transpose(0, 3, 1, 2)),
        "Only Parquet": lambda: distjig.load((tmp_path / "sheet.png").as_uri()),
        "path is needed, not this Solution": lambda: distjig.write_report(solution),
        "A picture is": lambda: distjig.mix(None),
        "name is empty": lambda: distjig.solve(bag, ""),
        "takes paths": lambda: distjig.solve_each([crop_photo(LAKE)], tmp_path),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_grayscale_array_needs_no_channel_axis(bag):
    assert (distjig.load(bag.pixels[..., 0]).pixels == bag.pixels[..., :1]).all()


def test_tile_larger_by_one_pixel_keeps_its_edges(tile_directory):
    larger = crop_photo(LAKE)[:29, :29]
    Image.fromarray(larger).save(tile_directory / "tile 0.png")
    piece = distjig.load(tile_directory).pixels[0]
    assert piece.shape == (28, 28, 3)
    assert (piece[-5:, -5:] == larger[-5:, -5:]).all()
    assert (piece[:5, :5] == larger[:5, :5]).all()


def test_size_mismatch_error_names_the_file(tile_directory):
    Image.fromarray(crop_photo(LAKE)).save(tile_directory / "original.png")
    with pytest.raises(InputError, match=r"not original\.png \(280 × 224\)"):
        distjig.load(tile_directory)


@pytest.mark.parametrize("byte_count", [0, 10, 500])
def test_truncated_tile_error_names_the_file(tile_directory, byte_count):
    path = tile_directory / "tile 3.png"
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=r"tile 3\.png"):
        distjig.load(tile_directory)


@pytest.mark.parametrize("piece_size", [(16, 16), (24, 24), (51, 27), (32, 48)])
@pytest.mark.parametrize("quality", [None, 75])
def test_tile_size_is_detected_on_sheet(tmp_path, piece_size, quality):
    bag = distjig.mix(crop_photo(LAKE, 16, 24), piece_size=piece_size)
    sheet = Image.fromarray(draw_sheet(bag)[..., :3])
    sheet.save(tmp_path / ("sheet.jpg" if quality else "sheet.png"), quality=quality)
    loaded = distjig.load(tmp_path)
    assert (loaded.width, loaded.height) == piece_size


def test_gutters_are_removed(tmp_path, bag):
    padded = np.pad(bag.pixels, [(0, 0), (2, 1), (2, 1), (0, 0)], constant_values=255)
    Image.fromarray(paste_tiles(padded.reshape(11, 13, 31, 31, 3))).save(tmp_path / "sheet.png")
    assert (distjig.load(tmp_path / "sheet.png").pixels == bag.pixels).all()


def test_several_sheets_are_concatenated(tmp_path):
    bags = [distjig.mix(crop_photo(LAKE)), distjig.mix(crop_photo(OTTERS, 7, 9))]
    for index, bag in enumerate(bags):
        Image.fromarray(draw_sheet(bag)).save(tmp_path / f"{index}.png")
    combined = distjig.load(tmp_path)
    assert (combined.pixels == np.concatenate([bag.pixels for bag in bags])).all()
    assert combined.names[81].as_py() == "1.png:r0c1"


def test_oversized_image_is_rejected_from_its_header(tmp_path):
    stream = io.BytesIO()
    Image.new("RGB", (8, 8)).save(stream, "PNG")
    content = bytearray(stream.getvalue())
    content[16:24] = struct.pack(">II", 60_000, 60_000)  # width and height in the IHDR chunk
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(InputError, match="the limit is 2,000 megapixels"):
        distjig.load(tmp_path / "huge.png")


def test_file_count_and_unpacked_size_are_limited(tmp_path, tile_directory, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_FILES", 5)
    monkeypatch.setattr(discovery, "MAX_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "large.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", bytes(2000))
    with pytest.raises(InputError, match="more than 5 files"):
        distjig.load(tile_directory)
    with pytest.raises(InputError, match="unpacks to"):
        distjig.load(tmp_path / "large.zip")


def test_object_array_is_not_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(InputError, match=r"not a complete \.npy array"):
        distjig.load(tmp_path / "objects.npy")


@pytest.mark.parametrize("value", [np.nan, -3.0, 1e6])
def test_constant_value_outside_pixel_ranges_is_rejected(value):
    with pytest.raises(InputError, match="Expected pixel values from"):
        distjig.solve(np.full((2, 8, 8, 3), value))


def test_large_bag_is_spooled_to_disk(tmp_path, bag, monkeypatch):
    monkeypatch.setattr(parquet, "PIECES_PER_ROW_GROUP", 20)
    monkeypatch.setattr(pixel_source, "SPOOL_THRESHOLD_BYTES", 1)
    parquet.write_parquet(bag, resolve_path(tmp_path / "pieces.parquet"))
    pixels = distjig.load(tmp_path).pixels
    assert isinstance(pixels.base, np.memmap)
    assert (pixels == bag.pixels).all()


def test_damaged_reordered_or_newer_bag_is_rejected(tmp_path, bag):
    path = tmp_path / "pieces.parquet"
    parquet.write_parquet(bag, resolve_path(path))
    table = pq.read_table(path)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        distjig.solve(path)
    pq.write_table(table.take(pa.array([1, 0])), path)
    with pytest.raises(InputError, match="must count the rows"):
        distjig.load(path)
    pq.write_table(table.replace_schema_metadata({"distjig.format_version": "2"}), path)
    with pytest.raises(InputError, match="newer distjig"):
        distjig.load(path)
