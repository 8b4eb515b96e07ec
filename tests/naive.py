"""Naive reference implementations of the assembly kernels.

`poses` is a dict from each piece to its (component, row, col, quarter_turns).
"""

import numpy as np

from distjig.config.parameters import MERGING, SCORING
from distjig.core.geometry import COL_STEP, ROW_STEP


def get_poses(state):
    return {piece: tuple(pose) for piece, pose in enumerate(state.poses.tolist())}


def normalize_scores(scores, background_score):
    mean_background = 0.5 * (background_score[:, None] + background_score)
    return np.maximum(scores - mean_background, SCORING.min_normalized_score)


def list_component_pieces(poses, piece):
    return [other for other, pose in poses.items() if pose[0] == poses[piece][0]]


def move_smaller_component(poses, side_a, side_b):
    """Return the new poses of the smaller component when the two sides are joined."""
    moving_side, fixed_side = sorted(
        (side_a, side_b), key=lambda side: (len(list_component_pieces(poses, side // 4)), side)
    )
    component, fixed_row, fixed_col, fixed_turns = poses[fixed_side // 4]
    _, moving_row, moving_col, moving_turns = poses[moving_side // 4]
    direction = (fixed_side + fixed_turns) % 4
    added_turns = (direction + 2 - moving_side - moving_turns) % 4
    moved_poses = {}
    for piece in list_component_pieces(poses, moving_side // 4):
        _, row, col, quarter_turns = poses[piece]
        offset = row - moving_row, col - moving_col
        for _ in range(added_turns):
            offset = offset[1], -offset[0]
        moved_poses[piece] = (
            component,
            fixed_row + ROW_STEP[direction] + offset[0],
            fixed_col + COL_STEP[direction] + offset[1],
            (quarter_turns + added_turns) % 4,
        )
    return moved_poses


def list_touching_sides(poses_a, poses_b):
    return [
        (4 * piece + (direction - quarter_turns) % 4, 4 * other + (direction + 2 - pose[3]) % 4)
        for piece, (component, row, col, quarter_turns) in poses_a.items()
        for other, pose in poses_b.items()
        for direction in range(4)
        if pose[:3] == (component, row + ROW_STEP[direction], col + COL_STEP[direction])
    ]


def score_merge(poses, neighbor_side, normalized_scores, moved_poses):
    """Return the merge score, and a dict from each colliding piece to the cell's occupant."""
    collisions = {
        piece: occupant
        for piece in moved_poses
        for occupant in poses
        if poses[occupant][:3] == moved_poses[piece][:3]
    }
    free_poses = {piece: pose for piece, pose in moved_poses.items() if piece not in collisions}
    seam_score = sum(
        normalized_scores[side, touching_side]
        for side, touching_side in list_touching_sides(free_poses, poses)
        if neighbor_side[side] < 0
    )
    return seam_score + MERGING.collision_score * len(collisions), collisions


def rotate_side(side, quarter_turns):
    return side // 4 * 4 + (side + quarter_turns) % 4


def score_loop(neighbor_side, likely_matches, normalized_scores, side_a, side_b, min_probability):
    """Return the loop support. `likely_matches` maps a side to (partner, probability) pairs."""
    flanks = rotate_side(side_a, 1), rotate_side(side_b, 3)
    if all(neighbor_side[side] >= 0 for side in flanks):
        return 0.0
    matches_a, matches_b = (
        [(neighbor_side[side], 1)] if neighbor_side[side] >= 0 else likely_matches.get(side, [])
        for side in flanks
    )
    loop_odds = 0
    covered_probability = 0
    for match_a, probability_a in matches_a:
        for match_b, probability_b in matches_b:
            probability = probability_a * probability_b
            if probability < min_probability:
                continue
            covered_probability += probability
            closing_a = rotate_side(match_a, 1)
            closing_b = rotate_side(match_b, 3)
            are_unmatched = max(neighbor_side[closing_a], neighbor_side[closing_b]) < 0
            can_close = neighbor_side[closing_a] == closing_b or are_unmatched
            if closing_a // 4 != closing_b // 4 and can_close:
                score = min(normalized_scores[closing_a, closing_b], MERGING.max_loop_support)
                loop_odds += probability * np.exp(score)
    uncovered_odds = (1 - covered_probability) * (1 + MERGING.no_loop_odds) / 2
    return np.log(loop_odds + MERGING.no_loop_odds * covered_probability + uncovered_odds)


def grow_mini_assemblies(partner, belief, max_size, belief_thresholds):
    """Return (assembly, piece, row, col, quarter_turns) for each piece of each mini-assembly."""
    untried = dict(partner)
    rows = []
    assembly_index = 0
    for start_side in sorted(partner):
        while start_side in untried:
            poses = {start_side // 4: (0, 0, 0)}
            for threshold in belief_thresholds:
                _extend_mini_assembly(poses, untried, belief, max_size, threshold)
            rows += [(assembly_index, piece, *pose) for piece, pose in poses.items()]
            assembly_index += 1
    return rows


def _extend_mini_assembly(poses, untried, belief, max_size, threshold):
    queue = list(poses)
    for piece in queue:
        row, col, quarter_turns = poses[piece]
        for side in range(4 * piece, 4 * piece + 4):
            if side not in untried or belief[side] <= threshold:
                continue
            partner = untried[side]
            direction = (side + quarter_turns) % 4
            cell = row + ROW_STEP[direction], col + COL_STEP[direction]
            is_occupied = any(pose[:2] == cell for pose in poses.values())
            if partner // 4 not in poses and not is_occupied:
                if len(poses) == max_size:
                    continue
                poses[partner // 4] = (*cell, (direction + 2 - partner) % 4)
                queue.append(partner // 4)
            del untried[side], untried[partner]
