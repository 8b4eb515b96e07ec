"""Test-time augmentation: the learned score, averaged over mirrored and inverted pieces."""

from collections.abc import Callable
from functools import partial

import numpy as np

from distjig.compatibility.learned_score import MAX_FEATURES, LearnedDescriptors
from distjig.compatibility.measure import CompatibilityMeasure, DescriptorRows
from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.inputs.pieces import PieceSet

MAX_AUGMENTED_FEATURES_PER_BAG = 2**21  # summed over the descriptors of all sides
MIRRORED_SIDE_ORDER = [0, 3, 2, 1]  # a horizontal flip exchanges the right and left sides

# A `LearnedMeasure`, or any wrapper of one.
type NetworkMeasure = CompatibilityMeasure[LearnedDescriptors]
type Augmentation = Callable[[NetworkMeasure, PixelArray], DescriptorRows]


def compute_mirrored_descriptors(measure: NetworkMeasure, pixels: PixelArray) -> DescriptorRows:
    """Return the rows of the horizontally flipped pieces, in the order of the original sides."""
    descriptors, bias = measure.compute_descriptors(pixels[:, :, ::-1])
    order = np.arange(len(bias)).reshape(-1, 4)[:, MIRRORED_SIDE_ORDER].ravel()
    return descriptors[order], bias[order]


def compute_inverted_descriptors(measure: NetworkMeasure, pixels: PixelArray) -> DescriptorRows:
    """Return the rows of the pieces with inverted intensities."""
    return measure.compute_descriptors(255 - pixels)


class AugmentedMeasure(CompatibilityMeasure[LearnedDescriptors]):
    """The mean of the scores of `base` on the original pieces and under one `augmentation`.

    A descriptor is the first half of the augmented descriptor, the original descriptor, and the
    second half of the augmented one. The score reverses one of its two descriptors, so this
    symmetric layout pairs original with original features and augmented with augmented ones.
    """

    def __init__(self, base: NetworkMeasure, augmentation: Augmentation) -> None:
        width, height = base.side_lengths
        super().__init__(height, width)
        self.descriptor_size = 2 * base.descriptor_size
        self.batch_size = base.batch_size
        self._base = base
        self._compute_augmented = partial(augmentation, base)
        self._half_size = base.descriptor_size // 2

    def compute_descriptors(self, pixels: PixelArray) -> DescriptorRows:
        """Compute and combine the original and the augmented rows."""
        return self._combine_rows(
            self._base.compute_descriptors(pixels), self._compute_augmented(pixels)
        )

    def get_descriptors(self, pieces: PieceSet, piece_indices: IntArray) -> DescriptorRows:
        """Combine the augmented rows with the original ones, which `base` may have cached."""
        augmented = self.compute_in_batches(self._compute_augmented, pieces, piece_indices)
        return self._combine_rows(self._base.get_descriptors(pieces, piece_indices), augmented)

    def _combine_rows(self, original: DescriptorRows, augmented: DescriptorRows) -> DescriptorRows:
        original_descriptors, original_bias = original
        augmented_descriptors, augmented_bias = augmented
        first_half = augmented_descriptors[:, : self._half_size]
        second_half = augmented_descriptors[:, self._half_size :]
        descriptors = np.hstack([first_half, original_descriptors, second_half])
        return descriptors, (original_bias + augmented_bias) / 2

    def compute_search_embeddings(
        self, descriptors: IntArray, parity: int, is_query: bool
    ) -> FloatArray:
        """Embed only the original features."""
        original_descriptors = descriptors[:, self._half_size : -self._half_size]
        return self._base.compute_search_embeddings(original_descriptors, parity, is_query)

    def make_descriptor_table(
        self, descriptors: IntArray, bias: FloatArray, rotation_step: int
    ) -> LearnedDescriptors:
        """Halve the score scales, which turns the sum over both descriptors into their mean."""
        table = self._base.make_descriptor_table(descriptors, bias, rotation_step)
        return table._replace(scales=table.scales / 2)


def add_test_time_augmentation(measure: NetworkMeasure, piece_count: int) -> NetworkMeasure:
    """Wrap `measure` in as many augmentations as fit the size limits, or return it unchanged."""
    max_descriptor_size = min(MAX_FEATURES, MAX_AUGMENTED_FEATURES_PER_BAG // (4 * piece_count))
    for augmentation in (compute_mirrored_descriptors, compute_inverted_descriptors):
        if 2 * measure.descriptor_size <= max_descriptor_size:
            measure = AugmentedMeasure(measure, augmentation)
    return measure
