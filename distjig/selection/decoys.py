"""Target-decoy estimates of true and false matches, which need no ground truth.

Every second piece of a sample is mirrored. Hardly a true seam survives between a mirrored piece and
an unmirrored one, so such matches are decoys, and about as many of the other matches are false
(Elias and Gygi, 2007). Unlike a count of 2×2 loops, this works when most sides have no neighbor.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distjig.compatibility.measure import CompatibilityMeasure, DescriptorRows
from distjig.core.arrays import BoolArray, FloatArray, IntArray, PixelArray
from distjig.core.geometry import get_piece
from distjig.inputs.pieces import PieceSet
from distjig.search.match_margins import find_mutual_matches
from distjig.selection.probes import ProbeSample

MARGIN_THRESHOLDS = (3.0, 5.0, 7.0, 10.0)  # in nats


class DecoyResult(NamedTuple):
    """The mutual best matches of a sample, each listed once."""

    margins: FloatArray
    is_decoy: BoolArray
    pieces: IntArray  # (match_count, 2), as indices of the whole bag
    side_count: int  # of the sample

    def estimate_net_matches(self) -> int:
        """Return the estimated true minus false target matches, at the best margin threshold."""
        weight = np.where(self.is_decoy, -2, 1)
        counts = [int(weight[self.margins > threshold].sum()) for threshold in MARGIN_THRESHOLDS]
        return max(0, *counts)

    def estimate_false_match_rate(self, min_margin: float, certain_neighbor: IntArray) -> float:
        """Return the fraction of sides that have a false match with more than `min_margin`.

        A true seam with a nearly symmetric profile survives mirroring. So a decoy does not count if
        its pieces are adjacent in `certain_neighbor`, which has a side or -1 for each of the bag's.
        """
        first, second = self.pieces.T
        neighbor_pieces = get_piece(certain_neighbor.reshape(-1, 4)[first])
        is_true_seam = (neighbor_pieces == second[:, None]).any(1)
        decoy_count = np.count_nonzero(self.is_decoy & ~is_true_seam & (self.margins > min_margin))
        # Each decoy stands for two false matches of two sides. One more keeps the rate above zero.
        return float(4 * (decoy_count + 1) / self.side_count)


def probe_with_decoys(sample: ProbeSample, measure: CompatibilityMeasure) -> DecoyResult:
    """Search the half-mirrored `sample` with `measure`, which must describe pieces by pixels."""
    rows = sample.map_descriptors(_describe_half_mirrored, measure)
    _, candidates = sample.search_rows(measure, rows)
    neighbor_side, margins = find_mutual_matches(candidates)
    sides = np.flatnonzero(neighbor_side > np.arange(len(neighbor_side)))
    pieces = sample.piece_indices[get_piece(np.column_stack([sides, neighbor_side[sides]]))]
    is_decoy = _is_mirrored(pieces[:, 0]) != _is_mirrored(pieces[:, 1])
    return DecoyResult(margins[sides], is_decoy, pieces, len(neighbor_side))


def _is_mirrored(piece_indices: IntArray) -> BoolArray:
    """Select half of the pieces by a multiplicative hash, since the input may be in grid order."""
    hashed = (piece_indices.astype(np.uint64) + 1) ** 2 * np.uint64(0x9E3779B97F4A7C15)
    is_selected: BoolArray = hashed >> np.uint64(63) == 1
    return is_selected


def _describe_half_mirrored(
    measure: CompatibilityMeasure, pieces: PieceSet, piece_indices: IntArray
) -> DescriptorRows:
    def take_pixels(indices: IntArray) -> PixelArray:
        pixels = pieces.take_pixels(indices)
        return np.where(_is_mirrored(indices)[:, None, None, None], pixels[:, :, ::-1], pixels)

    half_mirrored = replace(pieces, take_pixels=take_pixels)
    return measure.compute_in_batches(measure.compute_descriptors, half_mirrored, piece_indices)
