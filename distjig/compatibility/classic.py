"""Two published measures: L1 prediction (Paikin and Tal, 2015) and MGC (Gallagher, 2012).

MGC is the Mahalanobis gradient compatibility. A descriptor holds float32 bit patterns:

- `3 * length` values: the CIELAB colors of the side's outermost line of pixels;
- `3 * length` values: the colors that it predicts for the line beyond the edge;
- in the last 6 positions, for MGC: the upper triangle of the precision matrix of its gradients,
  with the off-diagonal entries doubled.
"""

from typing import NamedTuple

import numpy as np

from distjig.compatibility.measure import CompatibilityMeasure, DescriptorRows
from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.core.geometry import rotate_pixels
from distjig.kernels.jit import bitcast_to_float, jit_helper

MGC = "mgc"
PREDICTION = "prediction"
# A cost per pixel c scores about SCORE_SCALE × log(NEUTRAL_COST / c). Chosen on training images.
NEUTRAL_COST = {PREDICTION: 50.0, MGC: 150.0}
SCORE_SCALE = {PREDICTION: 9.0, MGC: 6.0}
COVARIANCE_REGULARIZATION = 0.15  # added to the diagonal, which is 0 for a uniform edge
PRECISION_ENTRY_COUNT = 6
# The search embedding is a weighted, truncated DCT of each channel (L, a, b) along the side.
DCT_COEFFICIENT_COUNTS = (16, 8, 8)
DCT_CHANNEL_WEIGHTS = (1, 2, 2)
_COST_EPSILON = 1e-3  # makes the ratio of two zero costs 1

_SRGB_VALUES = np.arange(256) / 255
_SRGB_TO_LINEAR = np.where(
    _SRGB_VALUES > 0.04045, ((_SRGB_VALUES + 0.055) / 1.055) ** 2.4, _SRGB_VALUES / 12.92
).astype(np.float32)
_LINEAR_TO_XYZ = np.array(  # under D65, with each row divided by the white point
    [[0.43395, 0.37622, 0.18983], [0.21267, 0.71516, 0.07217], [0.01776, 0.10948, 0.87276]],
    np.float32,
)
_COMPRESSED_XYZ_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]], np.float32)


def convert_to_cielab(pixels: PixelArray) -> FloatArray:
    """Convert 8-bit sRGB `pixels` of shape (..., 3) to float32 CIELAB."""
    xyz = _SRGB_TO_LINEAR[pixels] @ _LINEAR_TO_XYZ.T
    compressed = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    lab: FloatArray = compressed @ _COMPRESSED_XYZ_TO_LAB.T - np.array([16, 0, 0], np.float32)
    return lab


class ClassicDescriptors(NamedTuple):
    """The `DescriptorTable` of `ClassicMeasure`."""

    descriptors: IntArray
    bias: FloatArray
    side_lengths: IntArray  # (2,): in pixels, indexed by the parity of the side
    score_scale: float
    is_mahalanobis: bool  # otherwise the distance is L1
    rotation_step: int

    def score_seam(self, a: int, b: int) -> float:
        """Return the log-odds that correspond to the symmetric dissimilarity per pixel."""
        dissimilarity = _compute_dissimilarity(self, a, b) + _compute_dissimilarity(self, b, a)
        cost = dissimilarity / self.side_lengths[a & 1]
        return float(self.bias[a] + self.bias[b] - self.score_scale * np.log(cost + 0.5))

    def compute_cost(self, a: int, b: int) -> float:
        """Return the asymmetric dissimilarity of the published methods."""
        return _compute_dissimilarity(self, a, b) + _COST_EPSILON


@jit_helper
def _compute_dissimilarity(table: ClassicDescriptors, a: int, b: int) -> float:
    """Return the summed distance between side `a`'s predicted line and side `b`'s edge line."""
    row_a = table.descriptors[a]
    row_b = table.descriptors[b]
    length = table.side_lengths[a & 1]
    total = np.float32(0)
    for pixel in range(length):
        predicted = 3 * (length + pixel)
        actual = 3 * (length - 1 - pixel)  # adjacent sides run in opposite directions
        error_l = bitcast_to_float(row_b[actual]) - bitcast_to_float(row_a[predicted])
        error_a = bitcast_to_float(row_b[actual + 1]) - bitcast_to_float(row_a[predicted + 1])
        error_b = bitcast_to_float(row_b[actual + 2]) - bitcast_to_float(row_a[predicted + 2])
        if table.is_mahalanobis:
            total += error_l * (
                bitcast_to_float(row_a[-6]) * error_l
                + bitcast_to_float(row_a[-5]) * error_a
                + bitcast_to_float(row_a[-4]) * error_b
            )
            total += error_a * (
                bitcast_to_float(row_a[-3]) * error_a + bitcast_to_float(row_a[-2]) * error_b
            )
            total += error_b * error_b * bitcast_to_float(row_a[-1])
        else:
            total += abs(error_l) + abs(error_a) + abs(error_b)
    return float(total)


class ClassicMeasure(CompatibilityMeasure[ClassicDescriptors]):
    """The published measure `name`, which is `MGC` or `PREDICTION`."""

    def __init__(self, height: int, width: int, name: str) -> None:
        super().__init__(height, width)
        self.name = name
        self.descriptor_size = 6 * max(self.side_lengths) + PRECISION_ENTRY_COUNT

    def compute_descriptors(self, pixels: PixelArray) -> DescriptorRows:
        """Extrapolate each edge by its gradient: per pixel for L1, and the mean one for MGC."""
        values = np.zeros((len(pixels), 4, self.descriptor_size), np.float32)
        for side in range(4):
            edge, inner = convert_to_cielab(rotate_pixels(pixels, -side)[:, :2]).swapaxes(0, 1)
            gradient = edge - inner
            if self.name == MGC:
                deviation = gradient - gradient.mean(1, keepdims=True)
                values[:, side, -PRECISION_ENTRY_COUNT:] = _compute_precision_entries(deviation)
                gradient = gradient - deviation
            lines = np.concatenate([edge, edge + gradient], 1).reshape(len(pixels), -1)
            values[:, side, : lines.shape[1]] = lines
        side_bias = SCORE_SCALE[self.name] * np.log(NEUTRAL_COST[self.name]) / 2
        bias = np.full(4 * len(pixels), side_bias, np.float32)
        return values.reshape(-1, self.descriptor_size).view(np.int32), bias

    def compute_search_embeddings(
        self, descriptors: IntArray, parity: int, is_query: bool
    ) -> FloatArray:
        """Return the low-frequency DCT coefficients of the colors predicted on the seam itself."""
        length = self.side_lengths[parity]
        lines = descriptors.view(np.float32)[:, : 6 * length].reshape(-1, 2, length, 3)
        seam_colors = lines[:, 0] + lines[:, 1]  # twice the line half a pixel beyond the edge
        positions = np.arange(length) + 0.5
        if is_query:
            positions = positions[::-1]
        coefficients = []
        for channel, weight in enumerate(DCT_CHANNEL_WEIGHTS):
            frequencies = np.arange(min(DCT_COEFFICIENT_COUNTS[channel], length))
            basis = np.cos(np.pi * np.outer(positions, frequencies) / length)
            basis *= weight / np.linalg.norm(basis, axis=0)
            coefficients.append(seam_colors[..., channel] @ basis.astype(np.float32))
        return np.hstack(coefficients)

    def make_descriptor_table(
        self, descriptors: IntArray, bias: FloatArray, rotation_step: int
    ) -> ClassicDescriptors:
        """Combine the rows with the side lengths and this measure's score scale."""
        return ClassicDescriptors(
            descriptors,
            bias,
            np.array(self.side_lengths),
            SCORE_SCALE[self.name],
            self.name == MGC,
            rotation_step,
        )


def _compute_precision_entries(deviation: FloatArray) -> FloatArray:
    """Return the (n, 6) coefficients of the Mahalanobis form of (n, length, 3) centered samples."""
    covariance = deviation.swapaxes(1, 2) @ deviation / deviation.shape[1]
    precision = np.linalg.inv(covariance + COVARIANCE_REGULARIZATION * np.eye(3))
    rows, cols = np.triu_indices(3)
    entries: FloatArray = (precision * (2 - np.eye(3)))[:, rows, cols]
    return entries
