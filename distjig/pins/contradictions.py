"""Detection of pins that the seam scores contradict."""

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.scoring import normalize_match_scores
from distjig.assembly.state import cut_seams, get_component_sizes
from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.geometry import repeat_per_side
from distjig.core.layout import Layout
from distjig.postprocess.confidence_features import SeamStats

# Chosen on clean, degraded, textureless and posterized training images. Scores are in nats.
MAX_SUSPECT_SCORE = -6.0
# Thresholds on how far the best competitors of a seam's sides exceed their background scores.
WEAK_COMPETITOR_SCORE = 2.0
STRONG_COMPETITOR_SCORE = 4.5
MIN_SEAMS_FOR_MAJORITY = 32  # forced seams of a puzzle
MIN_SUSPECT_SEAMS = 2  # on the boundary of a component
OTHER_SHUFFLE_FRACTION = 0.1  # of the pins; if as many are contradicted, the remark suspects all
MAX_LISTED_PINS = 5


def find_contradicted_pins(partition: Partition, layout: Layout, is_pinned: BoolArray) -> BoolArray:
    """Run `classify_pins` as a task on a `partition` that consists of whole puzzles."""
    seams = SeamStats.from_layout(partition, layout)
    return classify_pins(seams, partition.background_score, layout.puzzle, is_pinned)


def classify_pins(
    seams: SeamStats, background_score: FloatArray, puzzle: IntArray, is_pinned: BoolArray
) -> BoolArray:
    """Return, with shape (piece_count,), whether a piece is a pin that the seams contradict.

    A seam is forced if either of its pieces is pinned. A low score alone does not make it suspect,
    because degradation or an edge along the cut also causes one: its sides must have distinct
    better candidates too, which textureless sides do not. Heavy degradation produces weak evidence
    against some true seams. Weak evidence therefore counts only in a puzzle where it applies to
    most forced seams, or where strong evidence contradicts a pin.
    """
    neighbor_side, scores, margins = seams
    puzzle = np.unique(puzzle, return_inverse=True)[1]
    is_pinned_side = repeat_per_side(is_pinned)
    is_forced = (neighbor_side >= 0) & (is_pinned_side | is_pinned_side[neighbor_side])
    competitor_scores = normalize_match_scores(neighbor_side, scores, background_score) - margins
    has_low_score = is_forced & (scores < MAX_SUSPECT_SCORE)
    is_suspect = has_low_score & (competitor_scores > WEAK_COMPETITOR_SCORE)
    is_strongly_suspect = has_low_score & (competitor_scores > STRONG_COMPETITOR_SCORE)

    # A component with more than half of its puzzle is the reference, and is never contradicted.
    state = cut_seams(neighbor_side, margins <= 0)
    is_eligible = is_pinned & (2 * get_component_sizes(state) <= np.bincount(puzzle)[puzzle])
    has_weak_evidence, has_strong_evidence = (
        is_eligible & _has_suspect_boundary(state.component, neighbor_side, is_forced, mask)
        for mask in (is_suspect, is_strongly_suspect)
    )

    side_puzzle = repeat_per_side(puzzle)
    suspect_counts = np.bincount(side_puzzle, is_suspect) / 2
    forced_counts = np.bincount(side_puzzle, is_forced) / 2
    has_majority = (2 * suspect_counts > forced_counts) & (forced_counts >= MIN_SEAMS_FOR_MAJORITY)
    is_suspect_puzzle = has_majority | (np.bincount(puzzle, has_strong_evidence) > 0)
    is_contradicted: BoolArray = has_weak_evidence & is_suspect_puzzle[puzzle]
    return is_contradicted


def _has_suspect_boundary(
    component: IntArray, neighbor_side: IntArray, is_forced: BoolArray, is_suspect: BoolArray
) -> BoolArray:
    """Return, for each piece, whether most forced seams on its component's boundary are suspect."""
    side_component = repeat_per_side(component)
    is_boundary = is_forced & (side_component != side_component[neighbor_side])
    boundary_counts = np.bincount(side_component, is_boundary)[component]
    suspect_counts = np.bincount(side_component, is_boundary & is_suspect)[component]
    has_majority: BoolArray = 2 * suspect_counts > boundary_counts
    return has_majority & (suspect_counts >= MIN_SUSPECT_SEAMS)


def describe_contradictions(
    is_contradicted: BoolArray, is_pinned: BoolArray, layout: Layout
) -> tuple[str, ...]:
    """Return one remark for the summary, or none if no pin is contradicted."""
    pieces = np.flatnonzero(is_contradicted)
    if not len(pieces):
        return ()
    pin_count = np.count_nonzero(is_pinned)
    listing = ", ".join(
        f"piece {piece} (puzzle {layout.puzzle[piece]}, row {layout.row[piece]}, "
        f"col {layout.col[piece]})"
        for piece in pieces[:MAX_LISTED_PINS]
    )
    if len(pieces) > MAX_LISTED_PINS:
        listing += f" and {len(pieces) - MAX_LISTED_PINS:,} more"
    if len(pieces) > MAX_LISTED_PINS and len(pieces) >= OTHER_SHUFFLE_FRACTION * pin_count:
        hint = "The pins may be from another shuffle or input, or shifted: check the --pins table."
    else:
        hint = "Their cell or rotation is probably wrong: correct or delete their rows in --pins."
    return (f"The seams contradict {len(pieces):,} of {pin_count:,} pins: {listing}. {hint}",)
