"""Bags in which most pieces are missing, and upright bags that are solved without a hint."""

import numpy as np
import pytest
from helpers import CITY, LAKE, OTTERS, TEA, crop_photo, cut_photo_tiles, make_grid_layout

import distjig
from distjig.assembly import fragments
from distjig.core.geometry import cut_tiles
from distjig.search.match_margins import compute_match_probabilities
from distjig.selection import match_statistics


def is_sparse(solution):
    return "fragment_assembly" in solution.run["substages"]["assembly"]


def mix_photos(**options):
    return distjig.mix([crop_photo(index, 15, 24) for index in (OTTERS, CITY, TEA)], **options)


def test_sparse_bag_gives_supported_fragments_and_leaves_isolated_pieces_over():
    bag = mix_photos(drop=0.65)
    solution = distjig.solve(bag.pixels)
    summary = distjig.score(solution, bag).summary
    assert is_sparse(solution)
    assert summary["precision"] > 0.95
    assert summary["neighbour"] > 0.85
    assert min(solution.puzzles["pieces"].to_pylist()) == 2
    assert np.mean(solution.puzzles["fragment"].to_pylist()) > 0.9
    is_isolated = (bag.truth.compute_neighbor_sides().reshape(-1, 4) < 0).all(1)
    assert (solution.layout.puzzle[is_isolated] < 0).mean() > 0.85
    assert not is_sparse(distjig.solve(bag.pixels, puzzles=3))


def test_piece_with_a_missed_neighbor_is_not_confident(monkeypatch):
    monkeypatch.setattr(fragments, "SPARSE", fragments.SPARSE._replace(min_probability=0.999))
    bag = mix_photos(drop=0.65)
    solution = distjig.solve(bag.pixels)
    expected = bag.truth.compute_neighbor_sides()
    is_missed = (expected >= 0) & (solution.layout.compute_neighbor_sides() < 0)
    has_missed_neighbor = is_missed.reshape(-1, 4).any(1) & (solution.layout.puzzle >= 0)
    confidence = solution.placements["confidence"].fill_null(0).to_numpy()
    assert has_missed_neighbor.sum() > 10
    assert confidence[has_missed_neighbor].max() < 0.99


@pytest.mark.parametrize("options", [{}, {"drop": 0.25}, {"erode": 2, "noise": 5}])
def test_mostly_complete_bag_is_framed(options):
    assert not is_sparse(distjig.solve(mix_photos(**options).pixels))


def test_complete_image_among_many_isolated_pieces_stays_whole():
    isolated = [cut_tiles(crop_photo(index, 16, 24), 28, 28)[::2, ::2] for index in (CITY, TEA)]
    pixels = np.concatenate(
        [cut_photo_tiles(crop_photo(OTTERS)), *(tiles.reshape(-1, 28, 28, 3) for tiles in isolated)]
    )
    solution = distjig.solve(pixels)
    assert is_sparse(solution)
    assert np.flatnonzero(solution.layout.puzzle == 0).tolist() == list(range(80))
    # Every second tile of a row can continue the same horizontal structure, as a true seam does.
    assert len(solution.leftovers) > 0.65 * (len(pixels) - 80)


@pytest.mark.parametrize(("present", "detected"), [(1.0, 0.5), (0.4, 1.0), (0.7, 0.7)])
def test_loop_statistics_separate_missing_pieces_from_missed_seams(present, detected):
    rng = np.random.default_rng(0)
    layout = make_grid_layout(120, 120)
    layout.puzzle[rng.random(len(layout)) > present] = -1
    neighbor_side = layout.compute_neighbor_sides()
    lower_side = np.minimum(np.arange(len(neighbor_side)), neighbor_side)
    neighbor_side[rng.random(len(neighbor_side))[lower_side] > detected] = -1
    statistics = match_statistics.count_loop_walks(neighbor_side)
    assert statistics.present_fraction == pytest.approx(present, abs=0.07)
    assert statistics.detection_rate == pytest.approx(detected, abs=0.05)
    is_unmatched = (neighbor_side < 0) & (layout.puzzle >= 0).repeat(4)
    missed_fraction = (layout.compute_neighbor_sides()[is_unmatched] >= 0).mean()
    assert statistics.missed_neighbor_probability == pytest.approx(missed_fraction, abs=0.1)


def test_flat_pieces_do_not_count_as_isolated():
    texture = np.linspace(0, 10, 800)
    assert match_statistics.estimate_isolated_fraction(texture > 7.5, texture) < 0.05
    is_matched = np.arange(800) % 4 == 0
    assert match_statistics.estimate_isolated_fraction(is_matched, texture) == pytest.approx(0.75)


def test_calibrated_probabilities_predict_the_false_count():
    margins = np.linspace(3, 20, 500)
    probabilities = compute_match_probabilities(margins, fragments.fit_even_margin(margins, 60))
    assert (1 - probabilities).sum() == pytest.approx(60, abs=0.1)


def test_upright_bag_is_solved_as_without_rotation():
    bag = distjig.mix([crop_photo(LAKE), crop_photo(OTTERS)], rotate=False, noise=4)
    solution = distjig.solve(bag.pixels)
    assert "All pieces are upright, so none was rotated." in solution.run["remarks"]
    expected = distjig.solve(bag.pixels, rotate=False).layout.compute_neighbor_sides()
    assert (solution.layout.compute_neighbor_sides() == expected).all()


def test_one_rotated_piece_keeps_rotations_allowed():
    pixels = cut_photo_tiles(crop_photo(OTTERS))
    pixels[34] = np.rot90(pixels[34])
    solution = distjig.solve(pixels)
    assert not solution.run["remarks"]
    assert np.flatnonzero(solution.layout.quarter_turns).tolist() == [34]
