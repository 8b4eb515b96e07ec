"""The packed descriptors of the seam network, and their score.

The network predicts a mean and a variance for each feature of a side. Both share one int32:

- bits 31 to 16: the upper half of the float32 variance, which is its bfloat16 truncation;
- bits 15 to 0: the mean as an int16, in units of 1 / MEAN_QUANTIZATION_STEPS.

Read as a float32, the int32 is the variance to within 1%. A row holds half of the global features,
the local features in their order along the side, and the other half of the global features.
Adjacent sides run in opposite directions, so the score pairs one row with the reverse of the other.
"""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import FloatArray, IntArray
from distjig.kernels.jit import bitcast_to_int, jit_helper, jit_inline
from distjig.kernels.log_sums import LOG_SHIFT, MEAN_QUANTIZATION_STEPS, compute_log_sums

MAX_FEATURES = 4096  # per descriptor; more would overflow the int32 sums of logarithms
_VARIANCE_MASK = np.int32(-65536)  # bits 31 to 16
# The bits of a positive float32, read as an integer, approximate 2**23 * (log2(x) + 127). After a
# right shift by LOG_SHIFT, log(x) is about (bits - _LOG_OFFSET) * _LOG_SCALE.
_LOG_SCALE = float(np.log(2)) / 2 ** (23 - LOG_SHIFT)
_LOG_OFFSET = 126.943 * 2 ** (23 - LOG_SHIFT)  # the exponent bias minus the mean error


class LearnedDescriptors(NamedTuple):
    """The `DescriptorTable` of the learned measure."""

    descriptors: IntArray  # (side_count, feature_count), from `pack_descriptors`
    bias: FloatArray  # (side_count,)
    scales: FloatArray  # (2, 2): the reward and the penalty, for each parity of side
    rotation_step: int

    def score_seam(self, a: int, b: int) -> float:
        """Return the log-likelihood ratio that sides `a` and `b` are adjacent."""
        return compute_learned_score(self, a, b)


def pack_descriptors(mean: FloatArray, variance: FloatArray) -> IntArray:
    """Pack each feature's `mean` and `variance` into one int32. All three shapes are equal."""
    variance_bits = variance.astype(np.float32).view(np.int32) & _VARIANCE_MASK
    mean_bits = np.rint(mean * MEAN_QUANTIZATION_STEPS).astype(np.int16).view(np.uint16)
    descriptors: IntArray = variance_bits | mean_bits
    return descriptors


def unpack_descriptors(descriptors: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the quantized float32 means and variances of packed `descriptors`."""
    mean = descriptors.astype(np.int16) * np.float32(1 / MEAN_QUANTIZATION_STEPS)
    variance = (descriptors & _VARIANCE_MASK).view(np.float32)
    return mean, variance


@jit_helper
def compute_approximate_log(value: np.float32) -> np.float32:
    """Return the approximation of log(`value`) that `compute_learned_score` uses."""
    return np.float32(((bitcast_to_int(value) >> LOG_SHIFT) - _LOG_OFFSET) * _LOG_SCALE)


@jit_inline
def compute_learned_score(table: LearnedDescriptors, a: int, b: int) -> float:
    """Return both biases plus the sum over features of reward × log(v) − penalty × log(v + d²).

    `d` is the difference of the two means and `v` the sum of the two variances, so each term has
    the form of a Student's t log-likelihood. The logarithms are summed as integers, which gives
    the same result in any order.
    """
    log_variance_sum, log_error_sum = compute_log_sums(table.descriptors, a, b)
    offset = _LOG_OFFSET * table.descriptors.shape[1]
    reward = table.scales[a & 1, 0]
    penalty = table.scales[a & 1, 1]
    log_likelihood: float = (
        reward * (log_variance_sum - offset) - penalty * (log_error_sum - offset)
    ) * _LOG_SCALE
    # With unsigned indices, Numba omits the check for negative ones.
    bias: float = table.bias[np.uint64(a)] + table.bias[np.uint64(b)]
    return log_likelihood + bias
