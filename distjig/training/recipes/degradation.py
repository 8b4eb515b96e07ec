"""The recipe of the model "degradation": bags with the degradations of the seam model's batches."""

from functools import partial

import numpy as np
import torch
from numpy.random import Generator

from distjig.compatibility.degradation_classifier import MAX_PIECE_COUNT
from distjig.compatibility.measure import LearnedMeasure
from distjig.core.arrays import FloatArray, PixelArray
from distjig.execution.engine import Engine
from distjig.execution.threads import start_thread_engine
from distjig.inputs.decoding import ImageFile, read_jpeg_quantization
from distjig.inputs.pieces import PieceSet
from distjig.models import degradation_network
from distjig.models.layers import Tensor
from distjig.models.seam_model import CLEAN, DEGRADATIONS, read_model
from distjig.selection.probes import ProbeSample
from distjig.synthetic.degradations import get_jpeg_quality
from distjig.synthetic.effects import encode_jpeg
from distjig.synthetic.scenes import SceneSampler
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
from distjig.training.seam_batches import (
    BatchCondition,
    generate_batch,
    sample_clean_condition,
    sample_degraded_condition,
)

BAG_COUNT = 16_000
STEP_COUNT = 9600
BATCH_SIZE = 64  # bags
CLEAN_PROBABILITY = 0.25
STORED_SIDES_PER_BAG = 96
SIDES_PER_STEP = 64


def train_degradation_model(context: TrainingContext) -> dict[str, FloatArray]:
    """Return the weights that minimize the KL divergence from each bag's true mixture."""
    scenes = SceneSampler(context.photos, context.fonts)
    with start_thread_engine(1) as engine:
        generate = partial(_generate_example, scenes, engine)
        bag_count = context.limit_count(BAG_COUNT)
        examples = collect_examples(context, "degradation examples", bag_count, generate)
    width = degradation_network.HIDDEN_WIDTH
    rng = context.create_rng("initialization")
    initial_weights = {
        **initialize_mlp([examples["bag"].shape[-1], width], 0.7, rng, "bag/"),
        **initialize_mlp([examples["sides"].shape[-1], width, width], 0.7, rng, "side/"),
        **initialize_mlp([2 * width, width, len(DEGRADATIONS)], 0.7, rng, "head/"),
    }
    del initial_weights["side/bias0"]  # the bag's embedding is that layer's bias
    parameters = create_parameters(context, initial_weights)
    bag_standardization = Standardization(context, examples["bag"])
    side_standardization = Standardization(context, examples["sides"])

    def get_weights() -> dict[str, Tensor]:
        weights = bag_standardization.fold_into(parameters, "bag/weight0", "bag/bias0")
        return side_standardization.fold_into(weights, "side/weight0", "bag/bias0")

    def compute_loss(step: int) -> Tensor:
        batch = sample_batch(context, examples, BATCH_SIZE, step)
        sides = context.create_rng("sides", step).permutation(STORED_SIDES_PER_BAG)[:SIDES_PER_STEP]
        side_features = batch["sides"][:, context.to_tensor(sides)]
        logits = degradation_network.run_forward(torch, get_weights(), side_features, batch["bag"])
        return torch.nn.functional.kl_div(
            logits.log_softmax(1), batch["mixture"], reduction="batchmean"
        )

    updater = build_adamw_updater(parameters, learning_rate=0.006, weight_decay=0.1)
    trainer = GradientTrainer(updater, compute_loss, build_one_cycle_schedule(0.1))
    run_training_loop(context, "training degradation", context.limit_count(STEP_COUNT), trainer)
    return export_weights(get_weights())


def _generate_example(
    scenes: SceneSampler, engine: Engine, index: int, rng: Generator
) -> list[Examples]:
    """Return the features of one random bag, as measure selection computes them."""
    is_clean = rng.random() < CLEAN_PROBABILITY
    condition = sample_clean_condition(rng) if is_clean else sample_degraded_condition(True, rng)
    if rng.random() < 0.4:  # so that the piece size does not reveal the degradation
        piece_size = int(rng.integers(max(16, 3 * condition.gap // 2), 84))
        condition = condition._replace(piece_size=piece_size)
    is_whole_bag = rng.random() < 0.85
    pixels = _generate_pieces(scenes, condition, is_whole_bag, index, rng)
    jpeg_step = _sample_jpeg_step(condition, rng)
    pieces = PieceSet(len(pixels), pixels.shape[1:3], pixels.__getitem__, jpeg_step=jpeg_step)
    sample = ProbeSample(engine, pieces, np.arange(pieces.count), int(rng.choice([1, 4])), 0)
    sample.is_whole_bag = is_whole_bag
    probe = sample.probe_measure(LearnedMeasure(*pieces.size, read_model()[CLEAN]))
    side_features, bag_features = sample.compute_classifier_features(probe)
    sides = np.resize(rng.permutation(len(side_features)), STORED_SIDES_PER_BAG)
    mixture = condition.compute_mixture()
    return [
        {
            "sides": side_features[None, sides].astype(np.float16),
            "bag": bag_features[None],
            "mixture": np.array([[mixture.get(name, 0) for name in DEGRADATIONS]], np.float32),
        }
    ]


def _generate_pieces(
    scenes: SceneSampler, condition: BatchCondition, is_whole_bag: bool, index: int, rng: Generator
) -> PixelArray:
    """Return the shuffled pieces of a small bag, or else a sparse sample of a larger one."""
    max_cols = min(28, 700 // (condition.piece_size + condition.gap))
    min_cols = 2.2 if is_whole_bag else max_cols / 2
    width = np.exp(rng.uniform(np.log(min_cols), np.log(max_cols)))
    cols = int(width)
    rows = max(2, int(width * rng.uniform(0.7, 1)))
    scene_count = int(rng.choice([1, 1, 1, 1, 2, 3, 4]) if is_whole_bag else rng.integers(3, 6))
    scene_count = min(scene_count, max(1, 1200 // (rows * cols)))
    # The factor 3 renews the cached drawings faster than in the training of the seam model.
    pixels = generate_batch(scenes, condition, 3 * index, rng, (scene_count, rows, cols)).pieces
    if is_whole_bag:
        missing_fraction = rng.uniform(0, 0.4) if rng.random() < 0.25 else 0
    else:
        missing_fraction = rng.uniform(0.2, 0.9)
    piece_count = np.clip(round(len(pixels) * (1 - missing_fraction)), 4, MAX_PIECE_COUNT)
    return pixels[rng.permutation(len(pixels))[:piece_count]]


def _sample_jpeg_step(condition: BatchCondition, rng: Generator) -> float:
    """Return the files' quantization step. Half of the compressed bags are in a lossless format."""
    if "jpeg" not in condition.severities or rng.random() < 0.5:
        return 0
    quality = get_jpeg_quality(condition.severities["jpeg"])
    content = encode_jpeg(np.zeros((8, 8, 3), np.uint8), quality)
    return read_jpeg_quantization(ImageFile("the JPEG", content))
