"""The naive reference of the refinement steps' objective."""

import numpy as np

from distjig.config.parameters import FILLING


def saturate_naively(scores):
    return np.where(scores > 0, scores, scores / (1 + np.abs(scores) / FILLING.max_seam_cost))
