"""The seam model's loss: each side selects its neighbor, or no match, among all sides of a batch.

The scores are computed by the solver's own kernels. The gradient is written by hand and is sparse:
it flows through the true pairs, the hard negatives, and a sample of the other negatives.
"""

from typing import NamedTuple

import numpy as np

from distjig.compatibility.learned_score import compute_approximate_log
from distjig.core.arrays import FloatArray, IntArray
from distjig.kernels.jit import jit_helper, jit_kernel

NEGATIVE_WEIGHT = 8.0  # each false candidate counts this many times, as in a larger bag
BORDER_FRACTION = 0.1  # of a batch's sides; it makes a score of 0 mean "no better than chance"
# Less probable negatives are sampled systematically, one for this much summed probability.
SAMPLING_PROBABILITY = 0.06
_MIN_LOG_ODDS = -30


class DescriptorArrays(NamedTuple):
    """The outputs of the seam network, or the gradient of the loss with respect to them."""

    mean: FloatArray  # (side_count, feature_count)
    variance: FloatArray  # (side_count, feature_count)
    bias: FloatArray  # (side_count,)
    scales: FloatArray  # (2,): reward and penalty


def compute_matching_loss(
    scores: FloatArray,
    neighbor_side: IntArray,
    sides_per_image: float,
    descriptors: DescriptorArrays,
    gradient: DescriptorArrays,
) -> float:
    """Return the mean softmax cross-entropy of the sides, and add its gradient to `gradient`.

    `scores` has shape (side_count, side_count), and is overwritten.
    """
    sides = np.arange(len(scores))
    matched = np.flatnonzero(neighbor_side >= 0)
    no_match_score = np.float32(np.log(sides_per_image * BORDER_FRACTION))
    scores[matched, neighbor_side[matched]] -= np.log(NEGATIVE_WEIGHT)
    true_score = np.where(neighbor_side >= 0, scores[sides, neighbor_side], no_match_score)
    max_score = np.maximum(scores.max(1), no_match_score)
    scores -= max_score[:, None]
    odds = np.exp(np.maximum(scores, np.float32(_MIN_LOG_ODDS), out=scores), out=scores)
    total_odds = odds.sum(1) + np.exp(no_match_score - max_score)
    _accumulate_gradient(odds, total_odds, neighbor_side, descriptors, gradient)
    return float((np.log(total_odds) + max_score - true_score).mean())


@jit_kernel
def _accumulate_gradient(
    odds: FloatArray,
    total_odds: FloatArray,
    neighbor_side: IntArray,
    descriptors: DescriptorArrays,
    gradient: DescriptorArrays,
) -> None:
    side_count = len(odds)
    skipped_probability = SAMPLING_PROBABILITY / 2
    for side in range(side_count):
        normalizer = 1 / total_odds[side]
        for other in range(side_count):
            # The derivative by a score is its probability, minus 1 for the true neighbor.
            derivative = odds[side, other] * normalizer
            if other == neighbor_side[side]:
                derivative -= 1
            elif derivative < SAMPLING_PROBABILITY:
                skipped_probability += derivative
                if skipped_probability < SAMPLING_PROBABILITY:
                    continue
                derivative = SAMPLING_PROBABILITY
                skipped_probability -= SAMPLING_PROBABILITY
            _add_pair_gradient(
                descriptors, gradient, side, other, np.float32(derivative / side_count)
            )


@jit_helper
def _add_pair_gradient(
    descriptors: DescriptorArrays,
    gradient: DescriptorArrays,
    side: int,
    other: int,
    derivative: np.float32,
) -> None:
    """Add `derivative` times the gradient of the score of `side` and `other` to `gradient`.

    The score is both biases plus, for each feature, reward * log(variance) - penalty *
    log(variance + difference**2), where the variance is the sum of both sides'.
    """
    reward = descriptors.scales[0] * derivative
    penalty = descriptors.scales[1] * derivative
    last = descriptors.mean.shape[1] - 1
    log_variance_sum = np.float32(0)
    log_residual_sum = np.float32(0)
    for index in range(last + 1):
        difference = descriptors.mean[side, index] - descriptors.mean[other, last - index]
        variance = descriptors.variance[side, index] + descriptors.variance[other, last - index]
        residual = variance + difference * difference
        mean_derivative = np.float32(2) * penalty * difference / residual
        variance_derivative = reward / variance - penalty / residual
        gradient.mean[side, index] -= mean_derivative
        gradient.mean[other, last - index] += mean_derivative
        gradient.variance[side, index] += variance_derivative
        gradient.variance[other, last - index] += variance_derivative
        log_variance_sum += compute_approximate_log(variance)
        log_residual_sum += compute_approximate_log(residual)
    gradient.bias[side] += derivative
    gradient.bias[other] += derivative
    gradient.scales[0] += derivative * log_variance_sum
    gradient.scales[1] -= derivative * log_residual_sum
