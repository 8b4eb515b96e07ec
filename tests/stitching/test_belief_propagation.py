"""Belief propagation over competing matches."""

import numpy as np
import pytest
from helpers import quick_settings
from hypothesis import given
from hypothesis import strategies as st

from distjig.config.parameters import STITCHING
from distjig.stitching.belief_propagation import (
    MIN_PATH_PROBABILITY,
    MIN_STEP_PROBABILITY,
    SWEEP_COUNT,
    build_match_graph,
    run_belief_propagation,
)


def compute_belief_matrix(side_count, first, second, log_odds):
    graph = build_match_graph(
        side_count, np.array(first), np.array(second), np.array(log_odds, np.float32)
    )
    beliefs = np.zeros((side_count, side_count))
    beliefs[graph.side, graph.partner] = run_belief_propagation(graph)
    return beliefs


def compute_reference_beliefs(odds):
    """Run belief propagation on dense matrices, enumerating every path around a corner."""
    sides = np.arange(len(odds))
    clockwise = sides & ~3 | (sides + 1) & 3
    uniqueness, support, belief, probability = (np.ones_like(odds) for _ in range(4))
    for sweep in range(1 + SWEEP_COUNT):
        if sweep:
            step = np.where(probability > MIN_STEP_PROBABILITY, probability, 0)[clockwise]
            two_steps = step[:, :, None] * step
            three_steps = (two_steps * (two_steps > MIN_PATH_PROBABILITY)).sum(1) @ step
            closure = three_steps[:, np.argsort(clockwise)].T + STITCHING.baseline_loop_support
            support = np.sqrt(support * closure / STITCHING.neutral_loop_support)
        for side in sides:
            probability[side] = odds[side] * uniqueness[:, side] * support[:, side]
            belief[side] = probability[side] * support[side]
            total = belief[side].sum() + STITCHING.no_match_odds
            uniqueness[side] = 1 / (total - belief[side])
            belief[side] /= total
            probability[side] /= probability[side].sum() + STITCHING.no_match_odds
    return np.minimum(belief, belief.T)


@quick_settings
@given(st.integers(0, 2**31))
def test_beliefs_match_dense_reference(seed):
    rng = np.random.default_rng(seed)
    first, second = np.nonzero(np.triu(rng.random((24, 24)) < 0.3, 1))
    log_odds = rng.normal(1, 2, len(first))
    odds = np.zeros((24, 24))
    odds[first, second] = np.exp(log_odds)
    beliefs = compute_belief_matrix(24, first, second, log_odds)
    assert beliefs == pytest.approx(compute_reference_beliefs(odds + odds.T), abs=2e-3)
    assert (beliefs.sum(1) <= 1 + 1e-6).all()


def test_loop_support_outweighs_a_higher_score():
    # The fixed pair of pieces 0 and 1 is above that of 2 and 3. Piece 4 competes with piece 2.
    first = [1, 9, 2, 6, 2]
    second = [7, 15, 8, 12, 16]
    with_loop = compute_belief_matrix(20, first, second, [np.inf, np.inf, 3, 3, 5])
    assert with_loop[2, 8] > 0.5 > with_loop[2, 16]
    without_loop = compute_belief_matrix(20, first, second, [np.inf, np.inf, 3, -9, 5])
    assert without_loop[2, 16] > without_loop[2, 8]
