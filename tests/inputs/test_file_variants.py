"""Multi-page files, non-UTF-8 names, symbolic links, orientation tags and other edge cases."""

import os
import pickle
import shutil
import sys
import threading
import zipfile

import numpy as np
import pytest
from helpers import OTTERS, crop_photo
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

import distjig
from distjig import InputError
from distjig.core.text import get_natural_sort_key
from distjig.inputs.decoding import ImageFile, open_image


@pytest.fixture
def images(bag):
    return [Image.fromarray(piece) for piece in bag.pixels[:120]]


@pytest.mark.parametrize("name", ["stack.tif", "stack.png"])
def test_each_page_is_a_piece(tmp_path, bag, images, name):
    images[0].save(tmp_path / name, save_all=True, append_images=images[1:])
    loaded = distjig.load(tmp_path)
    assert (loaded.pixels == bag.pixels[:120]).all()
    assert loaded.names[11].as_py() == f"{name}:p11"


def test_tiff_thumbnail_is_skipped(tmp_path, images):
    thumbnail = images[0].resize((8, 8))
    thumbnail.encoderinfo = {"tiffinfo": {ExifTags.Base.NewSubfileType: 1}}
    images[0].save(tmp_path / "tile.tif", save_all=True, append_images=[thumbnail])
    images[1].save(tmp_path / "other.tif")
    assert distjig.load(tmp_path).names.to_pylist() == ["other.tif", "tile.tif"]


def test_zip_names_without_utf8_flag_are_decoded(tmp_path, images):
    images[0].save(tmp_path / "tile.png")
    zip_path = tmp_path / "tiles.zip"
    with zipfile.ZipFile(zip_path, "w") as archive:
        for name in ("1-XXXXXX.png", "2-Y.png"):
            archive.write(tmp_path / "tile.png", name)
    content = zip_path.read_bytes()
    content = content.replace(b"XXXXXX", "拼图".encode()).replace(b"2-Y", "2-é".encode("cp437"))
    zip_path.write_bytes(content)
    assert distjig.load(zip_path).names.to_pylist() == ["1-拼图.png", "2-é.png"]


def test_non_utf8_paths_are_escaped_and_stay_distinct(tmp_path, images):
    directory = tmp_path / os.fsdecode(b"caf\xe9")
    distjig.mix(crop_photo(OTTERS, 3, 4), directory / "bag")
    solution = distjig.solve(directory / "bag", directory / "out")
    assert distjig.score(directory / "out", directory / "bag").summary["pictures"] == 1
    assert distjig.write_report(directory / "out")
    assert "caf\\xe9" in solution.run["input"]["source"]
    for name in (b"\xe8.png", b"\xe9.png"):
        images[0].save(directory / os.fsdecode(name))
    assert distjig.load(directory).names.to_pylist() == ["\\xe8.png", "\\xe9.png"]
    npy_path = directory / os.fsdecode(b"\xff.npy")
    np.save(npy_path, solution.bag.pixels)
    assert distjig.load(npy_path).names[0].as_py() == "\\xff.npy"


def test_symlink_loop_raises_input_error(tmp_path, bag):
    for name in ("loop", "loop.npy", "loop.parquet", "loop.zip", "loop.png"):
        loop = tmp_path / name
        loop.symlink_to(loop)
        for call in (
            distjig.load,
            lambda path: distjig.solve(bag, path / "out"),
            lambda path: distjig.mix(crop_photo(OTTERS), path),
            lambda path: distjig.score(path, bag),
            lambda path: distjig.solve(bag, model=path),
        ):
            with pytest.raises(InputError, match="loop"):
                call(loop)


def test_home_directory_of_unknown_user_raises_input_error(bag):
    for call in (distjig.load, lambda path: distjig.solve(bag, model=path)):
        with pytest.raises(InputError, match="There is no"):
            call("~no-such-user/file")


def test_directory_cycle_and_named_pipe_are_skipped(tmp_path, images):
    images[0].save(tmp_path / "tile.png")
    (tmp_path / "cycle").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert len(distjig.load(tmp_path)) == 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("file_name", ["xmp.png", "xmp.webp", "exif.png", "exif.tif"])
def test_orientation_tag_is_applied_to_non_square_tiles(tmp_path, bag, file_name, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    xmp = f'<rdf:Description tiff:Orientation="{orientation}"/>'
    png_info = PngImagePlugin.PngInfo()
    png_info.add_itxt("XML:com.adobe.xmp", xmp)
    tags = {"exif": exif} if "exif" in file_name else {"xmp": xmp.encode(), "pnginfo": png_info}
    stored = Image.fromarray(bag.pixels[0, :20])
    stored.save(tmp_path / file_name, lossless=True, **tags)
    stored.info["exif"] = exif.tobytes()
    expected = np.asarray(ImageOps.exif_transpose(stored))
    assert np.array_equal(distjig.load(tmp_path).pixels[0], expected)


def test_heic_is_decoded_or_error_names_the_decoder(tmp_path, images, monkeypatch):
    (tmp_path / "tile.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        with pytest.raises(InputError, match=r"tile\.jpg is a HEIC image.*pillow-heif"):
            distjig.load(tmp_path)
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(images[0]).save(tmp_path / "tile.heic", quality=95)
    decoded = distjig.load(tmp_path / "tile.heic").pixels[0]
    assert np.abs(decoded.astype(int) - np.asarray(images[0])).mean() < 4


def test_overlapping_threads_restore_pillow_size_limit(tmp_path, images, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    images[0].save(tmp_path / "tile.png")
    file = ImageFile.from_path(tmp_path / "tile.png")
    has_opened = threading.Event()
    may_close = threading.Event()

    def keep_image_open():
        with open_image(file):
            has_opened.set()
            may_close.wait()

    thread = threading.Thread(target=keep_image_open)
    with open_image(file):
        thread.start()
        has_opened.wait()
    may_close.set()
    thread.join()
    assert Image.MAX_IMAGE_PIXELS == 100


def test_natural_sort_orders_numbers_by_value():
    names = ["2", "a", "a1", "A02.png", "a2.png", "a2b", "a10.png", "a-1", "b"]
    assert sorted(set(names), key=get_natural_sort_key) == names


@pytest.mark.parametrize("form", ["parquet", "tiles", "sheet"])
def test_bag_and_solution_unpickle_without_their_files(tmp_path, form):
    mixed = distjig.mix(crop_photo(OTTERS, 4, 5), tmp_path / "bag", form=form)
    np.save(tmp_path / "bag" / "bag.npy", mixed.pixels)
    solution = distjig.solve(tmp_path / "bag", piece_size=28)
    content = pickle.dumps((mixed, distjig.load(tmp_path / "bag" / "bag.npy"), solution))
    shutil.rmtree(tmp_path / "bag")
    restored_mixed, restored_bag, restored_solution = pickle.loads(content)
    assert (restored_bag.pixels == mixed.pixels).all()
    assert restored_solution.tables == solution.tables
    assert distjig.score(restored_solution, restored_mixed).summary["perfect"] == 1
    assert restored_solution.images()[0].size == 4 * 20 * 28 * 28
