"""The test for mirrored pieces: do the mirror images of a few poorly placed pieces fit better?"""

from typing import NamedTuple

import numpy as np

from distjig.compatibility.measure import CompatibilityMeasure, DescriptorRows, concatenate_rows
from distjig.core.arrays import BoolArray, FloatArray, IntArray, PixelArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.core.geometry import list_sides, reduce_per_piece, repeat_per_side
from distjig.execution.engine import Engine
from distjig.inputs.piece_batches import extract_in_batches
from distjig.inputs.pieces import PieceSet
from distjig.outputs.tables import PipelineResult
from distjig.recognition.derived_bag import DerivedBag, mirror_sides
from distjig.search.candidates import NO_SCORE, QueryBlock, search_blocks
from distjig.search.distributed import ShardedDescriptors
from distjig.search.store import BestMatches

MIN_SETTLED_PROBABILITY = 0.9  # of a side's best match, and of a piece's placement
MIN_COMPLETE_PUZZLE_SIZE = 64  # a smaller puzzle may be a rectangular fragment by chance
MAX_SETTLED_SIDES = 2  # of a piece that is worth probing
PROBED_FRACTION = 1 / 256  # of the bag, within the next limits
PROBED_PIECES_RANGE = (16, 128)
CONTRAST_OVERSAMPLING = (
    4  # the probed pieces are those of highest contrast among this many times more
)
MAX_PIECES_PER_TASK = 2048
MIN_MARGIN = 3.0  # nats by which a mirrored side's best match exceeds all its alternatives
MIN_EVIDENCE_SIDES = 2
MIN_EVIDENCE_FRACTION = 0.08  # of the probed sides


class MirrorSuspects(NamedTuple):
    """The part of a result that mirrored pieces could explain."""

    piece_indices: IntArray
    is_open: BoolArray  # (side_count,): whether the side lacks a probable neighbor


def find_mirror_suspects(result: PipelineResult, best_matches: BestMatches) -> MirrorSuspects:
    """Return the pieces with few probable neighbors, except confident ones in complete puzzles."""
    layout = result.layout
    is_settled = (result.buddies >= 0) & (result.buddies == layout.compute_neighbor_sides())
    is_settled &= best_matches.probability > MIN_SETTLED_PROBABILITY
    piece_counts = layout.count_pieces()
    is_complete = piece_counts == layout.compute_shapes().prod(1)
    is_complete &= piece_counts >= min(MIN_COMPLETE_PUZZLE_SIZE, len(layout))
    is_confident = result.confidence > MIN_SETTLED_PROBABILITY
    is_confident &= np.append(is_complete, False)[layout.puzzle]
    has_few_neighbors = reduce_per_piece(np.add, is_settled.view(np.int8)) <= MAX_SETTLED_SIDES
    return MirrorSuspects(np.flatnonzero(has_few_neighbors & ~is_confident), ~is_settled)


def has_mirror_evidence(margins: FloatArray) -> bool:
    """Return whether enough of the `margins` from `compute_mirror_margins` are clear."""
    min_count = max(MIN_EVIDENCE_SIDES, MIN_EVIDENCE_FRACTION * len(margins))
    return bool(np.count_nonzero(margins > MIN_MARGIN) >= min_count)


def compute_mirror_margins(
    engine: Engine,
    pieces: PieceSet,
    descriptors: ShardedDescriptors,
    suspects: MirrorSuspects,
    seed: int,
) -> FloatArray:
    """Return a margin in nats for each open side of a sample of `suspects`.

    It is the best score of the side's mirror image with an open side of another piece, minus the
    greatest of: its second best score, the side's own best score, and 0.
    """
    sample_size = int(np.clip(PROBED_FRACTION * pieces.count, *PROBED_PIECES_RANGE))
    shuffled = np.random.default_rng(seed).permutation(suspects.piece_indices)
    pool = np.sort(shuffled[: CONTRAST_OVERSAMPLING * sample_size])
    shared_descriptors = engine.broadcast_value(descriptors)
    ((sample, query_rows),) = engine.map_tasks(
        _describe_sample, [(shared_descriptors, pieces, pool, sample_size)]
    )
    queries = engine.broadcast_value(_Queries(sample, query_rows))

    is_open = suspects.is_open.reshape(-1, 4)
    open_pieces = np.flatnonzero(reduce_per_piece(np.logical_or, suspects.is_open))
    task_size = min(MAX_PIECES_PER_TASK, get_batch_size(16 * descriptors.measure.descriptor_size))
    jobs = (
        (shared_descriptors, queries, batch, is_open[batch].ravel())
        for batch in split_batches(open_pieces, task_size)
    )
    scores = np.sort(np.hstack(list(engine.map_tasks(_search_open_sides, jobs))))
    own_scores, mirrored_scores = np.split(scores, 2)
    mirrored_scores = mirrored_scores[mirror_sides(np.arange(len(mirrored_scores)))]
    competing_score = np.maximum(own_scores[:, -1], mirrored_scores[:, -2]).clip(0)
    margins: FloatArray = mirrored_scores[:, -1] - competing_score
    return margins[is_open[sample].ravel()]


class _Queries(NamedTuple):
    piece_indices: IntArray
    rows: DescriptorRows  # of the pieces' sides, and then of their mirror images' sides


def _compute_edge_contrast(pixels: PixelArray) -> FloatArray:
    """Return the sum over each piece's sides of the log standard deviation along the side."""
    edges = (pixels[:, 0], pixels[:, -1], pixels[:, :, 0], pixels[:, :, -1])
    contrast: FloatArray = np.log1p([edge[..., 1].std(1) for edge in edges]).sum(0)
    return contrast


def _describe_sample(
    descriptors: ShardedDescriptors, pieces: PieceSet, pool: IntArray, sample_size: int
) -> tuple[IntArray, DescriptorRows]:
    """Return the pieces of `pool` with the highest contrast, and their rows for `_Queries`."""
    contrast = extract_in_batches(pieces, pool, _compute_edge_contrast)
    sample = np.sort(pool[np.argsort(-contrast, kind="stable")[:sample_size]])
    mirror_images = DerivedBag(sample, np.ones(len(sample), bool)).derive_pieces(pieces)
    mirrored_rows = describe_pixels(descriptors.measure, mirror_images, np.arange(len(sample)))
    _, own_descriptors, own_bias = descriptors.table.fetch_rows(list_sides(sample))
    return sample, concatenate_rows([(own_descriptors, own_bias), mirrored_rows])


def describe_pixels(
    measure: CompatibilityMeasure, pieces: PieceSet, piece_indices: IntArray
) -> DescriptorRows:
    """Compute descriptors from the pixels, bypassing any that `measure` caches by piece index."""
    return measure.compute_in_batches(measure.compute_descriptors, pieces, piece_indices)


def _search_open_sides(
    descriptors: ShardedDescriptors, queries: _Queries, piece_indices: IntArray, is_open: BoolArray
) -> FloatArray:
    """Return each query's two best scores among the open sides of `piece_indices`; shape (n, 2)."""
    measure, rotation_step, sharded_table = descriptors
    _, database_descriptors, database_bias = sharded_table.fetch_rows(list_sides(piece_indices))
    rows = concatenate_rows([queries.rows, (database_descriptors, database_bias)])
    table = measure.make_descriptor_table(*rows, rotation_step)
    row_pieces = np.concatenate([queries.piece_indices, queries.piece_indices, piece_indices])
    query_count = 8 * len(queries.piece_indices)
    database = query_count + np.flatnonzero(is_open).astype(np.int32)
    blocks = [
        QueryBlock(
            np.arange(direction, query_count, rotation_step, dtype=np.int32),
            database[(database + 2) % rotation_step == direction],
        )
        for direction in range(rotation_step)
    ]
    candidates = search_blocks(measure, table, blocks, repeat_per_side(row_pieces.astype(np.int32)))
    scores = np.full((query_count, 2), NO_SCORE, np.float32)
    scores[candidates.side] = candidates.score[:, :2]
    return scores
