"""The prior that a textureless piece belongs next to a side that looks like an image border."""

from typing import NamedTuple

import numpy as np

from distjig.assembly.partition import Partition
from distjig.compatibility.descriptors import score_pairs
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import get_piece, list_sides, reduce_per_piece
from distjig.core.layout import Layout
from distjig.search.store import BestMatches

MAX_SAMPLE_SIZE = 16
# A piece is textureless if no side's best match exceeds this probability. NumPy compares float16
# slowly, and non-negative floats have the same order as their bit patterns.
_MAX_PROBABILITY_BITS = np.float16(0.2).view(np.int16)
_MAX_SCORE = 30  # nats; keeps the odds finite in float32


class TexturelessPrior(NamedTuple):
    """Fractions of the whole bag, and a sample that represents its textureless pieces."""

    unplaced_fraction: float
    textureless_fraction: float
    sample: IntArray  # piece indices

    @classmethod
    def from_layout(cls, layout: Layout, best_matches: BestMatches) -> TexturelessPrior:
        """Return the prior of the bag that `layout` places."""
        is_distinctive = best_matches.probability.view(np.int16) > _MAX_PROBABILITY_BITS
        textureless = np.flatnonzero(~reduce_per_piece(np.logical_or, is_distinctive))
        sample = textureless[:: 1 + len(textureless) // MAX_SAMPLE_SIZE].astype(np.int32)
        return cls(float((layout.puzzle < 0).mean()), len(textureless) / len(layout), sample)

    def compute_neighbor_odds(self, partition: Partition, sides: IntArray) -> FloatArray:
        """Return the odds that each of `sides` has a textureless neighbor rather than none.

        An example is a side next to the blank margin of a page.
        """
        if not len(self.sample):
            return np.zeros(len(sides))
        piece_indices = np.union1d(partition.piece_indices[get_piece(sides)], self.sample)
        combined = Partition(partition.store, piece_indices)
        query_sides = combined.to_local_sides(partition.to_global_sides(sides))
        sample_sides = combined.to_local_sides(list_sides(self.sample))
        scores = score_pairs(
            combined.descriptor_table,
            query_sides.repeat(len(sample_sides)),
            np.tile(sample_sides, len(query_sides)),
        )
        likelihood_ratios = np.exp(scores.clip(max=_MAX_SCORE)).reshape(-1, len(sample_sides))
        odds: FloatArray = self.textureless_fraction * likelihood_ratios.mean(1)
        return odds
