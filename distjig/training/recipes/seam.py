"""The recipe of the model "seam": the network "clean", and then its fine-tuned variants."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.random import Generator

from distjig.compatibility.descriptors import score_all_pairs
from distjig.compatibility.learned_score import LearnedDescriptors, pack_descriptors
from distjig.core.arrays import Array, FloatArray, IntArray
from distjig.models import seam_network
from distjig.models.layers import Tensor, Weights
from distjig.models.seam_model import (
    CLEAN,
    DEGRADATIONS,
    FALLBACK_NETWORKS,
    Networks,
    SeamModel,
    interpolate_weights,
)
from distjig.models.seam_windows import (
    INPUTS_PER_CHANNEL,
    STRIDE,
    WINDOW_LENGTH,
    SideWindows,
    extract_side_windows,
)
from distjig.synthetic.scenes import SceneSampler
from distjig.training.checkpoint import State
from distjig.training.context import TrainingContext, to_array
from distjig.training.loop import run_training_loop
from distjig.training.optimization import ParameterUpdater, export_weights
from distjig.training.seam_batches import (
    SCENES_PER_BATCH,
    SeamBatch,
    generate_batch,
    perturb_mixture,
    sample_clean_condition,
    sample_degraded_condition,
)
from distjig.training.seam_loss import DescriptorArrays, compute_matching_loss

CLEAN_STEP_COUNT = 18_000
DEGRADED_STEP_COUNT = 60_000  # for the ten other networks together
MUON_LEARNING_RATE = 0.004  # of the hidden matrices
ADAM_LEARNING_RATE = 0.001  # of the other layers
WARMUP_STEPS = 40  # of each network
MAX_GRADIENT_NORM = 5.0
EMBEDDING_QUERY_COUNT = 192  # sides of a batch that train the search embedding
_HIDDEN_LAYER_PREFIXES = ("enter", "mix", "return", "context")


def train_seam_model(context: TrainingContext) -> dict[str, Array]:
    """Return the content of a model file with all networks, trained from random weights."""
    networks = {CLEAN: initialize_network(context.seed)}
    clean_steps = context.limit_count(CLEAN_STEP_COUNT)
    degraded_steps = context.limit_count(DEGRADED_STEP_COUNT)
    return fit_networks(context, networks, clean_steps, degraded_steps).to_file_arrays()


def fit_networks(
    context: TrainingContext, networks: Networks, clean_steps: int, degraded_steps: int
) -> SeamModel:
    """Return `networks` after the steps of "clean", and then those of all other networks."""
    if clean_steps:
        trainer = SeamTrainer(context, networks, is_clean=True)
        run_training_loop(context, "training on clean pieces", clean_steps, trainer)
        networks = trainer.export_networks()
    if degraded_steps:
        # Networks can be interpolated only if they are fine-tuned from the same weights.
        networks = dict.fromkeys(DEGRADATIONS, networks[CLEAN]) | networks
        trainer = SeamTrainer(context, networks, is_clean=False)
        run_training_loop(context, "training on damaged pieces", degraded_steps, trainer)
        networks = trainer.export_networks()
    return SeamModel(networks)


def initialize_network(seed: int) -> dict[str, FloatArray]:
    """Return random weights whose descriptors start out as the colors of the edge pixels."""
    rng = np.random.default_rng(seed)
    weights = {}
    for layer, shape in seam_network.LAYER_SHAPES.items():
        weights[layer] = rng.normal(0, shape[0] ** -0.5, shape)
        if len(shape) == 1:
            weights[layer][:] = 0
        elif not layer.startswith(("enter", "mix")):
            weights[layer] *= 0.3 if layer.startswith(("return", "key")) else 0.03
    edge_inputs = (WINDOW_LENGTH - STRIDE) // 2 + np.arange(STRIDE)
    weights["skip"][edge_inputs, [0, 1, -2, -1]] = 1
    for channel in (1, 2):  # each chroma feature is the mean of two pixels
        features = np.repeat([2 + channel, -3 - channel], 2)
        weights["skip"][channel * INPUTS_PER_CHANNEL + edge_inputs, features] = 0.5
    weights["tails"] = np.array([np.log(0.28), np.log(0.3), 0.4])
    return {layer: values.astype(np.float32) for layer, values in weights.items()}


class SeamTrainer:
    """Trains "clean" if `is_clean`, and otherwise all other networks, on copies of `networks`.

    A batch is scored by the interpolation of the networks that suits its degradations, and each
    of them is updated in proportion to its coefficient.
    """

    def __init__(self, context: TrainingContext, networks: Networks, is_clean: bool) -> None:
        self._context = context
        self._is_clean = is_clean
        self._scenes = SceneSampler(context.photos, context.fonts)
        self._networks = {
            name: {layer: context.to_tensor(values) for layer, values in weights.items()}
            for name, weights in networks.items()
        }
        trained_names = [CLEAN] if is_clean else FALLBACK_NETWORKS
        self._updaters = {name: _create_updater(self._networks[name]) for name in trained_names}

    def run_step(self, step: int, step_count: int) -> float:
        """Update the networks on the batch number `step`, and return its loss."""
        rng = np.random.default_rng([self._context.seed, self._is_clean, step])
        if self._is_clean:
            condition = sample_clean_condition(rng)
        else:
            condition = sample_degraded_condition(bool(self._context.fonts), rng)
        batch = generate_batch(self._scenes, condition, step, rng)
        mixture = condition.compute_mixture()
        if not self._is_clean:
            mixture = perturb_mixture(mixture, rng)
        weights = interpolate_weights(self._networks, mixture)
        for tensor in weights.values():
            tensor.requires_grad_()
        loss = _compute_gradients(self._context, weights, batch, rng)
        descriptor_layers = [tensor for layer, tensor in weights.items() if layer != "key"]
        torch.nn.utils.clip_grad_norm_(descriptor_layers, MAX_GRADIENT_NORM)
        decay = min(1, 1.1 * (1 - step / step_count))
        for name in mixture.keys() & self._updaters.keys():
            updater = self._updaters[name]
            for layer, tensor in updater.parameters.items():
                tensor.grad = mixture[name] * weights[layer].grad
            warmup = (updater.update_count + 1) / WARMUP_STEPS
            updater.apply_gradients(mixture[name] * min(warmup, decay))
        return loss

    def get_state(self) -> State:
        return {name: updater.get_state() for name, updater in self._updaters.items()}

    def restore_state(self, state: State) -> None:
        for name, updater in self._updaters.items():
            updater.restore_state(state[name])

    def export_networks(self) -> Networks:
        """Return the current weights of all networks."""
        return {name: export_weights(weights) for name, weights in self._networks.items()}


def _create_updater(weights: Mapping[str, Tensor]) -> ParameterUpdater:
    """Return an updater with Muon (Jordan et al., 2024) for the hidden matrices, else Adam."""
    hidden_layers = [layer for layer in weights if layer.startswith(_HIDDEN_LAYER_PREFIXES)]
    hidden = [weights[layer] for layer in hidden_layers]
    others = [tensor for layer, tensor in weights.items() if layer not in hidden_layers]
    optimizers = [
        torch.optim.Muon(hidden, MUON_LEARNING_RATE, weight_decay=0.02),
        torch.optim.Adam(others, ADAM_LEARNING_RATE, betas=(0.9, 0.98)),
    ]
    return ParameterUpdater(weights, optimizers)


def _compute_gradients(
    context: TrainingContext, weights: Weights, batch: SeamBatch, rng: Generator
) -> float:
    """Set the gradients of `weights` for `batch`, and return its matching loss."""
    size = batch.pieces.shape[1]
    horizontal, vertical = (extract_side_windows(batch.pieces, parity, size) for parity in (0, 1))
    # Interleaving both parities gives each piece's sides in the order top, right, bottom, left.
    windows = SideWindows(
        *(
            context.to_tensor(np.stack(pair, 2)).flatten(1, 2)
            for pair in zip(horizontal, vertical, strict=True)
        )
    )
    # bfloat16 is several times faster on a processor that supports it, and slower on others.
    with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        mean, variance, bias, reward, penalty = seam_network.run_forward(torch, weights, windows)
    outputs = [mean, variance, bias, torch.stack([reward, penalty])]

    # The matching loss and its gradient are kernels, which run on the CPU.
    arrays = DescriptorArrays(*map(to_array, outputs))
    packed = pack_descriptors(arrays.mean, arrays.variance)
    scales = np.stack([arrays.scales, arrays.scales])
    scores = score_all_pairs(LearnedDescriptors(packed, arrays.bias, scales, 1))
    gradient = DescriptorArrays(*map(np.zeros_like, arrays))
    sides_per_image = len(scores) / SCENES_PER_BATCH
    loss = compute_matching_loss(scores, batch.neighbor_side, sides_per_image, arrays, gradient)
    torch.autograd.backward(outputs, [context.to_tensor(array) for array in gradient])

    basis = context.to_tensor(seam_network.build_embedding_basis(len(windows.inputs)))
    projection = basis @ weights["key"]
    _compute_embedding_loss(context, mean.detach(), projection, batch.neighbor_side, rng).backward()
    return loss


def _compute_embedding_loss(
    context: TrainingContext,
    mean: Tensor,
    projection: Tensor,
    neighbor_side: IntArray,
    rng: Generator,
) -> Tensor:
    """Return the cross-entropy of selecting true neighbors by the distance of their embeddings."""
    query_sides = rng.choice(np.flatnonzero(neighbor_side >= 0), EMBEDDING_QUERY_COUNT)
    queries = mean[context.to_tensor(query_sides)].flip(1) @ projection
    database = mean @ projection
    squared_distances = (
        queries.square().sum(1)[:, None] + database.square().sum(1) - 2 * queries @ database.T
    )
    logits = -6 * torch.log(squared_distances.clamp(min=0) + 1)
    return torch.nn.functional.cross_entropy(logits, context.to_tensor(neighbor_side[query_sides]))
