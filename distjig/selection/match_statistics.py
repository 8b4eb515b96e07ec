"""What the confident best matches of a whole bag show: whether it is upright, and how complete.

Following a match and turning to the next side, four times, leads around a 2×2 loop. The statistics
count how far such walks get.
"""

from typing import NamedTuple

import numpy as np

from distjig.config.parameters import SPARSE
from distjig.core.arrays import BoolArray, FloatArray, IntArray, PixelArray
from distjig.core.geometry import find_closed_loops, rotate_side
from distjig.search.store import BestMatches

CONFIDENT_PROBABILITY = 0.99
MIN_UPRIGHT_MATCHES = 16
MIN_UPRIGHT_FRACTION = 0.85  # of the confident matches; the others are taken to be false
MIN_CORNERS = 100  # for a usable estimate of the fraction of pieces present
MIN_RELIABLE_DETECTION_RATE = 0.85
TEXTURE_BINS = 8


class LoopStatistics(NamedTuple):
    """The numbers of walks along two, three and four confident matches."""

    corner_count: int
    open_loop_count: int
    closed_loop_count: int

    @property
    def detection_rate(self) -> float:
        """The probability that a true seam is a confident match.

        After three matches all four pieces are present, so the fourth seam certainly exists.
        """
        return (self.closed_loop_count + 1) / (self.open_loop_count + 2)

    @property
    def present_fraction(self) -> float:
        """The probability that the piece which completes a corner of three is in the bag."""
        return self.open_loop_count / max(self.corner_count, 1) / self.detection_rate

    @property
    def missed_neighbor_probability(self) -> float:
        """The prior probability that a side without a confident match has a neighbor in the bag."""
        present_fraction = min(self.present_fraction, 1)
        matched_fraction = present_fraction * self.detection_rate
        return (present_fraction - matched_fraction) / (1 - matched_fraction)


def find_confident_matches(
    best_matches: BestMatches, min_probability: float = CONFIDENT_PROBABILITY
) -> IntArray:
    """Return each side's best buddy if it exceeds `min_probability` from both sides, or else -1."""
    buddy = best_matches.find_best_buddies()
    is_confident = best_matches.probability > min_probability
    return np.where((buddy >= 0) & is_confident & is_confident[buddy], buddy, -1)


def is_upright(neighbor_side: IntArray) -> bool:
    """Return whether the confident matches show that all pieces have the same rotation.

    A single closed loop that needs a rotated piece refutes it.
    """
    sides = np.flatnonzero(neighbor_side >= 0)
    is_rotated = (neighbor_side[sides] - sides) % 4 != 2
    if len(sides) < 2 * MIN_UPRIGHT_MATCHES or is_rotated.mean() > 1 - MIN_UPRIGHT_FRACTION:
        return False
    return not find_closed_loops(neighbor_side)[sides[is_rotated]].any()


def count_loop_walks(neighbor_side: IntArray) -> LoopStatistics:
    """Count the walks from every side along `neighbor_side`."""
    # The appended entry makes -1 a fixed point.
    next_side = np.append(np.where(neighbor_side >= 0, rotate_side(neighbor_side, 1), -1), -1)
    start = np.flatnonzero(next_side[next_side] >= 0)
    third = next_side[next_side[next_side[start]]]
    closed_count = np.count_nonzero(next_side[third] == start)
    return LoopStatistics(len(start), int(np.count_nonzero(third >= 0)), int(closed_count))


def has_sparse_corners(statistics: LoopStatistics) -> bool:
    """Return whether most corners lack their fourth piece, as when pieces are missing at random."""
    is_usable = statistics.corner_count >= MIN_CORNERS
    return is_usable and statistics.present_fraction < SPARSE.max_present_fraction


def is_detection_reliable(statistics: LoopStatistics, has_weak_seams: bool) -> bool:
    """Return whether a textured piece without a confident match probably has no neighbor.

    If there are too few corners to measure the detection rate, `has_weak_seams` decides.
    """
    if statistics.corner_count < MIN_CORNERS:
        return not has_weak_seams
    return statistics.detection_rate >= MIN_RELIABLE_DETECTION_RATE


def measure_texture(pixels: PixelArray) -> FloatArray:
    """Return the mean absolute difference of diagonal neighbors in each piece's green channel."""
    green = pixels[..., 1].astype(np.int16)
    texture: FloatArray = np.abs(green[:, 1:, 1:] - green[:, :-1, :-1]).mean((1, 2))
    return texture


def estimate_isolated_fraction(is_matched: BoolArray, texture: FloatArray) -> float:
    """Return the fraction of unmatched pieces among those as textured as the matched ones.

    The arguments have one entry for each sampled piece. Flat pieces, which cannot be matched even
    in a complete bag, do not count. Without any match, the result is 0.
    """
    edges = np.quantile(texture, np.arange(1, TEXTURE_BINS) / TEXTURE_BINS)
    texture_bin = np.searchsorted(edges, texture)
    matched_count = np.bincount(texture_bin, is_matched)
    if not matched_count.any():
        return 0.0
    matched_fraction = matched_count / np.bincount(texture_bin).clip(1)
    return float(1 - np.average(matched_fraction, weights=matched_count))
