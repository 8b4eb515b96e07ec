"""Assembly of a sparse bag: only the matches that are probably true, with no frames."""

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.rigid_merge import MergeProposals, apply_merges
from distjig.assembly.state import AssemblyState, build_components, make_unmatched_sides
from distjig.config.parameters import SCORING, SPARSE
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import find_loop_matches, reduce_per_piece
from distjig.search.match_margins import (
    compute_match_probabilities,
    compute_softmax_margins,
    find_mutual_matches,
)

_BISECTION_STEPS = 20


def assemble_fragments(partition: Partition, even_margin: float) -> AssemblyState:
    """Merge along the mutual best matches that are probable or close a 2×2 loop, best first.

    Unlike `merge_components`, it never ranks again among the remaining sides: where most sides have
    no neighbor, removing a competitor is no evidence for the next candidate.
    """
    neighbor_side, margins = find_mutual_matches(partition.candidates)
    is_probable = compute_match_probabilities(margins, even_margin) > SPARSE.min_probability
    is_in_loop = find_loop_matches(neighbor_side, neighbor_side >= 0)
    is_first_side = neighbor_side > np.arange(len(neighbor_side))
    sides = np.flatnonzero(is_first_side & (is_probable | is_in_loop))
    sides = sides[np.lexsort((-margins[sides], ~is_in_loop[sides]))]
    proposals = MergeProposals(sides, neighbor_side[sides], np.ones(len(sides), bool))
    state = build_components(make_unmatched_sides(len(partition)))
    state, _ = apply_merges(state, partition.scorer, proposals)
    return state


def fit_even_margin(margins: FloatArray, false_count: float) -> float:
    """Return the margin of probability 0.5 under which `false_count` of `margins` are false."""
    low, high = SPARSE.even_margin_range
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if (1 - compute_match_probabilities(margins, middle)).sum() < false_count:
            low = middle
        else:
            high = middle
    return (low + high) / 2


def compute_piece_probabilities(
    partition: Partition, neighbor_side: IntArray, even_margin: float
) -> FloatArray:
    """Return the probability that all sides of each piece are correct, shape (piece_count,).

    A match in a 2×2 loop of positive margins counts as true. An unmatched side is correct if its
    best candidate, which may be in another partition, is false.
    """
    is_matched = neighbor_side >= 0
    scores = partition.score_matches(neighbor_side)
    margins = compute_softmax_margins(neighbor_side, scores, partition.candidates)
    is_in_loop = find_loop_matches(neighbor_side, margins > 0)
    best_margins = partition.candidates.score[:, 0] - SCORING.no_match_score
    probability = np.where(
        is_matched,
        np.where(is_in_loop, 1, compute_match_probabilities(margins, even_margin)),
        1 - compute_match_probabilities(best_margins, even_margin),
    )
    return reduce_per_piece(np.multiply, probability)
