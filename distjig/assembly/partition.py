"""A partition: the subset of the bag's pieces that one task works on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distjig.assembly.scoring import SeamScorer, compute_background_scores, compute_margins
from distjig.compatibility.descriptors import DescriptorTable, score_pairs
from distjig.compatibility.measure import CompatibilityMeasure
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import get_piece, get_side, list_sides, repeat_per_side
from distjig.execution.engine import ShardedTable
from distjig.kernels.jit import as_readonly, jit_kernel
from distjig.search.candidates import NO_SCORE, Candidates, search_blocks
from distjig.search.ivf import plan_search
from distjig.search.store import CompatibilityStore

BUCKETS_PER_PIECE = 8  # at least, in the lookup table from global to local piece indices


class _PieceLookup(NamedTuple):
    """A bucketed index over ascending piece indices. Few of them share a bucket."""

    piece_indices: IntArray  # followed by a sentinel that is greater than all
    bucket_start: IntArray  # position of the first piece in or after each bucket
    bucket_shift: int  # a piece's bucket is its global index shifted right by this


@dataclass(frozen=True)
class Partition:
    """Some pieces, renumbered from 0. Their rows are fetched from the shards on first use.

    Arguments and results use the local indices, unless a method says otherwise.
    """

    store: CompatibilityStore
    piece_indices: IntArray  # the global indices, ascending

    def __len__(self) -> int:
        return len(self.piece_indices)

    @property
    def measure(self) -> CompatibilityMeasure:
        """The bag's compatibility measure."""
        return self.store.measure

    @cached_property
    def descriptor_table(self) -> DescriptorTable:
        """The descriptors of all sides."""
        _, descriptors, bias = self.store.descriptors.fetch_rows(list_sides(self.piece_indices))
        table = self.measure.make_descriptor_table(descriptors, bias, self.store.rotation_step)
        return as_readonly(table)

    @cached_property
    def candidates(self) -> Candidates:
        """Each side's best candidates in the whole bag."""
        return self.fetch_candidates(self.store.candidates)

    @cached_property
    def background_score(self) -> FloatArray:
        """The background score of each side, shape (side_count,)."""
        return compute_background_scores(self.candidates)

    @property
    def scorer(self) -> SeamScorer:
        """The scorer of normalized scores."""
        return SeamScorer(self.descriptor_table, self.background_score)

    def fetch_candidates(self, table: ShardedTable) -> Candidates:
        """Return this partition's rows of `table`. A partner outside it is -1, with its score."""
        side, partner, score = table.fetch_rows(list_sides(self.piece_indices))
        return Candidates(self.to_local_sides(side), self.to_local_sides(partner), score)

    def to_local_sides(self, global_sides: IntArray) -> IntArray:
        """Return the local index of each side, or -1 if it is not in this partition."""
        if len(self) == self.store.piece_count:
            return global_sides
        sides = global_sides.astype(np.int32)
        _translate_sides(self._lookup, sides.reshape(-1))
        return sides

    def to_global_sides(self, local_sides: IntArray) -> IntArray:
        """Return the global index of each side. -1 is unchanged."""
        global_sides = get_side(self.piece_indices[get_piece(local_sides)], local_sides)
        return np.where(local_sides >= 0, global_sides, -1).astype(np.int32)

    @cached_property
    def _lookup(self) -> _PieceLookup:
        bag_size = self.store.piece_count
        shift = (bag_size // (BUCKETS_PER_PIECE * len(self)) // 2).bit_length()
        counts = np.bincount((self.piece_indices >> shift) + 1, minlength=(bag_size >> shift) + 1)
        piece_indices = np.append(self.piece_indices, bag_size).astype(np.int32)
        return _PieceLookup(piece_indices, np.cumsum(counts, dtype=np.int32), shift)

    def score_matches(self, neighbor_side: IntArray) -> FloatArray:
        """Return the score of each side with its neighbor, or `NO_SCORE` if it has none."""
        side = np.flatnonzero(neighbor_side > np.arange(len(neighbor_side)))
        match_scores = score_pairs(self.descriptor_table, side, neighbor_side[side])
        scores = np.full(len(neighbor_side), NO_SCORE, np.float32)
        scores[side] = match_scores
        scores[neighbor_side[side]] = match_scores
        return scores

    def compute_margins(self, neighbor_side: IntArray) -> FloatArray:
        """Return the margin of each side's match, shape (side_count,)."""
        return compute_margins(neighbor_side, self.score_matches(neighbor_side), self.candidates)

    def search_candidates(self, sides: IntArray, component: IntArray) -> Candidates:
        """Return the candidates of `sides` among each other, in ascending order of side.

        Sides whose pieces have the same label in `component` (piece_count,) are not paired.
        """
        side_component = repeat_per_side(component.astype(np.int32))
        table = self.descriptor_table
        blocks = plan_search(self.measure, table, sides.astype(np.int32), self.store.seed)
        candidates = search_blocks(self.measure, table, blocks, side_component)
        return candidates.take_rows(np.argsort(candidates.side))


@jit_kernel
def _translate_sides(lookup: _PieceLookup, sides: IntArray) -> None:
    """Replace global side indices by local ones, in place."""
    for index in range(len(sides)):
        side = np.int64(sides[index])
        piece = get_piece(side)
        position = lookup.bucket_start[max(piece, 0) >> lookup.bucket_shift]
        while lookup.piece_indices[position] < piece:
            position += 1
        sides[index] = get_side(position, side) if lookup.piece_indices[position] == piece else -1
