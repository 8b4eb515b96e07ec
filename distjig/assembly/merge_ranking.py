"""Reranking each unmatched side's candidates by the scores of the merges that they imply."""

import numpy as np

from distjig.assembly.merge_scoring import BfsWorkspace, Seam, make_bfs_workspace, score_merge
from distjig.assembly.scoring import SeamScorer, normalize_score
from distjig.assembly.state import AssemblyState, get_component
from distjig.config.parameters import SCORING
from distjig.kernels.jit import as_readonly, jit_kernel, to_int64
from distjig.search.candidates import Candidates, insert_candidate, make_empty_candidates

RANKED_CANDIDATES = 8  # per side


def rank_merge_candidates(
    state: AssemblyState, scorer: SeamScorer, candidates: Candidates
) -> Candidates:
    """Return each row's first unmatched candidates in other components, by approximate merge score.

    The result has the rows of `candidates`, and `RANKED_CANDIDATES` columns.
    """
    ranked = make_empty_candidates(candidates.side, RANKED_CANDIDATES)
    workspace = make_bfs_workspace(len(state.component_size))
    _rank_merges(state, as_readonly(scorer), as_readonly(candidates), workspace, ranked)
    return ranked


@jit_kernel
def _rank_merges(
    state: AssemblyState,
    scorer: SeamScorer,
    candidates: Candidates,
    workspace: BfsWorkspace,
    ranked: Candidates,
) -> None:
    for row in range(len(candidates.side)):
        side = to_int64(candidates.side[row])
        component = get_component(state, side)
        ranked_count = 0
        best_seam_score = 0.0
        for rank in range(candidates.partner.shape[1]):
            partner = to_int64(candidates.partner[row, rank])
            if partner < 0 or state.neighbor_side[partner] >= 0:
                continue
            partner_component = get_component(state, partner)
            if partner_component == component:
                continue
            seam_score = candidates.score[row, rank]
            if ranked_count == 0:
                best_seam_score = seam_score
            is_far_behind = seam_score < best_seam_score - SCORING.max_score_gap
            if ranked_count == RANKED_CANDIDATES or is_far_behind:
                break
            ranked_count += 1
            score = normalize_score(np.float64(seam_score), scorer, side, partner)
            if state.component_size[component] > 1 or state.component_size[partner_component] > 1:
                seam = Seam(side, partner, score)
                score = score_merge(state, scorer, seam, workspace, np.bool_(False)).score
            insert_candidate(ranked, row, partner, np.float32(score))
