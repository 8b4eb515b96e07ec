"""Pruning an assembly to its reliable components."""

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.scoring import compute_margins, normalize_match_scores
from distjig.assembly.state import AssemblyState, build_components, cut_seams
from distjig.config.parameters import MERGING, PRUNING, SCORING
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import find_loop_matches, get_piece
from distjig.core.grouping import argmin_by_label


def prune_unreliable_matches(partition: Partition, state: AssemblyState) -> AssemblyState:
    """Return the reliable components of `state`."""
    neighbor_side = state.neighbor_side
    scores = partition.score_matches(neighbor_side)
    margins = compute_margins(neighbor_side, scores, partition.candidates)
    normalized_scores = normalize_match_scores(neighbor_side, scores, partition.background_score)
    # The borders of two images can score fairly well along their whole length, but their sides then
    # have better candidates. So the margin bounds the strength.
    strength = np.minimum(normalized_scores, margins + PRUNING.max_score_above_margin)
    strength = np.maximum(strength, SCORING.min_normalized_score)
    side_lengths = np.array(partition.measure.side_lengths)
    return find_reliable_components(neighbor_side, strength, side_lengths / side_lengths.min())


def find_reliable_components(
    neighbor_side: IntArray, strength: FloatArray, relative_lengths: FloatArray
) -> AssemblyState:
    """Keep the matches in strong 2 × 2 loops, then restore strong connections between components.

    `strength` has shape (side_count,), in nats. `relative_lengths` has the lengths of the even and
    the odd sides over the shorter one, so that a strip's long side counts as several seams.
    """
    side_count = len(neighbor_side)
    is_in_strong_loop = find_loop_matches(neighbor_side, strength > PRUNING.min_loop_score)
    reliable = cut_seams(neighbor_side, ~is_in_strong_loop)
    for _ in range(MERGING.max_rounds):
        # One side of each match that is still cut.
        side = np.flatnonzero(
            (reliable.neighbor_side < 0) & (neighbor_side > np.arange(side_count))
        )
        component_a = reliable.component[get_piece(side)].astype(np.int64)
        component_b = reliable.component[get_piece(neighbor_side[side])].astype(np.int64)
        pair_key = np.minimum(component_a, component_b) * side_count
        pair_key += np.maximum(component_a, component_b)
        _, connection = np.unique(pair_key, return_inverse=True)
        max_strength = PRUNING.max_seam_strength * relative_lengths[side % 2]
        connection_strength = np.bincount(connection, np.minimum(strength[side], max_strength))

        # The more pieces an error would misplace, the stronger a connection must be.
        size_a = reliable.component_size[component_a]
        size_b = reliable.component_size[component_b]
        log_size = np.log(np.minimum(size_a, size_b))
        min_strength = PRUNING.min_connection_strength + PRUNING.strength_per_log_size * log_size
        surplus = connection_strength[connection] - min_strength

        # A component attaches to one larger component per round. Otherwise a few pieces could
        # connect two images.
        best = argmin_by_label(np.where(size_a <= size_b, component_a, component_b), -surplus)
        restored = side[best[surplus[best] > 0]]
        if not len(restored):
            break
        reliable.neighbor_side[restored] = neighbor_side[restored]
        reliable.neighbor_side[neighbor_side[restored]] = restored
        reliable = build_components(reliable.neighbor_side)
    return reliable
