"""Estimation of which unmatched sides are image borders, and detachment of complete images."""

from typing import NamedTuple

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.state import AssemblyState, compute_bounding_boxes, cut_seams
from distjig.clustering.boundary_stats import compute_boundary_stats
from distjig.config.parameters import FRAMING, SCORING
from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.geometry import repeat_per_side
from distjig.search.candidates import NO_SCORE, Candidates


class BoundaryEstimate(NamedTuple):
    """The reliable core of each component, and the sides at which the component may continue."""

    # (piece_count,): in the largest reliable part of its component, or in one with a closed border.
    is_core: BoolArray
    # (side_count,): that the side has a neighbor in the bag. NaN for a reliably matched side.
    interior_probability: FloatArray


def estimate_interior_probabilities(
    partition: Partition, neighbor_side: IntArray, reliable: AssemblyState, candidates: Candidates
) -> FloatArray:
    """Return `BoundaryEstimate.interior_probability` for the components of `reliable`.

    It is the logistic function of a side's best score with an unmatched side of another component,
    among its match in `neighbor_side`, `candidates`, and the candidates of the first search.
    """
    is_unmatched = reliable.neighbor_side < 0
    unmatched = np.flatnonzero(is_unmatched)
    component = repeat_per_side(reliable.component)
    pruned_scores = partition.score_matches(np.where(is_unmatched, neighbor_side, -1))
    pruned = Candidates(unmatched, neighbor_side[unmatched, None], pruned_scores[unmatched, None])
    best_score = np.full(len(neighbor_side), NO_SCORE, np.float32)
    for side, partner, score in (pruned, candidates, partition.candidates.take_rows(unmatched)):
        is_available = (
            (partner >= 0) & is_unmatched[partner] & (component[partner] != component[side, None])
        )
        available_score = np.where(is_available, score, NO_SCORE).max(1)
        best_score[side] = np.maximum(best_score[side], available_score)
    probability = 0.5 + 0.5 * np.tanh((best_score - SCORING.no_match_score) / 2)
    return np.where(is_unmatched, probability, np.float32(np.nan))


def detach_complete_components(
    state: AssemblyState, reliable: AssemblyState, interior_probability: FloatArray
) -> tuple[AssemblyState, BoundaryEstimate]:
    """Cut from `state` each component of `reliable` that looks like a complete image."""
    _, part = np.unique(reliable.component, return_inverse=True)
    stats = compute_boundary_stats(reliable, part, interior_probability)
    has_closed_border = stats.closed_fraction.mean(1) > FRAMING.min_closed_boundary_fraction
    is_complete = (has_closed_border & (stats.extent.min(1) > 1))[part]
    is_core = _find_core_pieces(state, reliable)
    core_part = np.zeros(len(part), np.int32)
    core_part[state.component[is_core]] = part[is_core]
    # Parts of one image interlock, so their joint bounding box is no larger than the sum of theirs.
    low, high = compute_bounding_boxes(state, part)
    first = part[is_complete]
    second = core_part[state.component[is_complete]]
    joint_area = _compute_box_areas(
        np.minimum(low[first], low[second]), np.maximum(high[first], high[second])
    )
    area = _compute_box_areas(low, high)
    is_detached = np.zeros(len(part), bool)
    is_detached[is_complete] = joint_area > area[first] + area[second]
    if is_detached.any():
        is_cut = repeat_per_side(is_detached) & (reliable.neighbor_side < 0)
        state = cut_seams(state.neighbor_side, is_cut)
    is_core = _find_core_pieces(state, reliable) | is_complete
    return state, BoundaryEstimate(is_core, interior_probability)


def _compute_box_areas(low: IntArray, high: IntArray) -> IntArray:
    """Return the cell counts of the boxes with the inclusive corners `low` and `high`."""
    area: IntArray = (high - low + 1).prod(1)
    return area


def _find_core_pieces(state: AssemblyState, reliable: AssemblyState) -> BoolArray:
    """Return whether each piece is in the largest reliable part of its component in `state`."""
    part = reliable.component.astype(np.int64)
    rank = reliable.component_size[part].astype(np.int64) * len(part) + part  # by size, then index
    max_rank = np.zeros(len(part), np.int64)
    np.maximum.at(max_rank, state.component, rank)
    is_core: BoolArray = rank == max_rank[state.component]
    return is_core
