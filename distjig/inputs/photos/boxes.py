"""The geometry of boxes: quadrilaterals of shape (4, 2).

Corners are (x, y), clockwise from the top left, with integer coordinates at pixel centers. Side
`i` runs from corner `i` to the next.
"""

import cv2
import numpy as np

from distjig.core.arrays import FloatArray

UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
_NEXT_CORNER = np.array([1, 2, 3, 0])


def compute_side_vectors(corners: FloatArray) -> FloatArray:
    """Return the vector from each corner to the next, shape (4, 2)."""
    vectors: FloatArray = corners[_NEXT_CORNER] - corners
    return vectors


def compute_inward_normals(corners: FloatArray) -> FloatArray:
    """Return the unit normal of each side that points into the box, shape (4, 2)."""
    vectors = compute_side_vectors(corners)
    normals: FloatArray = vectors[:, ::-1] * (-1, 1) / np.hypot(*vectors.T)[:, None]
    return normals


def fit_bounding_box(points: FloatArray) -> FloatArray:
    """Return the minimum-area rectangle around `points`, with side 0 within 45° of the x axis."""
    corners = cv2.boxPoints(cv2.minAreaRect(points))
    vectors = compute_side_vectors(corners)
    cosines = vectors[:, 0] / np.hypot(*vectors.T).clip(1e-6)
    return np.roll(corners, -np.argmax(cosines), 0)


def measure_box(corners: FloatArray) -> FloatArray:
    """Return the width and the height, each the mean length of two opposite sides."""
    lengths: FloatArray = np.hypot(*compute_side_vectors(corners).T).reshape(2, 2).mean(0)
    return lengths
