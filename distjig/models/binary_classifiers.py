"""The models "source", "large_source" and "confidence", which map features to one logit."""

import numpy as np

from distjig.core.arrays import FloatArray
from distjig.models.layers import run_binary_classifier
from distjig.models.registry import load_weights


def predict_logits(name: str, features: FloatArray) -> FloatArray:
    """Return the logit of the model `name` for each row of `features`, shape (row_count,)."""
    logits: FloatArray = run_binary_classifier(np, load_weights(name), features)
    return logits
