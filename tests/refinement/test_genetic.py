"""The genetic algorithm on synthetic score tables, and the rectangle search in whole solves."""

from itertools import permutations

import numpy as np
import pytest
from helpers import (
    OTTERS,
    TEA,
    crop_photo,
    make_grid_layout,
    make_noisy_score_table,
    quick_settings,
)
from hypothesis import given
from hypothesis import strategies as st

import distjig
from distjig.compatibility.descriptors import IMPOSSIBLE_SCORE
from distjig.pipeline import frame_stages, refinement_stages
from distjig.refinement.genetic import build_crossover_scores, run_genetic_algorithm


def sum_seam_scores(scores, neighbor_side):
    matched = np.flatnonzero(neighbor_side >= 0)
    return scores[matched, neighbor_side[matched]].sum() / 2


def find_fittest(scores, rotation_step, shapes):
    crossover_scores = build_crossover_scores(scores, rotation_step)
    return run_genetic_algorithm(crossover_scores, shapes, np.full(len(scores), -1), 3000, 0)


@pytest.mark.parametrize("seed", range(5))
def test_genetic_algorithm_matches_exhaustive_search(seed):
    scores, _ = make_noisy_score_table(2, 3, 4, 2, seed)
    layout = make_grid_layout(2, 3)
    expected = max(
        sum_seam_scores(scores, layout.take_pieces(np.array(order)).compute_neighbor_sides())
        for order in permutations(range(6))
    )
    assert find_fittest(scores, 4, [(2, 3)]).total_score == pytest.approx(expected, abs=1e-3)


@quick_settings
@given(st.integers(1, 4), st.integers(2, 5), st.sampled_from([1, 2, 4]), st.integers(-1, 1))
def test_individual_is_consistent_with_its_layout(row_count, col_count, rotation_step, extra_cols):
    scores, _ = make_noisy_score_table(row_count, col_count, rotation_step, 3, 0)
    frame_cols = max(1, col_count + extra_cols)
    fittest = find_fittest(scores, rotation_step, [(row_count, frame_cols)])
    layout = fittest.layout
    assert (layout.compute_neighbor_sides() == fittest.neighbor_side).all()
    assert not (layout.quarter_turns % rotation_step).any()
    expected_score = sum_seam_scores(scores, fittest.neighbor_side)
    assert fittest.total_score == pytest.approx(expected_score, abs=1e-2)
    assert layout.count_pieces()[0] == row_count * min(col_count, frame_cols)
    assert (layout.compute_shapes()[0] <= fittest.shape).all()


def test_true_layout_and_shape_are_recovered_from_noisy_scores():
    scores, expected = make_noisy_score_table(6, 8, 4, 4, 0)
    assert (scores.argmax(1) == expected)[expected >= 0].mean() < 0.75
    assert (find_fittest(scores, 4, [(4, 12), (6, 8), (8, 6)]).neighbor_side == expected).all()


def test_hole_cost_outweighs_avoiding_one_bad_seam():
    expected = make_grid_layout(3, 3).compute_neighbor_sides()
    scores = np.full((36, 36), -9, np.float32)
    scores[np.flatnonzero(expected >= 0), expected[expected >= 0]] = 5
    # The last piece has a positive score only at a cell outside the true frame.
    scores[32:, :32] = scores[:32, 32:] = -4
    scores[9, 35] = scores[35, 9] = 2
    scores[make_noisy_score_table(3, 3, 4, 0, 0)[0] == IMPOSSIBLE_SCORE] = IMPOSSIBLE_SCORE
    assert (find_fittest(scores, 4, [(3, 3), (3, 4)]).neighbor_side == expected).all()


def test_small_eroded_image_is_solved_as_one_puzzle():
    bag = distjig.mix(crop_photo(OTTERS, 5, 6, 56), piece_size=56, erode=3, rotate=False)
    solution = distjig.solve(bag.pixels, rotate=False)
    assert solution.layout.count_pieces().tolist() == [30]
    assert distjig.score(solution, bag).summary["neighbour"] > 0.9


@pytest.mark.parametrize(("secondary_logit", "puzzle_count"), [(3.5, 1), (1000.0, 2)])
def test_split_noisy_image_is_joined_unless_second_source_is_certain(
    monkeypatch, secondary_logit, puzzle_count
):
    select_frames = frame_stages.select_frames
    fill_and_anneal = refinement_stages.fill_and_anneal

    def select_frames_with_logit(*arguments):
        return select_frames(*arguments)._replace(secondary_source_logit=secondary_logit)

    def fill_and_split(executor, framed, *arguments):
        fill_and_anneal(executor, framed, *arguments)
        layout = framed.layout
        layout.puzzle[layout.row > 2] = 1
        layout.put_pieces(np.arange(len(layout)), layout.renumber_puzzles())

    monkeypatch.setattr(frame_stages, "select_frames", select_frames_with_logit)
    monkeypatch.setattr(refinement_stages, "fill_and_anneal", fill_and_split)
    bag = distjig.mix(crop_photo(OTTERS, 6, 14), noise=8, rotate=False)
    assert len(distjig.solve(bag.pixels, rotate=False).layout.count_pieces()) == puzzle_count


def test_two_small_images_are_not_joined():
    bag = distjig.mix([crop_photo(OTTERS, 4, 5), crop_photo(TEA, 4, 5)], noise=3)
    assert distjig.solve(bag.pixels).layout.count_pieces().tolist() == [20, 20]
