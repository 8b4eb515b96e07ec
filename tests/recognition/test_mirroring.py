"""Mirrored pieces, and oblong tiles that are rotated by a quarter turn."""

import pickle

import numpy as np
import pytest
from helpers import LAKE, OTTERS, crop_photo, cut_photo_tiles
from PIL import Image

import distjig
from distjig.core.errors import InputError
from distjig.core.geometry import cut_tiles
from distjig.pipeline import passes
from distjig.recognition.derived_bag import DerivedBag
from distjig.recognition.graphs import synchronize_signs
from distjig.schemas import STAGE_GROUPS


def transform_tiles(tiles, is_mirrored, seed=0):
    """Return a list of the tiles, each randomly rotated and then mirrored if `is_mirrored`."""
    turns = np.random.default_rng(seed).integers(4, size=len(tiles))
    rotated = map(np.rot90, tiles, turns, strict=True)
    return [t[:, ::-1] if flag else t for t, flag in zip(rotated, is_mirrored, strict=True)]


def draw_from_table(placements, pieces):
    """Return puzzle 0, drawn from `pieces` as the documentation describes the columns."""
    cells = {}
    for row in placements.to_pylist():
        if row["puzzle"] == 0:
            piece = pieces[row["piece"]]
            piece = piece[:, ::-1] if row["mirrored"] else piece
            cells[row["row"], row["col"]] = np.rot90(piece, -row["rotation"] // 90)
    row_count, col_count = np.max(list(cells), 0) + 1
    return np.vstack([np.hstack([cells[r, c] for c in range(col_count)]) for r in range(row_count)])


def is_rotation_of(actual, expected):
    return any(np.array_equal(np.rot90(actual, turns), expected) for turns in range(4))


@pytest.mark.parametrize("mirrored_count", [1, 30, 70])
def test_mirrored_pieces_are_restored_with_the_handedness_of_the_majority(mirrored_count):
    image = crop_photo(OTTERS)
    is_mirrored = np.random.default_rng(1).permutation(80) < mirrored_count
    pieces = np.stack(transform_tiles(cut_photo_tiles(image), is_mirrored))
    solution = distjig.solve(pieces)
    is_image_mirrored = mirrored_count > 40
    assert solution.placements["mirrored"].to_pylist() == list(is_mirrored ^ is_image_mirrored)
    expected = image[:, ::-1] if is_image_mirrored else image
    assert is_rotation_of(draw_from_table(solution.placements, pieces), expected)
    assert not solution.doubtful
    assert any("Mirrored" in remark for remark in solution.run["remarks"])


def test_buddies_name_the_sides_of_the_pieces_as_given():
    tiles = cut_photo_tiles(crop_photo(OTTERS))
    tiles[1::3] = tiles[1::3, :, ::-1].copy()
    buddies = distjig.solve(tiles).tables["buddies"].to_pylist()
    assert buddies[33]["right"] == 4 * 34 + 1  # the right side of the mirrored piece 34
    assert buddies[34]["left"] == 4 * 35 + 3


def test_pinned_piece_fixes_the_handedness():
    is_mirrored = np.arange(80) % 4 > 0
    tiles = cut_photo_tiles(crop_photo(OTTERS))
    tiles[is_mirrored] = tiles[is_mirrored, :, ::-1]
    pins = [{"piece": 0, "puzzle": 0, "row": 0, "col": 0, "rotation": 0}]
    solution = distjig.solve(tiles, pins=pins)
    assert np.array_equal(draw_from_table(solution.placements, tiles), crop_photo(OTTERS))


def test_sparse_unmirrored_bag_needs_one_pass():
    tiles = cut_photo_tiles(crop_photo(OTTERS), crop_photo(LAKE))
    solution = distjig.solve(np.random.default_rng(0).permutation(tiles)[:90])
    assert passes.MIRRORING_STAGE not in solution.run["stages"]


def test_interrupted_second_pass_resumes(tmp_path, monkeypatch):
    pieces = np.stack(transform_tiles(cut_photo_tiles(crop_photo(OTTERS)), np.arange(80) % 3 == 0))
    expected = distjig.solve(pieces)

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(passes, "minimize_mirroring", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            distjig.solve(pieces, tmp_path / "out")
    monkeypatch.setattr(passes, "estimate_handedness", raise_interrupt)
    resumed = distjig.solve(pieces, tmp_path / "out")
    assert resumed.placements == expected.placements
    assert resumed.run["resumed"] == list(STAGE_GROUPS)


@pytest.mark.ray
def test_ray_gives_the_same_placements():
    pieces = transform_tiles(cut_photo_tiles(crop_photo(OTTERS)), np.arange(80) % 3 == 0)
    pieces = np.stack(pieces + [piece[::-1] for piece in pieces[::7]])
    actual = distjig.solve(pieces, engine="ray", workers=1)
    assert actual.placements == distjig.solve(pieces, engine="local").placements


@pytest.fixture(params=[False, True], ids=["plain", "mirrored"])
def oblong_tiles(request, tmp_path):
    """An image, and its 40 × 28 px tiles in all rotations, which are also saved in `tmp_path`."""
    image = crop_photo(OTTERS, 6, 10)
    tiles = cut_tiles(image, 28, 40).reshape(-1, 28, 40, 3)
    pieces = transform_tiles(tiles, (np.arange(len(tiles)) % 3 == 0) & request.param)
    for index, piece in enumerate(pieces):
        Image.fromarray(piece).save(tmp_path / f"{index:02d}.png")
    return image, pieces


def test_rotation_of_sideways_tiles_is_relative_to_their_files(tmp_path, oblong_tiles):
    image, pieces = oblong_tiles
    solution = distjig.solve(tmp_path)
    drawn = draw_from_table(solution.placements, pieces)
    assert is_rotation_of(drawn, image)
    assert np.array_equal(solution.images()[0][..., :3], drawn)


def test_result_with_sideways_tiles_is_reported(tmp_path, tmp_path_factory, oblong_tiles):
    out = tmp_path_factory.mktemp("out")
    assert 90 in distjig.solve(tmp_path, out).placements["rotation"].to_pylist()
    distjig.write_report(out)
    assert "Found 1 picture in 42 pieces" in (out / "report.html").read_text(encoding="utf-8")


def test_pins_of_sideways_tiles_are_relative_to_their_files(tmp_path, oblong_tiles):
    placements = distjig.solve(tmp_path).placements
    repeated = distjig.solve(tmp_path, pins=placements[:20]).placements
    columns = ["puzzle", "row", "col", "rotation", "mirrored"]
    assert repeated.select(columns) == placements.select(columns)


def test_sideways_tiles_contradict_no_rotate(tmp_path, oblong_tiles):
    with pytest.raises(InputError, match="some are rotated"):
        distjig.solve(tmp_path, rotate=False)


def test_derived_bag_is_pickled_in_two_bits_per_piece():
    rng = np.random.default_rng(0)
    piece_indices = np.flatnonzero(rng.random(100_001) < 0.8)
    derived_bag = DerivedBag(piece_indices, rng.random(len(piece_indices)) < 0.5)
    content = pickle.dumps(derived_bag)
    assert len(content) < 25_000
    assert all(map(np.array_equal, pickle.loads(content), derived_bag, strict=True))


def test_sign_synchronization_outvotes_wrong_edges():
    rng = np.random.default_rng(0)
    is_flipped = rng.random(400) < 0.5
    first, second = rng.integers(400, size=(2, 4000))
    weight = np.where(is_flipped[first] == is_flipped[second], 1, -1) * rng.uniform(1, 2, 4000)
    weight[:400] *= -0.3
    actual = synchronize_signs(400, first, second, weight)
    assert np.array_equal(actual, is_flipped ^ is_flipped[-1])
