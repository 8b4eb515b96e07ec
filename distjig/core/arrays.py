"""Type aliases of NumPy arrays, and two array utilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
PixelArray = NDArray[np.uint8]
BoolArray = NDArray[np.bool_]
# These two document an integer or floating-point dtype of any width, but equal `Array`, so mypy
# does not check them. NumPy's stubs lose the dtype in most arithmetic, which would require casts.
IntArray = NDArray[Any]
FloatArray = NDArray[Any]


def argsort_stable(keys: IntArray) -> IntArray:
    """Return `np.argsort(keys, kind="stable")` for keys in the range of int32.

    NumPy vectorizes only the plain sort. Each key is therefore packed above its index in one int64,
    which makes the values distinct and orders equal keys by index.
    """
    packed = keys.astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= 2**32 - 1
    return packed


def view_as_items(array: Array) -> Array:
    """Return a view of shape (..., 1) in which the last axis of `array` is one opaque item.

    NumPy copies such items several times faster than a short axis, such as a pixel's channels.
    """
    item_bytes = array.shape[-1] * array.itemsize
    return array.view(f"u{item_bytes}" if item_bytes in (1, 2, 4, 8) else f"V{item_bytes}")
