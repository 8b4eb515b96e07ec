"""The recipes of "source" and "large_source": imitation of an oracle that clusters components."""

from functools import partial

import numpy as np
from numpy.random import Generator

from distjig.clustering.source_features import SIZE_FEATURE_COUNT
from distjig.clustering.sources import LARGE_CLUSTER_SIZE
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.grouping import argmin_by_label
from distjig.core.layout import Layout
from distjig.models.feature_names import SOURCE_FEATURES
from distjig.models.layers import run_binary_classifier
from distjig.pipeline.frame_stages import build_component_graph
from distjig.pipeline.stage import SolveContext
from distjig.synthetic.bags import generate_high_resolution_bag
from distjig.training.binary_classifier import fit_binary_classifier
from distjig.training.context import TrainingContext
from distjig.training.loop import Examples, collect_examples
from distjig.training.solved_bags import BAG_COUNT, extract_examples, generate_training_bag

HIDDEN_WIDTH = 16
BAGS_PER_HIGH_RESOLUTION_BAG = 40
MIN_HIGH_RESOLUTION_SIZE = 2000  # pixels on the longer side of a photograph
# Large clusters are rare, so their model also learns from smaller ones.
MIN_LARGE_EXAMPLE_SIZE = LARGE_CLUSTER_SIZE / 5
# The weight of a large source's example: mistaking it for a part of another corrupts both images.
LARGE_SOURCE_WEIGHT = 2

_LOG_SIZE = SOURCE_FEATURES.index("log_size")


def train_source_model(context: TrainingContext) -> dict[str, FloatArray]:
    """Return the weights of the model "source"."""
    examples = _collect_cluster_examples(context)
    return fit_binary_classifier(context, "source", examples, HIDDEN_WIDTH, l2_penalty=1e-4)


def train_large_source_model(context: TrainingContext) -> dict[str, FloatArray]:
    """Return the weights of the linear model "large_source"."""
    examples = _collect_cluster_examples(context)
    fit_weights = partial(
        fit_binary_classifier, context, "large_source", hidden_width=0, l2_penalty=3e-4
    )
    if not examples:
        return fit_weights(examples)
    log_size = examples["features"][:, _LOG_SIZE]
    examples["features"] = examples["features"][:, SIZE_FEATURE_COUNT:]
    examples["weight"] = examples["weight"] * np.where(examples["label"], LARGE_SOURCE_WEIGHT, 1)
    # A short run may have no large cluster, and then learns from its largest one.
    is_large = log_size >= min(np.log(MIN_LARGE_EXAMPLE_SIZE), log_size.max())
    weights = fit_weights({column: values[is_large] for column, values in examples.items()})
    # Enlarged photographs resemble each other too much to calibrate the decision threshold.
    is_native = examples["is_high_resolution"] & (log_size > np.log(LARGE_CLUSTER_SIZE))
    if is_native.any():
        native_examples = {column: values[is_native] for column, values in examples.items()}
        weights["prior"] += _fit_intercept_shift(weights, native_examples)
    return weights


def _fit_intercept_shift(weights: dict[str, FloatArray], examples: Examples) -> float:
    """Return the shift of the logits, within ±4, with the least cross-entropy on `examples`."""
    shifts = np.linspace(-4, 4, 81)
    logits = run_binary_classifier(np, weights, examples["features"]) + shifts[:, None]
    losses = (np.logaddexp(0, logits) - examples["label"] * logits) @ examples["weight"]
    return float(shifts[losses.argmin()])


def _collect_cluster_examples(context: TrainingContext) -> Examples:
    bag_count = context.limit_count(BAG_COUNT)
    large_photos = [
        photo for photo in context.photos if max(photo.size) >= MIN_HIGH_RESOLUTION_SIZE
    ]
    extra_count = bag_count // BAGS_PER_HIGH_RESOLUTION_BAG if len(large_photos) >= 2 else 0

    def generate_examples(index: int, rng: Generator) -> list[Examples]:
        is_high_resolution = index >= bag_count
        if is_high_resolution:
            bag = generate_high_resolution_bag(large_photos, rng)
        else:
            bag = generate_training_bag(context, index, rng)
        return [
            {**examples, "is_high_resolution": np.full(len(examples["label"]), is_high_resolution)}
            for examples in extract_examples(bag, "final_merge", label_clusters)
        ]

    return collect_examples(context, "source examples", bag_count + extra_count, generate_examples)


def label_clusters(context: SolveContext, truth: Layout) -> list[Examples]:
    """Cluster the final components with an oracle, and return its decisions with their features.

    A component is a source if it is the largest of those that mostly come from the same image.
    """
    graph = build_component_graph(context)
    pairs, piece_counts = np.unique(
        np.column_stack([graph.label, truth.puzzle]), axis=0, return_counts=True
    )
    majority_image = pairs[argmin_by_label(pairs[:, 0], -piece_counts), 1]
    is_source = np.zeros(len(majority_image), bool)
    is_source[np.unique(majority_image, return_index=True)[1]] = True  # the largest comes first
    decisions: list[Examples] = []

    def classify_by_truth(components: IntArray, features: FloatArray) -> FloatArray:
        is_example = components > 0  # the largest component is a source without a decision
        decisions.append(
            {
                "features": features[is_example],
                "label": is_source[components[is_example]],
                "weight": np.exp(0.5 * features[is_example, _LOG_SIZE]),
            }
        )
        return np.where(is_source[components], 1.0, -1.0)

    graph.cluster_sources(classify_by_truth)
    return decisions
