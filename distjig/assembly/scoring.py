"""Normalized seam scores and margins, in nats.

A side in a smooth region scores well with many wrong partners. Its background score estimates that
level, and a seam's normalized score is its score minus the mean background of its two sides. This
is impostor-score normalization, as in CSLS (Conneau et al., ICLR 2018).
"""

from typing import NamedTuple

import numpy as np

from distjig.compatibility.descriptors import DescriptorTable, score_seam
from distjig.config.parameters import SCORING
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import Integer
from distjig.core.jitable import mark_jitable
from distjig.kernels.jit import jit_inline
from distjig.search.candidates import Candidates

_MAX_EXPONENT = 60  # keeps sums of odds finite in float32


class SeamScorer(NamedTuple):
    """The data with which kernels compute the normalized score of any seam of a partition."""

    descriptor_table: DescriptorTable
    background_score: FloatArray  # (side_count,)


def compute_background_scores(candidates: Candidates) -> FloatArray:
    """Return a non-negative background score for each row, from its last candidate's score."""
    return np.maximum(candidates.score[:, -1] - SCORING.background_offset, 0)


@mark_jitable
def subtract_background(
    score: FloatArray | float, background_score: FloatArray, side_a: Integer, side_b: Integer
) -> FloatArray:
    """Return `score` minus the mean `background_score` of the sides, for scalars or arrays."""
    difference: FloatArray = score - 0.5 * (background_score[side_a] + background_score[side_b])
    return difference


@jit_inline
def compute_normalized_score(scorer: SeamScorer, side_a: int, side_b: int) -> float:
    """Score the seam between two sides, and normalize the score."""
    score = score_seam(scorer.descriptor_table, side_a, side_b)
    return normalize_score(score, scorer, side_a, side_b)


@jit_inline
def normalize_score(score: float, scorer: SeamScorer, side_a: int, side_b: int) -> float:
    """Return `score` minus the sides' mean background, clipped from below."""
    difference = float(subtract_background(score, scorer.background_score, side_a, side_b))
    return max(difference, SCORING.min_normalized_score)


def to_odds(log_odds: FloatArray) -> FloatArray:
    """Return exp(`log_odds`), clipped so that it neither overflows nor underflows."""
    odds: FloatArray = np.exp(log_odds.clip(-_MAX_EXPONENT, _MAX_EXPONENT))
    return odds


def normalize_match_scores(
    neighbor_side: IntArray, scores: FloatArray, background_score: FloatArray
) -> FloatArray:
    """Return each match's score minus its sides' mean background, without clipping.

    The arguments and the result have shape (side_count,).
    """
    sides = np.arange(len(neighbor_side))
    return subtract_background(scores, background_score, sides, neighbor_side)


def compute_margins(
    neighbor_side: IntArray, scores: FloatArray, candidates: Candidates
) -> FloatArray:
    """Return each match's score minus the mean best competing score of its two sides.

    This is the logarithmic form of Lowe's ratio test. `neighbor_side`, `scores` and the result have
    shape (side_count,), and `candidates` has one row for each side.
    """
    is_best_match = candidates.partner[:, 0] == neighbor_side
    competing_score = np.where(is_best_match, candidates.score[:, 1], candidates.score[:, 0])
    return normalize_match_scores(neighbor_side, scores, competing_score.clip(0))
