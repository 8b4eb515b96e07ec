"""Grid detection, cutting and result checks for shuffled sheets, and partial tiles."""

import pickle

import numpy as np
import pytest
from helpers import CITY, LAKE, OTTERS, crop_photo, make_shuffled_sheet, run_cli
from PIL import Image

import distjig
from distjig import InputError
from distjig.core.geometry import cut_tiles, paste_tiles, rotate_pixels
from distjig.core.layout import Layout
from distjig.inputs import image_kinds
from distjig.inputs.partial_tiles import find_original_lines, pad_partial_tile
from distjig.inputs.sheets import axis_hypotheses
from distjig.inputs.sheets.grid_detection import GridDetector
from distjig.postprocess import sheet_checks
from distjig.report.atlas import build_atlas
from distjig.storage.paths import resolve_path

SOURCE_IMAGE = crop_photo(OTTERS, 12, 18)  # 336 × 504 px


def get_output_image(solution):
    (image,) = solution.images(own=True)
    return image


@pytest.mark.parametrize(
    ("rows", "cols"), [(2, 2), (3, 4), (4, 4), (12, 9), (42, 63), (1, 18), (14, 1)]
)
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_grid_is_detected(tmp_path, rows, cols, suffix):
    size = 336 // rows, 504 // cols
    Image.fromarray(make_shuffled_sheet(SOURCE_IMAGE, *size, seed=3)).save(
        tmp_path / f"sheet.{suffix}"
    )
    bag = distjig.load(tmp_path)
    assert bag.profile.kind == "sheets"
    assert (bag.profile.sheet_shape, (bag.height, bag.width)) == ((rows, cols), size)


def test_hypotheses_of_a_long_sheet_are_pruned():
    detector = GridDetector(make_shuffled_sheet(np.tile(SOURCE_IMAGE[:84], (1, 24, 1)), 28, 28))
    assert detector.rank_grids()[0].shape == (3, 432)
    assert detector.hypotheses[1].tile_count.sum() < 5 * axis_hypotheses.MAX_SCORED_CUTS


def test_sheet_is_read_from_an_array_or_a_pillow_image():
    sheet = make_shuffled_sheet(SOURCE_IMAGE, 42, 42)
    tiles = cut_tiles(sheet, 42, 42).reshape(-1, 42, 42, 3)
    assert (distjig.load(sheet).pixels == tiles).all()
    assert (distjig.load(Image.fromarray(sheet)).pixels == tiles).all()
    assert (distjig.load(sheet[..., 1]).pixels == tiles[..., 1:2]).all()
    assert (distjig.load(sheet * np.uint16(257)).own_pixels == tiles * np.uint16(257)).all()


@pytest.mark.parametrize("padding", [1, 4, 15])
def test_margins_and_gutters_are_removed(padding):
    tiles = cut_tiles(make_shuffled_sheet(SOURCE_IMAGE, 56, 56), 56, 56)
    padded = np.pad(tiles, [(0, 0)] * 2 + [(padding, padding)] * 2 + [(0, 0)], constant_values=240)
    sheet = np.pad(paste_tiles(padded), [(7, 30), (19, 3), (0, 0)], constant_values=240)
    for size in (None, 56, 56 + 2 * padding):
        bag = distjig.load(sheet, size)
        assert (bag.pixels == tiles.reshape(-1, 56, 56, 3)).all()
        assert bag.profile.sheets.border is None


@pytest.mark.parametrize("size", [(371, 248), (800, 533)])
def test_rescaled_sheet_has_a_fractional_pitch_and_blur(size):
    scaled = Image.fromarray(make_shuffled_sheet(SOURCE_IMAGE, 56, 84)).resize(
        size, Image.Resampling.BICUBIC
    )
    bag = distjig.load(np.pad(scaled, [(11, 5), (8, 20), (0, 0)], constant_values=255))
    assert bag.profile.sheet_shape == (6, 6)
    assert abs(bag.width - size[0] / 6) < 1.5
    assert bag.profile.blur >= (size[0] > 504)
    assert distjig.load(make_shuffled_sheet(SOURCE_IMAGE, 56, 84)).profile.blur == 0


@pytest.mark.parametrize("length", [1, 2, 7, 19, 20])
def test_padding_keeps_both_edges_and_is_reversible(length):
    line = np.arange(length)
    padded = pad_partial_tile(line, (20,))
    assert (len(padded), padded[0], padded[-1]) == (20, 0, length - 1)
    assert (padded[find_original_lines(length, 20)] == line).all()


def test_partial_tiles_of_a_sheet_are_solved():
    sheet = make_shuffled_sheet(SOURCE_IMAGE, 40, 40)
    sheet[320:, :480] = make_shuffled_sheet(SOURCE_IMAGE[320:, :480], 16, 40)
    sheet[:320, 480:] = make_shuffled_sheet(SOURCE_IMAGE[:320, 480:], 40, 24)
    solution = distjig.solve(sheet)
    assert len(solution.bag) == 9 * 13
    assert np.array_equal(get_output_image(solution), SOURCE_IMAGE)


@pytest.mark.parametrize("has_several_chunks", [False, True])
def test_rotated_partial_tiles_in_a_directory_are_solved(tmp_path, monkeypatch, has_several_chunks):
    monkeypatch.setattr(image_kinds, "IMAGES_PER_CHUNK", 10 if has_several_chunks else 1000)
    rng = np.random.default_rng(0)
    for top in range(0, 336, 60):
        for left in range(0, 504, 60):
            tile = rotate_pixels(
                SOURCE_IMAGE[top : top + 60, left : left + 60], rng.choice([0, 0, 0, 1, 2])
            )
            Image.fromarray(tile).save(tmp_path / f"{rng.integers(10**9)}.png")
    distjig.solve(tmp_path, tmp_path / "out")
    assert np.array_equal(Image.open(tmp_path / "out" / "puzzle-000.png"), SOURCE_IMAGE)


@pytest.mark.parametrize("quarter_turns", [0, 2])
def test_unshuffled_border_is_restored_and_sets_the_rotation(tmp_path, quarter_turns):
    sheet = make_shuffled_sheet(SOURCE_IMAGE, 40, 40)
    sheet[:320, :480] = rotate_pixels(sheet[:320, :480].copy(), quarter_turns)
    solution = pickle.loads(pickle.dumps(distjig.solve(sheet, tmp_path)))
    assert len(solution.bag) == 8 * 12
    assert np.array_equal(get_output_image(solution), SOURCE_IMAGE)
    assert np.array_equal(Image.open(tmp_path / "puzzle-000.png"), SOURCE_IMAGE)
    atlas = build_atlas(resolve_path(tmp_path), solution.layout, 40, 40, solution.run["cell_boxes"])
    assert (atlas.pixels[:320, :480, :3] == SOURCE_IMAGE[:320, :480]).all()


def test_unshuffled_image_is_returned_with_a_remark(tmp_path):
    Image.fromarray(SOURCE_IMAGE).save(tmp_path / "photo.jpg", quality=50)
    process = run_cli("solve", tmp_path / "photo.jpg", "-o", tmp_path / "out")
    assert "No grid or pieces were found" in process.stdout
    assert "The result is doubtful" in process.stdout
    assert np.array_equal(
        *map(Image.open, [tmp_path / "photo.jpg", tmp_path / "out/puzzle-000.png"])
    )
    assert "No grid or pieces" in distjig.solve(SOURCE_IMAGE, piece_size=56).run["remarks"][0]
    with pytest.raises(InputError, match="not divisible into 30 × 30"):
        distjig.load(SOURCE_IMAGE, 30)


@pytest.mark.parametrize("angle", [0.5, 3])
def test_skewed_sheet_without_a_detected_grid_is_doubtful(angle):
    sheet = Image.fromarray(make_shuffled_sheet(crop_photo(OTTERS, 6, 8, 150), 150, 150))
    solution = distjig.solve(sheet.rotate(angle, Image.Resampling.BICUBIC))
    assert "No grid or pieces were found" in solution.run["remarks"][0]
    assert solution.doubtful
    assert solution.puzzles["confidence"].to_pylist() == [sheet_checks.MAX_MISCUT_CONFIDENCE]


def test_piece_size_that_contradicts_the_grid_is_doubtful():
    sheet = make_shuffled_sheet(SOURCE_IMAGE, 56, 56)
    solution = distjig.solve(sheet, piece_size=42)
    assert "clearly shows 6 × 9 tiles of 56 × 56 px" in solution.run["remarks"][0]
    assert solution.doubtful
    bag = solution.bag
    _, remarks = sheet_checks.check_sheet_result(bag, sheet_checks.get_input_layout(bag))
    assert "unchanged because it was cut along the wrong grid" in remarks[1]
    with pytest.raises(InputError, match="It shows 6 × 9 tiles"):
        distjig.load(sheet, 50)
    remarks = distjig.solve(sheet, piece_size=56).run["remarks"]
    assert remarks == ["All pieces are upright, so none was rotated."]


def test_shape_hint_decides_only_an_ambiguous_grid():
    swapped = np.roll(SOURCE_IMAGE, 168, 0)
    assert distjig.load(swapped, shape="2x3").profile.sheet_shape == (2, 3)
    sheet = make_shuffled_sheet(SOURCE_IMAGE, 28, 28)
    assert distjig.load(sheet, shape=(6, 9)).profile.sheet_shape == (12, 18)


def test_solving_selects_among_plausible_grids(monkeypatch):
    sheet = make_shuffled_sheet(SOURCE_IMAGE, 42, 42)
    true_grid, double_grid = (
        GridDetector(sheet).find_grid_of_size((size, size)) for size in (42, 84)
    )
    monkeypatch.setattr(
        GridDetector,
        "rank_grids",
        lambda *_: [double_grid._replace(probability=0.8), true_grid._replace(probability=0.2)],
    )
    assert distjig.load(sheet).height == 84
    assert np.array_equal(get_output_image(distjig.solve(sheet)), SOURCE_IMAGE)


def test_empty_layout_has_no_discontinuity_gain():
    bag = distjig.load(make_shuffled_sheet(SOURCE_IMAGE, 56, 56))
    empty_layout = Layout(np.full(len(bag), -1), *np.zeros((3, len(bag)), int))
    assert sheet_checks.compute_discontinuity_gain(bag, empty_layout) == pytest.approx(0, abs=1e-6)


def test_small_sheets_are_not_classified_as_tiles(tmp_path):
    for index in (LAKE, OTTERS, CITY):
        sheet = make_shuffled_sheet(crop_photo(index, 4, 4), 28, 28)
        Image.fromarray(sheet).save(tmp_path / f"{index}.png")
    solution = distjig.solve(tmp_path)
    assert len(solution.bag) == 48
    assert "3 sheets were solved as one bag" in solution.run["remarks"][0]
    Image.fromarray(make_shuffled_sheet(SOURCE_IMAGE, 42, 42)).save(tmp_path / "other.png")
    with pytest.raises(InputError, match=r"other\.png shows 8 × 12 tiles.*--each"):
        distjig.load(tmp_path)


def test_large_tiles_are_not_classified_as_sheets(tmp_path):
    for index, tile in enumerate(cut_tiles(SOURCE_IMAGE, 112, 112).reshape(-1, 112, 112, 3)):
        Image.fromarray(tile).save(tmp_path / f"{index}.jpg", quality=30)
    bag = distjig.load(tmp_path)
    assert (len(bag), bag.profile.kind, bag.profile.notes) == (12, "tiles", ())


@pytest.mark.parametrize("size", [(8, 8), (9, 300), (300, 17), (64, 64)])
@pytest.mark.parametrize("max_level", [0, 255])
def test_flat_or_noisy_images_of_any_size_are_one_piece(size, max_level):
    image = np.random.default_rng(0).integers(max_level + 1, size=(*size, 3), dtype=np.uint8)
    assert len(distjig.load(image)) == 1
    with pytest.raises(InputError, match="at least 8 px"):
        distjig.load(image[:5])
