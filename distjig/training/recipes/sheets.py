"""The recipes of the models "sheet_lines" and "sheet_grids", on generated sheets."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from numpy.random import Generator

from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.inputs.sheets import grid_ranking, line_features
from distjig.inputs.sheets.grid_detection import GridDetector, build_axis_cuts
from distjig.models.feature_names import SHEET_LINE_FEATURES
from distjig.models.grid_networks import LAYER_WIDTHS
from distjig.models.layers import Tensor, Weights, run_mlp
from distjig.synthetic.sheets import UNCUT, AxisTruth, GeneratedSheet, generate_sheet
from distjig.training.context import TrainingContext
from distjig.training.loop import Examples, collect_examples, run_training_loop
from distjig.training.optimization import (
    GradientTrainer,
    Standardization,
    build_adamw_updater,
    build_one_cycle_schedule,
    create_parameters,
    export_weights,
    initialize_mlp,
    sample_batch,
)

SHEET_COUNT = 12_000  # for each model
STEP_COUNTS = {"lines": 30_000, "grids": 5000}
BATCH_SIZES = {"lines": 512, "grids": 32}  # edges, and sheets
EDGES_PER_STRATUM = 5  # of one axis, so that small grids count as much as large ones
BACKGROUND_LOSS_WEIGHT = 0.2

# The classes of an edge between two lines, followed by the strata of interior edges.
INTERIOR, SEAM, START, STOP, NEAR_CUT, SHARP, BACKGROUND, ORDINARY = range(8)
_SHARPNESS = SHEET_LINE_FEATURES.index("far_peak+0")


def train_line_model(context: TrainingContext) -> dict[str, FloatArray]:
    """Return the weights of the model "sheet_lines"."""
    generate = partial(_generate_line_examples, context)
    sheet_count = context.limit_count(SHEET_COUNT)
    examples = collect_examples(context, "sheet_lines examples", sheet_count, generate)
    # The class priors are added to the outputs, which therefore learn log-likelihood ratios.
    class_weights = np.bincount(examples["label"], examples["weight"], STOP + 1) + 1
    log_priors = context.to_tensor(np.log(class_weights / class_weights[INTERIOR]))
    functional = torch.nn.functional

    def compute_loss(outputs: Tensor, batch: Weights) -> Tensor:
        logits = functional.pad(outputs[:, :3], (1, 0)) + log_priors
        class_losses = functional.cross_entropy(logits, batch["label"], reduction="none")
        background_loss = functional.binary_cross_entropy_with_logits(
            outputs[:, 3], batch["is_background"].float(), reduction="sum"
        )
        return class_losses @ batch["weight"] + BACKGROUND_LOSS_WEIGHT * background_loss

    return _fit_mlp(context, "lines", examples, compute_loss)


def train_grid_model(context: TrainingContext) -> dict[str, FloatArray]:
    """Return the weights of the model "sheet_grids"."""
    generate = partial(_generate_grid_examples, context)
    sheet_count = context.limit_count(SHEET_COUNT)
    examples = collect_examples(context, "sheet_grids examples", sheet_count, generate)

    def compute_loss(outputs: Tensor, batch: Weights) -> Tensor:
        """Return the negative log-probability of the correct grids among the candidates."""
        logits = outputs[..., 0].sum(1)
        log_total = logits.where(batch["is_candidate"], -1e9).logsumexp((1, 2))
        log_correct = logits.where(batch["is_correct"], -1e9).logsumexp((1, 2))
        return (log_total - log_correct).sum()

    return _fit_mlp(context, "grids", examples, compute_loss)


def _fit_mlp(
    context: TrainingContext,
    name: str,
    examples: Examples,
    compute_batch_loss: Callable[[Tensor, Weights], Tensor],
) -> dict[str, FloatArray]:
    """Return the network `name` that minimizes `compute_batch_loss(outputs, batch)`."""
    widths = LAYER_WIDTHS[name]
    rng = context.create_rng("initialization")
    initial_weights = initialize_mlp([examples["features"].shape[-1], *widths], 3**-0.5, rng)
    parameters = create_parameters(context, initial_weights)
    standardization = Standardization(context, examples["features"])

    def compute_loss(step: int) -> Tensor:
        batch = sample_batch(context, examples, BATCH_SIZES[name], step)
        weights = standardization.fold_into(parameters, "weight0", "bias0")
        return compute_batch_loss(run_mlp(torch, weights, batch["features"], len(widths)), batch)

    updater = build_adamw_updater(parameters, learning_rate=0.004, weight_decay=0.1)
    schedule = build_one_cycle_schedule(0.3)
    trainer = GradientTrainer(updater, compute_loss, schedule, max_gradient_norm=100)
    step_count = context.limit_count(STEP_COUNTS[name])
    run_training_loop(context, f"training sheet_{name}", step_count, trainer)
    return export_weights(standardization.fold_into(parameters, "weight0", "bias0"))


def _generate_training_sheet(
    context: TrainingContext, index: int, rng: Generator
) -> GeneratedSheet:
    """Return the sheet number `index`. Of every eight, one is uncut and one has strips.

    The uncut grid is always a candidate, so even the first sheet alone gives an example.
    """
    return generate_sheet(context.photos, rng, {0: UNCUT, 1: "strips"}.get(index % 8))


def _generate_line_examples(
    context: TrainingContext, index: int, rng: Generator
) -> Iterator[Examples]:
    """Yield a stratified sample of one sheet's edges, with importance weights."""
    sheet = _generate_training_sheet(context, index, rng)
    for axis, truth in enumerate(sheet.axes):
        statistics = line_features.compute_line_features(sheet.pixels, axis)
        features = line_features.stack_feature_windows(*statistics)[1:-1]
        label, is_background = _label_edges(truth, sheet.pixels.shape[axis])
        is_interior = label == INTERIOR
        # Sharp edges that are not seams are rare, and are the hard negatives.
        sharpness = features[:, _SHARPNESS]
        is_sharp = sharpness >= np.quantile(sharpness[is_interior], 0.97)
        is_near_cut = np.convolve(~is_interior, np.ones(5), "same") > 0
        stratum = np.select(
            [~is_interior, is_near_cut, is_sharp, is_background],
            [label, NEAR_CUT, SHARP, BACKGROUND],
            ORDINARY,
        )
        for value in np.unique(stratum):
            members = np.flatnonzero(stratum == value)
            edges = rng.permutation(members)[:EDGES_PER_STRATUM]
            weight = len(members) / len(edges) if is_interior[edges[0]] else 1
            yield {
                "features": features[edges].astype(np.float16),
                "label": label[edges],
                "is_background": is_background[edges],
                "weight": np.full(len(edges), weight, np.float32),
            }


def _label_edges(truth: AxisTruth, length: int) -> tuple[IntArray, BoolArray]:
    """Return the class of each of the `length` - 1 edges, and whether background follows it."""
    starts = np.rint(truth.starts).astype(int)
    stops = np.rint(truth.stops).astype(int)
    label = np.full(length + 1, INTERIOR)
    is_background = np.ones(length + 1, bool)
    for start, stop in zip(starts, stops, strict=True):
        is_background[start:stop] = False
    label[starts] = START
    label[stops] = STOP
    is_touching = starts[1:] == stops[:-1]
    label[starts[1:][is_touching]] = np.where(truth.is_discontinuous[is_touching], SEAM, INTERIOR)
    if truth.has_unshuffled_part[0]:
        label[starts[0]] = SEAM
        is_background[: starts[0]] = False
    if truth.has_unshuffled_part[1]:
        label[stops[-1]] = SEAM
        is_background[stops[-1] :] = False
    return label[1:-1], is_background[1:-1]


def _generate_grid_examples(context: TrainingContext, index: int, rng: Generator) -> list[Examples]:
    """Return one sheet's candidate grids, padded to a fixed number, unless none is correct."""
    sheet = _generate_training_sheet(context, index, rng)
    detector = GridDetector(sheet.pixels)
    hypotheses = detector.select_hypotheses()
    axis_matches = []
    for axis_hypotheses, truth in zip(hypotheses, sheet.axes, strict=True):
        cuts = [
            build_axis_cuts(axis_hypotheses, row) for row in range(len(axis_hypotheses.tile_count))
        ]
        axis_matches.append([truth.matches_cuts(c.starts, c.stops, sheet.tolerance) for c in cuts])
    is_correct = np.outer(axis_matches[0], axis_matches[1])
    if not is_correct.any():
        return []
    features = grid_ranking.compute_pair_features(hypotheses, detector.line_logits)
    padding = [(0, grid_ranking.SHORTLIST_SIZE - count) for count in is_correct.shape]
    return [
        {
            "features": np.pad(features.astype(np.float16), [(0, 0), *padding, (0, 0)])[None],
            "is_candidate": np.pad(np.ones_like(is_correct), padding)[None],
            "is_correct": np.pad(is_correct, padding)[None],
        }
    ]
