"""The parameters of the default method, as one frozen record for each stage.

They were chosen on training images, never on the benchmark sets. Scores, margins, rewards and costs
are in nats. The records are named tuples, which Numba compiles into kernels as constants.
"""

from typing import NamedTuple


class ScoringParameters(NamedTuple):
    """Normalization of compatibility scores."""

    # A side's background score is the score of its last candidate minus this offset.
    background_offset: float = 1.0
    # Lower bound of a normalized score, so that one wrong piece cannot outweigh the other seams.
    min_normalized_score: float = -6.0
    # Score of the no-match class, which competes with every candidate of a side.
    no_match_score: float = 1.0
    # Candidates that score this much less than a side's best candidate are ignored.
    max_score_gap: float = 9.0
    # Added to the scores of a side with ink, in a drawing that has a blank margin.
    inked_side_bonus: float = 4.0


class MergingParameters(NamedTuple):
    """Rigid merging of components."""

    # Margins over the competing merges that the successive merge stages require.
    first_margin: float = 5.0
    second_margin: float = 2.0
    final_margin: float = 1.0
    # Rounds at one margin.
    max_rounds: int = 4
    # Merges per unmatched side in a round, at or below which no further round is run.
    min_merge_rate: float = 0.001
    # Added to a merge's score for each piece that it would evict.
    collision_score: float = -4.0
    # A merge requires this score per unit of log(size of the smaller component / small size). The
    # small size is the greater of a piece count and a fraction of the largest component.
    min_score_per_log_size: float = 4.0
    small_component_size: int = 8
    small_component_fraction: float = 0.06
    # Odds that a true seam closes no 2 × 2 loop, as at a border or next to a missing piece.
    no_loop_odds: float = 0.2
    # Upper bound of the support from the seam that closes a loop.
    max_loop_support: float = 8.0


class PruningParameters(NamedTuple):
    """Pruning of an assembly to its reliable components."""

    # A seam's strength is at most its margin plus this value.
    max_score_above_margin: float = 4.0
    # Normalized score that each of the four seams of a reliable 2 × 2 loop must exceed.
    min_loop_score: float = 3.2
    # Upper bound of one seam's strength, so that a single seam cannot connect large components.
    max_seam_strength: float = 7.0
    # Summed strength that connects a single piece, and the increase per unit of log(size).
    min_connection_strength: float = 3.5
    strength_per_log_size: float = 2.5


class StitchingParameters(NamedTuple):
    """Mini-assemblies and their belief propagation."""

    # Margin above which a match is taken as given, alone or as one of the four in a loop.
    confident_margin: float = 3.0
    confident_loop_margin: float = 1.0
    # Odds that a side's true neighbor is not among its candidates.
    no_match_odds: float = 2.5
    # Loop support that every match has, since it may lie at a border or next to a missing piece.
    baseline_loop_support: float = 0.005
    # Loop support that leaves a belief unchanged.
    neutral_loop_support: float = 0.013
    # Confident seams through which a mini-assembly must enter a segment to overlap it.
    min_entry_seams: int = 5


class FramingParameters(NamedTuple):
    """Source detection and frame selection."""

    # Fraction of a reliable component's boundary that must look like an image border for the
    # component to be detached as a possible image of its own.
    min_closed_boundary_fraction: float = 0.6
    # Mean score that a line of seams must lose when shifted, or else it joins two image borders.
    min_shift_loss: float = 2.0
    # Summed logit of the secondary sources from which a bag is not searched for one rectangle.
    multiple_source_logit: float = 3.0
    # If the measure can miss true seams, it is searched, and must gain this multiple of the logit.
    single_source_gain_ratio: float = 20.0
    # Fraction of missing pieces at which the weight of the piece count has fallen to 1/e.
    missing_fraction_scale: float = 0.025
    # Reward for enclosing a piece outside its component's reliable core. A core piece gives 1.
    non_core_piece_reward: float = 0.5
    # Reward for each free cell that an unplaced piece of the same source could take.
    unplaced_capacity_reward: float = 0.2
    # Reward for a cell beyond a likely border, if many pieces are missing and if none is.
    beyond_border_rewards: tuple[float, float] = (-0.2, -1.3)
    # Cost of every cell of a frame.
    cell_cost: float = 0.05
    # Bonus for the shape of the input sheet, which is often that of its source image.
    sheet_shape_bonus: float = 8.0
    # Cost of a set of frames whose cell count differs from the piece count.
    count_mismatch_cost: float = 8.0
    # Frames and combinations of frames that cost this much are discarded.
    max_cost: float = 30.0


class FillingParameters(NamedTuple):
    """Placement of components and single pieces in the holes of frames."""

    # If missing pieces explain a smaller fraction of the holes, every hole gets its best piece.
    min_explained_hole_fraction: float = 0.2
    # Relative difference of cell and piece counts at which the next two apply in full.
    max_count_mismatch: float = 0.1
    # Summed seam score that a piece needs to fill a hole.
    strictest_min_score: float = 2.0
    # Fraction of each side's background score that is subtracted from its seam scores.
    background_weight: float = 0.4
    # That fraction for the placement of whole components, at any mismatch.
    component_background_weight: float = 0.2
    # Asymptote of the cost of one bad seam, in the objective of all refinement steps.
    max_seam_cost: float = 12.0
    # Reward for a piece inside a frame, in addition to its seam scores.
    placement_reward: float = 2.0
    # If pieces are missing, a component may overhang its frame by this fraction of the frame's
    # side length, at this cost per piece.
    max_overhang_fraction: float = 0.4
    overhang_cost: float = 1.0


class AnnealingParameters(NamedTuple):
    """Simulated annealing with block moves."""

    # A side whose match has a smaller margin proposes moves.
    ambiguous_margin: float = -1.0
    # Mean loss that a move of the first sweep may cause.
    initial_temperature: float = 2.5
    # Each move draws a threshold from this range; seams with a greater margin move as one block.
    block_margin_range: tuple[float, float] = (-4.0, 10.0)


class GeneticParameters(NamedTuple):
    """The genetic search for the best rectangle of a small bag."""

    # The search runs if the fraction of ambiguous pieces exceeds (pieces / maximum) ** exponent.
    ambiguity_exponent: float = 1.5
    # Up to this piece count, any unplaced piece or hole also starts the search.
    small_bag_size: int = 64
    # Of the frame shapes that are tried, in pixels.
    max_aspect_ratio: float = 3.5
    # Offspring count times the square of the piece count.
    work_budget: int = 60_000_000
    # Cost of an unplaced piece, and of a puzzle with holes.
    unplaced_penalty: float = 14.0
    population_size: int = 24
    # The search ends after this many consecutive offspring that do not replace a parent.
    max_stalled_offspring: int = 144
    # Added to each seam's log-probability, so that cells with more neighbors are filled first.
    neighbor_bonus: float = 8.0
    # Upper bounds of what a parent's seam, and of what mutation, adds to that log-probability.
    max_inheritance_bonus: float = 7.0
    max_mutation_noise: float = 3.0


class SparseParameters(NamedTuple):
    """Detection and assembly of bags in which most pieces are missing."""

    # A bag is sparse if it has less than this fraction of its source images' pieces, or if more
    # than this fraction of its textured pieces has no neighbor in it.
    max_present_fraction: float = 0.5
    min_isolated_fraction: float = 0.5
    # Log-odds that a match is true, per nat of its softmax margin.
    logit_slope: float = 0.6
    # Bounds of the margin at which the log-odds are 0, which decoys calibrate for each bag.
    even_margin_range: tuple[float, float] = (1.5, 12.0)
    # A match outside a 2 × 2 loop is kept if it is more probable than this.
    min_probability: float = 0.4


class ConfidenceParameters(NamedTuple):
    """Thresholds that separate confident matches from ambiguous ones."""

    min_probability: float = 0.9
    min_margin: float = 1.0


SCORING = ScoringParameters()
MERGING = MergingParameters()
PRUNING = PruningParameters()
STITCHING = StitchingParameters()
FRAMING = FramingParameters()
FILLING = FillingParameters()
ANNEALING = AnnealingParameters()
GENETIC = GeneticParameters()
SPARSE = SparseParameters()
CONFIDENCE = ConfidenceParameters()
