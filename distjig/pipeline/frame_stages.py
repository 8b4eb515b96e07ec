"""Stages that select a frame for each source, and turn the filled frames into puzzles."""

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.partitioning import pack_into_partitions
from distjig.assembly.state import (
    AssemblyState,
    build_components,
    get_component_sizes,
    to_layout,
    wrap_poses,
)
from distjig.clustering.sources import ComponentGraph, SourceClusters
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import take_piece_sides
from distjig.core.grouping import find_majority_by_label
from distjig.core.layout import Layout
from distjig.frames.frame_selection import Frame, FrameHints, select_frames
from distjig.frames.splitting import split_puzzles
from distjig.pipeline.partition_executor import PartitionExecutor
from distjig.pipeline.records import Assembly, FinalComponents, FramedLayout, Sparsity
from distjig.pipeline.stage import SolveContext
from distjig.selection.measure_selection import MeasureChoice
from distjig.stitching.mini_assemblies import MiniAssemblies

MIN_FRAGMENT_SIZE = 64  # pieces of a component outside all frames that is output as a puzzle


def has_rectangular_sources(context: SolveContext) -> bool:
    """Return whether the source images are rectangles of pieces, by their kind or by a hint."""
    options = context.options
    return bool(context.get_result(MeasureChoice).has_frames or options.shape or options.puzzles)


def needs_frames(context: SolveContext) -> bool:
    """Return whether the sources are rectangles, and complete enough to fill their frames."""
    return has_rectangular_sources(context) and not context.get_result(Sparsity).is_sparse


def run_component_output(context: SolveContext) -> Assembly:
    """Output each component of two or more pieces as a puzzle, without a frame."""
    state = wrap_poses(*context.get_result(FinalComponents).components)
    layout = to_layout(state, get_component_sizes(state) > 1)
    return Assembly.from_labels(layout, layout.puzzle)


def build_component_graph(context: SolveContext) -> ComponentGraph:
    """Return the final components with their overlaps, affinities and boundary statistics."""
    components, boundary = context.get_result(FinalComponents)
    height, width = context.pieces.size
    best_matches = context.executor.best_matches
    mini_assemblies = context.get_result(MiniAssemblies)
    state = wrap_poses(*components)
    return ComponentGraph(
        state, boundary, best_matches, mini_assemblies, context.options, height / width
    )


def run_frame_selection(context: SolveContext) -> FramedLayout:
    """Select a frame for each source, and place its main component in it."""
    components, boundary = context.get_result(FinalComponents)
    state = wrap_poses(*components)
    height, width = context.pieces.size
    allowed_shapes = context.options.list_frame_shapes(context.executor.store.rotation_step)
    hints = FrameHints(
        context.options.puzzles, allowed_shapes, context.bag.profile.sheet_shape, height / width
    )
    graph = context.get_result(ComponentGraph)
    clusters = context.get_result(SourceClusters)
    selection = select_frames(context.engine, state, boundary, graph, clusters, hints)
    frame_shapes = [(frame.rows, frame.cols) for frame in selection.frames.values()]
    return FramedLayout(
        crop_to_frames(state, selection.frames),
        np.array(frame_shapes).reshape(-1, 2),
        selection.frame_index,
        0.0 if allowed_shapes else graph.missing_fraction,
        selection.secondary_source_logit,
    )


def crop_to_frames(state: AssemblyState, frames: dict[int, Frame]) -> Layout:
    """Return the layout of the pieces that lie inside their component's frame in `frames`."""
    component_frame = np.full(len(state.component_size), -1)
    component_frame[list(frames)] = np.arange(len(frames))
    component, row, col, quarter_turns = state.poses.T.astype(np.int64)
    frame_index = component_frame[component]
    top, left, row_count, col_count = np.array([*frames.values(), (0, 0, 0, 0)])[frame_index].T
    row = row - top
    col = col - left
    is_inside = (row >= 0) & (row < row_count) & (col >= 0) & (col < col_count)
    return Layout(np.where(is_inside, frame_index, -1), row, col, quarter_turns)


def run_source_assignment(context: SolveContext) -> Assembly:
    """Reach the hinted puzzle count, give unplaced pieces a source, and add the fragments."""
    options = context.options
    framed = context.get_result(FramedLayout)
    layout = framed.layout
    if options.puzzles and np.count_nonzero(layout.count_pieces()) < options.puzzles:
        layout = split_puzzles(options.puzzles, layout, _score_matches(context.executor, layout))
    # An unplaced piece gets the puzzle that holds the most pieces with the same frame index.
    frame_puzzle = find_majority_by_label(
        framed.frame_index, layout.puzzle, len(framed.frame_shapes)
    )
    source = np.where(layout.puzzle >= 0, layout.puzzle, frame_puzzle[framed.frame_index])
    if not (options.puzzles or options.shape):
        neighbor_side = context.get_result(FinalComponents).components.neighbor_side
        _add_fragments(context.executor, layout, neighbor_side, source)
    return Assembly.from_labels(layout.to_canonical(), source)


def _score_matches(executor: PartitionExecutor, layout: Layout) -> FloatArray:
    """Return the score of each side with its neighbor in `layout`, shape (side_count,)."""
    scores = np.zeros(4 * len(layout), np.float32)
    jobs = (
        (indices, layout.take_pieces(indices).compute_neighbor_sides())
        for indices in pack_into_partitions(layout.puzzle)
    )
    executor.gather_into(scores, Partition.score_matches, jobs)
    return scores


def _add_fragments(
    executor: PartitionExecutor, layout: Layout, neighbor_side: IntArray, source: IntArray
) -> None:
    """Add each large component of unplaced pieces to `layout` as a puzzle, and update `source`."""
    unplaced = np.flatnonzero(layout.puzzle < 0)
    if len(unplaced) < MIN_FRAGMENT_SIZE:
        return
    partition = Partition(executor.store, unplaced)
    state = build_components(partition.to_local_sides(take_piece_sides(neighbor_side, unplaced)))
    is_large = get_component_sizes(state) >= MIN_FRAGMENT_SIZE
    fragments = to_layout(state, is_large & (source[unplaced] >= 0))
    members = np.flatnonzero(fragments.puzzle >= 0)
    fragments.puzzle[members] += layout.puzzle.max() + 1
    layout.put_pieces(unplaced[members], fragments.take_pieces(members))
    source[unplaced[members]] = source[unplaced[state.component[members]]]
