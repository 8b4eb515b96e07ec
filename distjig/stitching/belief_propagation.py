"""Marginal probabilities of competing matches, by loopy belief propagation.

Two kinds of factor couple the matches. Uniqueness: a side has at most one partner. Loop support:
the four matches around a grid corner form a 2 × 2 loop. Time and memory are linear in the number of
matches.
"""

from typing import NamedTuple

import numpy as np

from distjig.config.parameters import STITCHING
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import rotate_side
from distjig.kernels.jit import jit_inline, jit_kernel, to_int64

SWEEP_COUNT = 10  # further sweeps make the beliefs more extreme, but not more accurate
# Paths around a corner are pruned at these probabilities of one match, and of two in sequence.
MIN_STEP_PROBABILITY = 0.015
MIN_PATH_PROBABILITY = 0.005
LOG_ODDS_RANGE = (-20, 25)  # keeps the products of odds and messages within float32


class MatchGraph(NamedTuple):
    """The matches in compressed sparse row form. Each has two rows, one for each of its sides."""

    start: IntArray  # (side_count + 1,): the first row of each side
    side: IntArray
    partner: IntArray
    reverse: IntArray  # the row of the same match that belongs to the partner
    odds: FloatArray  # infinite for a fixed match, which is the only row of its side


class _Messages(NamedTuple):
    """One value per row of the graph. A row's loop lies at the clockwise end of its partner."""

    uniqueness: FloatArray  # how available the side is for this match, given its other matches
    loop_support: FloatArray
    belief: FloatArray


class _CornerSteps(NamedTuple):
    """The likely steps from each side around a corner, stored at the start of the side's rows."""

    stop: IntArray  # (side_count,): the end of each side's steps
    next_side: IntArray  # the side that is clockwise from the partner
    probability: FloatArray  # of the match, excluding the support of this corner's loop
    path_probability: FloatArray  # (side_count,): scratch, summed over the paths to each side


def build_match_graph(
    side_count: int, first: IntArray, second: IntArray, log_odds: FloatArray
) -> MatchGraph:
    """Return the graph of the matches between the sides `first` and `second`.

    A match may be listed in either direction or in both. A `log_odds` of infinity fixes it.
    """
    lower = np.minimum(first, second).astype(np.int64)
    higher = np.maximum(first, second)
    _, distinct = np.unique(lower << 32 | higher, return_index=True)
    match_count = len(distinct)
    side = np.concatenate([lower[distinct], higher[distinct]])
    partner = np.roll(side, match_count)
    order = np.argsort(side << 32 | partner)
    sorted_row = np.empty(len(order), np.int32)
    sorted_row[order] = np.arange(len(order))
    log_odds = log_odds[distinct]
    odds = np.where(log_odds == np.inf, np.inf, np.exp(log_odds.clip(*LOG_ODDS_RANGE)))
    start = np.append(0, np.cumsum(np.bincount(side, minlength=side_count)))
    # With unsigned indices, Numba emits no wraparound check for negative ones.
    return MatchGraph(
        start=start.astype(np.uint32),
        side=side[order].astype(np.uint32),
        partner=partner[order].astype(np.uint32),
        reverse=np.roll(sorted_row, match_count)[order].astype(np.uint32),
        odds=np.tile(odds.astype(np.float32), 2)[order],
    )


def run_belief_propagation(graph: MatchGraph) -> FloatArray:
    """Return the probability of each row's match: the lower of the beliefs of its two sides."""
    row_count = len(graph.side)
    side_count = len(graph.start) - 1
    messages = _Messages(*np.ones((3, row_count), np.float32))
    steps = _CornerSteps(
        stop=graph.start[:-1].copy(),
        next_side=np.empty(row_count, np.uint32),
        probability=np.empty(row_count, np.float32),
        path_probability=np.zeros(side_count, np.float32),
    )
    _propagate_messages(graph, messages, steps)
    belief: FloatArray = np.minimum(messages.belief, messages.belief[graph.reverse])
    return belief


@jit_kernel
def _propagate_messages(graph: MatchGraph, messages: _Messages, steps: _CornerSteps) -> None:
    side_count = len(steps.stop)
    for row in range(len(graph.side)):
        if graph.odds[row] == np.inf:
            steps.next_side[row] = rotate_side(to_int64(graph.partner[row]), to_int64(1))
            steps.probability[row] = 1
            steps.stop[graph.side[row]] = row + 1
    for sweep in range(1 + SWEEP_COUNT):
        if sweep > 0:  # sweep 0 only initializes the steps
            for side in range(side_count):
                if _is_ambiguous(graph, side):
                    _update_loop_support(graph, messages, steps, side)
        for side in range(side_count):
            if _is_ambiguous(graph, side):
                _update_beliefs(graph, messages, steps, side)


@jit_inline
def _is_ambiguous(graph: MatchGraph, side: int) -> bool:
    """Return whether `side` has matches that are not fixed."""
    row = graph.start[side]
    return bool(row < graph.start[side + 1] and graph.odds[row] < np.inf)


@jit_inline
def _update_beliefs(graph: MatchGraph, messages: _Messages, steps: _CornerSteps, side: int) -> None:
    """Normalize the beliefs of `side`, and update its uniqueness messages and its steps."""
    start = graph.start[side]
    stop = graph.start[side + 1]
    belief_sum = STITCHING.no_match_odds
    step_sum = STITCHING.no_match_odds
    for row in range(start, stop):
        reverse = graph.reverse[row]
        steps.probability[row] = (
            graph.odds[row] * messages.uniqueness[reverse] * messages.loop_support[reverse]
        )
        messages.belief[row] = steps.probability[row] * messages.loop_support[row]
        step_sum += steps.probability[row]
        belief_sum += messages.belief[row]
    step = start
    for row in range(start, stop):
        competing_odds = max(belief_sum - messages.belief[row], STITCHING.no_match_odds)
        messages.uniqueness[row] = 1 / competing_odds
        messages.belief[row] /= belief_sum
        # Branchless compaction: the next row overwrites an unlikely step.
        steps.next_side[step] = rotate_side(to_int64(graph.partner[row]), to_int64(1))
        steps.probability[step] = steps.probability[row] / step_sum
        step += np.uint32(steps.probability[step] > MIN_STEP_PROBABILITY)
    steps.stop[side] = step


@jit_inline
def _update_loop_support(
    graph: MatchGraph, messages: _Messages, steps: _CornerSteps, side: int
) -> None:
    """Sum the paths of three matches around the corner of `side`, as support for the fourth."""
    start = graph.start
    stop, next_side, probability, path_probability = steps
    for row in range(start[side], start[side + 1]):
        path_probability[graph.partner[row]] = 0
    first_side = rotate_side(side, to_int64(1))
    for first in range(start[first_side], stop[first_side]):
        second_side = next_side[first]
        for second in range(start[second_side], stop[second_side]):
            third_side = next_side[second]
            pair_probability = probability[first] * probability[second]
            if pair_probability > MIN_PATH_PROBABILITY:
                for third in range(start[third_side], stop[third_side]):
                    path_probability[next_side[third]] += pair_probability * probability[third]
    for row in range(start[side], start[side + 1]):
        reverse = graph.reverse[row]
        closure = path_probability[graph.partner[row]] + STITCHING.baseline_loop_support
        support = closure / STITCHING.neutral_loop_support
        # Damping by the geometric mean keeps the beliefs from oscillating.
        messages.loop_support[reverse] = np.sqrt(messages.loop_support[reverse] * support)
