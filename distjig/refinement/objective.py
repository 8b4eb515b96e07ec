"""The objective that all refinement steps maximize, summed over a layout's seams.

A seam's objective is its score, minus a fraction of each side's background score, with negative
values saturating. The steps differ only in that fraction. The genetic algorithm ranks its
individuals by clipped scores; its result is then annealed and accepted by this objective.
"""

import numpy as np

from distjig.assembly.partition import Partition
from distjig.compatibility.descriptors import DescriptorTable, score_pairs, score_seam
from distjig.config.parameters import FILLING
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.jitable import mark_jitable
from distjig.kernels.jit import jit_helper


def build_objective_table(partition: Partition, background_weight: float) -> DescriptorTable:
    """Return descriptors that subtract `background_weight` × each side's background score."""
    descriptors = partition.descriptor_table
    if not background_weight:
        return descriptors
    bias = descriptors.bias - background_weight * partition.background_score
    return descriptors._replace(bias=bias)


@mark_jitable
def saturate_scores(scores: FloatArray | float) -> FloatArray:
    """Return `scores`, with negative ones approaching `-FILLING.max_seam_cost` hyperbolically.

    One wrong seam then cannot outweigh a piece's other seams, and bad seams keep their order.
    """
    saturated: FloatArray = scores / (1 - np.minimum(scores, 0) / FILLING.max_seam_cost)
    return saturated


@jit_helper
def score_objective(descriptors: DescriptorTable, side: int, other_side: int) -> float:
    """Return the objective of one seam, in nats."""
    return float(saturate_scores(score_seam(descriptors, side, other_side)))


def compute_side_objectives(descriptors: DescriptorTable, neighbor_side: IntArray) -> FloatArray:
    """Return the objective of each side's seam, or 0 if it has none. Shapes are (side_count,)."""
    sides = np.flatnonzero(neighbor_side > np.arange(len(neighbor_side)))
    objectives = np.zeros(len(neighbor_side), np.float32)
    objectives[sides] = saturate_scores(score_pairs(descriptors, sides, neighbor_side[sides]))
    objectives[neighbor_side[sides]] = objectives[sides]
    return objectives
