"""The task that fills the holes of frames from their unplaced pieces, and anneals the result."""

from typing import NamedTuple

import numpy as np

from distjig.assembly.partition import Partition
from distjig.config.parameters import FILLING
from distjig.core.arrays import IntArray
from distjig.core.layout import Layout
from distjig.refinement.annealing import anneal_grid
from distjig.refinement.grid import EMPTY, UNRESTRICTED_MIN_SCORE, FrameSet
from distjig.refinement.hole_filling import fill_holes_greedily
from distjig.refinement.objective import build_objective_table

# Pieces that may be missing without affecting any estimate, for example at an image's border.
MAX_UNDETECTED_MISSING_PIECES = 20


class FillThresholds(NamedTuple):
    """The conditions under which a piece may fill a hole."""

    min_score: float  # summed objective of the piece's seams
    background_weight: float  # fraction of each side's background score that is subtracted

    @classmethod
    def from_counts(
        cls, cell_count: int, piece_count: int, hole_count: int, missing_fraction: float
    ) -> FillThresholds:
        """Return thresholds that rise with the difference of `cell_count` and `piece_count`.

        Any piece is accepted if the two are equal, or if missing pieces explain few of the holes.
        """
        mismatch = abs(cell_count - piece_count)
        explained_count = mismatch + missing_fraction * cell_count + MAX_UNDETECTED_MISSING_PIECES
        if not mismatch or explained_count < FILLING.min_explained_hole_fraction * hole_count:
            return cls(UNRESTRICTED_MIN_SCORE, 0.0)
        strictness = min(1, mismatch / piece_count / FILLING.max_count_mismatch)
        return cls(
            float(strictness * FILLING.strictest_min_score), strictness * FILLING.background_weight
        )


def fill_frames(
    partition: Partition,
    layout: Layout,
    neighbor_side: IntArray,
    frames: FrameSet,
    thresholds: FillThresholds,
) -> Layout:
    """Return `layout` after greedy hole filling and annealing.

    `neighbor_side` has the matches among the unplaced pieces, in the indices of the whole bag.
    """
    grid = frames.build_grid(layout, thresholds.min_score)
    descriptors = build_objective_table(partition, thresholds.background_weight)
    unplaced = np.flatnonzero(layout.puzzle < 0)
    if len(unplaced) and (grid.cells == EMPTY).any():
        neighbor_side = partition.to_local_sides(neighbor_side)
        fill_holes_greedily(partition, grid, descriptors, neighbor_side, unplaced)
    anneal_grid(grid, descriptors, partition.candidates, partition.store.seed)
    return frames.to_layout(grid)
