"""End-to-end tests of `distjig.solve`: methods, damage, hints and invalid options."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import CITY, LAKE, MILA, OTTERS, TEA, crop_photo
from PIL import Image

import distjig
from distjig import InputError
from distjig.core.geometry import cut_tiles
from distjig.core.layout import Layout
from distjig.evaluation.image_sets import list_demo_images
from distjig.search import ivf
from distjig.synthetic.mixing import draw_sheet


def solve_and_score(bag, **options):
    return distjig.score(distjig.solve(bag.pixels, **options), bag).summary


def test_two_images_are_reconstructed_exactly(solution):
    assert not solution.doubtful
    expected_images = [crop_photo(LAKE), crop_photo(OTTERS, 7, 9)]
    for image, expected in zip(solution.images(), expected_images, strict=True):
        rotations = (np.rot90(image[..., :3], quarter_turns) for quarter_turns in range(4))
        assert any(np.array_equal(rotated, expected) for rotated in rotations)


def test_unrotated_input_gives_upright_output():
    solution = distjig.solve(distjig.mix(crop_photo(LAKE), rotate=False))
    assert (solution.images()[0][..., :3] == crop_photo(LAKE)).all()


@pytest.mark.parametrize("size", [8, 13, 64, (51, 27), (12, 40)])
@pytest.mark.parametrize("rotate", [True, False])
def test_square_and_rectangular_piece_sizes_are_solved(size, rotate):
    image = crop_photo(LAKE, 3, 4) if size in (8, 13) else crop_photo(LAKE, 10, 16)
    summary = solve_and_score(distjig.mix(image, piece_size=size, rotate=rotate), rotate=rotate)
    assert summary["neighbour"] > 0.85
    assert summary["puzzles"] == 1


def test_nine_very_large_pieces_are_solved():
    image = np.asarray(Image.fromarray(crop_photo(OTTERS, 12, 12)).resize((3300, 3300)))
    assert solve_and_score(distjig.mix(image, piece_size=1100))["perfect"] == 1


def test_confidence_is_calibrated():
    bag = distjig.mix(list_demo_images(), noise=2)
    solution = distjig.solve(bag.pixels)
    is_correct_side = solution.layout.compute_neighbor_sides() == bag.truth.compute_neighbor_sides()
    is_correct = is_correct_side.reshape(-1, 4).all(1)
    is_confident = solution.placements["confidence"].to_numpy() >= 0.99
    assert not is_correct.all()
    assert is_confident.mean() > 0.5
    assert is_correct[is_confident].mean() >= 0.99


@pytest.mark.parametrize("method", ["default", "paper"])
def test_result_is_independent_of_worker_count(monkeypatch, method):
    monkeypatch.setattr(ivf, "MAX_EXACT_SEARCH_SIDES", 1000)
    bag = distjig.mix([crop_photo(TEA, 20, 14), crop_photo(CITY, 16, 14)], erode=1)
    first, second = (distjig.solve(bag.pixels, workers=count, method=method) for count in (1, 3))
    assert first.tables == second.tables


@pytest.mark.parametrize(
    "options",
    [
        {"method": "paper", "constants": {"mini_assembly": 30}},  # 100 exceeds the image sizes
        {"method": "paper", "measure": "learned", "clustering": "average", "puzzles": 2},
        {"method": "paper", "clustering": "spectral", "constants": {"mini_assembly": 30}},
        {"method": "paikin-tal", "puzzles": 2, "measure": "mgc"},
        {"measure": "mgc"},
        {"measure": "prediction"},
        {"stitching": False},
        {"constants": {"mini_assembly": 1}},
    ],
)
def test_every_method_and_measure_solves_two_images(bag, options):
    summary = solve_and_score(bag, **options)
    assert summary["neighbour"] > 0.85
    assert summary["puzzles"] == 2


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize(
    "pieces",
    [
        crop_photo(LAKE, 1, 1)[None],
        cut_tiles(crop_photo(LAKE, 1, 2), 28, 28)[0],
        np.zeros((200, 28, 28, 3), np.uint8),
        np.repeat(crop_photo(LAKE, 1, 1)[None], 50, 0),
        np.random.default_rng(0).integers(0, 256, (200, 16, 16, 3), np.uint8),
    ],
    ids=["one", "two", "flat", "identical", "noise"],
)
def test_degenerate_bags_get_a_valid_result(tmp_path, pieces, method):
    solution = distjig.solve(pieces, tmp_path / "out", method=method)
    assert len(Layout.from_table(solution.placements, "placements")) == len(pieces)
    assert len(pieces) < 3 or solution.doubtful
    assert distjig.write_report(tmp_path / "out").endswith("report.html")


@pytest.mark.parametrize(("damage", "condition"), [({"erode": 2}, "worn"), ({"noise": 8}, "noisy")])
def test_degradation_is_detected(damage, condition):
    bag = distjig.mix(crop_photo(OTTERS, 14, 20), **damage)
    solution = distjig.solve(bag.pixels)
    assert solution.run["condition"] == condition
    assert distjig.score(solution, bag).summary["neighbour"] > 0.7


def test_jpeg_sheet_is_solved_with_default_options(tmp_path):
    bag = distjig.mix(crop_photo(OTTERS, 14, 20))
    Image.fromarray(draw_sheet(bag)).save(tmp_path / "sheet.jpg", quality=85)
    solution = distjig.solve(tmp_path / "sheet.jpg")
    assert solution.run["condition"] == "jpeg"
    assert distjig.score(solution, bag).summary["neighbour"] > 0.8


def test_foreign_pieces_do_not_fill_holes():
    bag = distjig.mix(crop_photo(LAKE, 10, 14), drop=0.1)
    foreign = distjig.mix(crop_photo(MILA, 16, 16)).pixels[:4]
    solution = distjig.solve(np.concatenate([bag.pixels, foreign]))
    assert solution.leftovers.tolist() == [126, 127, 128, 129]
    assert distjig.score(solution.placements.slice(0, 126), bag).summary["precision"] == 1
    assert (solution.images()[0][..., 3] == 0).sum() == 14 * 28 * 28


@pytest.mark.parametrize("count", [1, 2, 3, 7])
@pytest.mark.parametrize("method", ["default", "paper", "paikin-tal"])
def test_count_hint_is_applied(bag, count, method):
    assert solve_and_score(bag, puzzles=count, method=method)["puzzles"] == count


@pytest.mark.parametrize("count", [5, 60, 143])
def test_count_hint_far_above_the_source_count_is_applied(count):
    bag = distjig.mix([crop_photo(TEA, 20, 4), crop_photo(CITY, 18, 4)], noise=6)
    assert solve_and_score(bag, puzzles=count)["puzzles"] == count


def test_image_with_a_large_central_hole_keeps_its_frame():
    image = np.asarray(Image.fromarray(crop_photo(OTTERS, 14, 14)).resize((70 * 12, 70 * 12)))
    noise = np.random.default_rng(0).integers(0, 128, (210, 210, 3), np.uint8)
    image = image // 2 + np.asarray(Image.fromarray(noise).resize((840, 840)))
    is_kept = np.ones((70, 70), bool)
    is_kept[12:58, 12:58] = False
    (puzzle,) = distjig.solve(cut_tiles(image, 12, 12)[is_kept]).puzzles.to_pylist()
    assert (puzzle["rows"], puzzle["cols"], puzzle["holes"]) == (70, 70, 46 * 46)


@pytest.mark.parametrize("shape", [(8, 10), (10, 8), (6, 12)])
def test_shape_hint_is_applied(shape):
    bag = distjig.mix(crop_photo(LAKE))
    puzzles = distjig.solve(bag, shape=shape, puzzles=1).puzzles.to_pylist()
    assert min(puzzles[0]["rows"], puzzles[0]["cols"]) == min(shape)
    assert max(puzzles[0]["rows"], puzzles[0]["cols"]) <= max(shape)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"puzzles": 1000}, "more than the 143 pieces"),
        ({"puzzles": 0}, "1 or more"),
        ({"shape": "280x224"}, "counts pieces, not pixels"),
        ({"shape": "2x2", "puzzles": 2}, "hold 8 pieces"),
        ({"method": "paikin-tal"}, "must be told the count"),
        ({"method": "best"}, "not one of: default, paper"),
        ({"constants": {"mini": 3}}, "'mini' is not one of"),
        ({"piece_size": 32}, "are 28 × 28 px"),
        ({"engine": "local", "address": "127.0.0.1:1"}, "cannot go with"),
    ],
)
def test_invalid_options_raise_input_error(bag, options, message):
    with pytest.raises(InputError, match=message):
        distjig.solve(bag, **options)


@pytest.mark.parametrize(("gigabytes", "resource_pattern"), [(4, "of memory"), (64, "in .*TMPDIR")])
def test_bag_that_exceeds_memory_or_disk_is_rejected_before_solving(
    monkeypatch, gigabytes, resource_pattern
):
    monkeypatch.setattr("distjig.execution.memory.get_memory_limit", lambda: gigabytes * 2**30)
    monkeypatch.setattr("shutil.disk_usage", lambda directory: SimpleNamespace(free=2**30))
    oversized_bag = np.broadcast_to(np.uint8(0), (16_000_000, 1024, 1024, 3))
    with pytest.raises(InputError, match=rf"needs about [\d,.]+ GB {resource_pattern}"):
        distjig.solve(oversized_bag)


def test_bag_and_solution_have_png_representations(bag, solution):
    for displayed in (bag, solution):
        assert min(Image.open(io.BytesIO(displayed._repr_png_())).size) >= 200
