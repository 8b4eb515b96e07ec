"""Articulation points of the graph of matches: the pieces whose removal splits a component."""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import get_piece, get_side
from distjig.kernels.jit import jit_kernel


class _DfsWorkspace(NamedTuple):
    """Buffers of an iterative depth-first search, each of shape (piece_count,)."""

    depth: IntArray  # from 1; 0 for a piece that has not been visited
    low_link: IntArray  # the least depth that an edge from the piece's subtree reaches
    next_side: IntArray  # 0 to 4
    stack: IntArray


def find_articulation_pieces(neighbor_side: IntArray) -> BoolArray:
    """Return whether each piece is an articulation point (Hopcroft and Tarjan, 1973)."""
    piece_count = len(neighbor_side) // 4
    is_articulation = np.zeros(piece_count, bool)
    workspace = _DfsWorkspace(*np.zeros((4, piece_count), np.int64))
    _mark_articulation_pieces(neighbor_side.astype(np.int64), workspace, is_articulation)
    return is_articulation


@jit_kernel
def _mark_articulation_pieces(
    neighbor_side: IntArray, workspace: _DfsWorkspace, is_articulation: BoolArray
) -> None:
    depth, low_link, next_side, stack = workspace
    for root in range(len(is_articulation)):
        if depth[root]:
            continue
        stack[0] = root
        depth[root] = 1
        low_link[root] = 1
        top = 0
        root_child_count = 0
        while top >= 0:
            piece = stack[top]
            if next_side[piece] < 4:
                neighbor = get_piece(neighbor_side[get_side(piece, next_side[piece])])
                next_side[piece] += 1
                if neighbor >= 0 and depth[neighbor]:
                    low_link[piece] = min(low_link[piece], depth[neighbor])
                elif neighbor >= 0:
                    root_child_count += top == 0
                    top += 1
                    stack[top] = neighbor
                    depth[neighbor] = top + 1
                    low_link[neighbor] = top + 1
                continue
            top -= 1
            if top > 0:
                parent = stack[top]
                low_link[parent] = min(low_link[parent], low_link[piece])
                is_articulation[parent] |= low_link[piece] >= depth[parent]
        is_articulation[root] = root_child_count > 1
