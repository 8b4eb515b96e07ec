"""Support for a candidate seam from the 2 × 2 loops that it would close.

A true interior seam lies in a loop of four pieces at each of its ends (the loop constraint of Son,
Hays and Cooper, ECCV 2014). The two pieces that complete a loop may not be placed yet, so the
support is an expectation over their likely candidates.
"""

from typing import NamedTuple

import numpy as np

from distjig.assembly.scoring import SeamScorer, compute_normalized_score, to_odds
from distjig.config.parameters import MERGING, SCORING
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import get_piece, rotate_side
from distjig.kernels.jit import as_readonly, jit_inline, jit_kernel, to_int64
from distjig.search.candidates import Candidates, insert_candidate, make_empty_candidates

LIKELY_MATCHES_PER_SIDE = 5
MIN_PAIR_PROBABILITY = 0.01  # of the two matches that flank a seam, for their loop to be scored
# Support is computed for candidates within this gap of max(the side's best score, the reference).
MAX_SUPPORTED_SCORE_GAP = 5.0
MIN_REFERENCE_SCORE = 2.0


class MatchProbabilities(NamedTuple):
    """The distribution of each side's neighbor. A matched side has one, with probability 1."""

    neighbor_side: IntArray  # (side_count,)
    side_row: IntArray  # (side_count,): an unmatched side's row in the next two arrays, or -1
    partner: IntArray  # (row_count, LIKELY_MATCHES_PER_SIDE), most likely first
    probability: FloatArray  # the same shape


def compute_match_probabilities(neighbor_side: IntArray, ranked: Candidates) -> MatchProbabilities:
    """Return the softmax of each row's merge scores together with the no-match score."""
    side_row = np.full(len(neighbor_side), -1, np.int32)
    side_row[ranked.side] = np.arange(len(ranked.side))
    odds = to_odds(ranked.score)
    # For short rows, einsum is several times faster than sum.
    total_odds = np.einsum("ij->i", odds) + np.float32(np.exp(SCORING.no_match_score))
    partner = np.ascontiguousarray(ranked.partner[:, :LIKELY_MATCHES_PER_SIDE])
    probability = odds[:, :LIKELY_MATCHES_PER_SIDE] / total_odds[:, None]
    return MatchProbabilities(neighbor_side, side_row, partner, probability)


def add_loop_support(
    matches: MatchProbabilities, scorer: SeamScorer, candidates: Candidates
) -> Candidates:
    """Return `candidates` with the support of both loops added to their scores, and reranked."""
    ranked = make_empty_candidates(candidates.side, candidates.partner.shape[1])
    _rerank_with_loops(as_readonly(matches), as_readonly(scorer), as_readonly(candidates), ranked)
    return ranked


@jit_kernel
def _rerank_with_loops(
    matches: MatchProbabilities, scorer: SeamScorer, candidates: Candidates, ranked: Candidates
) -> None:
    for row in range(len(candidates.side)):
        side = to_int64(candidates.side[row])
        min_score = max(candidates.score[row, 0], MIN_REFERENCE_SCORE) - MAX_SUPPORTED_SCORE_GAP
        for rank in range(candidates.partner.shape[1]):
            partner = to_int64(candidates.partner[row, rank])
            if partner < 0:
                break
            score = candidates.score[row, rank]
            if score > min_score:
                clockwise_support = _score_loop(matches, scorer, side, partner)
                score += clockwise_support + _score_loop(matches, scorer, partner, side)
            insert_candidate(ranked, row, partner, np.float32(score))


@jit_inline
def _get_likely_match(matches: MatchProbabilities, side: int, rank: int) -> tuple[int, float]:
    """Return the `rank`-th most likely neighbor of `side`, and its probability."""
    if matches.neighbor_side[side] >= 0 or matches.side_row[side] < 0:
        is_certain = rank == 0 and matches.neighbor_side[side] >= 0
        return int(matches.neighbor_side[side]), 1.0 if is_certain else 0.0
    row = matches.side_row[side]
    return int(matches.partner[row, rank]), float(matches.probability[row, rank])


@jit_inline
def _score_loop(matches: MatchProbabilities, scorer: SeamScorer, side_a: int, side_b: int) -> float:
    """Return the log-odds from the loop at the clockwise end of `side_a`, if it meets `side_b`."""
    neighbor_side = matches.neighbor_side
    flank_a = rotate_side(side_a, to_int64(1))
    flank_b = rotate_side(side_b, to_int64(3))
    if neighbor_side[flank_a] >= 0 and neighbor_side[flank_b] >= 0:
        return 0.0  # the merge score already includes the closing seam
    loop_odds = 0.0
    covered_probability = 0.0
    for rank_a in range(matches.partner.shape[1]):
        match_a, probability_a = _get_likely_match(matches, flank_a, rank_a)
        for rank_b in range(matches.partner.shape[1]):
            match_b, probability_b = _get_likely_match(matches, flank_b, rank_b)
            probability = probability_a * probability_b
            if probability < MIN_PAIR_PROBABILITY:
                break
            covered_probability += probability
            closing_a = rotate_side(match_a, to_int64(1))
            closing_b = rotate_side(match_b, to_int64(3))
            if get_piece(closing_a) != get_piece(closing_b) and (
                neighbor_side[closing_a] == closing_b
                or max(neighbor_side[closing_a], neighbor_side[closing_b]) < 0
            ):
                closing_score = compute_normalized_score(scorer, closing_a, closing_b)
                loop_odds += probability * np.exp(min(closing_score, MERGING.max_loop_support))
    # The pairs that were not scored count as halfway between no loop and no information.
    uncovered_odds = (1 - covered_probability) * 0.5 * (1 + MERGING.no_loop_odds)
    return float(np.log(loop_odds + MERGING.no_loop_odds * covered_probability + uncovered_odds))
