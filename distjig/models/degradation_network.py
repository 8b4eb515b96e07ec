"""The model "degradation": a Deep Sets classifier (Zaheer et al., 2017) of a bag's sides."""

from typing import Any

from distjig.models.layers import Tensor, Weights, apply_dense, apply_relu, run_mlp

HIDDEN_WIDTH = 64
_POOLING_FLOOR = 0.02  # added to the mean activations before the logarithm


def run_forward(xp: Any, weights: Weights, side_features: Tensor, bag_features: Tensor) -> Tensor:
    """Return a logit for each bag and each of `seam_model.DEGRADATIONS`.

    `side_features` has shape (bag_count, side_count, side_feature_count), and `bag_features` has
    shape (bag_count, bag_feature_count). The result does not depend on the order of the sides.
    """
    bag_embedding = apply_dense(weights, bag_features, 0, "bag/")
    # The bag's embedding is the bias of the first layer of each side.
    hidden = apply_relu(xp, side_features @ weights["side/weight0"] + bag_embedding[:, None])
    hidden = apply_relu(xp, apply_dense(weights, hidden, 1, "side/"))
    pooled = xp.concatenate([xp.log(hidden.mean(1) + _POOLING_FLOOR), bag_embedding], 1)
    return run_mlp(xp, weights, pooled, 2, "head/")
