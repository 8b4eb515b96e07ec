"""Matrix multiplication (GEMM) with dynamic quantization to int16.

A processor multiplies twice as many int16 as float32 values per instruction, but BLAS has no
integer product. Each row and each column has its own scale, and keeps about four decimal digits.
The int32 sums are exact, so a row's result does not depend on the other rows of its batch.

As in BLAS (Goto and van de Geijn, 2008), the right operand is packed into panels of columns, and a
microkernel computes one tile of the product. `distjig.kernels.gemm_microkernel` generates it.
"""

import math
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, FloatArray, IntArray
from distjig.kernels.gemm_microkernel import TILE_COLUMNS as TILE_COLUMNS
from distjig.kernels.gemm_microkernel import TILE_ROWS as TILE_ROWS
from distjig.kernels.gemm_microkernel import run_microkernel
from distjig.kernels.jit import (
    as_readonly,
    bitcast_to_float,
    bitcast_to_int,
    jit_helper,
    jit_kernel,
)

CACHE_LINE_BYTES = 64
# Upper bound of a quantized vector's norm. Its square is below 2**31, so no dot product overflows.
_MAX_QUANTIZED_NORM = 46_000
_MIN_SCALE = 1e-15  # avoids a division by zero for a zero vector
_ABSOLUTE_VALUE_MASK = 0x7FFFFFFF  # all bits of a float32 but the sign


def allocate_aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """Return an uninitialized array aligned to a cache line, so that no vector load spans two."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


class QuantizedVectors(NamedTuple):
    """Vectors of even length, approximated by `values * scale[:, None]`."""

    values: IntArray  # (vector_count, length) int16
    scale: FloatArray  # (vector_count,) float32
    offset: FloatArray  # (vector_count,) float32, added to each dot product of the vector

    @classmethod
    def from_floats(cls, vectors: FloatArray, count_multiple: int = TILE_ROWS) -> QuantizedVectors:
        """Quantize `vectors`, and append zero vectors up to a multiple of `count_multiple`."""
        padded_count = math.ceil(len(vectors) / count_multiple) * count_multiple
        values = np.empty((padded_count, vectors.shape[1]), np.int16)
        values[len(vectors) :] = 0
        scale, offset = np.zeros((2, padded_count), np.float32)
        quantized = cls(values, scale, offset)
        _quantize_vectors(as_readonly(np.ascontiguousarray(vectors, np.float32)), quantized)
        return quantized

    def compute_squared_norms(self) -> FloatArray:
        """Return the squared L2 norm of each dequantized vector."""
        values = self.values.astype(np.float32)
        squared_norms: FloatArray = np.einsum("ij,ij->i", values, values) * self.scale**2
        return squared_norms

    def to_panels(self) -> QuantizedPanels:
        """Pack the vectors as a right operand. Their count must be a multiple of `TILE_COLUMNS`."""
        pair_count = self.values.shape[1] // 2
        pairs = self.values.view(np.int32).reshape(-1, TILE_COLUMNS, pair_count).swapaxes(1, 2)
        panels = allocate_aligned(pairs.shape, np.int32)
        panels[:] = pairs
        return QuantizedPanels(panels, self.scale, self.offset)


class QuantizedPanels(NamedTuple):
    """`QuantizedVectors` as columns, in panels of `TILE_COLUMNS`, in the microkernel's order."""

    values: IntArray  # (panel_count, length / 2, TILE_COLUMNS) int32, each a pair of int16
    scale: FloatArray
    offset: FloatArray


class QuantizedWeights:
    """A quantized replacement for `matrix` in the expression `array @ matrix`."""

    __array_ufunc__ = None  # makes NumPy defer to `__rmatmul__`

    def __init__(self, matrix: FloatArray) -> None:
        self._panels = QuantizedVectors.from_floats(matrix.T, TILE_COLUMNS).to_panels()
        self._column_count = matrix.shape[1]

    def __rmatmul__(self, rows: FloatArray) -> FloatArray:
        left = QuantizedVectors.from_floats(rows)
        product = allocate_aligned((len(left.scale), len(self._panels.scale)), np.float32)
        _multiply_matrices(left, as_readonly(self._panels), product)
        return product[: len(rows), : self._column_count]


@jit_kernel
def _quantize_vectors(vectors: FloatArray, quantized: QuantizedVectors) -> None:
    """Fill `quantized.values` and `quantized.scale` by symmetric max-abs quantization."""
    # A vector's norm is at most sqrt(length) times its maximum absolute value.
    scale_per_maximum = np.float32(np.sqrt(vectors.shape[1]) / _MAX_QUANTIZED_NORM)
    for row in range(len(vectors)):
        # Nonnegative floats are ordered like their bits, and LLVM vectorizes an integer maximum.
        max_bits = np.int32(0)
        for index in range(vectors.shape[1]):
            bits = np.int32(bitcast_to_int(vectors[row, index]) & _ABSOLUTE_VALUE_MASK)
            max_bits = max(max_bits, bits)
        scale = bitcast_to_float(max_bits) * scale_per_maximum
        quantized.scale[row] = max(scale, np.float32(_MIN_SCALE))
        inverse_scale = np.float32(1) / quantized.scale[row]
        for index in range(vectors.shape[1]):
            quantized.values[row, index] = np.int32(np.rint(vectors[row, index] * inverse_scale))


@jit_kernel
def _multiply_matrices(left: QuantizedVectors, right: QuantizedPanels, product: FloatArray) -> None:
    for first_row in range(0, len(product), TILE_ROWS):
        for panel_index in range(len(right.values)):
            tile = product[first_row:, panel_index * TILE_COLUMNS :]
            multiply_tile(left, first_row, right, panel_index, tile)


@jit_helper
def multiply_tile(
    left: QuantizedVectors,
    first_row: int,
    right: QuantizedPanels,
    panel_index: int,
    tile: FloatArray,
) -> None:
    """Multiply `TILE_ROWS` vectors of `left`, from `first_row`, by one panel of `right`.

    The result is written to `tile[:TILE_ROWS, :TILE_COLUMNS]`, whose rows must be contiguous.
    """
    first_column = panel_index * TILE_COLUMNS
    run_microkernel(
        left.values[first_row:],
        left.scale[first_row:],
        left.offset[first_row:],
        right.values[panel_index],
        right.scale[first_column:],
        right.offset[first_column:],
        tile,
    )
