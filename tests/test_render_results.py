"""Assembling masks and other companions by a result's placements."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from helpers import run_cli
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import distjig
from distjig.inputs import pixel_source
from distjig.inputs.stem_matching import AMBIGUOUS, MISSING, match_stems
from distjig.outputs import rendering
from distjig.storage.formats import write_metadata
from distjig.storage.paths import resolve_path

PALETTE = [value % 256 for value in range(7, 7 + 3 * 200)]
ROW, COL = np.divmod(np.random.default_rng(0).permutation(12), 4)
QUARTER_TURNS = np.arange(12) % 4
IS_MIRRORED = np.arange(12) % 3 == 1


def save_result(directory, size=(16, 16), overlap=0, unplaced=None):
    """Write a result with 3 × 4 pieces in all orientations, and return its placements and run."""
    placements = pa.table(
        {
            "piece": np.arange(12),
            "name": [f"tiles/{piece}.jpg" for piece in range(12)],
            "puzzle": [None if piece == unplaced else 0 for piece in range(12)],
            "row": ROW,
            "col": COL,
            "rotation": 90 * QUARTER_TURNS,
            "mirrored": IS_MIRRORED,
        }
    )
    run = {
        "format_version": 1,
        "input": {"height": size[0], "width": size[1]},
        "overlap": [overlap, overlap],
    }
    (directory / "out").mkdir()
    pq.write_table(placements, directory / "out" / "placements.parquet")
    write_metadata(run, resolve_path(directory / "out" / "run.json"))
    return placements, run


def make_masks(size=(16, 16), overlap=0, dtype="u1", channels=()):
    """Return a random image, and its parts as the pieces of `save_result` lie in their bag."""
    stride_y, stride_x = np.array(size) - overlap
    shape = (3 * stride_y + overlap, 4 * stride_x + overlap, *channels)
    image = np.random.default_rng(1).integers(0, 200, shape).astype(dtype)
    windows = sliding_window_view(image, (*size, *channels))[::stride_y, ::stride_x]
    masks = []
    for piece in range(12):
        window = windows[ROW[piece], COL[piece]].reshape(*size, *channels)
        mask = np.rot90(window, QUARTER_TURNS[piece])
        masks.append(mask[:, ::-1] if IS_MIRRORED[piece] else mask)
    return image, masks


def make_palette_image(mask):
    image = Image.fromarray(mask)
    image.putpalette(PALETTE)
    return image


def save_masks(directory, masks, suffix="png", convert=Image.fromarray):
    (directory / "masks").mkdir()
    for piece, mask in enumerate(masks):
        convert(mask).save(directory / "masks" / f"{piece}.{suffix}")
    return directory / "masks"


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_command_keeps_palette_indices(tmp_path, suffix):
    save_result(tmp_path, overlap=4)
    expected, masks = make_masks(overlap=4)
    save_masks(tmp_path, masks, suffix, make_palette_image)
    process = run_cli("render", "out", "--images", "masks", "-o", "labels", cwd=tmp_path)
    assert process.stdout == "Wrote 1 image to labels\n", process.stderr
    image = Image.open(tmp_path / "labels" / "puzzle-000.png")
    np.testing.assert_array_equal(image, expected)
    assert image.getpalette()[: len(PALETTE)] == PALETTE


@pytest.mark.parametrize("band_pixels", [2**22, 300])
@pytest.mark.parametrize(
    ("length", "dtype", "channels", "suffix"),
    [
        (4, "u1", (), "png"),
        (16, "?", (), "png"),
        (32, ">u2", (), "png"),
        (16, "i4", (), "tif"),
        (8, "f4", (3,), "tif"),
        (16, "u2", (7,), "tif"),
    ],
)
def test_arrays_keep_their_values_at_any_scale(
    tmp_path, monkeypatch, band_pixels, length, dtype, channels, suffix
):
    monkeypatch.setattr(rendering, "PIXELS_PER_BAND", band_pixels)
    save_result(tmp_path, overlap=4)
    expected, masks = make_masks((length, length), length // 4, dtype, channels)
    np.save(tmp_path / "masks.npy", np.array(masks, dtype))
    (path,) = distjig.render(tmp_path / "out", tmp_path / "masks.npy", tmp_path / "labels")
    assert path.endswith(f"puzzle-000.{suffix}")
    actual = tifffile.imread(path) if suffix == "tif" else np.asarray(Image.open(path))
    np.testing.assert_array_equal(actual, expected)
    assert actual.itemsize == expected.itemsize


def test_oblongs_in_both_orientations_and_mixed_depths(tmp_path, monkeypatch):
    monkeypatch.setattr(pixel_source, "BYTES_PER_CHUNK", 1000)
    save_result(tmp_path, size=(12, 20))
    expected, masks = make_masks((12, 20), dtype="u2")
    masks[-1] = masks[-1] + 1000
    expected = expected.copy()
    expected.reshape(3, 12, 4, 20)[ROW[-1], :, COL[-1]] += 1000
    masks[:-1] = [mask.astype("u1") for mask in masks[:-1]]
    (path,) = distjig.render(tmp_path / "out", save_masks(tmp_path, masks), tmp_path / "labels")
    np.testing.assert_array_equal(Image.open(path), expected)


def test_solution_renders_lists_and_tables(tmp_path):
    placements, run = save_result(tmp_path)
    solution = distjig.Solution(None, None, {"placements": placements}, run)
    expected, masks = make_masks()
    images = list(map(make_palette_image, masks))
    contents = []
    for image in images:
        image.save(stream := io.BytesIO(), "PNG")
        contents.append(stream.getvalue())
    directory = save_masks(tmp_path, masks)
    for companions in (
        masks,
        np.array(masks),
        images,
        pa.table({"image": contents}),
        pa.table({"image": contents[::-1], "name": [f"{piece}.png" for piece in range(12)][::-1]}),
        pa.table({"mask": sorted(map(str, directory.iterdir()))}),
    ):
        np.testing.assert_array_equal(solution.render(companions), [expected[..., None]])


def test_solution_renders_its_own_pieces_as_its_images(solution):
    actual = solution.render(solution.bag)
    for image, expected in zip(actual, solution.images(own=True), strict=True):
        np.testing.assert_array_equal(image, expected)


def test_only_placed_pieces_need_a_companion(tmp_path):
    save_result(tmp_path, unplaced=0)
    expected, masks = make_masks()
    directory = save_masks(tmp_path, masks)
    (directory / "0.png").unlink()
    (path,) = distjig.render(tmp_path / "out", directory, tmp_path / "labels")
    values, alpha = np.moveaxis(np.asarray(Image.open(path)), 2, 0)
    assert (alpha == 0).sum() == 16 * 16
    np.testing.assert_array_equal(values, expected * (alpha > 0))
    (directory / "5.png").unlink()
    with pytest.raises(distjig.InputError, match=r"no image .* 'tiles/5\.jpg' \(1 of 11"):
        distjig.render(tmp_path / "out", directory, tmp_path / "more")
    assert not list(tmp_path.glob("*more*"))


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((11, 16, 16)), "has 11 images, but the result has 12 pieces"),
        (np.zeros((12, 16, 20)), "20 × 16 px. It must be that of the pieces"),
        (np.zeros((12, 2, 2)), "not a whole number of pixels"),
        (np.zeros(12), r"shape \(12,\)"),
        ([np.zeros((16, 16))] * 11 + [np.zeros((8, 8))], "image 11 .* must have one shape"),
    ],
)
def test_unsuitable_images_are_rejected(tmp_path, images, message):
    save_result(tmp_path, overlap=4)
    with pytest.raises(distjig.InputError, match=message):
        distjig.render(tmp_path / "out", images, tmp_path / "labels")


def test_existing_files_are_protected(tmp_path):
    save_result(tmp_path)
    result = tmp_path / "out"
    masks = np.zeros((12, 16, 16), "u1")
    distjig.render(result, masks, tmp_path / "labels")
    with pytest.raises(distjig.InputError, match="--overwrite"):
        distjig.render(result, masks, tmp_path / "labels")
    distjig.render(result, masks.astype("f4"), tmp_path / "labels", overwrite=True)
    assert [path.name for path in tmp_path.glob("labels/[!.]*")] == ["puzzle-000.tif"]
    with pytest.raises(distjig.InputError, match="holds a result of solve"):
        distjig.render(result, masks, result, overwrite=True)


def test_directories_decide_among_equal_stems():
    pieces = ["x/a/0.jpg", "x/b/0.jpg", "x/c/0.jpg", "x/1.5_2.jpg", "2.jpg", "3.jpg", None]
    files = ["y/b/0.png", "y/a/0.png", "1.5_2.tiff", "2.png", "2.tif"]
    assert match_stems(pieces, files).tolist() == [1, 0, AMBIGUOUS, 2, AMBIGUOUS, MISSING, MISSING]
