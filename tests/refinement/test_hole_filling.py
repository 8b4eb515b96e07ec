"""Best-first hole filling against a naive reference, and the thresholds for filling a hole."""

import numpy as np
from helpers import make_grid_layout, make_noisy_score_table, quick_settings
from hypothesis import given
from hypothesis import strategies as st
from naive_objective import saturate_naively

from distjig.compatibility.score_table import TableDescriptors
from distjig.refinement import hole_filling
from distjig.refinement.frame_filling import FillThresholds
from distjig.refinement.grid import EMPTY, UNRESTRICTED_MIN_SCORE, FrameSet


def fill_holes_naively(grid, scores, candidates, unplaced, rotation_step):
    cells = grid.cells.copy()
    objective = saturate_naively(scores)
    cursor = max(unplaced)
    queue = []

    def find_next_unplaced(piece):
        return min((other for other in unplaced if other > piece), default=min(unplaced))

    def choose_content(cell):
        adjacent_sides = {
            direction: 4 * (content // 4) + (direction + 2 - content) % 4
            for direction, content in enumerate(cells[cell + grid.neighbor_offsets])
            if content >= 0
        }
        options = {
            (candidate // 4, (direction - candidate) % 4)
            for direction, side in adjacent_sides.items()
            for candidate in candidates[side]
        }
        piece = cursor
        for _ in range(hole_filling.FALLBACK_PIECES_PER_HOLE if adjacent_sides else 0):
            piece = find_next_unplaced(piece)
            options |= {(piece, rotation) for rotation in range(0, 4, rotation_step)}
        ranking = []
        for piece, rotation in options:
            if piece in unplaced:
                score = sum(
                    objective[side, 4 * piece + (direction - rotation) % 4]
                    for direction, side in adjacent_sides.items()
                )
                ranking.append((score, 4 * piece + rotation))
        ranking.sort()
        if not ranking or ranking[-1][0] <= grid.min_score:
            return None, None
        best_score, content = ranking.pop()
        second_score = max([0, *(score for score, _ in ranking)])
        return content, best_score - second_score + 0.05 * best_score

    def enqueue_holes(cell_indices):
        for cell in cell_indices:
            if unplaced and cells[cell] == EMPTY:
                content, priority = choose_content(cell)
                if content is not None:
                    queue.append((priority, cell))

    enqueue_holes(range(len(cells)))
    while queue and unplaced:
        queued_priority, cell = queue.pop(queue.index(max(queue)))
        if cells[cell] == EMPTY:
            cursor = find_next_unplaced(cursor)
            content, priority = choose_content(cell)
            if content is not None and priority < queued_priority - 1:
                queue.append((priority, cell))
            elif content is not None:
                cells[cell] = content
                unplaced.remove(content // 4)
                enqueue_holes(cell + grid.neighbor_offsets)
    return cells


@quick_settings
@given(
    st.integers(0, 2**31),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([UNRESTRICTED_MIN_SCORE, 2.0]),
)
def test_hole_filling_matches_naive_reference(seed, rotation_step, min_score):
    scores, _ = make_noisy_score_table(5, 6, rotation_step, 4, seed)
    layout = make_grid_layout(5, 6)
    is_unplaced = np.random.default_rng(seed).permutation(30) < 18
    layout.puzzle[is_unplaced] = -1
    frames = FrameSet(np.array([0]), np.array([(5, 6)]), np.zeros(30, bool))
    grid = frames.build_grid(layout, min_score)
    candidates = np.argsort(-scores)[:, : hole_filling.CANDIDATES_PER_NEIGHBOR].astype(np.int32)
    unplaced = set(np.flatnonzero(is_unplaced))
    expected = fill_holes_naively(grid, scores, candidates, unplaced, rotation_step)

    table = np.column_stack([scores.view(np.int32), np.arange(120, dtype=np.int32)])
    descriptors = TableDescriptors(table, np.zeros_like(scores[0]), rotation_step)
    hole_filling.fill_from_candidates(grid, descriptors, candidates, is_unplaced)
    assert np.array_equal(grid.cells, expected)
    assert np.count_nonzero(expected >= 0) > 12


def test_holes_accept_any_piece_unless_missing_pieces_explain_them():
    unexplained = FillThresholds.from_counts(10_050, 10_000, 3000, 0.001)
    assert unexplained.min_score == UNRESTRICTED_MIN_SCORE
    assert FillThresholds.from_counts(10_050, 10_000, 3000, 0.2).min_score > 0
    assert FillThresholds.from_counts(540, 543, 1, 0.0).min_score > 0
