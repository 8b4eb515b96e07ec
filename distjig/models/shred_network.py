"""The model "shred": a one-dimensional convolutional network for the edges of shredded paper.

It maps the ink along an edge to one embedding for every `STRIDE` rows, with a receptive field of
a few letters. The dot product of a right and a left edge's embeddings is the logit of their match.
"""

from typing import Any

from distjig.models.layers import Tensor, Weights, apply_dense, apply_relu

DEPTH = 20  # input columns, counted from the edge
STRIDE = 2  # input rows per embedding
EMBEDDING_SIZE = 16  # size of an embedding
# For each layer, the offsets of the input rows that contribute to one output row.
KERNEL_OFFSETS = ((0, 1, 2), (0, 1, 2), (0, 2, 4), (0,))
CHANNEL_COUNTS = (STRIDE * DEPTH, 96, 96, 64, EMBEDDING_SIZE)  # of the input and of each layer
# The input rows at either end that have no embedding, since the convolutions are unpadded.
RECEPTIVE_RADIUS = STRIDE * sum(offsets[-1] for offsets in KERNEL_OFFSETS) // 2
ROLES = ("right", "left")  # each of the two edges has its own weights


def run_forward(xp: Any, weights: Weights, role: str, ink: Tensor) -> Tensor:
    """Return the embeddings of edges of one `role`, shape (edge_count, positions, FEATURES).

    `ink` has shape (edge_count, row_count, DEPTH), with the top row and the outermost column first.
    """
    edge_count = len(ink)
    values = ink.reshape(edge_count, -1, CHANNEL_COUNTS[0])
    for layer, offsets in enumerate(KERNEL_OFFSETS):
        row_count = values.shape[1] - offsets[-1]
        patches = xp.concatenate([values[:, offset : offset + row_count] for offset in offsets], 2)
        values = apply_dense(weights, patches.reshape(-1, patches.shape[2]), layer, f"{role}/")
        values = values.reshape(edge_count, row_count, -1)
        if layer < len(KERNEL_OFFSETS) - 1:
            values = apply_relu(xp, values)
    return values
