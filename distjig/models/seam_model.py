"""The model "seam": one network per degradation, their interpolation, and their file format."""

import zipfile
from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np

from distjig.core.arrays import Array, FloatArray
from distjig.core.errors import InputError
from distjig.models.layers import Tensor, Weights
from distjig.models.registry import load_model, read_weights, write_weights
from distjig.models.seam_network import LAYER_SHAPES
from distjig.schemas import FORMAT_VERSION, SEAM_CONDITIONS, SEAM_LAYERS

CLEAN = "clean"
DEGRADATIONS = SEAM_CONDITIONS  # the names of the networks
# For each network except `CLEAN`, the most similar one, which replaces it in a model without it.
FALLBACK_NETWORKS = {
    "jpeg": CLEAN,
    "worn": CLEAN,
    "noisy": CLEAN,
    "drawn": CLEAN,
    "eroded": "worn",
    "mixed": "worn",
    "uneven": "jpeg",
    "gapped": "eroded",
    "slipped": "eroded",
    "rough": "uneven",
}
MIN_MIXTURE_FRACTION = 0.08  # a network with a smaller fraction of a mixture is left out

type Networks = dict[str, dict[str, FloatArray]]  # by network name, then by layer name
type Mixture = dict[str, float]  # the coefficient of each network, by its name


def prune_mixture(mixture: Mixture) -> Mixture:
    """Return `mixture` without its small coefficients, normalized to a sum of 1."""
    threshold = MIN_MIXTURE_FRACTION * sum(mixture.values())
    kept = {name: value for name, value in mixture.items() if value > threshold}
    # "mixed" corrects the interpolation of two other degradations, so it is dropped beside one.
    if len({_get_degradation_family(name) for name in kept}) == 2:
        kept.pop("mixed", None)
    total = sum(kept.values())
    return {name: value / total for name, value in kept.items()}


def get_dominant_degradation(mixture: Mixture) -> str:
    """Return the degradation with the largest coefficient, counting all erosion as "worn"."""
    totals: Mixture = defaultdict(float)
    for name, coefficient in mixture.items():
        totals[_get_degradation_family(name)] += coefficient
    return max(totals, key=totals.__getitem__)


def _get_degradation_family(network_name: str) -> str:
    return "worn" if network_name in ("eroded", "gapped", "slipped") else network_name


def interpolate_weights(
    networks: SeamModel | Mapping[str, Weights], mixture: Mixture
) -> dict[str, Tensor]:
    """Return the mean of the weights of `networks` with the coefficients `mixture`.

    This is a model soup (Wortsman et al., 2022): it requires networks that were fine-tuned from
    the same weights.
    """
    terms = [(networks[name], float(coefficient)) for name, coefficient in mixture.items()]
    return {
        layer: reduce(add, (weights[layer] * coefficient for weights, coefficient in terms))
        for layer in SEAM_LAYERS
    }


class SeamModel:
    """Networks for some of `DEGRADATIONS`. Each stays in half precision until it is indexed."""

    def __init__(self, networks: Mapping[str, Mapping[str, Array]]) -> None:
        self.networks = networks
        self._float32_networks: Networks = {}

    def __getitem__(self, name: str) -> dict[str, FloatArray]:
        if name not in self._float32_networks:
            self._float32_networks[name] = {
                layer: values.astype(np.float32) for layer, values in self.networks[name].items()
            }
        return self._float32_networks[name]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> SeamModel:
        """Return the model whose layers are the arrays named "NETWORK/LAYER"."""
        networks = {
            name: {
                layer: arrays[f"{name}/{layer}"].reshape(LAYER_SHAPES[layer])
                for layer in SEAM_LAYERS
            }
            for name in DEGRADATIONS
            if f"{name}/{SEAM_LAYERS[0]}" in arrays
        }
        return cls(networks)

    def to_arrays(self) -> dict[str, Array]:
        """Return the layers by "NETWORK/LAYER", with matrices in float16 and vectors in float32."""
        return {
            f"{name}/{layer}": np.asarray(values, np.float16 if values.ndim > 1 else np.float32)
            for name, weights in self.networks.items()
            for layer, values in weights.items()
        }

    def to_file_arrays(self) -> dict[str, Array]:
        """Return the content of a model file: its format version and its layers."""
        return {"format_version": np.array(FORMAT_VERSION), **self.to_arrays()}

    def restrict_mixture(self, mixture: Mixture) -> Mixture:
        """Return `mixture` if the model has all networks, else the closest to its dominant one."""
        if self.networks.keys() >= set(DEGRADATIONS):
            return mixture
        name = max(mixture, key=mixture.__getitem__)
        while name not in self.networks:
            name = FALLBACK_NETWORKS[name]
        return {name: 1.0}


def read_model(path: Path | None = None) -> SeamModel:
    """Return the validated model in the file `path`, or the registry's model if it is None."""
    if path is None:
        return load_model("seam", SeamModel.from_arrays)
    try:
        arrays = read_weights(path)
        if int(arrays["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer distjig. Upgrade to use it.")
        model = SeamModel.from_arrays(arrays)
        is_finite = all(np.isfinite(values).all() for values in model.to_arrays().values())
        if CLEAN in model.networks and is_finite:
            return model
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no model file {path}.") from None
    except OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile:
        pass
    raise InputError(f"{path} is not a seam model. Make one with `distjig train`.")


def write_model(model: SeamModel, path: Path) -> None:
    """Write `model` atomically to the file `path`."""
    write_weights(model.to_file_arrays(), path)
