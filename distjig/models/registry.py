"""The location of each model's weight file, and the one loader of all of them."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np

from distjig.core.arrays import Array, FloatArray
from distjig.storage.paths import resolve_path, translate_write_errors

SHIPPED_WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")

_active_directory = SHIPPED_WEIGHTS_DIRECTORY
_loaded_models: dict[tuple[str, Callable[..., Any]], object] = {}


def get_weights_path(name: str, directory: Path | None = None) -> Path:
    """Return the weight file of the model `name` in `directory`, by default the active one."""
    return (directory or _active_directory) / f"{name}.npz"


@contextmanager
def use_weights_directory(directory: Path) -> Iterator[None]:
    """Load all models from `directory` inside the `with` block, instead of the shipped ones.

    There is no fallback to a shipped file. The setting applies to all threads of this process, and
    therefore to the local engine, but not to Ray workers or other processes.
    """
    global _active_directory
    previous_directory = _active_directory
    _active_directory = directory
    _loaded_models.clear()
    try:
        yield
    finally:
        _active_directory = previous_directory
        _loaded_models.clear()


def load_model[Model](name: str, build: Callable[[Mapping[str, Array]], Model]) -> Model:
    """Return `build` of the stored arrays of the model `name`. All callers share the result."""
    if (name, build) not in _loaded_models:
        _loaded_models[name, build] = build(read_weights(get_weights_path(name)))
    return cast(Model, _loaded_models[name, build])


def load_weights(name: str) -> dict[str, FloatArray]:
    """Return the weights of the model `name` by layer name. All callers share the arrays."""
    return load_model(name, widen_weights)


def widen_weights(weights: Mapping[str, Array]) -> dict[str, FloatArray]:
    """Return `weights` with at least single precision; float16 is only a storage format."""
    return {
        name: values.astype(np.float32) if values.dtype == np.float16 else values
        for name, values in weights.items()
    }


def read_weights(path: Path) -> dict[str, Array]:
    """Return the arrays of the NumPy archive `path`, in their stored data types."""
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def write_weights(weights: Mapping[str, Array], path: Path) -> None:
    """Write `weights` atomically to the NumPy archive `path`."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **weights)
    target = resolve_path(path)
    with translate_write_errors(target):
        target.write_atomically(buffer.getvalue())
