"""Alignment of a solved layout to the pins, by voting on rigid transforms.

Each pin implies the transform that takes its piece from the solved pose to the pinned pose. A
solved puzzle takes the transform with the most votes among its pins. A minor component, which is a
reliable component with less than half of its puzzle's pieces, takes the transform of the pins in
it. Pins with too few votes move no puzzle: they correct the solved puzzle with the same number.

In the aligned layout, the pinned puzzles have the lowest indices. Solved puzzle `i` has the index
`len(pins.puzzle_numbers) + i` unless it moves into one of them.
"""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.grouping import argmin_by_label, find_weighted_mode_by_label
from distjig.core.layout import MAX_GRID_EXTENT, Layout, rotate_cells
from distjig.pins.constraints import Pins, Shape, check_extents_fit, encode_cells, find_min_corners

# A pin outside minor components has a vote of 1, and the pins of a minor component divide 1.
MIN_COMPONENT_PIECES = 4
ISOLATED_PIN_VOTE = 0.25  # in a minor component below MIN_COMPONENT_PIECES
ORIGIN_PIN_VOTE = 2.0  # if the transform puts the puzzle's corner at row 0 and column 0
# A puzzle moves only if the winning transform reaches both thresholds.
MIN_VOTES = 2.0
MIN_VOTE_FRACTION = 0.25
# A puzzle stays separate unless this fraction of its pieces gets a cell in the pinned puzzle.
MIN_PLACED_FRACTION = 0.75
# Pins are corrections up to this count plus this fraction of the solved puzzle's pieces.
MAX_CORRECTIONS = 8
MAX_CORRECTION_FRACTION = 0.1
# In a collision, the lowest priority value keeps the cell. Other pieces have their solved puzzle.
PINNED_PRIORITY = -2
COMPONENT_PRIORITY = -1


class RigidTransforms(NamedTuple):
    """Rotations about the origin, each followed by a translation and a change of puzzle."""

    puzzle: IntArray
    quarter_turns: IntArray
    row_offset: IntArray
    col_offset: IntArray

    @classmethod
    def from_layouts(cls, source: Layout, target: Layout) -> RigidTransforms:
        """Return, for each piece, the transform from its pose in `source` to that in `target`."""
        quarter_turns = (target.quarter_turns - source.quarter_turns) % 4
        row, col = rotate_cells(source.row, source.col, quarter_turns)
        return cls(target.puzzle, quarter_turns, target.row - row, target.col - col)

    def take_rows(self, indices: IntArray) -> RigidTransforms:
        """Return a copy of the transforms at `indices`."""
        return RigidTransforms(*(column[indices] for column in self))

    def put_rows(self, indices: IntArray, transforms: RigidTransforms) -> None:
        """Overwrite the transforms at `indices` with `transforms`."""
        for column, values in zip(self, transforms, strict=True):
            column[indices] = values

    def transform_layout(self, layout: Layout) -> Layout:
        """Return a new layout in which transform `i` is applied to piece `i`."""
        row, col = rotate_cells(layout.row, layout.col, self.quarter_turns)
        quarter_turns = (layout.quarter_turns + self.quarter_turns) % 4
        return Layout(
            self.puzzle.copy(), row + self.row_offset, col + self.col_offset, quarter_turns
        )

    def label_distinct(self) -> IntArray:
        """Return consecutive labels that are equal exactly for equal transforms."""
        translation = self.row_offset * 8 * MAX_GRID_EXTENT + self.col_offset
        pose_label = np.unique(translation * 4 + self.quarter_turns, return_inverse=True)[1]
        puzzle_and_pose: IntArray = self.puzzle << 32 | pose_label
        return np.unique(puzzle_and_pose, return_inverse=True)[1]


class AlignedLayout(NamedTuple):
    """The result of `align_to_pins`. Puzzles other than the pinned ones may be empty."""

    layout: Layout
    destination: IntArray  # (solved_puzzle_count,): the puzzle that each became or joined
    frame_shapes: IntArray  # (puzzle_count, 2): rows and columns


def align_to_pins(
    solved: Layout, component: IntArray, pins: Pins, allowed_shapes: list[Shape]
) -> AlignedLayout:
    """Put the pinned pieces in their cells, and move the other pieces of `solved` with them.

    Each puzzle of `solved` must start at row and column 0. `component`, of shape (piece_count,),
    labels the reliable components. `allowed_shapes` is empty if frames may have any shape.
    """
    pinned_puzzle_count = len(pins.puzzle_numbers)
    puzzle_sizes = solved.count_pieces()
    pinned_pieces = np.flatnonzero(pins.is_pinned)
    voters = np.flatnonzero(pins.is_pinned & (solved.puzzle >= 0))
    voter_puzzle = solved.puzzle[voters]
    proposals = RigidTransforms.from_layouts(
        solved.take_pieces(voters), pins.layout.take_pieces(voters)
    )
    proposal_label = proposals.label_distinct()

    # These three arrays are indexed by piece.
    component_size = np.bincount(component)[component]
    component_pin_count = np.bincount(component[voters], minlength=len(solved))[component]
    is_minor = 2 * component_size < np.append(puzzle_sizes, 0)[solved.puzzle]

    is_isolated = component_size[voters] < MIN_COMPONENT_PIECES
    votes = np.where(is_isolated, ISOLATED_PIN_VOTE, 1 / component_pin_count[voters])
    votes[~is_minor[voters]] = 1
    votes[_is_aligned_to_origin(proposals, solved.compute_shapes()[voter_puzzle])] = ORIGIN_PIN_VOTE
    winners = _select_winning_proposals(voter_puzzle, proposal_label, votes)

    component_proposal = _select_component_proposals(component, voters, proposal_label)
    moves_with_component = is_minor & (component_proposal >= 0)
    component_pieces = np.flatnonzero(moves_with_component)
    component_transforms = proposals.take_rows(component_proposal[component_pieces])
    priority = np.select(
        [pins.is_pinned, moves_with_component], [PINNED_PRIORITY, COMPONENT_PRIORITY], solved.puzzle
    )

    # Repeat until every puzzle that moves into a pinned puzzle fits into it.
    is_blocked = np.zeros(len(puzzle_sizes), bool)
    while True:
        accepted = winners[~is_blocked[voter_puzzle[winners]]]
        puzzle_transforms = _build_puzzle_transforms(
            voter_puzzle[accepted], proposals.take_rows(accepted), pins, puzzle_sizes, is_blocked
        )
        destination = puzzle_transforms.puzzle[:-1]
        piece_transforms = puzzle_transforms.take_rows(solved.puzzle)
        piece_transforms.put_rows(component_pieces, component_transforms)
        layout = piece_transforms.transform_layout(solved)
        layout.put_pieces(pinned_pieces, pins.layout.take_pieces(pinned_pieces))
        _shift_extended_puzzles(layout, component_pin_count > 1, pins, allowed_shapes)
        pinned_shapes = _select_frame_shapes(layout, pins, allowed_shapes)
        _evict_collisions(layout, priority, pinned_shapes)
        placed_counts = np.bincount(solved.puzzle + 1, layout.puzzle >= 0, len(puzzle_sizes) + 1)
        does_not_fit = placed_counts[1:] < MIN_PLACED_FRACTION * puzzle_sizes
        does_not_fit &= destination < pinned_puzzle_count
        if not does_not_fit.any():
            break
        is_blocked |= does_not_fit

    frame_shapes = layout.compute_shapes()
    frame_shapes[: len(pinned_shapes)] = pinned_shapes
    aligned = AlignedLayout(layout, destination, frame_shapes)
    _evict_overridden_puzzles(aligned, voter_puzzle, proposals.puzzle, pinned_puzzle_count)
    return aligned


def _is_aligned_to_origin(transforms: RigidTransforms, puzzle_shapes: IntArray) -> BoolArray:
    """Return whether each transform makes a puzzle of its shape start at row and column 0."""
    far_row, far_col = rotate_cells(
        puzzle_shapes[:, 0] - 1, puzzle_shapes[:, 1] - 1, transforms.quarter_turns
    )
    min_row = np.minimum(far_row, 0) + transforms.row_offset
    min_col = np.minimum(far_col, 0) + transforms.col_offset
    is_aligned: BoolArray = (min_row == 0) & (min_col == 0)
    return is_aligned


def _select_winning_proposals(
    voter_puzzle: IntArray, proposal_label: IntArray, votes: FloatArray
) -> IntArray:
    """Return, for each puzzle that moves, the index of one proposal of its winning transform."""
    best, best_votes = find_weighted_mode_by_label(voter_puzzle, proposal_label, votes)
    total_votes = np.bincount(voter_puzzle, votes)[voter_puzzle[best]]
    winners: IntArray = best[best_votes >= np.maximum(MIN_VOTES, MIN_VOTE_FRACTION * total_votes)]
    return winners


def _select_component_proposals(
    component: IntArray, voters: IntArray, proposal_label: IntArray
) -> IntArray:
    """Return, for each piece, the index of its component's most frequent proposal, or -1."""
    best, _ = find_weighted_mode_by_label(component[voters], proposal_label)
    proposal_by_component = np.full(len(component), -1)
    proposal_by_component[component[voters[best]]] = best
    return proposal_by_component[component]


def _build_puzzle_transforms(
    moving_puzzles: IntArray,
    winning_transforms: RigidTransforms,
    pins: Pins,
    puzzle_sizes: IntArray,
    is_blocked: BoolArray,
) -> RigidTransforms:
    """Return the transform of each solved puzzle, and a last one for unplaced pieces (index -1)."""
    puzzle_count = len(puzzle_sizes)
    separate_puzzles = len(pins.puzzle_numbers) + np.arange(puzzle_count)
    identity = np.zeros((3, puzzle_count + 1), np.int64)
    transforms = RigidTransforms(np.append(separate_puzzles, -1), *identity)
    transforms.put_rows(moving_puzzles, winning_transforms)

    # An incomplete pinned puzzle that nothing moves into may correct the puzzle of its number.
    may_correct = ~pins.find_complete_puzzles() & (pins.puzzle_numbers < puzzle_count)
    pinned_puzzles = np.setdiff1d(np.flatnonzero(may_correct), winning_transforms.puzzle)
    solved_puzzles = pins.puzzle_numbers[pinned_puzzles]
    max_pin_counts = MAX_CORRECTIONS + MAX_CORRECTION_FRACTION * puzzle_sizes[solved_puzzles]
    is_correction = pins.layout.count_pieces()[pinned_puzzles] <= max_pin_counts
    is_correction &= ~is_blocked[solved_puzzles] & ~np.isin(solved_puzzles, moving_puzzles)
    transforms.puzzle[solved_puzzles[is_correction]] = pinned_puzzles[is_correction]
    return transforms


def _is_in_pinned_puzzle(layout: Layout, pins: Pins) -> BoolArray:
    return (layout.puzzle >= 0) & (layout.puzzle < len(pins.puzzle_numbers))


def _shift_extended_puzzles(
    layout: Layout, is_anchored: BoolArray, pins: Pins, allowed_shapes: list[Shape]
) -> None:
    """Shift each complete pinned puzzle that anchored pieces extend to negative rows or columns."""
    puzzle_count = len(pins.puzzle_numbers)
    is_member = _is_in_pinned_puzzle(layout, pins)
    is_extended = find_min_corners(layout, is_member & is_anchored, puzzle_count) < 0
    is_extended &= pins.find_complete_puzzles()[:, None]
    shift = np.where(is_extended, -find_min_corners(layout, is_member, puzzle_count), 0)
    if allowed_shapes:
        fits = check_extents_fit(pins.layout.compute_shapes() + shift, allowed_shapes).any(1)
        shift[~fits] = 0
    layout.row[is_member] += shift[layout.puzzle[is_member], 0]
    layout.col[is_member] += shift[layout.puzzle[is_member], 1]


def _select_frame_shapes(layout: Layout, pins: Pins, allowed_shapes: list[Shape]) -> IntArray:
    """Return, for each pinned puzzle, the allowed shape that holds its pins and the most pieces.

    The result has shape (pinned_puzzle_count, 2), or (0, 2) if `allowed_shapes` is empty.
    """
    if not allowed_shapes:
        return np.zeros((0, 2), np.int64)
    members = np.flatnonzero(_is_in_pinned_puzzle(layout, pins))
    cells = np.column_stack([layout.row, layout.col])[members]
    is_outside = ~check_extents_fit(cells + 1, allowed_shapes)
    piece_loss = np.where(
        pins.is_pinned[members], len(layout), 1
    )  # a pin outweighs all free pieces
    losses = [np.bincount(layout.puzzle[members], piece_loss * mask) for mask in is_outside.T]
    frame_shapes: IntArray = np.array(allowed_shapes)[np.argmin(losses, 0)]
    return frame_shapes


def _evict_collisions(layout: Layout, priority: IntArray, frame_shapes: IntArray) -> None:
    """Unplace the pieces that are out of bounds, and all but one of the pieces in each cell.

    `frame_shapes` bounds the first puzzles. The piece with the lowest `priority` keeps a cell.
    """
    bounds = np.vstack([frame_shapes, [MAX_GRID_EXTENT, MAX_GRID_EXTENT]])
    piece_bounds = bounds[layout.puzzle.clip(0, len(frame_shapes))]
    cells = np.column_stack([layout.row, layout.col])
    is_in_bounds = ((cells >= 0) & (cells < piece_bounds)).all(1)
    contenders = np.flatnonzero((layout.puzzle >= 0) & is_in_bounds)
    kept = contenders[argmin_by_label(encode_cells(layout)[contenders], priority[contenders])]
    is_evicted = np.ones(len(layout), bool)
    is_evicted[kept] = False
    layout.puzzle[is_evicted] = -1


def _evict_overridden_puzzles(
    aligned: AlignedLayout, source: IntArray, target: IntArray, pinned_puzzle_count: int
) -> None:
    """Unplace the rest of each solved puzzle that stayed separate although its pins moved.

    `source` and `target` are the solved and the pinned puzzle of each pin. At least two pins must
    have the same target, and the targets must have holes for half of the remaining pieces.
    """
    layout, destination, frame_shapes = aligned
    puzzle_count = pinned_puzzle_count + len(destination)
    puzzle_sizes = np.bincount(layout.puzzle + 1, minlength=puzzle_count + 1)[1:]
    pair_source, pair_target = np.divmod(np.unique(source << 32 | target), 1 << 32)
    target_hole_counts = frame_shapes[pair_target].prod(1) - puzzle_sizes[pair_target]
    hole_counts = np.bincount(pair_source, target_hole_counts, len(destination))

    majority_pins, pin_counts = find_weighted_mode_by_label(source, target)
    puzzles = source[majority_pins]
    is_evicted = (pin_counts > 1) & (destination[puzzles] >= pinned_puzzle_count)
    is_evicted &= 2 * hole_counts[puzzles] >= puzzle_sizes[destination[puzzles]]
    layout.puzzle[np.isin(layout.puzzle, destination[puzzles[is_evicted]])] = -1
    destination[puzzles[is_evicted]] = target[majority_pins[is_evicted]]
