"""Stages that fill the frames with the unplaced pieces, and optimize the placements in them."""

import numpy as np

from distjig.assembly.partitioning import get_default_partition_size, pack_into_partitions
from distjig.config.parameters import FILLING, FRAMING
from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import take_piece_sides
from distjig.core.layout import Layout
from distjig.frames.rectangles import estimate_completeness
from distjig.pipeline.frame_stages import needs_frames
from distjig.pipeline.partition_executor import PartitionExecutor
from distjig.pipeline.records import FinalComponents, FramedLayout
from distjig.pipeline.stage import SolveContext
from distjig.refinement.component_placement import place_components
from distjig.refinement.frame_filling import FillThresholds, fill_frames
from distjig.refinement.grid import FrameSet
from distjig.refinement.rectangle_search import MAX_SEARCH_PIECES, search_best_rectangle
from distjig.selection.measure_selection import MeasureChoice

# Upper bound of a frame's cell count times its unplaced pieces for placing whole components.
MAX_PLACEMENT_TRIALS = 2**21
# Upper bound of the pieces of several frames in one task, which has one budget of annealing moves.
MAX_SHARED_TASK_PIECES = 4096


def needs_component_placement(context: SolveContext) -> bool:
    """Return whether the frames' cell count differs from the piece count."""
    if not needs_frames(context):
        return False
    return bool(context.get_result(FramedLayout).frame_shapes.prod(1).sum() != context.pieces.count)


def run_component_placement(context: SolveContext) -> FramedLayout:
    """Place each unplaced component as a whole, and enlarge the frames to hold any overhang."""
    framed = context.get_result(FramedLayout)
    layout, shapes, frame_index, missing_fraction, _ = framed
    neighbor_side = context.get_result(FinalComponents).components.neighbor_side
    unplaced_count = np.bincount(frame_index[layout.puzzle < 0] + 1, minlength=len(shapes) + 1)[1:]
    is_selected = (unplaced_count > 1) & (unplaced_count * shapes.prod(1) <= MAX_PLACEMENT_TRIALS)
    selected_frame = np.where(np.append(is_selected, False)[frame_index], frame_index, -1)
    overhang = FILLING.max_overhang_fraction * (1 - estimate_completeness(missing_fraction))
    jobs = (
        (
            indices,
            layout.take_pieces(indices),
            take_piece_sides(neighbor_side, indices),
            frame_index[indices],
            shapes,
            overhang,
        )
        for indices in pack_into_partitions(selected_frame)
    )
    context.executor.gather_into(layout, place_components, jobs)
    return framed._replace(frame_shapes=_enlarge_frames(layout, shapes))


def _enlarge_frames(layout: Layout, shapes: IntArray) -> IntArray:
    """Return `shapes` enlarged to hold all placed pieces, and shift `layout` to the new origins."""
    placed = np.flatnonzero(layout.puzzle >= 0)
    puzzle = layout.puzzle[placed]
    shapes = shapes.copy()
    for coordinate, extent in zip((layout.row, layout.col), shapes.T, strict=True):
        origin = np.zeros_like(extent)
        np.minimum.at(origin, puzzle, coordinate[placed])
        np.maximum.at(extent, puzzle, coordinate[placed] + 1)
        coordinate[placed] -= origin[puzzle]
        extent -= origin
    return shapes


def run_frame_filling(context: SolveContext) -> FramedLayout:
    """Fill holes greedily, and then anneal each frame."""
    framed = context.get_result(FramedLayout)
    neighbor_side = context.get_result(FinalComponents).components.neighbor_side
    fill_and_anneal(context.executor, framed, neighbor_side, np.zeros(context.pieces.count, bool))
    return framed


def fill_and_anneal(
    executor: PartitionExecutor, framed: FramedLayout, neighbor_side: IntArray, is_pinned: BoolArray
) -> None:
    """Fill and optimize `framed.layout` in place, without moving the pieces in `is_pinned`.

    `neighbor_side` has the matches among the unplaced pieces.
    """
    layout = framed.layout
    cell_count = int(framed.frame_shapes.prod(1).sum())
    hole_count = cell_count - int(np.count_nonzero(layout.puzzle >= 0))
    thresholds = FillThresholds.from_counts(
        cell_count, len(layout), hole_count, framed.missing_fraction
    )

    def select_frames(indices: IntArray) -> FrameSet:
        puzzles = np.flatnonzero(np.bincount(layout.puzzle[indices] + 1)[1:])
        return FrameSet(puzzles, framed.frame_shapes[puzzles], is_pinned[indices])

    max_task_size = min(get_default_partition_size(len(layout)), MAX_SHARED_TASK_PIECES)
    jobs = (
        (
            indices,
            layout.take_pieces(indices),
            take_piece_sides(neighbor_side, indices),
            select_frames(indices),
            thresholds,
        )
        for indices in pack_into_partitions(framed.frame_index.clip(0), max_task_size)
    )
    executor.gather_into(layout, fill_frames, jobs)


def needs_rectangle_search(context: SolveContext) -> bool:
    """Return whether the bag is small, and may be a single image."""
    if not needs_frames(context) or (context.options.puzzles or 1) > 1:
        return False
    # Seams that the measure misses can split a sky or a page into rectangles that look like images.
    may_be_single = not _get_min_gain(context) or context.get_result(MeasureChoice).has_weak_seams
    return may_be_single and 1 < context.pieces.count <= MAX_SEARCH_PIECES


def _get_min_gain(context: SolveContext) -> float:
    """Return the gain in nats that one rectangle needs to replace the detected sources."""
    logit = context.get_result(FramedLayout).secondary_source_logit
    if context.options.puzzles or logit < FRAMING.multiple_source_logit:
        return 0.0
    return FRAMING.single_source_gain_ratio * logit


def run_rectangle_search(context: SolveContext) -> FramedLayout:
    """Replace the layout by the best rectangle of a genetic search, if that scores better."""
    framed = context.get_result(FramedLayout)
    executor = context.executor
    job = (
        np.arange(context.pieces.count),
        framed.layout,
        context.options.list_frame_shapes(executor.store.rotation_step),
        context.options.puzzles == 1,
        _get_min_gain(context),
    )
    (layout,) = executor.map_partitions(search_best_rectangle, [job])
    return framed._replace(layout=layout)
