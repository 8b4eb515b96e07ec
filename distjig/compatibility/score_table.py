"""A measure that is defined by a dense, precomputed table of scores."""

from typing import NamedTuple

import numpy as np

from distjig.compatibility.measure import CompatibilityMeasure, DescriptorRows
from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.core.geometry import list_sides
from distjig.inputs.pieces import PieceSet
from distjig.kernels.jit import bitcast_to_float


class TableDescriptors(NamedTuple):
    """The `DescriptorTable` of `TableMeasure`."""

    # The side's row of scores as float32 bit patterns, and last its index in the whole bag.
    descriptors: IntArray
    bias: FloatArray
    rotation_step: int

    def score_seam(self, a: int, b: int) -> float:
        """Return the entry of `a`'s row at `b`'s index in the bag, plus both biases."""
        score: float = bitcast_to_float(self.descriptors[a, self.descriptors[b, -1]])
        return score + float(self.bias[a] + self.bias[b])


class TableMeasure(CompatibilityMeasure[TableDescriptors]):
    """A lookup in `scores`: symmetric log-odds of shape (side_count, side_count)."""

    needs_exhaustive_search = True

    def __init__(self, height: int, width: int, scores: FloatArray) -> None:
        super().__init__(height, width)
        self.descriptor_size = len(scores) + 1
        self._scores = scores.astype(np.float32, copy=False)

    def compute_descriptors(self, pixels: PixelArray) -> DescriptorRows:
        """Raise `TypeError`, because the table is indexed by side and not computed from pixels."""
        raise TypeError("TableMeasure needs piece indices instead of pixels; use get_descriptors.")

    def get_descriptors(self, pieces: PieceSet, piece_indices: IntArray) -> DescriptorRows:
        """Look up the rows of the pieces `piece_indices`."""
        sides = list_sides(piece_indices).astype(np.int32)
        descriptors = np.column_stack([self._scores[sides].view(np.int32), sides])
        return descriptors, np.zeros(len(sides), np.float32)

    def compute_search_embeddings(
        self, descriptors: IntArray, parity: int, is_query: bool
    ) -> FloatArray:
        """Return constant embeddings, because a table has no geometry to search in."""
        return np.zeros((len(descriptors), 1), np.float32)

    def make_descriptor_table(
        self, descriptors: IntArray, bias: FloatArray, rotation_step: int
    ) -> TableDescriptors:
        """Wrap the rows, which hold all that the score needs."""
        return TableDescriptors(descriptors, bias, rotation_step)
