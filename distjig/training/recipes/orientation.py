"""The recipe of the model "orientation": rotation prediction on upright images.

A first network trains without a third of the images, on which the weights that combine its zoom
levels are then fitted. The stored network trains on all images.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageOps
from scipy.optimize import minimize
from scipy.special import log_softmax

from distjig.core.arrays import FloatArray
from distjig.core.geometry import cut_tiles
from distjig.inputs.pieces import PieceSet
from distjig.models.layers import Tensor, Weights
from distjig.models.orientation_network import (
    CONVOLUTION_LAYERS,
    RGB_TO_CHANNELS,
    build_inputs,
    run_forward,
)
from distjig.postprocess.orientation_logits import compute_orientation_features
from distjig.postprocess.orientation_views import ZOOMS
from distjig.synthetic.pages import render_page
from distjig.synthetic.sampling import sample_log_uniform
from distjig.training.context import TrainingContext
from distjig.training.loop import run_training_loop
from distjig.training.optimization import (
    GradientTrainer,
    ParameterUpdater,
    compute_linear_decay,
    create_parameters,
    export_weights,
)
from distjig.training.orientation_batches import ViewSampler, compute_image_weights

STEP_COUNT = 6000  # of each of the two networks
BATCH_SIZE = 64
PAGE_COUNT = 180
FOLD_COUNT = 3
FOLD_RUN_LENGTH = 4  # consecutive images share a fold, since they are often similar
MAX_IMAGE_SIZE = 800  # pixels on the longer side, in training
MIN_CALIBRATION_SIZE = 510  # pixels on the shorter side, which suffice for every zoom level
MIN_ZOOM_WEIGHT = 0.01  # `combine_orientation_features` divides by sums of the zoom weights

_BATCH_NORM_EPSILON = 1e-5
_CALIBRATION_PIECE_SIZE = 28
_CALIBRATION_L2_PENALTY = 0.005


def train_orientation_model(context: TrainingContext) -> dict[str, FloatArray]:
    """Return the network's weights, "landscape_logit" and "zoom_weights"."""
    photos = [_limit_size(photo) for photo in context.photos]
    page_count = max(context.limit_count(PAGE_COUNT), FOLD_COUNT)
    pages = [_generate_page(context, context.create_rng("pages", i)) for i in range(page_count)]
    training_photos, held_out_photos = _split_images(photos)
    training_pages, held_out_pages = _split_images(pages)
    sampler = ViewSampler(training_photos, training_pages)
    calibration_weights = _fit_network(context, "training orientation for calibration", sampler)
    features = [
        _compute_image_features(calibration_weights, image)
        for image in (*held_out_photos, *held_out_pages)
    ]
    image_weights = compute_image_weights(len(held_out_photos), len(held_out_pages))
    combination = fit_combination(np.concatenate(features), image_weights)
    weights = _fit_network(context, "training orientation", ViewSampler(photos, pages))
    return {name: values.astype(np.float16) for name, values in weights.items()} | combination


def fit_combination(features: FloatArray, image_weights: FloatArray) -> dict[str, FloatArray]:
    """Return the coefficients of a multinomial logistic regression of the upright rotation.

    `features` has shape (image_count, 4, 1 + zoom_count), with the upright rotation first.
    """

    def compute_loss(coefficients: FloatArray) -> float:
        log_likelihood = log_softmax(features @ coefficients, 1)[:, 0] @ image_weights
        return float(_CALIBRATION_L2_PENALTY * coefficients @ coefficients - log_likelihood)

    bounds = [(-np.inf, np.inf)] + [(MIN_ZOOM_WEIGHT, np.inf)] * len(ZOOMS)
    coefficients = minimize(compute_loss, np.ones(len(bounds)), bounds=bounds).x
    return {"zoom_weights": coefficients[1:], "landscape_logit": np.array(coefficients[0])}


def _limit_size(photo: Image.Image) -> Image.Image:
    if max(photo.size) <= MAX_IMAGE_SIZE:
        return photo
    return ImageOps.contain(photo, (MAX_IMAGE_SIZE, MAX_IMAGE_SIZE), Image.Resampling.BOX)


def _generate_page(context: TrainingContext, rng: Generator) -> Image.Image:
    size = (600, 800) if rng.random() < 0.7 else (800, 600)
    page = render_page(size, context.fonts, sample_log_uniform(11, 33, rng), rng)
    colors = [tuple(rng.integers(0, 50, 3).tolist()), tuple(rng.integers(235, 256, 3).tolist())]
    ink_color, paper_color = colors[::-1] if rng.random() < 0.1 else colors
    return ImageOps.colorize(page, ink_color, paper_color)


def _split_images(images: Sequence[Image.Image]) -> tuple[list[Image.Image], list[Image.Image]]:
    """Return the training images and the held-out ones. A single image is not held out."""
    run_length = FOLD_RUN_LENGTH if len(images) >= FOLD_COUNT * FOLD_RUN_LENGTH else 1
    training: list[Image.Image] = []
    held_out: list[Image.Image] = []
    for index, image in enumerate(images):
        (held_out if index // run_length % FOLD_COUNT == 1 else training).append(image)
    return training, held_out


def _compute_image_features(weights: Weights, image: Image.Image) -> FloatArray:
    """Return the features of `image` as a solved puzzle, shape (1, 4, 1 + zoom_count)."""
    scale = max(1, MIN_CALIBRATION_SIZE / min(image.size))
    image = image.resize((int(scale * image.width), int(scale * image.height)))
    piece_size = (_CALIBRATION_PIECE_SIZE, _CALIBRATION_PIECE_SIZE)
    tiles = cut_tiles(np.asarray(image), *piece_size)
    pixels = tiles.reshape(-1, *piece_size, 3)
    pieces = PieceSet(len(pixels), piece_size, pixels.__getitem__)
    grid = np.arange(len(pixels)).reshape(1, *tiles.shape[:2])
    return compute_orientation_features(weights, pieces, grid, np.zeros_like(grid), 1)


def _fit_network(
    context: TrainingContext, phase: str, sampler: ViewSampler
) -> dict[str, FloatArray]:
    """Return the weights of a network that selects the upright one of a view's four rotations."""
    updater = _create_updater(context)
    parameters = updater.parameters

    def normalize_batch(layer: int, values: Tensor) -> Tensor:
        normalized = torch.nn.functional.batch_norm(
            values.flatten(0, 2),
            parameters[f"mean{layer}"],
            parameters[f"variance{layer}"],
            parameters[f"scale{layer}"],
            training=True,
            eps=_BATCH_NORM_EPSILON,
        )
        return normalized.reshape(values.shape)

    def compute_loss(step: int) -> Tensor:
        batch = sampler.sample_views(BATCH_SIZE, context.create_rng("batches", step))
        views, band_heights = map(context.to_tensor, build_inputs(batch.pixels, batch.extents, 1))
        zoom_index = context.to_tensor(np.tile(batch.zoom_index, 4))
        weights = _assemble_weights(parameters)
        logits = run_forward(torch, weights, views, band_heights, zoom_index, normalize_batch)
        return -logits.reshape(4, -1).log_softmax(0)[0].mean()

    trainer = GradientTrainer(updater, compute_loss, compute_linear_decay)
    run_training_loop(context, phase, context.limit_count(STEP_COUNT), trainer)
    weights = _assemble_weights(parameters)
    for layer in range(
        len(CONVOLUTION_LAYERS)
    ):  # fold the batch normalization into the convolution
        deviation = (parameters[f"variance{layer}"] + _BATCH_NORM_EPSILON).sqrt()
        scale = parameters[f"scale{layer}"] / deviation
        weights[f"kernel{layer}"] = weights[f"kernel{layer}"] * scale
        weights[f"bias{layer}"] = weights[f"bias{layer}"] - parameters[f"mean{layer}"] * scale
    return export_weights(weights)


def _create_updater(context: TrainingContext) -> ParameterUpdater:
    """Return the initial parameters, with Muon for the kernels and AdamW for the rest."""
    rng = context.create_rng("initialization")
    kernels = {}
    others = {}
    statistics = {}
    input_channels = len(RGB_TO_CHANNELS)
    for layer, (size, _, channels) in enumerate(CONVOLUTION_LAYERS):
        input_count = size * size * input_channels
        kernels[f"kernel{layer}"] = rng.normal(0, input_count**-0.5, (channels, input_count))
        others[f"scale{layer}"] = np.ones(channels)
        others[f"bias{layer}"] = np.zeros(channels)
        statistics[f"mean{layer}"] = context.to_tensor(np.zeros(channels))
        statistics[f"variance{layer}"] = context.to_tensor(np.ones(channels))
        input_channels = channels
    heads = {
        "shared_head": np.zeros((input_channels, 2)),
        "zoom_heads": np.zeros((len(ZOOMS), input_channels, 2)),
    }
    kernel_parameters = create_parameters(context, kernels)
    other_parameters = create_parameters(context, {**others, **heads})
    optimizers = [
        torch.optim.Muon(
            kernel_parameters.values(), 0.03, weight_decay=0.1, momentum=0.9, ns_steps=3
        ),
        torch.optim.AdamW(other_parameters.values(), 0.01, weight_decay=0.1),
    ]
    return ParameterUpdater(kernel_parameters | other_parameters | statistics, optimizers)


def _assemble_weights(parameters: Weights) -> dict[str, Tensor]:
    """Return the weights of `run_forward`, without the batch normalization."""
    weights = {"head": parameters["shared_head"] + parameters["zoom_heads"]}
    for layer in range(len(CONVOLUTION_LAYERS)):
        weights[f"kernel{layer}"] = parameters[f"kernel{layer}"].T
        weights[f"bias{layer}"] = parameters[f"bias{layer}"]
    return weights
