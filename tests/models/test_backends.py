"""Each forward pass gives the same outputs with NumPy and with PyTorch."""

import numpy as np
import pytest

from distjig.models import degradation_network, orientation_network, seam_network, shred_network
from distjig.models.layers import run_binary_classifier, run_mlp
from distjig.models.registry import load_weights
from distjig.models.seam_model import read_model
from distjig.models.seam_windows import SideWindows, extract_side_windows

torch = pytest.importorskip("torch")

# For each model, its forward pass and the shapes of its inputs.
FORWARD_PASSES = {
    "degradation": (degradation_network.run_forward, [(2, 9, 164), (2, 6)]),
    "confidence": (run_binary_classifier, [(5, 29)]),
    "sheet_lines": (lambda xp, weights, inputs: run_mlp(xp, weights, inputs, 3), [(5, 224)]),
    "shred": (
        lambda xp, weights, ink: shred_network.run_forward(xp, weights, "left", ink),
        [(2, 40, 20)],
    ),
    "orientation": (
        lambda xp, weights, *inputs: orientation_network.run_forward(xp, weights, *inputs, 1),
        [(4, 32, 32, 4), (4, 3)],
    ),
}


def to_tensors(weights):
    return {name: torch.from_numpy(values) for name, values in weights.items()}


@pytest.mark.parametrize("model", FORWARD_PASSES)
def test_outputs_agree(model):
    run_forward, shapes = FORWARD_PASSES[model]
    inputs = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
    expected = run_forward(np, load_weights(model), *inputs)
    actual = run_forward(torch, to_tensors(load_weights(model)), *map(torch.from_numpy, inputs))
    assert np.ptp(expected) > 0.01
    assert np.allclose(expected, actual.numpy(), rtol=1e-3, atol=1e-3)


def test_seam_descriptors_agree(bag):
    weights = read_model()["clean"]
    windows = extract_side_windows(bag.pixels[:4], 0, 28)
    tensor_windows = SideWindows(*map(torch.from_numpy, windows))
    actual = seam_network.run_forward(torch, to_tensors(weights), tensor_windows)
    for array, tensor in zip(seam_network.run_forward(np, weights, windows), actual, strict=True):
        assert np.allclose(array, tensor.numpy(), rtol=1e-3, atol=1e-3)
