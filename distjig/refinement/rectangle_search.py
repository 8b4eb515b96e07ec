"""The task that runs the genetic algorithm on a small bag: its trigger, shapes and acceptance."""

import numpy as np

from distjig.assembly.partition import Partition
from distjig.compatibility.descriptors import score_all_pairs
from distjig.config.parameters import CONFIDENCE, GENETIC
from distjig.core.arrays import IntArray
from distjig.core.geometry import reduce_per_piece
from distjig.core.layout import Layout
from distjig.refinement.annealing import anneal_grid
from distjig.refinement.genetic import (
    Shape,
    build_crossover_scores,
    compute_hole_cost,
    run_genetic_algorithm,
)
from distjig.refinement.grid import FrameSet
from distjig.refinement.objective import build_objective_table, compute_side_objectives

# A larger bag would get too few generations to improve.
MAX_SEARCH_PIECES = 1000
# The shape of an existing puzzle is tried if its cells exceed this fraction of the piece count.
MIN_SHAPE_COVERAGE = 0.9
# If a seam may join two image borders, its two sides' mean background score is subtracted.
MULTIPLE_IMAGE_BACKGROUND_WEIGHT = 0.5


def search_best_rectangle(
    partition: Partition,
    layout: Layout,
    shapes: list[Shape],
    is_single_image: bool,
    min_gain: float,
) -> Layout:
    """Return the best single rectangle if it gains over `min_gain` nats, and otherwise `layout`.

    If `shapes` is empty, the shapes follow from the piece count and from `layout`.
    """
    neighbor_side = layout.compute_neighbor_sides()
    shapes = shapes or _list_shapes(partition, layout)
    if not shapes or not _should_search(partition, layout, neighbor_side):
        return layout
    store = partition.store
    crossover_scores = build_crossover_scores(
        score_all_pairs(partition.descriptor_table), store.rotation_step
    )
    max_offspring = GENETIC.work_budget // len(layout) ** 2
    best = run_genetic_algorithm(crossover_scores, shapes, neighbor_side, max_offspring, store.seed)
    rectangle = _anneal_layout(partition, best.layout)
    is_single_image |= bool(np.count_nonzero(layout.count_pieces()) == 1 and _is_complete(layout))
    old_objective = _score_layout(partition, layout, is_single_image)
    new_objective = _score_layout(partition, rectangle, is_single_image)
    return rectangle if new_objective > old_objective + min_gain else layout


def _should_search(partition: Partition, layout: Layout, neighbor_side: IntArray) -> bool:
    """Return whether `layout` has several puzzles, many ambiguous pieces, or is small with gaps."""
    # A split may be due to true seams without any continuity, as in a QR code.
    if np.count_nonzero(layout.count_pieces()) > 1:
        return True
    if len(layout) <= GENETIC.small_bag_size and not _is_complete(layout):
        return True
    margins = np.where(neighbor_side >= 0, partition.compute_margins(neighbor_side), np.inf)
    is_ambiguous = reduce_per_piece(np.minimum, margins) < CONFIDENCE.min_margin
    is_ambiguous |= layout.puzzle < 0
    max_ambiguous_fraction = (len(layout) / MAX_SEARCH_PIECES) ** GENETIC.ambiguity_exponent
    return bool(is_ambiguous.mean() > max_ambiguous_fraction)


def _anneal_layout(partition: Partition, layout: Layout) -> Layout:
    frames = FrameSet.from_shape(0, layout.compute_shapes()[0], len(layout))
    grid = frames.build_grid(layout)
    anneal_grid(grid, partition.descriptor_table, partition.candidates, partition.store.seed)
    return frames.to_layout(grid)


def _score_layout(partition: Partition, layout: Layout, is_single_image: bool) -> float:
    """Return the summed objective minus the costs of holes and unplaced pieces, in nats."""
    background_weight = 0.0 if is_single_image else MULTIPLE_IMAGE_BACKGROUND_WEIGHT
    descriptors = build_objective_table(partition, background_weight)
    objective = compute_side_objectives(descriptors, layout.compute_neighbor_sides()).sum() / 2
    unplaced_cost = GENETIC.unplaced_penalty * np.count_nonzero(layout.puzzle < 0)
    cell_counts = layout.compute_shapes().prod(1)
    hole_cost = sum(map(compute_hole_cost, cell_counts, layout.count_pieces(), strict=True))
    return float(objective - unplaced_cost - hole_cost)


def _is_complete(layout: Layout) -> bool:
    """Return whether `layout` has neither unplaced pieces nor holes."""
    has_holes = layout.count_pieces() < layout.compute_shapes().prod(1)
    return not ((layout.puzzle < 0).any() or has_holes.any())


def _list_shapes(partition: Partition, layout: Layout) -> list[Shape]:
    """Return the plausible factorizations of the piece count, and the main puzzle's shape."""
    piece_count = len(layout)
    piece_width, piece_height = partition.measure.side_lengths
    shapes = []
    for row_count in range(1, piece_count + 1):
        col_count, remainder = divmod(piece_count, row_count)
        aspect_ratio = row_count * piece_height / (col_count * piece_width)
        is_plausible = 1 / GENETIC.max_aspect_ratio <= aspect_ratio <= GENETIC.max_aspect_ratio
        if is_plausible and not remainder:
            shapes.append((row_count, col_count))
    for row_count, col_count in layout.compute_shapes().tolist():
        if row_count * col_count > MIN_SHAPE_COVERAGE * piece_count:
            shapes.append((row_count, col_count))
    if partition.store.rotation_step == 1:
        shapes = [(min(shape), max(shape)) for shape in shapes]
    return sorted(set(shapes))
