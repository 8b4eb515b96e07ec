"""Compatibility, best buddies and the choice of a first piece (Paikin and Tal, CVPR 2015).

The compatibility of a side with a partner is 1 - (their cost / the side's second smallest cost).
"""

from typing import NamedTuple

import numpy as np

from distjig.compatibility.descriptors import DescriptorTable, compute_seam_cost
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import get_piece
from distjig.kernels.jit import as_readonly, jit_helper, jit_kernel, to_int64
from distjig.search.candidates import Candidates

_NO_COST = 1e30  # finite, so that the ratio of two is defined


class Affinities(NamedTuple):
    """One row for each side, from a search among some or all of the sides."""

    partner: IntArray  # (side_count, candidate_count), padded with -1
    second_cost: FloatArray  # the second smallest cost
    buddy: IntArray  # the best buddy, or -1
    buddy_compatibility: FloatArray  # the mutual compatibility with the best buddy, or 0


@jit_helper
def compute_mutual_compatibility(
    table: DescriptorTable, affinities: Affinities, side_a: int, side_b: int
) -> float:
    """Return the mean of the compatibilities of two sides with each other."""
    ratio_a = compute_seam_cost(table, side_a, side_b) / affinities.second_cost[side_a]
    ratio_b = compute_seam_cost(table, side_b, side_a) / affinities.second_cost[side_b]
    return float(1 - 0.5 * (ratio_a + ratio_b))


def compute_affinities(table: DescriptorTable, candidates: Candidates) -> Affinities:
    """Return the best buddies by cost among `candidates`. Tied best costs give no best buddy."""
    side_count = len(table.descriptors)
    partner = np.full((side_count, candidates.partner.shape[1]), -1, np.int32)
    partner[candidates.side] = candidates.partner
    best_partner = np.full(side_count, -1)
    costs = np.full((side_count, 2), _NO_COST)
    _find_two_smallest_costs(as_readonly(table), partner, best_partner, costs)
    best_cost, second_cost = costs.T
    best_partner[best_cost == second_cost] = -1
    is_mutual = (best_partner >= 0) & (best_partner[best_partner] == np.arange(side_count))
    buddy = np.where(is_mutual, best_partner, -1)
    compatibility = 1 - best_cost / second_cost
    buddy_compatibility = np.where(is_mutual, (compatibility + compatibility[buddy]) / 2, 0)
    return Affinities(partner, second_cost.copy(), buddy, buddy_compatibility)


@jit_kernel
def _find_two_smallest_costs(
    table: DescriptorTable, partners: IntArray, best_partner: IntArray, costs: FloatArray
) -> None:
    for side in range(len(partners)):
        for partner in partners[side]:
            if partner < 0:
                continue
            cost = compute_seam_cost(table, side, to_int64(partner))
            if cost < costs[side, 0]:
                best_partner[side] = partner
                costs[side, 1] = costs[side, 0]
                costs[side, 0] = cost
            else:
                costs[side, 1] = min(costs[side, 1], cost)


def select_first_piece(affinities: Affinities, piece_indices: IntArray) -> int:
    """Return the one of `piece_indices` with the most best buddies.

    Ties are broken by the best buddies' own buddy counts, and then by the summed compatibility.
    """
    buddy = affinities.buddy.reshape(-1, 4)
    buddy_count = (buddy >= 0).sum(1)
    buddies = buddy[piece_indices]
    indirect_count = np.where(buddies >= 0, buddy_count[get_piece(buddies)], 0).sum(1)
    compatibility = affinities.buddy_compatibility.reshape(-1, 4)[piece_indices].sum(1)
    order = np.lexsort((-compatibility, -indirect_count, -buddy_count[piece_indices]))
    return int(piece_indices[order[0]])
