"""A wrapper that reuses the descriptors that measure selection has already computed."""

import numpy as np

from distjig.compatibility.descriptors import DescriptorTable
from distjig.compatibility.measure import CompatibilityMeasure, DescriptorRows
from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.core.geometry import list_sides
from distjig.inputs.pieces import PieceSet


class CachedMeasure[Table: DescriptorTable](CompatibilityMeasure[Table]):
    """The measure `base`, with fixed `rows` for the ascending `piece_indices` of one bag.

    If `base` is itself a `CachedMeasure`, `rows` replace its cache.
    """

    def __init__(
        self, base: CompatibilityMeasure[Table], piece_indices: IntArray, rows: DescriptorRows
    ) -> None:
        width, height = base.side_lengths
        super().__init__(height, width)
        self.descriptor_size = base.descriptor_size
        self.batch_size = base.batch_size
        self.needs_exhaustive_search = base.needs_exhaustive_search
        if isinstance(base, CachedMeasure):
            base = base._base
        self._base: CompatibilityMeasure[Table] = base
        self._piece_indices = piece_indices
        self._descriptors, self._bias = rows

    def get_descriptors(self, pieces: PieceSet, piece_indices: IntArray) -> DescriptorRows:
        """Return copies of the cached rows, and compute those of all other pieces."""
        cache_indices = np.searchsorted(self._piece_indices, piece_indices)
        cache_indices = cache_indices.clip(max=len(self._piece_indices) - 1)
        cache_rows = list_sides(cache_indices)
        descriptors = self._descriptors[cache_rows]
        bias = self._bias[cache_rows]
        misses = np.flatnonzero(self._piece_indices[cache_indices] != piece_indices)
        if len(misses):
            missed_rows = list_sides(misses)
            descriptors[missed_rows], bias[missed_rows] = self.compute_in_batches(
                self.compute_descriptors, pieces, piece_indices[misses]
            )
        return descriptors, bias

    def compute_descriptors(self, pixels: PixelArray) -> DescriptorRows:
        """Delegate to the base measure."""
        return self._base.compute_descriptors(pixels)

    def compute_search_embeddings(
        self, descriptors: IntArray, parity: int, is_query: bool
    ) -> FloatArray:
        """Delegate to the base measure."""
        return self._base.compute_search_embeddings(descriptors, parity, is_query)

    def make_descriptor_table(
        self, descriptors: IntArray, bias: FloatArray, rotation_step: int
    ) -> Table:
        """Delegate to the base measure."""
        return self._base.make_descriptor_table(descriptors, bias, rotation_step)
