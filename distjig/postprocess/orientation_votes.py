"""A Bayesian test of whether a puzzle's input pieces were upright or randomly rotated."""

import numpy as np

from distjig.core.arrays import BoolArray, IntArray
from distjig.core.layout import Layout

# A discrete prior on the fraction of an upright puzzle's pieces that keep their input rotation.
# The other pieces have uniformly random rotations.
UNROTATED_FRACTIONS = np.array([0.5, 0.9, 0.99])
UNROTATED_FRACTION_PRIOR = np.array([0.1, 0.2, 0.7])
# A discrete prior on the fraction of a bag's images whose pieces were upright. It is nearly always
# none or all, and ties go to all.
UPRIGHT_FRACTIONS = np.array([1e-4, 0.5, 1 - 1e-4])
UPRIGHT_FRACTION_PRIOR = np.array([0.47, 0.02, 0.51])


def count_rotation_votes(layout: Layout, is_voter: BoolArray, rotation_step: int) -> IntArray:
    """Return how many voting pieces each rotation of each puzzle restores to their input rotation.

    `is_voter` has shape (piece_count,), and the result (puzzle_count, 4 // rotation_step).
    """
    is_voter = is_voter & (layout.puzzle >= 0)
    rotation_count = 4 // rotation_step
    rotation_index = -layout.quarter_turns[is_voter] % 4 // rotation_step
    bin_index = rotation_count * layout.puzzle[is_voter] + rotation_index
    bin_count = rotation_count * (layout.puzzle.max() + 1)
    return np.bincount(bin_index, minlength=bin_count).reshape(-1, rotation_count)


def detect_upright_input(votes: IntArray) -> BoolArray:
    """Return, for each puzzle, whether more `votes` agree on one rotation than chance explains.

    The model is hierarchical, so the whole bag decides for puzzles that have few votes.
    """
    sum_in_log_space = np.logaddexp.reduce
    rotation_count = votes.shape[1]
    agreeing = votes[..., None]
    disagreeing = (votes.sum(1, keepdims=True) - votes)[..., None]
    # Log-likelihood ratios against random rotations, by puzzle, rotation and unrotated fraction.
    log_ratio = agreeing * np.log1p(UNROTATED_FRACTIONS * (rotation_count - 1))
    log_ratio += disagreeing * np.log1p(-UNROTATED_FRACTIONS)
    log_ratio = sum_in_log_space(log_ratio + np.log(UNROTATED_FRACTION_PRIOR / rotation_count), 1)
    # By puzzle and upright fraction.
    log_upright = sum_in_log_space(log_ratio, 1, keepdims=True) + np.log(UPRIGHT_FRACTIONS)
    log_marginal = np.logaddexp(log_upright, np.log1p(-UPRIGHT_FRACTIONS))
    bag_log_joint = log_marginal.sum(0) + np.log(UPRIGHT_FRACTION_PRIOR)
    bag_posterior = np.exp(bag_log_joint - sum_in_log_space(bag_log_joint))
    is_upright: BoolArray = np.exp(log_upright - log_marginal) @ bag_posterior > 0.5
    return is_upright
