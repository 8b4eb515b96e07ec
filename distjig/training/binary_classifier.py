"""The training of `layers.run_binary_classifier`, for sources and for confidence."""

import numpy as np
import torch

from distjig.core.arrays import FloatArray
from distjig.models.layers import Tensor, run_binary_classifier
from distjig.models.manifest import MODELS
from distjig.training.context import TrainingContext
from distjig.training.loop import Examples, run_training_loop
from distjig.training.optimization import (
    GradientTrainer,
    Standardization,
    build_adamw_updater,
    compute_linear_decay,
    create_parameters,
    export_weights,
    sample_batch,
)

STEP_COUNT = 4000
BATCH_SIZE = 2048
LEARNING_RATE = 0.02


def fit_binary_classifier(
    context: TrainingContext, name: str, examples: Examples, hidden_width: int, l2_penalty: float
) -> dict[str, FloatArray]:
    """Return the weights that minimize the weighted cross-entropy of `examples`.

    `examples` has the columns "features", "label" and "weight". After very few steps the seam model
    makes no matches, and there are no examples. The L2 penalty alone then makes all weights 0.
    """
    (feature_names,) = MODELS[name].features.values()
    feature_count = len(feature_names)
    shapes = {
        "hidden": (feature_count, hidden_width),
        "offset": (hidden_width,),
        "out": (hidden_width,),
        "direct": (feature_count,),
        "prior": (),
    }
    if not examples:
        context.progress.report_message(
            f"{name}: the solved bags gave no examples, so it predicts 0.5 for every input. "
            "Train for more steps."
        )
        return {layer: np.zeros(shape, np.float32) for layer, shape in shapes.items()}
    rng = context.create_rng("initialization")
    parameters = create_parameters(
        context, {layer: np.asarray(rng.normal(0, 0.2, shape)) for layer, shape in shapes.items()}
    )
    standardization = Standardization(context, examples["features"])
    mean_weight = float(examples["weight"].mean())

    def get_weights() -> dict[str, Tensor]:
        weights = standardization.fold_into(parameters, "hidden", "offset")
        return standardization.fold_into(weights, "direct", "prior")

    def compute_loss(step: int) -> Tensor:
        batch = sample_batch(context, examples, BATCH_SIZE, step)
        logits = run_binary_classifier(torch, get_weights(), batch["features"])
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, batch["label"].float(), batch["weight"] / mean_weight
        )
        squares = sum(parameters[layer].square().sum() for layer in ("hidden", "out", "direct"))
        return loss + l2_penalty * squares

    updater = build_adamw_updater(parameters, LEARNING_RATE, weight_decay=0)
    trainer = GradientTrainer(updater, compute_loss, compute_linear_decay)
    run_training_loop(context, f"training {name}", context.limit_count(STEP_COUNT), trainer)
    return export_weights(get_weights())
