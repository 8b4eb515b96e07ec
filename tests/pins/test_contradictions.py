"""Pins that the seam scores contradict are reported and lose their confidence of 1."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import CITY, LAKE, OTTERS, crop_photo, run_cli

import distjig
from distjig.core.layout import Layout


def make_pins(layout):
    return pa.table({"piece": np.arange(len(layout))} | layout.to_columns())


def get_contradiction_remarks(solution):
    return [remark for remark in solution.run["remarks"] if "contradict" in remark]


def get_confidence(solution):
    return solution.placements["confidence"].fill_null(0).to_numpy()


@pytest.mark.parametrize("degradations", [{}, {"erode": 2, "noise": 8}])
@pytest.mark.parametrize("stride", [1, 3])
def test_pins_from_another_shuffle_make_the_result_doubtful(degradations, stride):
    bag, other = (distjig.mix(crop_photo(OTTERS), seed=seed, **degradations) for seed in (1, 2))
    is_pinned = np.arange(len(bag)) % stride == 0
    solution = distjig.solve(bag.pixels, pins=make_pins(other.truth).filter(is_pinned))
    (remark,) = get_contradiction_remarks(solution)
    assert f" of {is_pinned.sum()} pins: piece " in remark
    assert "another shuffle" in remark
    assert solution.doubtful
    assert get_confidence(solution)[is_pinned].mean() < 0.1


def test_two_swapped_pins_are_listed(tmp_path):
    bag = distjig.mix(crop_photo(OTTERS), tmp_path / "bag", rotate=False, seed=1)
    first, second = (
        int(np.flatnonzero((bag.truth.row == row) & (bag.truth.col == col))[0])
        for row, col in ((1, 1), (6, 8))
    )
    order = np.arange(len(bag))
    order[[first, second]] = second, first
    pa.parquet.write_table(make_pins(bag.truth.take_pieces(order)), tmp_path / "pins.parquet")
    process = run_cli("solve", "bag", "-o", "out", "--pins", "pins.parquet", cwd=tmp_path)
    assert "The seams contradict 2 of 80 pins" in process.stdout, process.stderr
    assert f"piece {first} (puzzle 0, row 6, col 8)" in process.stdout
    assert f"piece {second} (puzzle 0, row 1, col 1)" in process.stdout
    assert "another shuffle" not in process.stdout
    confidence = pa.parquet.read_table(tmp_path / "out/placements.parquet")["confidence"].to_numpy()
    assert confidence[[first, second]].max() < 0.5
    assert np.median(confidence) > 0.9


def test_misplaced_block_of_pins_is_reported():
    bag = distjig.mix(crop_photo(OTTERS), rotate=False, seed=1)
    truth = bag.truth
    shifted = Layout(truth.puzzle, truth.row, truth.col + 3 * (truth.row >= 5), truth.quarter_turns)
    solution = distjig.solve(bag.pixels, pins=make_pins(shifted), rotate=False)
    assert len(get_contradiction_remarks(solution)) == 1
    assert solution.doubtful


@pytest.mark.parametrize("degradations", [{}, {"erode": 3, "noise": 8}, {"exposure": 0.2}])
@pytest.mark.parametrize("stride", [1, 3])
def test_correct_pins_on_textureless_or_degraded_pieces_are_trusted(degradations, stride):
    image = crop_photo(CITY)
    image[: 3 * 28] = 255
    bag = distjig.mix([image, crop_photo(LAKE, 5, 6)], seed=1, **degradations)
    is_pinned = np.arange(len(bag)) % stride == 0
    solution = distjig.solve(bag.pixels, pins=make_pins(bag.truth).filter(is_pinned))
    assert not get_contradiction_remarks(solution)
    assert (get_confidence(solution)[is_pinned] == 1).all()
