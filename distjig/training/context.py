"""The inputs and settings that a recipe receives."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image

from distjig.core.arrays import Array, FloatArray
from distjig.core.progress import Progress
from distjig.models.layers import Tensor
from distjig.training.checkpoint import TrainingCheckpoint


@dataclass(frozen=True)
class TrainingContext:
    """The data and the settings of the training of one model."""

    photos: Sequence[Image.Image]
    fonts: Sequence[Path]
    seed: int
    progress: Progress
    checkpoint: TrainingCheckpoint
    device: str = "cpu"
    max_steps: int | None = None

    def limit_count(self, count: int) -> int:
        """Return a recipe's `count` of steps, bags, sheets or pages, bounded by `max_steps`."""
        return count if self.max_steps is None else min(count, self.max_steps)

    def create_rng(self, stream: str, index: int = 0) -> Generator:
        """Return the generator of item `index` of `stream`, the same after resuming."""
        return np.random.default_rng([self.seed, zlib.crc32(stream.encode()), index])

    def to_tensor(self, values: Array) -> Tensor:
        """Return a copy of `values` on the device. All floating-point types become float32."""
        dtype = torch.float32 if values.dtype.kind == "f" else None
        return torch.tensor(np.asarray(values, order="C"), dtype=dtype, device=self.device)


def to_array(tensor: Tensor) -> FloatArray:
    """Return `tensor` as a NumPy array, which shares its memory if it is on the CPU."""
    array: FloatArray = tensor.detach().cpu().contiguous().numpy()
    return array


def select_device() -> str:
    """Return "cuda" if PyTorch sees a GPU, and "cpu" otherwise."""
    return "cuda" if torch.cuda.is_available() else "cpu"
