"""Simulated annealing with block moves, on synthetic score tables."""

from unittest.mock import patch

import numpy as np
import pytest
from helpers import make_grid_layout, make_noisy_score_table, quick_settings
from hypothesis import given
from hypothesis import strategies as st
from naive_objective import saturate_naively

from distjig.compatibility.score_table import TableDescriptors
from distjig.refinement import annealing
from distjig.refinement.grid import UNRESTRICTED_MIN_SCORE, FrameSet
from distjig.search.candidates import Candidates


def anneal_layout(
    scores, rotation_step, layout, shape, pinned=(), min_score=UNRESTRICTED_MIN_SCORE
):
    sides = np.arange(len(scores), dtype=np.int32)
    table = np.column_stack([scores.view(np.int32), sides])
    descriptors = TableDescriptors(table, np.zeros_like(scores[0]), rotation_step)
    best_sides = np.argsort(-scores)[:, :16].astype(np.int32)
    best_scores = np.take_along_axis(scores, best_sides, 1)
    candidates = Candidates(sides, np.where(best_scores > -99, best_sides, -1), best_scores)
    frames = FrameSet(np.array([0]), np.array([shape]), np.isin(np.arange(len(layout)), pinned))
    grid = frames.build_grid(layout, min_score)
    annealing.anneal_grid(grid, descriptors, candidates, 0)
    return frames.to_layout(grid)


def compute_naive_objective(scores, layout, min_score):
    total = -min_score * np.count_nonzero(layout.puzzle >= 0)
    for side, other_side in enumerate(layout.compute_neighbor_sides()):
        if other_side > side:
            total += float(saturate_naively(scores[side, other_side]))
    return total


@quick_settings
@given(
    st.integers(0, 2**31),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([UNRESTRICTED_MIN_SCORE, 2.0]),
)
def test_gains_match_naive_objective_and_constraints_hold(seed, rotation_step, min_score):
    rng = np.random.default_rng(seed)
    scores, _ = make_noisy_score_table(5, 6, rotation_step, 8, seed)
    initial = make_grid_layout(5, 6)
    initial.col[:] = (initial.col + rng.integers(2, size=5)[initial.row]) % 6
    initial.quarter_turns[:] = rotation_step * (rng.random(30) < 0.2) % 4
    initial.puzzle[rng.random(30) < 0.2] = -1
    pinned = np.flatnonzero(initial.puzzle >= 0)[::9]
    gains = []
    run_sweep = annealing._run_sweep

    def record_gain(*arguments):
        gains.append(run_sweep(*arguments))
        return gains[-1]

    with patch.object(annealing, "_run_sweep", record_gain):
        result = anneal_layout(scores, rotation_step, initial, (5, 6), pinned, min_score)
    initial_objective = compute_naive_objective(scores, initial, min_score)
    naive_gain = compute_naive_objective(scores, result, min_score) - initial_objective
    assert naive_gain == pytest.approx(np.cumsum(gains).max(), abs=0.02)
    assert result.count_pieces() >= initial.count_pieces()
    assert not (result.quarter_turns % rotation_step).any()
    np.testing.assert_equal(vars(result.take_pieces(pinned)), vars(initial.take_pieces(pinned)))


@pytest.mark.parametrize("seed", range(5))
def test_early_rejection_does_not_change_the_result(seed):
    run_sweep = annealing._run_sweep

    def run_sweep_without_bound(grid, descriptors, candidates, cache, *arguments):
        cache = cache._replace(max_objective=cache.max_objective + 1000)
        return run_sweep(grid, descriptors, candidates, cache, *arguments)

    scores, _ = make_noisy_score_table(5, 6, 1, 4, seed)
    initial = make_grid_layout(5, 6).take_pieces(np.random.default_rng(seed).permutation(30))
    bounded = anneal_layout(scores, 1, initial, (5, 6)).compute_neighbor_sides()
    with patch.object(annealing, "_run_sweep", run_sweep_without_bound):
        unbounded = anneal_layout(scores, 1, initial, (5, 6)).compute_neighbor_sides()
    assert (unbounded == bounded).all()
    assert (initial.compute_neighbor_sides() != bounded).any()


def swap_blocks(order):
    order[:2, :2], order[3:5, 4:6] = order[3:5, 4:6].copy(), order[:2, :2].copy()


def shift_rows(order):
    order[:2] = np.roll(order[:2], 2, 1)


def rotate_three_pieces(order):
    order.flat[[3, 20, 40]] = 20, 40, 3


@pytest.mark.parametrize("perturb_order", [swap_blocks, shift_rows, rotate_three_pieces])
def test_misplaced_blocks_and_pieces_are_restored(perturb_order):
    scores, expected = make_noisy_score_table(6, 8, 1, 20, 0)
    order = np.arange(48).reshape(6, 8)
    perturb_order(order)
    initial = make_grid_layout(6, 8).take_pieces(order.ravel())
    initial.quarter_turns[31] = 1
    assert (anneal_layout(scores, 1, initial, (6, 8)).compute_neighbor_sides() == expected).all()
