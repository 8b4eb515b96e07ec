"""Gradient descent, learning rate schedules, initialization and input standardization."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from distjig.core.arrays import FloatArray
from distjig.models.layers import Tensor, Weights
from distjig.training.checkpoint import State
from distjig.training.context import TrainingContext, to_array
from distjig.training.loop import Examples, count_examples

_MAX_STANDARDIZATION_ROWS = 2**18
_STANDARD_DEVIATION_FLOOR = 0.05  # added, so that a nearly constant feature is not amplified


class ParameterUpdater:
    """Named tensors and the PyTorch optimizers that update some or all of them in place."""

    def __init__(self, parameters: Weights, optimizers: Sequence[Any]) -> None:
        self.parameters = parameters
        self.update_count = 0
        self._optimizers = optimizers

    def apply_gradients(self, rate_factor: float) -> None:
        """Step each optimizer at `rate_factor` times its learning rate, and clear the gradients."""
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * rate_factor
            optimizer.step()
            optimizer.zero_grad()
        self.update_count += 1

    def get_state(self) -> State:
        """Return everything that later updates depend on."""
        return {
            "parameters": dict(self.parameters),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "update_count": self.update_count,
        }

    def restore_state(self, state: State) -> None:
        """Continue from a result of `get_state`."""
        with torch.no_grad():
            for name, tensor in self.parameters.items():
                tensor.copy_(state["parameters"][name])
        for optimizer, optimizer_state in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        self.update_count = state["update_count"]


@dataclass
class GradientTrainer:
    """Minimizes `compute_loss(step)`.

    `schedule` maps the completed fraction of the steps to the factor of the learning rates.
    """

    updater: ParameterUpdater
    compute_loss: Callable[[int], Tensor]
    schedule: Callable[[float], float]
    max_gradient_norm: float | None = None

    def run_step(self, step: int, step_count: int) -> float:
        """Update the parameters on the batch number `step`, and return its loss."""
        loss = self.compute_loss(step)
        loss.backward()
        if self.max_gradient_norm is not None:
            parameters = self.updater.parameters.values()
            torch.nn.utils.clip_grad_norm_(parameters, self.max_gradient_norm)
        self.updater.apply_gradients(self.schedule(step / step_count))
        return float(loss.item())

    def get_state(self) -> State:
        return self.updater.get_state()

    def restore_state(self, state: State) -> None:
        self.updater.restore_state(state)


def compute_linear_decay(fraction: float) -> float:
    """Return the factor of a learning rate that falls linearly to 0."""
    return 1 - fraction


def build_one_cycle_schedule(warmup_fraction: float) -> Callable[[float], float]:
    """Return a cosine rise from 1/25 to 1 over `warmup_fraction`, and a cosine decay to 0."""

    def compute_factor(fraction: float) -> float:
        if fraction < warmup_fraction:
            return 1 - 0.96 * math.cos(math.pi / 2 * fraction / warmup_fraction) ** 2
        return math.cos(math.pi / 2 * (fraction - warmup_fraction) / (1 - warmup_fraction)) ** 2

    return compute_factor


def build_adamw_updater(
    parameters: Weights, learning_rate: float, weight_decay: float
) -> ParameterUpdater:
    """Return an updater of all `parameters` by AdamW (Loshchilov and Hutter, 2019)."""
    optimizer = torch.optim.AdamW(parameters.values(), learning_rate, weight_decay=weight_decay)
    return ParameterUpdater(parameters, [optimizer])


def initialize_dense(
    shape: tuple[int, int], gain: float, rng: Generator, layer: int, prefix: str = ""
) -> dict[str, FloatArray]:
    """Return a dense layer with zero bias, and weights of deviation `gain` / sqrt(input count)."""
    return {
        f"{prefix}weight{layer}": rng.normal(0, gain / shape[0] ** 0.5, shape),
        f"{prefix}bias{layer}": np.zeros(shape[1]),
    }


def initialize_mlp(
    widths: Sequence[int], gain: float, rng: Generator, prefix: str = ""
) -> dict[str, FloatArray]:
    """Return the weights of `layers.run_mlp` for the `widths` of the input and of each layer."""
    weights: dict[str, FloatArray] = {}
    for layer, shape in enumerate(pairwise(widths)):
        weights |= initialize_dense(shape, gain, rng, layer, prefix)
    return weights


def create_parameters(
    context: TrainingContext, weights: Mapping[str, FloatArray]
) -> dict[str, Tensor]:
    """Return `weights` as tensors on the device that require gradients."""
    return {name: context.to_tensor(values).requires_grad_() for name, values in weights.items()}


def export_weights(weights: Weights, dtype: type = np.float32) -> dict[str, FloatArray]:
    """Return the tensors `weights` as arrays of `dtype`."""
    return {name: to_array(tensor).astype(dtype) for name, tensor in weights.items()}


def sample_batch(
    context: TrainingContext, examples: Examples, batch_size: int, step: int
) -> dict[str, Tensor]:
    """Return the random rows of `examples` for `step`, as tensors on the device."""
    rows = context.create_rng("batches", step).integers(count_examples(examples), size=batch_size)
    return {column: context.to_tensor(values[rows]) for column, values in examples.items()}


class Standardization:
    """The mean and the standard deviation of the last axis of `features`.

    They are folded into the first layer, so that a stored model takes the raw features.
    """

    def __init__(self, context: TrainingContext, features: FloatArray) -> None:
        rows_per_example = math.prod(features.shape[1:-1])
        stride = 1 + len(features) * rows_per_example // _MAX_STANDARDIZATION_ROWS
        sample = features[::stride].reshape(-1, features.shape[-1]).astype(np.float64)
        self._mean = context.to_tensor(sample.mean(0))
        self._scale = context.to_tensor(sample.std(0) + _STANDARD_DEVIATION_FLOOR)

    def fold_into(self, weights: Weights, weight_name: str, bias_name: str) -> dict[str, Tensor]:
        """Return `weights` with this layer changed from standardized inputs to raw ones."""
        weight = weights[weight_name]
        weight = weight / (self._scale[:, None] if weight.ndim == 2 else self._scale)
        return {**weights, weight_name: weight, bias_name: weights[bias_name] - self._mean @ weight}
