"""Stages that move the puzzles onto the user's pins, and check the pins against the seam scores."""

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.partitioning import pack_into_partitions
from distjig.assembly.pruning import prune_unreliable_matches
from distjig.assembly.state import build_components
from distjig.core.arrays import IntArray
from distjig.core.errors import InputError
from distjig.core.grouping import find_majority_by_label
from distjig.core.layout import Layout
from distjig.core.text import format_count
from distjig.pins.alignment import align_to_pins
from distjig.pins.contradictions import describe_contradictions, find_contradicted_pins
from distjig.pipeline.partition_executor import PartitionExecutor
from distjig.pipeline.records import Assembly, FramedLayout
from distjig.pipeline.refinement_stages import fill_and_anneal
from distjig.pipeline.stage import SolveContext
from distjig.postprocess.confidence import ConfidenceEstimate


def has_pins(context: SolveContext) -> bool:
    """Return whether any piece is pinned."""
    return context.pins is not None


def run_pin_alignment(context: SolveContext) -> Assembly:
    """Put the pinned pieces in their cells, move their components along, and fill the gaps."""
    pins = context.pins
    assert pins
    options = context.options
    executor = context.executor
    solved, solved_source = context.get_result(Assembly)

    allowed_shapes = options.list_frame_shapes(executor.store.rotation_step)
    component = _label_reliable_components(executor, solved)
    layout, destination, frame_shapes = align_to_pins(solved, component, pins, allowed_shapes)
    kept_puzzles = np.flatnonzero(layout.count_pieces())[: options.puzzles]
    new_number = np.full(len(pins.puzzle_numbers) + len(destination) + 1, -1)
    new_number[kept_puzzles] = np.arange(len(kept_puzzles))
    layout.puzzle[:] = new_number[layout.puzzle]

    likely_puzzle = np.append(destination, -1)[_find_likely_puzzles(solved, solved_source)]
    frame_index = np.where(layout.puzzle >= 0, layout.puzzle, new_number[likely_puzzle])
    framed = FramedLayout(layout, frame_shapes[kept_puzzles], frame_index)
    fill_and_anneal(executor, framed, solved.compute_neighbor_sides(), pins.is_pinned)

    source = _transfer_sources(layout, frame_index, solved_source)
    layout = pins.renumber_puzzles(layout)
    puzzle_count = len(layout.count_pieces())
    if puzzle_count < (options.puzzles or 0):
        raise InputError(
            f"The pins leave {format_count(puzzle_count, 'puzzle')}, not {options.puzzles}. "
            "Leave out `puzzles` (--puzzles), or pin a piece of each puzzle."
        )
    return Assembly.from_labels(layout, source)


def run_pin_verification(context: SolveContext) -> ConfidenceEstimate:
    """Give trusted pins a confidence of 1, and report those that the seam scores contradict.

    No pin is trusted in a puzzle that has a contradicted one.
    """
    assert context.pins
    layout = context.get_result(Assembly).layout
    estimate = context.get_result(ConfidenceEstimate)
    is_pinned = context.pins.is_pinned
    is_contradicted = np.zeros(len(layout), bool)
    jobs = (
        (indices, layout.take_pieces(indices), is_pinned[indices])
        for indices in pack_into_partitions(layout.puzzle)
    )
    context.executor.gather_into(is_contradicted, find_contradicted_pins, jobs)
    context.remarks += context.pins.list_remarks(layout)
    context.remarks += describe_contradictions(is_contradicted, is_pinned, layout)
    is_trusted = is_pinned & ~np.isin(layout.puzzle, layout.puzzle[is_contradicted])
    return ConfidenceEstimate(
        np.where(is_trusted, 1, estimate.confidence),
        is_trusted | (estimate.in_main_component & ~is_contradicted),
    )


def find_component_roots(partition: Partition, layout: Layout) -> IntArray:
    """Return, for each piece, the root piece of its reliable component in `layout`."""
    state = prune_unreliable_matches(partition, build_components(layout.compute_neighbor_sides()))
    return partition.piece_indices[state.component]


def _label_reliable_components(executor: PartitionExecutor, layout: Layout) -> IntArray:
    component = np.arange(len(layout))
    jobs = (
        (indices, layout.take_pieces(indices)) for indices in pack_into_partitions(layout.puzzle)
    )
    executor.gather_into(component, find_component_roots, jobs)
    return component


def _find_likely_puzzles(layout: Layout, source: IntArray) -> IntArray:
    """Return each piece's puzzle or, if it is unplaced, the largest puzzle of its source."""
    largest_puzzle = find_majority_by_label(source, layout.puzzle, source.max() + 1)
    return np.where(layout.puzzle >= 0, layout.puzzle, largest_puzzle[source])


def _transfer_sources(layout: Layout, frame_index: IntArray, previous_source: IntArray) -> IntArray:
    """Give each puzzle its pieces' majority source, and each unplaced piece that of its frame."""
    puzzle_count = max(layout.puzzle.max(), frame_index.max()) + 1
    puzzle_source = find_majority_by_label(layout.puzzle, previous_source, puzzle_count)
    without_source = np.flatnonzero(puzzle_source[:puzzle_count] < 0)
    puzzle_source[without_source] = previous_source.max() + 1 + without_source
    return puzzle_source[np.where(layout.puzzle >= 0, layout.puzzle, frame_index)]
