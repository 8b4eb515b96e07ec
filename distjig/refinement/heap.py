"""A binary max-heap of cells for kernels, which cannot allocate and so cannot use `heapq`."""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import FloatArray, IntArray
from distjig.kernels.jit import jit_helper


class CellHeap(NamedTuple):
    """The storage of a heap. The caller keeps its size, and reads the maximum at index 0."""

    priority: FloatArray
    cell: IntArray


def allocate_heap(capacity: int) -> CellHeap:
    """Return storage for `capacity` entries."""
    return CellHeap(np.empty(capacity), np.empty(capacity, np.int64))


@jit_helper
def push_entry(heap: CellHeap, size: int, priority: float, cell: int) -> int:
    """Insert `cell` into a heap of `size` entries, and return the new size."""
    index = size
    while index:
        parent = (index - 1) // 2
        if heap.priority[parent] >= priority:
            break
        heap.priority[index] = heap.priority[parent]
        heap.cell[index] = heap.cell[parent]
        index = parent
    heap.priority[index] = priority
    heap.cell[index] = cell
    return size + 1


@jit_helper
def remove_maximum(heap: CellHeap, size: int) -> int:
    """Remove the first of `size` entries, and return the new size."""
    last = size - 1
    index = 0
    while 2 * index + 1 < last:
        child = 2 * index + 1
        if child + 1 < last and heap.priority[child + 1] > heap.priority[child]:
            child += 1
        if heap.priority[child] <= heap.priority[last]:
            break
        heap.priority[index] = heap.priority[child]
        heap.cell[index] = heap.cell[child]
        index = child
    heap.priority[index] = heap.priority[last]
    heap.cell[index] = heap.cell[last]
    return last
