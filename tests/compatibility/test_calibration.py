"""Calibration, Sinkhorn normalization and search of dense score tables."""

import numpy as np
import pytest
from helpers import describe_with_learned_measure

from distjig.compatibility.calibration import (
    calibrate_scores,
    compute_no_match_score,
    compute_sinkhorn_potentials,
)
from distjig.compatibility.descriptors import IMPOSSIBLE_SCORE, score_all_pairs
from distjig.compatibility.score_table import TableMeasure
from distjig.core.geometry import get_piece
from distjig.inputs.pieces import PieceSet
from distjig.search.candidates import QueryBlock, search_blocks


@pytest.fixture(scope="module")
def scores(bag):
    return score_all_pairs(describe_with_learned_measure(bag.pixels)[1])


def test_calibration_is_invariant_to_units(scores):
    calibrated = calibrate_scores(scores, 1)
    assert np.allclose(calibrated, calibrate_scores(0.01 * scores + 5, 1), atol=0.05)
    negated_distances = -np.exp(-scores.clip(-100) / 10)
    assert np.allclose(
        calibrate_scores(negated_distances, 1),
        calibrate_scores(1000 * negated_distances, 1),
        atol=0.05,
    )
    assert (calibrated == calibrated.T).all()
    assert (calibrated.argmax(1) == scores.argmax(1)).mean() > 0.8


@pytest.mark.parametrize("rotation_step", [1, 2, 4])
@pytest.mark.parametrize("value", [0.0, 1.0, -1.0, np.nan])
@pytest.mark.parametrize("side_count", [4, 8, 40])
def test_constant_table_gives_finite_scores(rotation_step, value, side_count):
    calibrated = calibrate_scores(np.full((side_count, side_count), value), rotation_step)
    assert np.isfinite(calibrated).all()
    assert (calibrated[:4, :4] == IMPOSSIBLE_SCORE).all()


def test_sinkhorn_probabilities_sum_to_one(scores):
    weak_scores = np.maximum(scores / 4, -50)
    potentials = compute_sinkhorn_potentials(weak_scores, 1)
    match_probability = np.exp(weak_scores - potentials - potentials[:, None]).sum(1)
    dustbin_probability = np.exp(compute_no_match_score(len(weak_scores), 1) / 2 - potentials)
    assert np.allclose(match_probability + dustbin_probability, 1, atol=0.05)


def test_table_is_searched_exactly_in_a_subset_of_the_bag(bag, scores):
    measure = TableMeasure(28, 28, scores)
    piece_indices = np.arange(3, 70)
    rows = measure.get_descriptors(PieceSet(len(bag), (28, 28), None), piece_indices)
    table = measure.make_descriptor_table(*rows, 1)
    sides = np.arange(4 * len(piece_indices), dtype=np.int32)
    candidates = search_blocks(measure, table, [QueryBlock(sides, sides)], get_piece(sides))
    assert (candidates.score == -np.sort(-scores[12:280, 12:280], 1)[:, :16]).all()
