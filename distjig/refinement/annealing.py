"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi, 1983) of a grid, with block moves."""

from functools import partial
from typing import NamedTuple

import numpy as np

from distjig.compatibility.descriptors import DescriptorTable
from distjig.config.parameters import ANNEALING
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import get_direction, get_facing_rotation, get_piece
from distjig.kernels.jit import as_readonly, jit_helper, jit_inline, jit_kernel, to_int64
from distjig.refinement.block_moves import (
    MAX_BLOCK_SIZE,
    UNCHANGED,
    MoveBuffer,
    MoveProposal,
    allocate_move_buffer,
    clear_move,
    fill_vacated_cells,
    grow_block,
)
from distjig.refinement.grid import EMPTY, OUT_OF_BOUNDS, PlacementGrid, get_cell_side
from distjig.refinement.objective import score_objective
from distjig.search.candidates import Candidates

# A sweep proposes one move for each ambiguous side. Fewer are run if they would exceed MAX_MOVES.
MAX_SWEEPS = 150
MAX_MOVES = 300_000
# Lower bound of a move's block size limit. A limit above s has probability MIN_SIZE_LIMIT / s, so
# all block sizes get about the same fraction of the time.
MIN_SIZE_LIMIT = 4
# Nats that a move must gain at temperature 0, or identical pieces would be swapped indefinitely.
MIN_GAIN = 1e-3
# The linear cooling schedule ends at this multiple of the initial temperature and is clipped at 0,
# so the last sweeps are greedy.
FINAL_TEMPERATURE_RATIO = -0.1


class MoveParameters(NamedTuple):
    """The random parameters of one sweep. All have shape (move_count,)."""

    side: IntArray  # the side that proposes the move
    candidate_rank: IntArray
    block_margin: FloatArray
    min_gain: FloatArray  # the Metropolis acceptance threshold
    max_block_size: IntArray


class _SeamCache(NamedTuple):
    """The current seams of a grid, updated after each accepted move."""

    piece_cell: IntArray  # (piece_count,); all unplaced pieces share the staging cell
    neighbor_side: IntArray  # (side_count,)
    objective: FloatArray  # (side_count,)
    margins: FloatArray  # (side_count,); infinite at a frame's border and for an unplaced piece
    max_objective: FloatArray  # (side_count,): the best candidate's score, at least 0
    cell_margins: FloatArray  # (cell_count, 4): `margins` without the indirection through sides


def anneal_grid(
    grid: PlacementGrid, descriptors: DescriptorTable, candidates: Candidates, seed: int
) -> None:
    """Set `grid` to the best state at the end of any sweep. Moves may insert unplaced pieces."""
    # An unplaced piece enters through a staging cell, the first of two extra rows of sentinels.
    staging_cell = len(grid.cells)
    extra_cells = np.arange(2 * grid.row_stride)
    working_grid = grid._replace(
        cells=np.append(grid.cells, np.full_like(extra_cells, OUT_OF_BOUNDS)),
        is_fixed=np.append(grid.is_fixed, extra_cells > 0),
    )
    cell_count = len(working_grid.cells)
    cache = _allocate_seam_cache(candidates, cell_count, staging_cell)
    move = allocate_move_buffer(cell_count)
    run_sweep = partial(
        _run_sweep, working_grid, as_readonly(descriptors), as_readonly(candidates), cache, move
    )
    rng = np.random.default_rng(seed)
    candidate_count = candidates.partner.shape[1]
    occupied = np.flatnonzero(working_grid.cells >= 0)
    no_indices = occupied[:0]
    run_sweep(occupied, _sample_moves(rng, no_indices, candidate_count, 0.0))

    ambiguous_count = int(np.count_nonzero(cache.margins < ANNEALING.ambiguous_margin))
    sweep_count = min(MAX_SWEEPS, MAX_MOVES // (1 + ambiguous_count))
    final_temperature = FINAL_TEMPERATURE_RATIO * ANNEALING.initial_temperature
    schedule = np.linspace(ANNEALING.initial_temperature, final_temperature, sweep_count).clip(0)
    gain = 0.0
    best_gain = MIN_GAIN
    for temperature in schedule:
        ambiguous = np.flatnonzero(cache.margins < ANNEALING.ambiguous_margin)
        if not len(ambiguous):
            break
        gain += run_sweep(no_indices, _sample_moves(rng, ambiguous, candidate_count, temperature))
        if gain > best_gain:
            best_gain = gain
            grid.cells[:] = working_grid.cells[:staging_cell]


def _allocate_seam_cache(candidates: Candidates, cell_count: int, staging_cell: int) -> _SeamCache:
    """Return the cache of a grid in which all pieces are unplaced."""
    side_count = len(candidates.side)
    return _SeamCache(
        piece_cell=np.full(side_count // 4, staging_cell),
        neighbor_side=np.full(side_count, -1, np.int32),
        objective=np.zeros(side_count, np.float32),
        margins=np.full(side_count, np.inf, np.float32),
        max_objective=candidates.score[:, 0].clip(0),
        cell_margins=np.full((cell_count, 4), -np.inf, np.float32),
    )


def _sample_moves(
    rng: np.random.Generator, sides: IntArray, candidate_count: int, temperature: float
) -> MoveParameters:
    """Draw the parameters of one move for each of `sides`. Cubing favors the first ranks."""
    rank_draw, margin_draw, gain_draw, size_draw = rng.random((len(sides), 4), np.float32).T
    min_margin, max_margin = ANNEALING.block_margin_range
    return MoveParameters(
        side=sides,
        candidate_rank=(candidate_count * rank_draw**3).astype(np.int64),
        block_margin=min_margin + (max_margin - min_margin) * margin_draw,
        min_gain=(MIN_GAIN + temperature * np.log1p(-gain_draw)).astype(np.float32),
        max_block_size=np.minimum(MIN_SIZE_LIMIT / (1 - size_draw), MAX_BLOCK_SIZE).astype(int),
    )


@jit_kernel
def _run_sweep(
    grid: PlacementGrid,
    descriptors: DescriptorTable,
    candidates: Candidates,
    cache: _SeamCache,
    move: MoveBuffer,
    stale_cells: IntArray,
    parameters: MoveParameters,
) -> float:
    """Update `cache` at `stale_cells`, try each move, and return the accepted moves' total gain."""
    for cell in stale_cells:
        _update_seam_cache(grid, descriptors, candidates, cache, cell)
    total_gain = 0.0
    staging_cell = len(grid.cells) - 2 * grid.neighbor_offsets[2]
    for index in range(len(parameters.side)):
        side = parameters.side[index]
        anchor = cache.piece_cell[get_piece(side)]
        candidate = candidates.partner[side, parameters.candidate_rank[index]]
        if candidate < 0 or candidate == cache.neighbor_side[side] or anchor == staging_cell:
            continue
        direction = get_direction(side, grid.cells[anchor])
        source = cache.piece_cell[get_piece(candidate)]
        target = anchor + grid.neighbor_offsets[direction]
        if grid.is_fixed[target] or grid.is_fixed[source]:
            continue
        if source == staging_cell:
            grid.cells[staging_cell] = candidate  # its piece, in an arbitrary rotation
        quarter_turns = to_int64(get_facing_rotation(candidate, direction + 2) - grid.cells[source])
        proposal = MoveProposal(
            to_int64(anchor),
            to_int64(source),
            to_int64(target),
            quarter_turns,
            parameters.block_margin[index],
            parameters.max_block_size[index],
        )
        block_size, is_feasible = grow_block(grid, cache.cell_margins, move, proposal)
        if is_feasible:
            changed_count = fill_vacated_cells(grid, move, block_size, quarter_turns)
            gain, seam_count = _bound_gain(grid, cache, move, changed_count)
            if source == staging_cell and grid.cells[target] == EMPTY:
                gain -= grid.min_score
            min_gain = parameters.min_gain[index]
            gain = _refine_bound(descriptors, cache, move, seam_count, gain, min_gain)
            if gain > min_gain:
                total_gain += gain
                for cell in move.changed_cells[:changed_count]:
                    grid.cells[cell] = move.new_content[cell]
                for cell in move.changed_cells[:changed_count]:
                    _update_seam_cache(grid, descriptors, candidates, cache, cell)
        clear_move(move, block_size)
    return total_gain


@jit_inline
def _bound_gain(
    grid: PlacementGrid, cache: _SeamCache, move: MoveBuffer, changed_count: int
) -> tuple[float, int]:
    """Return an upper bound of the move's gain, and the count of rows written to `new_seams`.

    The bound assumes that each new seam attains the lower `max_objective` of its two sides.
    """
    bound = 0.0
    seam_count = 0
    for cell in move.changed_cells[:changed_count]:
        content = move.new_content[cell]
        for direction in range(4):
            neighbor = cell + grid.neighbor_offsets[direction]
            is_unchanged = move.new_content[neighbor] == UNCHANGED
            if not is_unchanged and neighbor < cell:
                continue  # counted from the neighbor
            other_content = grid.cells[neighbor] if is_unchanged else move.new_content[neighbor]
            side = get_cell_side(content, direction)
            other_side = get_cell_side(other_content, direction + 2)
            if content >= 0 and other_content >= 0:
                if cache.neighbor_side[side] == other_side:
                    continue
                bound += min(cache.max_objective[side], cache.max_objective[other_side])
                move.new_seams[seam_count, 0] = side
                move.new_seams[seam_count, 1] = other_side
                seam_count += 1
            # Each side of a broken seam accounts for half of its objective.
            bound -= float(cache.objective[side]) / 2 if content >= 0 else 0.0
            bound -= float(cache.objective[other_side]) / 2 if other_content >= 0 else 0.0
    return bound, seam_count


@jit_inline
def _refine_bound(
    descriptors: DescriptorTable,
    cache: _SeamCache,
    move: MoveBuffer,
    seam_count: int,
    bound: float,
    min_gain: float,
) -> float:
    """Score the new seams and return the exact gain, or any bound that falls to `min_gain`.

    Nearly every move is rejected after a few seams.
    """
    while seam_count and bound > min_gain:
        seam_count -= 1
        side = move.new_seams[seam_count, 0]
        other_side = move.new_seams[seam_count, 1]
        assumed_objective = min(cache.max_objective[side], cache.max_objective[other_side])
        bound += score_objective(descriptors, side, other_side) - assumed_objective
    return bound


@jit_helper
def _update_seam_cache(
    grid: PlacementGrid,
    descriptors: DescriptorTable,
    candidates: Candidates,
    cache: _SeamCache,
    cell: int,
) -> None:
    """Update `cache` for the piece in `cell` and for the cell's four seams."""
    content = grid.cells[cell]
    if content >= 0:
        cache.piece_cell[get_piece(content)] = cell
    for direction in range(4):
        neighbor = cell + grid.neighbor_offsets[direction]
        other_content = grid.cells[neighbor]
        side = get_cell_side(content, direction) if content >= 0 else -1
        other_side = get_cell_side(other_content, direction + 2) if other_content >= 0 else -1
        is_seam = min(side, other_side) >= 0
        if is_seam and cache.neighbor_side[side] != other_side:
            cache.neighbor_side[side] = other_side
            cache.neighbor_side[other_side] = side
            cache.objective[side] = score_objective(descriptors, side, other_side)
            cache.objective[other_side] = cache.objective[side]
            competing_sum = _get_competing_score(candidates, side, other_side)
            competing_sum += _get_competing_score(candidates, other_side, side)
            cache.margins[side] = cache.objective[side] - competing_sum / 2
            cache.margins[other_side] = cache.margins[side]
        elif not is_seam and max(side, other_side) >= 0:
            unmatched = max(side, other_side)
            cache.neighbor_side[unmatched] = -1
            cache.objective[unmatched] = 0
            if other_content == OUT_OF_BOUNDS:
                cache.margins[unmatched] = np.inf
            else:
                cache.margins[unmatched] = -_get_competing_score(candidates, unmatched, unmatched)
        margin = cache.margins[side] if is_seam else -np.inf
        cache.cell_margins[cell, direction] = margin
        cache.cell_margins[neighbor, get_direction(direction, 2)] = margin


@jit_inline
def _get_competing_score(candidates: Candidates, side: int, partner: int) -> float:
    """Return the score of the best candidate of `side` other than `partner`, at least 0."""
    rank = int(candidates.partner[side, 0] == partner)
    return max(float(candidates.score[side, rank]), 0.0)
