"""The probability that a piece has all its true neighbors, and each puzzle's reliable part."""

from typing import NamedTuple

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.state import cut_seams
from distjig.config.parameters import CONFIDENCE
from distjig.core.arrays import BoolArray, FloatArray
from distjig.core.geometry import reduce_per_piece
from distjig.core.grouping import argmin_by_label
from distjig.core.layout import Layout
from distjig.models.binary_classifiers import predict_logits
from distjig.postprocess.confidence_features import SeamStats, compute_side_features
from distjig.postprocess.textureless import TexturelessPrior

_MAX_LOGIT = 30  # in absolute value, so that the exponential stays finite


class ConfidenceEstimate(NamedTuple):
    """Two arrays of shape (piece_count,)."""

    confidence: FloatArray  # the probability that all four sides are correct
    in_main_component: BoolArray  # in the puzzle's largest component of confident matches


def estimate_confidence(
    partition: Partition, layout: Layout, prior: TexturelessPrior
) -> ConfidenceEstimate:
    """Return the confidence of the pieces of `partition`, which are entire puzzles of `layout`.

    A side is correct if it touches its true neighbor, or if it has no true neighbor.
    """
    seams = SeamStats.from_layout(partition, layout)
    features = compute_side_features(partition, layout, seams, prior.unplaced_fraction)
    error_odds = np.exp(-predict_logits("confidence", features).clip(-_MAX_LOGIT, _MAX_LOGIT))
    unmatched_sides = np.flatnonzero(seams.neighbor_side < 0)
    error_odds[unmatched_sides] += prior.compute_neighbor_odds(partition, unmatched_sides)
    probability = 1 / (1 + error_odds)
    # Two image borders that touch are both correct, so a confident match also needs a margin.
    is_ambiguous = (probability < CONFIDENCE.min_probability) | (
        seams.margins < CONFIDENCE.min_margin
    )
    state = cut_seams(seams.neighbor_side, is_ambiguous)
    puzzle_index = np.unique(layout.puzzle, return_inverse=True)[1]
    main_piece = argmin_by_label(puzzle_index, -state.component_size[state.component])
    return ConfidenceEstimate(
        reduce_per_piece(np.multiply, probability).astype(np.float32),
        state.component == state.component[main_piece][puzzle_index],
    )
