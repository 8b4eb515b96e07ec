"""Greedy merging of components in rounds, in order of decreasing margin."""

from typing import NamedTuple

import numpy as np

from distjig.assembly.loop_support import add_loop_support, compute_match_probabilities
from distjig.assembly.merge_ranking import RANKED_CANDIDATES, rank_merge_candidates
from distjig.assembly.partition import Partition
from distjig.assembly.rigid_merge import MergeProposals, apply_merges
from distjig.assembly.scoring import SeamScorer, compute_background_scores, to_odds
from distjig.assembly.state import COL, COMPONENT, ROW, AssemblyState
from distjig.config.parameters import MERGING, SCORING
from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import get_piece
from distjig.search.candidates import NO_SCORE, Candidates, make_empty_candidates

# A side is ranked again if the matches change near it, or near one of this many best candidates.
TRACKED_CANDIDATES = 3


class MergeCandidates(NamedTuple):
    """The candidates of the unmatched sides, and the scorer that normalizes their scores."""

    candidates: Candidates
    scorer: SeamScorer


def get_initial_candidates(partition: Partition) -> MergeCandidates:
    """Return the candidates from the search of the whole bag."""
    return MergeCandidates(partition.candidates, partition.scorer)


def make_refreshed_candidates(partition: Partition, candidates: Candidates) -> MergeCandidates:
    """Return `candidates` from a search among the unmatched sides, with updated backgrounds.

    The background is the mean of the first search's and this one's. This one's alone would be too
    low: among few sides, even two different skies look like a unique match.
    """
    background_score = partition.background_score.copy()
    background_score[candidates.side] += compute_background_scores(candidates)
    background_score[candidates.side] *= 0.5
    return MergeCandidates(candidates, SeamScorer(partition.descriptor_table, background_score))


def merge_components(
    state: AssemblyState,
    merge_candidates: MergeCandidates,
    min_margin: float,
    uses_loop_support: bool = True,
) -> AssemblyState:
    """Apply the merges that outscore their competitors by more than `min_margin` nats.

    `state` is modified, and must not be used afterwards.
    """
    candidates, scorer = merge_candidates
    rows = np.flatnonzero(state.neighbor_side[candidates.side] < 0)
    if not len(rows):
        return state
    # Adjacent sides score nearly the same pieces, so spatial order keeps those in the CPU cache.
    rows = rows[np.lexsort(state.poses[get_piece(candidates.side[rows])].T[[COL, ROW, COMPONENT]])]
    # Both have one row for each entry of `rows`; only the stale rows are computed again.
    ranked = make_empty_candidates(candidates.side[rows], RANKED_CANDIDATES)
    supported = ranked
    if uses_loop_support:
        supported = make_empty_candidates(ranked.side, RANKED_CANDIDATES)
    stale = np.arange(len(rows))
    for _ in range(MERGING.max_rounds):
        updated = rank_merge_candidates(state, scorer, candidates.take_rows(rows[stale]))
        _put_rows(ranked, stale, updated)
        if uses_loop_support:
            matches = compute_match_probabilities(state.neighbor_side, ranked)
            _put_rows(supported, stale, add_loop_support(matches, scorer, updated))

        previous_neighbor_side = state.neighbor_side.copy()
        proposals = _select_merges(supported, len(previous_neighbor_side), min_margin)
        state, merge_count = apply_merges(state, scorer, proposals)
        if merge_count <= MERGING.min_merge_rate * len(rows):
            break

        unmatched = np.flatnonzero(state.neighbor_side[ranked.side] < 0)
        rows = rows[unmatched]
        ranked = ranked.take_rows(unmatched)
        supported = supported.take_rows(unmatched) if uses_loop_support else ranked
        is_affected = _find_affected_pieces(previous_neighbor_side, state.neighbor_side)
        tracked_pieces = get_piece(supported.partner[:, :TRACKED_CANDIDATES])
        is_stale = is_affected[get_piece(ranked.side)] | is_affected[tracked_pieces].any(1)
        stale = np.flatnonzero(is_stale)
    return state


def _put_rows(target: Candidates, rows: IntArray, source: Candidates) -> None:
    target.partner[rows] = source.partner
    target.score[rows] = source.score


def _find_affected_pieces(previous_neighbor_side: IntArray, neighbor_side: IntArray) -> BoolArray:
    """Mark the pieces whose matches changed, and their neighbors.

    The result has shape (piece_count + 1,). Its last entry is False, and serves the index -1.
    """
    changed = get_piece(np.flatnonzero(previous_neighbor_side != neighbor_side))
    is_affected = np.zeros(len(neighbor_side) // 4 + 1, bool)
    is_affected[changed] = True
    is_affected[get_piece(neighbor_side.reshape(-1, 4)[changed])] = True
    is_affected[-1] = False
    return is_affected


def _select_merges(ranked: Candidates, side_count: int, min_margin: float) -> MergeProposals:
    """Return the sides' best merges whose margin exceeds `min_margin`, largest margin first.

    A merge's margin is its score minus the mean competing score of its two sides. A side's
    competing score is the log-sum-exp of its other merge scores and the no-match score.
    """
    best_partner = np.full(side_count, -1, np.int32)
    best_partner[ranked.side] = ranked.partner[:, 0]
    best_score = np.full(side_count, NO_SCORE, np.float32)
    best_score[ranked.side] = ranked.score[:, 0]
    runner_up_odds = np.einsum("ij->i", to_odds(ranked.score)[:, 1:])
    no_match_odds = np.float32(np.exp(SCORING.no_match_score))
    competing_score = np.full(side_count, SCORING.no_match_score, np.float32)
    competing_score[ranked.side] = np.log(runner_up_odds + no_match_odds)

    side = ranked.side[ranked.score[:, 0] > competing_score[ranked.side]]
    partner = best_partner[side]
    is_mutual = best_partner[partner] == side
    # If the partner prefers another side, that merge competes too.
    partner_competing_score = np.where(
        is_mutual,
        competing_score[partner],
        np.logaddexp(competing_score[partner], best_score[partner]),
    )
    margin = best_score[side] - 0.5 * (competing_score[side] + partner_competing_score)
    is_duplicate = is_mutual & (partner < side) & (best_score[partner] >= best_score[side])
    is_preferred = is_mutual | (best_score[side] > best_score[partner])
    selected = np.flatnonzero((margin > min_margin) & ~is_duplicate & is_preferred)
    selected = selected[np.argsort(-margin[selected], kind="stable")]
    return MergeProposals(side[selected], partner[selected], np.zeros(len(selected), bool))
