"""The interface of a compatibility measure, and the learned measure that implements it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import lcm

import numpy as np

from distjig.compatibility.descriptors import DescriptorTable
from distjig.compatibility.learned_score import MAX_FEATURES, LearnedDescriptors, pack_descriptors
from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.core.batching import TASK_BYTES, get_batch_size, split_batches
from distjig.inputs.pieces import PieceSet
from distjig.kernels.gemm import QuantizedWeights
from distjig.kernels.log_sums import MEAN_QUANTIZATION_STEPS
from distjig.models import seam_network
from distjig.models.seam_windows import STRIDE, count_windows, extract_side_windows

MAX_WINDOWS_PER_BATCH = 896  # keeps the network's activations in the per-core cache
# The longest side, in pixels, whose descriptor has at most MAX_FEATURES features.
MAX_SIDE_LENGTH = (
    (MAX_FEATURES - seam_network.GLOBAL_FEATURES) // seam_network.LOCAL_FEATURES * STRIDE
)
# Two padding features have distance 0 and summed variance 1, so they add log(1) to a score.
PADDING_VARIANCE = 0.5

# Descriptors, (side_count, descriptor_size) int32, and biases, (side_count,) float32.
type DescriptorRows = tuple[IntArray, FloatArray]


class CompatibilityMeasure[Table: DescriptorTable = DescriptorTable](ABC):
    """A descriptor extractor for pieces of one size, with a pair score and a search embedding.

    A measure does not change after construction. Its descriptors are rows of int32 with a layout
    of its choice, and `Table` is the type that scores them in kernels.
    """

    descriptor_size: int
    # True if the search embeddings are uninformative, so that a search must score all pairs.
    needs_exhaustive_search = False

    def __init__(self, height: int, width: int) -> None:
        self.side_lengths = (width, height)  # in pixels, indexed by the parity of the side
        self.batch_size = get_batch_size(3 * height * width, TASK_BYTES)  # in pieces

    @abstractmethod
    def compute_descriptors(self, pixels: PixelArray) -> DescriptorRows:
        """Return one row for each side of `pixels`, which has shape (n, height, width, 3)."""

    def get_descriptors(self, pieces: PieceSet, piece_indices: IntArray) -> DescriptorRows:
        """Return one row for each side of the pieces `piece_indices`, which are ascending.

        A subclass may look rows up by index instead of computing them from pixels.
        """
        return self.compute_in_batches(self.compute_descriptors, pieces, piece_indices)

    def compute_in_batches(
        self,
        compute_rows: Callable[[PixelArray], DescriptorRows],
        pieces: PieceSet,
        piece_indices: IntArray,
    ) -> DescriptorRows:
        """Apply `compute_rows` to the pieces `piece_indices`, `batch_size` pieces at a time."""
        batches = split_batches(piece_indices, self.batch_size)
        return concatenate_rows([compute_rows(pieces.take_pixels(batch)) for batch in batches])

    @abstractmethod
    def compute_search_embeddings(
        self, descriptors: IntArray, parity: int, is_query: bool
    ) -> FloatArray:
        """Return (side_count, dimension) embeddings of sides that all have the given `parity`.

        The query embedding of a side is close, in Euclidean distance, to the database embeddings
        (`is_query` false) of the sides that are compatible with it.
        """

    @abstractmethod
    def make_descriptor_table(
        self, descriptors: IntArray, bias: FloatArray, rotation_step: int
    ) -> Table:
        """Wrap any subset of rows for kernels. A row's index must have the parity of its side."""


def concatenate_rows(batches: list[DescriptorRows]) -> DescriptorRows:
    """Concatenate one or more batches of rows. A single batch is not copied."""
    if len(batches) == 1:
        return batches[0]
    descriptors, biases = zip(*batches, strict=True)
    return np.concatenate(descriptors), np.concatenate(biases)


class LearnedMeasure(CompatibilityMeasure[LearnedDescriptors]):
    """The measure of one seam network. `learned_score` describes the layout of its descriptors."""

    def __init__(self, height: int, width: int, weights: seam_network.Weights) -> None:
        super().__init__(height, width)
        self.descriptor_size = self.get_descriptor_size(height, width)
        self._weights = {
            layer: QuantizedWeights(values) if values.ndim == 2 else values
            for layer, values in weights.items()
        }
        # This list and those derived from it are indexed by the parity of the side.
        window_counts = [
            count_windows(min(length, MAX_SIDE_LENGTH)) for length in self.side_lengths
        ]
        self._network_batch_sizes = [
            max(1, MAX_WINDOWS_PER_BATCH // (2 * count)) for count in window_counts
        ]
        # Rounding depends on the network's batches, so reads are aligned to them where possible.
        self.batch_size = get_batch_size(3 * height * width)
        alignment = lcm(*self._network_batch_sizes)
        if self.batch_size >= alignment:
            self.batch_size -= self.batch_size % alignment
        # The descriptor of an oblong piece's shorter side is padded equally at both ends.
        self._paddings = [
            (max(window_counts) - count) * seam_network.LOCAL_FEATURES // 2
            for count in window_counts
        ]
        self._scales = np.array(
            [seam_network.compute_score_scales(np, weights, count)[1:] for count in window_counts],
            np.float32,
        )
        self._projections = [
            _build_projection(weights, count, padding)
            for count, padding in zip(window_counts, self._paddings, strict=True)
        ]

    @staticmethod
    def get_descriptor_size(height: int, width: int) -> int:
        """Return the number of features per side for pieces of `height` × `width` pixels."""
        window_count = count_windows(min(max(height, width), MAX_SIDE_LENGTH))
        return window_count * seam_network.LOCAL_FEATURES + seam_network.GLOBAL_FEATURES

    def compute_descriptors(self, pixels: PixelArray) -> DescriptorRows:
        """Run the network on all sides, one parity at a time, and pack its output."""
        padding_feature = pack_descriptors(np.zeros(1), np.full(1, PADDING_VARIANCE))[0]
        # The first three axes are the piece, side // 2 and the side's parity.
        descriptors = np.full((len(pixels), 2, 2, self.descriptor_size), padding_feature, np.int32)
        bias = np.empty((len(pixels), 2, 2), np.float32)
        for parity, padding in enumerate(self._paddings):
            side_length = min(self.side_lengths[parity], MAX_SIDE_LENGTH)
            batch_size = self._network_batch_sizes[parity]
            features = slice(padding, self.descriptor_size - padding)
            for start in range(0, len(pixels), batch_size):
                batch = slice(start, start + batch_size)
                output = seam_network.run_forward(
                    np, self._weights, extract_side_windows(pixels[batch], parity, side_length)
                )
                packed = pack_descriptors(output.mean, output.variance)
                descriptors[batch, :, parity, features] = packed.reshape(-1, 2, packed.shape[1])
                bias[batch, :, parity] = output.bias.reshape(-1, 2)
        return descriptors.reshape(-1, self.descriptor_size), bias.ravel()

    def compute_search_embeddings(
        self, descriptors: IntArray, parity: int, is_query: bool
    ) -> FloatArray:
        """Project the features' means. A query's features are reversed, as in the score."""
        projection = self._projections[parity]
        if is_query:
            projection = np.ascontiguousarray(projection[::-1])
        # The cast to int16 keeps the low half of each feature, which is its fixed-point mean.
        embeddings: FloatArray = descriptors.astype(np.int16).astype(np.float32) @ projection
        return embeddings

    def make_descriptor_table(
        self, descriptors: IntArray, bias: FloatArray, rotation_step: int
    ) -> LearnedDescriptors:
        """Combine the rows with the network's score scales."""
        return LearnedDescriptors(descriptors, bias, self._scales, rotation_step)


def _build_projection(weights: seam_network.Weights, window_count: int, padding: int) -> FloatArray:
    """Return the (descriptor_size, dimension) map from fixed-point means to search embeddings."""
    projection = seam_network.build_embedding_basis(window_count) @ weights["key"]
    padded: FloatArray = np.pad(projection, ((padding, padding), (0, 0)))
    return padded / np.float32(MEAN_QUANTIZATION_STEPS)
