"""Joint selection of the frames of all sources.

Frames whose cell counts sum to the piece count are preferred. This can also decide whether an
ambiguous component is a source.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np

from distjig.assembly.state import AssemblyState
from distjig.clustering.boundaries import BoundaryEstimate
from distjig.clustering.sources import ComponentGraph, SourceClusters
from distjig.config.parameters import FRAMING
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.grouping import split_by_label
from distjig.execution.engine import Engine
from distjig.frames.rectangles import (
    ComponentPieces,
    FrameProposals,
    Shape,
    SizePrior,
    compute_cell_rewards,
    estimate_completeness,
    propose_frames,
)

# With more ambiguous components, the piece count does not influence which ones are sources.
MAX_AMBIGUOUS_COMPONENTS = 200
MAX_BEAM_WIDTH = 1000  # distinct sums of areas
MAX_BEAM_EXPANSIONS = 2_000_000  # in total, which narrows the beam for a bag of many sources
PIECES_PER_TASK = 150_000
COMPONENT_OVERHEAD_PIECES = 2000  # the fixed cost of a component's proposals


class Frame(NamedTuple):
    """A rectangle of cells, in the coordinates of a component."""

    top: int
    left: int
    rows: int
    cols: int


class FrameHints(NamedTuple):
    """What the options and the input say about the frames."""

    puzzle_count: int | None
    shapes: list[Shape]  # the allowed shapes; if it is empty, any is allowed
    sheet_shape: Shape | None
    aspect: float  # a piece's height divided by its width


class FrameSelection(NamedTuple):
    """The selected frames."""

    frames: dict[int, Frame]  # by the identifier of each source's main component
    frame_index: IntArray  # (piece_count,): the frame of the piece's likely source, or -1
    secondary_source_logit: float  # summed over all sources except the largest


def select_frames(
    engine: Engine,
    state: AssemblyState,
    boundary: BoundaryEstimate,
    graph: ComponentGraph,
    clusters: SourceClusters,
    hints: FrameHints,
) -> FrameSelection:
    """Select a frame for each source in `clusters`.

    `hints` or an exact piece count can add or remove sources. The other components of `graph` are
    then assigned to the sources again.
    """
    secondary_source_logit = float(clusters.logit[1:].clip(0).sum())
    candidates, clusters = _select_candidates(graph, clusters, hints)
    pieces = ComponentPieces(
        state.poses, boundary.is_core, boundary.interior_probability.reshape(-1, 4)
    )
    proposals = _propose_candidate_frames(engine, pieces, graph, clusters, candidates, hints)
    chosen = choose_frame_combination(
        proposals,
        clusters.logit[candidates],
        len(graph.label),
        estimate_completeness(graph.missing_fraction),
        hints.sheet_shape,
    )
    framed = candidates[[frame is not None for frame in chosen]]
    if not np.array_equal(np.sort(framed), np.flatnonzero(clusters.logit > 0)):
        clusters = graph.cluster_around_sources(framed)
    frames = dict(zip(graph.root_piece[framed].tolist(), filter(None, chosen), strict=True))
    frame_index = _invert_indices(framed, len(clusters.logit))[clusters.main_component]
    return FrameSelection(frames, frame_index[graph.label], secondary_source_logit)


def _select_candidates(
    graph: ComponentGraph, clusters: SourceClusters, hints: FrameHints
) -> tuple[IntArray, SourceClusters]:
    """Return the components that may get a frame, likeliest first, and the updated clusters.

    A candidate that must get a frame has an infinite logit in those clusters.
    """
    logit = clusters.logit
    ranked = np.argsort(-logit, kind="stable")
    if count := hints.puzzle_count or _estimate_frame_count(graph, logit, hints.shapes):
        if not hints.shapes:
            # Splitting a source gives a better puzzle than an implausible component does.
            count = min(count, int((logit > -FRAMING.max_cost / 4).sum()))
        return ranked[:count], graph.cluster_around_sources(ranked[:count])
    source_count = int((logit > 0).sum())
    plausible_count = int((logit > -FRAMING.max_cost / 2).sum())
    if plausible_count - source_count > MAX_AMBIGUOUS_COMPONENTS:
        return ranked[:source_count], clusters._replace(logit=np.where(logit > 0, np.inf, logit))
    return ranked[:plausible_count], clusters


def _estimate_frame_count(
    graph: ComponentGraph, logit: FloatArray, shapes: list[Shape]
) -> int | None:
    """Return the number of frames that the hint `shapes` implies, or None without that hint.

    They must hold all pieces, and each source that fills over half a frame needs one.
    """
    if not shapes:
        return None
    row_count, col_count = shapes[0]
    area = row_count * col_count
    size = graph.boundary_stats.size
    large_source_count = int(((logit > 0) & (2 * size > area)).sum())
    return max(1, round(size.sum() / area), large_source_count)


def _propose_candidate_frames(
    engine: Engine,
    pieces: ComponentPieces,
    graph: ComponentGraph,
    clusters: SourceClusters,
    candidates: IntArray,
    hints: FrameHints,
) -> list[FrameProposals]:
    """Return the proposals of each component in `candidates`, computed in parallel tasks."""
    size = graph.boundary_stats.size
    cluster_size = np.bincount(clusters.main_component + 1, size, len(size) + 1)[1:].astype(int)
    source_size = np.maximum(cluster_size, size)
    spare_count = int(size[clusters.logit <= 0].sum())
    incomplete_probability = graph.boundary_stats.incomplete_probability
    members = split_by_label(_invert_indices(candidates, len(size))[graph.label])
    requests = [
        (
            ComponentPieces(*(column.take(piece_indices, 0) for column in pieces)),
            SizePrior(int(source_size[component]), incomplete_probability[component]),
        )
        for component, piece_indices in zip(candidates, members, strict=True)
    ]
    task_index = np.cumsum(size[candidates] + COMPONENT_OVERHEAD_PIECES) // PIECES_PER_TASK
    jobs = (
        ([requests[index] for index in batch], graph.missing_fraction, spare_count, hints)
        for batch in split_by_label(task_index)
        if len(batch)
    )
    return list(chain.from_iterable(engine.map_tasks(_propose_batch, jobs)))


def _propose_batch(
    requests: list[tuple[ComponentPieces, SizePrior]],
    missing_fraction: float,
    spare_count: int,
    hints: FrameHints,
) -> list[FrameProposals]:
    proposals = []
    for pieces, prior in requests:
        rewards = compute_cell_rewards(pieces, missing_fraction)
        proposals.append(propose_frames(rewards, prior, spare_count, hints.shapes, hints.aspect))
    return proposals


def _invert_indices(indices: IntArray, count: int) -> IntArray:
    """Return the position in `indices` of each of 0 to `count - 1`, or -1; and a last -1 for -1."""
    position = np.full(count + 1, -1, np.int32)
    position[indices] = np.arange(len(indices))
    return position


def choose_frame_combination(
    proposals: list[FrameProposals],
    logits: FloatArray,
    piece_count: int,
    completeness: float,
    sheet_shape: Shape | None,
) -> list[Frame | None]:
    """Return one of each component's `proposals`, or None if it gets no frame.

    `logits` are the components' log-odds of being sources, and so the costs of getting no frame.
    `completeness`, from 0 to 1, weights the cost of a total area that is not `piece_count`.
    """
    choices = []
    for (frames, frame_cost), logit in zip(proposals, logits, strict=True):
        has_sheet_shape = (np.sort(frames[:, 2:], 1) == sorted(sheet_shape or (0, 0))).all(1)
        cost = frame_cost - FRAMING.sheet_shape_bonus * has_sheet_shape
        cost = np.append(cost - cost.min(), logit)  # the last choice is the empty frame
        choices.append(FrameProposals(np.vstack([frames, [0, 0, 0, 0]]), cost - cost.min()))
    picks = _search_combinations(choices, piece_count, completeness * FRAMING.count_mismatch_cost)
    chosen = [
        Frame(*choice.frames[pick].tolist()) for choice, pick in zip(choices, picks, strict=True)
    ]
    return [frame if frame.rows else None for frame in chosen]


def _search_combinations(
    choices: list[FrameProposals], piece_count: int, mismatch_cost: float
) -> list[int]:
    """Return one index into each of `choices`, by a beam search whose state is the total area."""
    frame_count = sum(len(choice.frames) for choice in choices)
    beam_width = min(MAX_BEAM_WIDTH, 1 + MAX_BEAM_EXPANSIONS // frame_count)
    beam_area = np.zeros(1, np.int64)
    beam_cost = np.zeros(1)
    backpointers = []
    for frames, cost in choices:
        total_area = (beam_area[:, None] + frames[:, 2] * frames[:, 3]).ravel()
        total_cost = (beam_cost[:, None] + cost).ravel()
        order = np.flatnonzero(total_cost < FRAMING.max_cost)
        order = order[np.argsort(total_cost[order], kind="stable")]
        _, cheapest_per_area = np.unique(total_area[order], return_index=True)
        kept = order[np.sort(cheapest_per_area)[:beam_width]]
        beam_area = total_area[kept]
        beam_cost = total_cost[kept]
        backpointers.append(np.divmod(kept, len(frames)))
    beam_index = int((beam_cost + mismatch_cost * (beam_area != piece_count)).argmin())
    picks = []
    for parent, pick in reversed(backpointers):
        picks.append(int(pick[beam_index]))
        beam_index = parent[beam_index]
    return picks[::-1]
