"""Estimation of which pieces are mirrored, from an assembly of the bag with its mirror images.

In that doubled bag, each source image forms twice, once as its own mirror image. A piece fits its
twin better than its true neighbor, so every search excludes the twins.
"""

from typing import NamedTuple

import numpy as np

from distjig.assembly.merging import (
    get_initial_candidates,
    make_refreshed_candidates,
    merge_components,
)
from distjig.assembly.partition import Partition
from distjig.assembly.partitioning import partition_pieces
from distjig.assembly.pruning import prune_unreliable_matches
from distjig.assembly.state import AssemblyState, build_components, make_unmatched_sides
from distjig.config.parameters import MERGING
from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.batching import TASK_BYTES, get_batch_size, split_batches
from distjig.core.geometry import get_piece, list_sides
from distjig.core.layout import Layout
from distjig.core.progress import Progress
from distjig.execution.engine import Engine
from distjig.execution.shard import Rows
from distjig.inputs.pieces import PieceSet
from distjig.pins.constraints import Pins
from distjig.recognition.derived_bag import DerivedBag, mirror_puzzles
from distjig.recognition.graphs import synchronize_signs
from distjig.recognition.mirror_probe import describe_pixels
from distjig.search.distributed import QuerySet, ShardedDescriptors, find_candidates
from distjig.search.store import BestMatches, CompatibilityStore

PIECES_PER_TASK = 512
# Edge weights, in units of the probability of a best match.
SEAM_WEIGHT = 1.0  # for a seam of the assembly
RELIABLE_SEAM_WEIGHT = 3.0  # in addition, for one that survives pruning
UNMIRRORED_PRIOR_WEIGHT = 0.01
PIN_WEIGHT = 1e9


class Handedness(NamedTuple):
    """The estimate, and the search of the doubled bag that it is based on."""

    is_mirrored: BoolArray  # (piece_count,)
    best_matches: BestMatches  # in which piece `2 * p + 1` is the mirror image of piece `2 * p`


def estimate_handedness(
    engine: Engine,
    pieces: PieceSet,
    descriptors: ShardedDescriptors,
    pins: Pins | None,
    seed: int,
    progress: Progress,
) -> Handedness:
    """Return which pieces to mirror so that each source image has one handedness.

    The pinned pieces are not mirrored. `progress` advances three times per piece.
    """
    measure, rotation_step, _ = descriptors
    piece_indices = np.arange(pieces.count)
    mirror_images = DerivedBag(piece_indices, np.ones(pieces.count, bool)).derive_pieces(pieces)
    task_size = min(PIECES_PER_TASK, get_batch_size(3 * int(np.prod(pieces.size)), TASK_BYTES))
    shared_inputs = engine.broadcast_value(descriptors), engine.broadcast_value(mirror_images)
    jobs = ((*shared_inputs, batch) for batch in split_batches(piece_indices, task_size))
    table = engine.map_to_table(_describe_twins, jobs, progress.advance_steps)

    doubled_count = 2 * pieces.count
    sides = np.arange(4 * doubled_count, dtype=np.int32)
    queries = QuerySet(sides, get_piece(sides) // 2)
    candidates, best_matches = find_candidates(
        engine, descriptors._replace(table=table), doubled_count, seed, progress, queries
    )
    store = CompatibilityStore(measure, doubled_count, rotation_step, seed, table, candidates)
    shared_store = engine.broadcast_value(store)
    twin_label = np.arange(doubled_count, dtype=np.int32) & ~1
    partitions = partition_pieces(best_matches, twin_label, make_unmatched_sides(doubled_count))
    seams = list(engine.map_tasks(_list_seams, ((shared_store, batch) for batch in partitions)))
    engine.drop_table(table)
    engine.drop_table(candidates)

    # The twins' matches repeat those of the unmirrored pieces.
    matched = sides[(get_piece(sides) % 2 == 0) & (best_matches.partner >= 0)]
    seams.append((matched, best_matches.partner[matched], best_matches.probability[matched]))
    first_sides, second_sides, weight = map(np.concatenate, zip(*seams, strict=True))
    first = get_piece(first_sides)
    second = get_piece(second_sides)
    prior_weight = np.full(pieces.count, UNMIRRORED_PRIOR_WEIGHT)
    if pins:
        prior_weight = np.where(pins.layout.puzzle >= 0, PIN_WEIGHT, 0)
    is_mirrored = synchronize_signs(
        pieces.count + 1,
        np.append(first // 2, piece_indices),
        np.append(second // 2, np.full(pieces.count, pieces.count)),
        np.append(np.where(first % 2 == second % 2, weight, -weight), prior_weight),
    )
    return Handedness(is_mirrored[:-1], best_matches)


def _describe_twins(
    descriptors: ShardedDescriptors, mirror_images: PieceSet, piece_indices: IntArray
) -> tuple[Rows, int]:
    """Return the doubled bag's descriptor rows for `piece_indices`, and the number of pieces."""
    _, *own_rows = descriptors.table.fetch_rows(list_sides(piece_indices))
    mirrored_rows = describe_pixels(descriptors.measure, mirror_images, piece_indices)
    sides = list_sides(np.append(2 * piece_indices, 2 * piece_indices + 1)).astype(np.int32)
    order = np.argsort(sides)
    columns = (np.concatenate(pair)[order] for pair in zip(own_rows, mirrored_rows, strict=True))
    return (sides[order], *columns), len(piece_indices)


def _list_seams(
    store: CompatibilityStore, piece_indices: IntArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Assemble a partition that consists of twins. Return the two sides and weight of each seam."""
    partition = Partition(store, piece_indices)
    state = build_components(make_unmatched_sides(len(partition)))
    state = merge_components(state, get_initial_candidates(partition), MERGING.first_margin, False)
    for margin in (MERGING.first_margin, MERGING.second_margin):
        state = prune_unreliable_matches(partition, _merge_unmatched(partition, state, margin))
    state = _merge_unmatched(partition, state, MERGING.final_margin)
    neighbor_side = state.neighbor_side.copy()
    is_reliable = prune_unreliable_matches(partition, state).neighbor_side >= 0
    sides = np.flatnonzero(neighbor_side > np.arange(len(neighbor_side)))
    weight = np.float32(SEAM_WEIGHT) + np.float32(RELIABLE_SEAM_WEIGHT) * is_reliable[sides]
    return partition.to_global_sides(sides), partition.to_global_sides(neighbor_side[sides]), weight


def _merge_unmatched(partition: Partition, state: AssemblyState, margin: float) -> AssemblyState:
    """Merge along a new search, in which a component and its mirror image are not paired."""
    twin_component = state.component.reshape(-1, 2).min(1).repeat(2)
    unmatched = np.flatnonzero(state.neighbor_side < 0)
    candidates = partition.search_candidates(unmatched, twin_component)
    return merge_components(state, make_refreshed_candidates(partition, candidates), margin)


def build_doubled_layout(layout: Layout, is_mirrored: BoolArray) -> Layout:
    """Return the doubled bag's layout: each puzzle of `layout`, and its mirror image.

    `layout` places the mirror images of the pieces in `is_mirrored`.
    """
    puzzle_count = len(layout.count_pieces())
    mirror_image = mirror_puzzles(layout, np.ones(puzzle_count, bool))
    piece_indices = np.arange(len(layout))
    doubled = layout.take_pieces(piece_indices.repeat(2))
    twins = 2 * piece_indices + ~is_mirrored
    doubled.put_pieces(twins, mirror_image)
    doubled.puzzle[twins[layout.puzzle >= 0]] += puzzle_count
    return doubled
