"""The recipe of the model "shred": contrastive learning on simulated cuts of generated pages."""

import numpy as np
import torch
from numpy.random import Generator

from distjig.core.arrays import FloatArray
from distjig.models import shred_network
from distjig.models.layers import Tensor
from distjig.synthetic.pages import render_document
from distjig.synthetic.shreds import sample_edge_pairs
from distjig.training.context import TrainingContext
from distjig.training.loop import Examples, collect_examples, run_training_loop
from distjig.training.optimization import (
    GradientTrainer,
    build_adamw_updater,
    build_one_cycle_schedule,
    create_parameters,
    export_weights,
    initialize_dense,
)

PAGE_COUNT = 400
PAGE_SIZE = (1200, 1400)  # width and height in pixels
STEP_COUNT = 12_000
BANDS_PER_STEP = 4
CUTS_PER_BAND = 16
ROWS_PER_EDGE = 96  # that have an embedding
PAGE_SCALE = 3508 / 2048  # the rows of an A4 page at 300 dpi, per row of the network's input


def train_shred_model(context: TrainingContext) -> dict[str, FloatArray]:
    """Return the weights with which each edge of a batch selects its partner (InfoNCE)."""

    def generate_page(index: int, rng: Generator) -> list[Examples]:
        return [{"page": render_document(PAGE_SIZE, context.fonts, context.photos, rng)[None]}]

    page_count = context.limit_count(PAGE_COUNT)
    pages = collect_examples(context, "shred pages", page_count, generate_page)["page"]
    parameters = create_parameters(context, _initialize_weights(context.create_rng("weights")))
    row_count = ROWS_PER_EDGE + 2 * shred_network.RECEPTIVE_RADIUS
    band_shape = (CUTS_PER_BAND, row_count, shred_network.DEPTH)
    targets = context.to_tensor(np.arange(BANDS_PER_STEP * CUTS_PER_BAND))

    def compute_loss(step: int) -> Tensor:
        rng = context.create_rng("batches", step)
        bands = [
            sample_edge_pairs(pages[index], PAGE_SCALE, band_shape, rng)
            for index in rng.integers(len(pages), size=BANDS_PER_STEP)
        ]
        edges = context.to_tensor(np.concatenate(bands, 1))
        right, left = (
            shred_network.run_forward(torch, parameters, role, ink).flatten(1)
            for role, ink in zip(shred_network.ROLES, edges, strict=True)
        )
        logits = right @ left.T
        cross_entropy = torch.nn.functional.cross_entropy
        return cross_entropy(logits, targets) + cross_entropy(logits.T, targets)

    updater = build_adamw_updater(parameters, learning_rate=0.003, weight_decay=0.02)
    schedule = build_one_cycle_schedule(0.05)
    trainer = GradientTrainer(updater, compute_loss, schedule, max_gradient_norm=5)
    run_training_loop(context, "training shred", context.limit_count(STEP_COUNT), trainer)
    return export_weights(parameters, np.float16)


def _initialize_weights(rng: Generator) -> dict[str, FloatArray]:
    channel_counts = shred_network.CHANNEL_COUNTS
    weights: dict[str, FloatArray] = {}
    for role in shred_network.ROLES:
        for layer, offsets in enumerate(shred_network.KERNEL_OFFSETS):
            shape = (len(offsets) * channel_counts[layer], channel_counts[layer + 1])
            weights |= initialize_dense(shape, 1.5**0.5, rng, layer, f"{role}/")
    return weights
