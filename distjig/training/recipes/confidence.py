"""The recipe of the model "confidence": whether each side of the solver's results is correct."""

from functools import partial

import numpy as np
from numpy.random import Generator

from distjig.assembly.partition import Partition
from distjig.assembly.partitioning import pack_into_partitions
from distjig.core.arrays import FloatArray
from distjig.core.geometry import take_piece_sides
from distjig.core.layout import Layout
from distjig.pipeline.records import Assembly
from distjig.pipeline.stage import SolveContext
from distjig.postprocess.confidence_features import SeamStats, compute_side_features
from distjig.training.binary_classifier import fit_binary_classifier
from distjig.training.context import TrainingContext
from distjig.training.loop import Examples, collect_examples
from distjig.training.solved_bags import (
    BAG_COUNT,
    extract_examples,
    generate_training_bag,
    list_stage_names,
)

HIDDEN_WIDTH = 16
SIDES_PER_PARTITION = 1500  # the expected number of sampled sides, if all are correct
ERROR_OVERSAMPLING = 5
# The solver seldom wraps a puzzle around its frame, but hints and pins can force it to.
WRAPPED_PROBABILITY = 0.25


def train_confidence_model(context: TrainingContext) -> dict[str, FloatArray]:
    """Return the weights of the model "confidence"."""
    stage_names = list_stage_names()
    last_stage = stage_names[stage_names.index("confidence") - 1]

    def generate_examples(index: int, rng: Generator) -> list[Examples]:
        bag = generate_training_bag(context, index, rng)
        return extract_examples(bag, last_stage, partial(label_sides, rng=rng))

    bag_count = context.limit_count(BAG_COUNT)
    examples = collect_examples(context, "confidence examples", bag_count, generate_examples)
    return fit_binary_classifier(context, "confidence", examples, HIDDEN_WIDTH, l2_penalty=2e-6)


def label_sides(context: SolveContext, truth: Layout, rng: Generator) -> list[Examples]:
    """Return the features and the correctness of a sample of the placed pieces' sides."""
    layout = context.get_result(Assembly).layout
    unplaced_fraction = float((layout.puzzle < 0).mean())
    true_neighbor_side = truth.compute_neighbor_sides()
    examples = []
    for piece_indices in pack_into_partitions(layout.puzzle):
        partition = Partition(context.executor.store, piece_indices)
        expected = take_piece_sides(true_neighbor_side, piece_indices)
        layouts = [layout.take_pieces(piece_indices)]
        if rng.random() < WRAPPED_PROBABILITY:
            layouts.append(_wrap_columns(layouts[0]))
        for candidate in layouts:
            seams = SeamStats.from_layout(partition, candidate)
            features = compute_side_features(partition, candidate, seams, unplaced_fraction)
            is_correct = (expected < 0) | (
                partition.to_global_sides(seams.neighbor_side) == expected
            )
            examples.append(_sample_sides(features, is_correct, rng))
    return examples


def _wrap_columns(layout: Layout) -> Layout:
    """Return `layout` with each puzzle shifted cyclically by half of its width."""
    col_count = layout.compute_shapes()[layout.puzzle, 1]
    col = (layout.col + col_count // 2) % col_count
    return Layout(layout.puzzle, layout.row, col, layout.quarter_turns)


def _sample_sides(features: FloatArray, is_correct: FloatArray, rng: Generator) -> Examples:
    """Return a sample that favors errors, with importance weights that remove that bias.

    The total weight of a large partition grows as the square root of its size.
    """
    fraction = SIDES_PER_PARTITION / len(features)
    probability = np.minimum(np.where(is_correct, 1, ERROR_OVERSAMPLING) * fraction, 1)
    is_sampled = rng.random(len(features)) < probability
    weight = min(1, fraction) ** 0.5 / probability
    return {
        "features": features[is_sampled],
        "label": is_correct[is_sampled],
        "weight": weight[is_sampled],
    }
