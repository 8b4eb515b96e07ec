"""The protocol of a descriptor table, and functions that score its sides in Python and in kernels.

Numba cannot call a method of a named tuple. `score_seam` and `compute_seam_cost` are therefore
overloaded to look the method up by the table's class at compile time, and to inline it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import numpy as np
from numba.extending import overload

from distjig.core.arrays import FloatArray, IntArray
from distjig.kernels.jit import INLINED_OPTIONS, as_readonly, jit_inline, jit_kernel

IMPOSSIBLE_SCORE = -1e4
# With cost = exp(-score / _COST_TEMPERATURE), cost ratios resemble those of the classic measures.
_COST_TEMPERATURE = 6.0
_MIN_SCORE_FOR_COST = -300.0  # keeps the cost finite in float32


class DescriptorTable(Protocol):
    """A named tuple whose row `s` describes side `s`. Kernels are compiled for each such class.

    It may also define `compute_cost(a, b)`, a dissimilarity for the published methods.
    """

    @property
    def descriptors(self) -> IntArray:
        """Shape (side_count, descriptor_size), int32, in a layout that the measure defines."""

    @property
    def bias(self) -> FloatArray:
        """Shape (side_count,): a term that is added to every score of the side."""

    @property
    def rotation_step(self) -> int:
        """The quarter turns between allowed rotations; see `geometry.get_rotation_step`."""

    def score_seam(self, a: int, b: int) -> float:
        """Return the symmetric log-likelihood ratio, in nats, that `a` and `b` are adjacent."""

    def _replace(self, *, bias: FloatArray) -> DescriptorTable: ...


def score_seam(table: DescriptorTable, a: int, b: int) -> float:
    """Return `table.score_seam(a, b)`. Kernels can call this function."""
    return table.score_seam(a, b)


def compute_seam_cost(table: DescriptorTable, a: int, b: int) -> float:
    """Return the positive dissimilarity of side `b` to side `a`. Kernels can call this function."""
    return float(_get_cost_function(type(table))(table, a, b))


def _compute_cost_from_score(table: DescriptorTable, a: int, b: int) -> float:
    return float(np.exp(-max(score_seam(table, a, b), _MIN_SCORE_FOR_COST) / _COST_TEMPERATURE))


def _get_cost_function(table_class: type) -> Callable[..., float]:
    return getattr(table_class, "compute_cost", _compute_cost_from_score)


@cache
def _compile_method(method: Callable[..., float]) -> Callable[..., float]:
    """Return the implementation of an overload that inlines `method`."""
    compiled = jit_inline(method)
    return lambda table, a, b: compiled(table, a, b)


_overload: Any = overload
_overload(score_seam, INLINED_OPTIONS)(
    lambda table, a, b: _compile_method(table.instance_class.score_seam)
)
_overload(compute_seam_cost, INLINED_OPTIONS)(
    lambda table, a, b: _compile_method(_get_cost_function(table.instance_class))
)


def score_pairs(table: DescriptorTable, sides: IntArray, partners: IntArray) -> FloatArray:
    """Return the score of `sides[i]` with `partners[i]` for each `i`."""
    scores = np.empty(len(sides), np.float32)
    _score_pairs(as_readonly(table), sides.astype(np.int64), partners.astype(np.int64), scores)
    return scores


@jit_kernel
def _score_pairs(
    table: DescriptorTable, sides: IntArray, partners: IntArray, scores: FloatArray
) -> None:
    for index in range(len(sides)):
        scores[index] = score_seam(table, sides[index], partners[index])


def score_all_pairs(table: DescriptorTable) -> FloatArray:
    """Return the dense (side_count, side_count) matrix of scores.

    Pairs within one piece, and pairs that `rotation_step` excludes, get `IMPOSSIBLE_SCORE`.
    """
    side_count = len(table.descriptors)
    scores = np.full((side_count, side_count), IMPOSSIBLE_SCORE, np.float32)
    _score_all_pairs(as_readonly(table), scores)
    return scores


@jit_kernel
def _score_all_pairs(table: DescriptorTable, scores: FloatArray) -> None:
    for a in range(len(scores)):
        # `b` runs over the sides of all earlier pieces that can face `a`.
        for b in range((a + 2) % table.rotation_step, a - a % 4, table.rotation_step):
            score = score_seam(table, a, b)
            scores[a, b] = score
            scores[b, a] = score
