"""Group-by operations on arrays of integer labels. All input arrays have shape (item_count,)."""

import numpy as np

from distjig.core.arrays import Array, FloatArray, IntArray, argsort_stable


def argmin_by_label(labels: IntArray, *costs: Array) -> IntArray:
    """Return the index of the minimum of `costs[0]` for each distinct label, in label order.

    Later arrays of `costs` break ties, and then the lowest index.
    """
    order = np.lexsort((*costs[::-1], labels))
    return order[np.unique(labels[order], return_index=True)[1]]


def find_weighted_mode_by_label(
    labels: IntArray, values: IntArray, weights: FloatArray | None = None
) -> tuple[IntArray, FloatArray]:
    """Return an index of each distinct label's weighted mode, and the mode's total weight.

    `values` must be nonnegative. The results are in label order, and `weights` default to 1.
    """
    pair_ids = np.unique(_pack_pairs(labels, values), return_inverse=True)[1]
    total_weights = np.bincount(pair_ids, weights)[pair_ids].astype(float)
    mode_indices = argmin_by_label(labels, -total_weights)
    return mode_indices, total_weights[mode_indices]


def find_majority_by_label(labels: IntArray, values: IntArray, label_count: int) -> IntArray:
    """Return the most frequent value of each label, or -1, with shape (label_count + 1,).

    Negative labels and values are ignored. The last entry is -1, so that label -1 can index it.
    """
    pairs = _pack_pairs(labels, values)[(labels >= 0) & (values >= 0)]
    pairs, votes = np.unique(pairs, return_counts=True)
    best_pairs = pairs[argmin_by_label(pairs >> 32, -votes)]
    majority = np.full(label_count + 1, -1)
    majority[best_pairs >> 32] = best_pairs & (2**32 - 1)
    return majority


def split_by_label(labels: IntArray, min_label_count: int = 0) -> list[IntArray]:
    """Return the sorted indices of label 0, of label 1, and so on. Label -1 is omitted."""
    end_offsets = np.cumsum(np.bincount(labels + 1, minlength=min_label_count + 1))
    return np.split(argsort_stable(labels), end_offsets)[1:-1]


def _pack_pairs(labels: IntArray, values: IntArray) -> IntArray:
    """Return int64 keys with the label in the high 32 bits and the value in the low 32 bits."""
    pairs: IntArray = labels.astype(np.int64) << 32 | values
    return pairs
