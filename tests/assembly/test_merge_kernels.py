"""The merge kernels against their naive references, on random components and scores."""

import naive
import numpy as np
import pytest
from helpers import make_grid_layout, make_random_matches, quick_settings
from hypothesis import given
from hypothesis import strategies as st

from distjig.assembly import loop_support, merge_ranking
from distjig.assembly.rigid_merge import MergeProposals, apply_merges
from distjig.assembly.scoring import SeamScorer
from distjig.assembly.state import build_components
from distjig.compatibility.descriptors import score_pairs
from distjig.compatibility.learned_score import LearnedDescriptors, pack_descriptors
from distjig.core.geometry import get_piece
from distjig.search.candidates import Candidates

with_seeds = given(st.integers(0, 2**31))


def make_random_problem(seed, kept_fraction=0.3):
    """Return components of a 5 × 6 grid, a scorer, candidates, and all normalized scores.

    The scores are random, except for every tenth seed, where they all tie.
    """
    rng = np.random.default_rng(seed)
    state = build_components(make_random_matches(make_grid_layout(5, 6), kept_fraction, rng))
    side_count = len(state.neighbor_side)
    sides = np.arange(side_count)
    mean = np.pad(rng.normal(size=(side_count, 4)) * (seed % 10 > 0), [(0, 0), (6, 6)])
    background_score = rng.random(side_count, np.float32)
    table = LearnedDescriptors(
        pack_descriptors(mean, np.ones_like(mean) / 4),
        np.full(side_count, 4, np.float32),
        np.ones((2, 2), np.float32),
        1,
    )
    all_pairs = np.indices((side_count, side_count)).reshape(2, -1)
    scores = score_pairs(table, *all_pairs).reshape(side_count, -1)
    scores[get_piece(sides)[:, None] == get_piece(sides)] = -99
    partner = np.argsort(-scores, 1, kind="stable")[:, :16].astype(np.int32)
    candidates = Candidates(sides.astype(np.int32), partner, np.take_along_axis(scores, partner, 1))
    return (
        state,
        SeamScorer(table, background_score),
        candidates.take_rows(np.flatnonzero(state.neighbor_side < 0)),
        naive.normalize_scores(scores, background_score),
    )


@quick_settings
@with_seeds
def test_ranked_merge_scores_equal_the_naive_ones(seed):
    state, scorer, candidates, normalized_scores = make_random_problem(seed, 0.2)
    poses = naive.get_poses(state)
    ranked = merge_ranking.rank_merge_candidates(state, scorer, candidates)
    compared_count = 0
    for side, candidate_row, partners, scores in zip(*candidates[:2], *ranked[1:], strict=True):
        eligible = [
            partner
            for partner in candidate_row
            if state.neighbor_side[partner] < 0 and poses[side // 4][0] != poses[partner // 4][0]
        ]
        assert set(partners) - {-1} <= set(eligible[: merge_ranking.RANKED_CANDIDATES])
        assert not eligible or eligible[0] in partners
        for partner, score in zip(partners[partners >= 0], scores, strict=False):
            moved_poses = naive.move_smaller_component(poses, side, partner)
            expected, collisions = naive.score_merge(
                poses, state.neighbor_side, normalized_scores, moved_poses
            )
            # Under these conditions, the approximate search does not stop early.
            if len(moved_poses) <= 4 and len(collisions) < 2 and expected > -3:
                assert score == pytest.approx(expected, abs=1e-3)
                compared_count += 1
    assert compared_count > 20


@quick_settings
@with_seeds
def test_loop_support_adds_the_loops_at_both_ends(seed):
    state, scorer, candidates, normalized_scores = make_random_problem(seed)
    ranked = merge_ranking.rank_merge_candidates(state, scorer, candidates)
    matches = loop_support.compute_match_probabilities(state.neighbor_side, ranked)
    likely_matches = {
        side: list(zip(matches.partner[row], matches.probability[row], strict=True))
        for row, side in enumerate(ranked.side)
    }

    def score_loop(side_a, side_b):
        return naive.score_loop(
            state.neighbor_side,
            likely_matches,
            normalized_scores,
            side_a,
            side_b,
            loop_support.MIN_PAIR_PROBABILITY,
        )

    supported = loop_support.add_loop_support(matches, scorer, ranked)
    for side, partners, scores, new_partners, new_scores in zip(
        *ranked, *supported[1:], strict=True
    ):
        reference_score = max(scores[0], loop_support.MIN_REFERENCE_SCORE)
        for partner, score in zip(partners[partners >= 0], scores, strict=False):
            expected = score
            if score > reference_score - loop_support.MAX_SUPPORTED_SCORE_GAP:
                expected += score_loop(side, partner) + score_loop(partner, side)
            assert new_scores[new_partners == partner] == pytest.approx([expected], abs=1e-3)


@quick_settings
@with_seeds
def test_merge_needs_a_positive_score_and_evicts_the_weaker_colliding_piece(seed):
    for row in range(0, 30, 3):
        state, scorer, candidates, normalized_scores = make_random_problem(seed, 0.35)
        poses = naive.get_poses(state)
        neighbor_side = state.neighbor_side.copy()
        side = candidates.side[row]
        partner = candidates.partner[row, 0]
        if neighbor_side[partner] >= 0 or poses[side // 4][0] == poses[partner // 4][0]:
            continue
        moved_poses = naive.move_smaller_component(poses, side, partner)
        score, collisions = naive.score_merge(poses, neighbor_side, normalized_scores, moved_poses)
        proposals = MergeProposals(np.array([side]), np.array([partner]), np.array([True]))
        merged, merge_count = apply_merges(state, scorer, proposals)
        assert merge_count == (score >= 0)
        if merge_count and len(collisions) < 2:
            match_scores = normalized_scores[np.arange(len(neighbor_side)), neighbor_side]
            attachment = np.where(neighbor_side >= 0, match_scores, 0).reshape(-1, 4).sum(1)
            evicted = {
                piece if attachment[occupant] >= attachment[piece] else occupant
                for piece, occupant in collisions.items()
            }
            remaining = {
                piece: pose for piece, pose in (poses | moved_poses).items() if piece not in evicted
            }
            matches = {pair for pair in enumerate(merged.neighbor_side.tolist()) if pair[1] >= 0}
            assert matches == set(naive.list_touching_sides(remaining, remaining))
