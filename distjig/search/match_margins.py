"""The margins of mutual best matches, and the probability of a match given its margin."""

import numpy as np

from distjig.config.parameters import SCORING, SPARSE
from distjig.core.arrays import FloatArray, IntArray
from distjig.search.candidates import Candidates


def compute_softmax_margins(
    neighbor_side: IntArray, scores: FloatArray, candidates: Candidates
) -> FloatArray:
    """Return each match's score minus the mean log-sum-exp of its two sides' alternatives.

    A side's alternatives are its other candidates and the no-match score. The arguments and the
    result have one row for each side. An unmatched side's margin is -inf.
    """
    alternatives = np.where(candidates.partner == neighbor_side[:, None], -np.inf, candidates.score)
    maximum = np.maximum(alternatives.max(1), SCORING.no_match_score)
    odds = np.exp((alternatives - maximum[:, None]).clip(-30)).sum(1)
    competing_score = maximum + np.log(odds + np.exp(SCORING.no_match_score - maximum))
    margins = scores - (competing_score + competing_score[neighbor_side]) / 2
    return np.where(neighbor_side >= 0, margins, -np.inf)


def find_mutual_matches(candidates: Candidates) -> tuple[IntArray, FloatArray]:
    """Return each side's mutual best candidate or -1, and the softmax margin of that match."""
    best = candidates.partner[:, 0]
    neighbor_side = np.where((best >= 0) & (best[best] == np.arange(len(best))), best, -1)
    return neighbor_side, compute_softmax_margins(neighbor_side, candidates.score[:, 0], candidates)


def compute_match_probabilities(margins: FloatArray, even_margin: float) -> FloatArray:
    """Return the logistic probability that each match is true. It is 0.5 at `even_margin`."""
    probability: FloatArray = 0.5 + 0.5 * np.tanh(SPARSE.logit_slope * (margins - even_margin) / 2)
    return probability
