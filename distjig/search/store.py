"""The sparse compatibility matrix that the shards hold, and the driver's summary of it."""

from typing import NamedTuple

import numpy as np

from distjig.compatibility.calibration import MIN_EXPONENT
from distjig.compatibility.measure import CompatibilityMeasure
from distjig.core.arrays import FloatArray, IntArray
from distjig.execution.engine import ShardedTable
from distjig.search.candidates import Candidates

MAX_NO_MATCH_LOG_ODDS = 8  # relative to the best candidate


class CompatibilityStore(NamedTuple):
    """A handle that is passed to tasks. Both tables are keyed by side, and stay in the shards."""

    measure: CompatibilityMeasure
    piece_count: int
    rotation_step: int
    seed: int
    descriptors: ShardedTable  # descriptor and bias
    candidates: ShardedTable  # partner and score, as in `Candidates`


class BestMatches(NamedTuple):
    """The two best candidates of each side, or -1. All fields have shape (side_count,)."""

    partner: IntArray
    # The softmax probability of `partner` among all candidates and a no-match class with score 0.
    # It is 0 if the two best scores are equal.
    probability: FloatArray
    second_partner: IntArray

    @classmethod
    def from_candidates(cls, candidates: Candidates) -> BestMatches:
        """Summarize each row of `candidates`."""
        best_score = candidates.score[:, 0]
        candidate_odds = np.exp((candidates.score - best_score[:, None]).clip(MIN_EXPONENT)).sum(1)
        no_match_odds = np.exp(-best_score.clip(-MAX_NO_MATCH_LOG_ODDS))
        is_unique = best_score > candidates.score[:, 1]
        probability = np.where(is_unique, 1 / (candidate_odds + no_match_odds), 0)
        return cls(
            candidates.partner[:, 0].copy(),
            probability.astype(np.float16),
            candidates.partner[:, 1].copy(),
        )

    def find_best_buddies(self) -> IntArray:
        """Return each side's best buddy (mutual nearest neighbor), or -1. A tie gives none."""
        partner = np.where(self.probability > 0, self.partner, -1)
        is_mutual = (partner >= 0) & (partner[partner] == np.arange(len(partner), dtype=np.int32))
        return np.where(is_mutual, partner, -1)
