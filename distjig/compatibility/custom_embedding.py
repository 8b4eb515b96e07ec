"""A measure from a user's function that returns a key vector and a query vector for each side.

Two sides are compatible if the query of each is close to the key of the other. Their distance is
calibrated as in `calibration.calibrate_scores`, but against a sample of the bag, so that no dense
table is needed.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distjig.compatibility.calibration import (
    MAX_SCORE,
    MIN_SCORE,
    RUNNER_UP_COUNT,
    RUNNER_UP_SCORE,
    compute_distance_floor,
    compute_positive_median,
)
from distjig.compatibility.measure import CompatibilityMeasure, DescriptorRows
from distjig.config.custom_measure import to_numeric_array
from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.core.errors import InputError
from distjig.kernels.jit import bitcast_to_float

SIDES_PER_BATCH = 1024  # bounds the size of a matrix of distances to the sample
_function_lock = threading.Lock()  # the user's function need not be thread-safe


def call_custom_function(function: Callable[[PixelArray], Any], pixels: PixelArray) -> Any:
    """Call `function` in one thread at a time, on a copy of `pixels` that it may modify."""
    with _function_lock:
        return function(np.array(pixels))


def parse_embeddings(result: Any, piece_count: int) -> FloatArray:
    """Validate a function's `result`, and return (side_count, 2 * length) rows of key and query."""
    side_count = 4 * piece_count
    vectors = to_numeric_array(result, "The return value of `measure` (--measure)")
    is_by_piece = vectors.shape[:3] == (2, piece_count, 4)
    is_by_side = vectors.ndim == 3 and vectors.shape[:2] == (2, side_count)
    if not (is_by_piece or is_by_side):
        raise InputError(
            f"For {piece_count:,} pieces, `measure` (--measure) must return two arrays of shape "
            f"({piece_count}, 4, length) or one table of shape ({side_count}, {side_count}); "
            f"got shape {vectors.shape}."
        )
    keys, queries = vectors.reshape(2, side_count, -1)
    rows: FloatArray = np.hstack((keys, queries), dtype=np.float32)
    if not rows.size or not np.isfinite(rows).all():
        raise InputError(
            "`measure` (--measure) returned vectors that are empty or contain infinite or NaN "
            "values. Return at least one finite number per side."
        )
    return rows


class EmbeddingDescriptors(NamedTuple):
    """The `DescriptorTable` of `EmbeddingMeasure`."""

    # Float32 bit patterns: the key, the query, and the location and inverse scale of the tail.
    descriptors: IntArray
    bias: FloatArray
    distance_floor: float
    score_offset: float
    rotation_step: int

    def score_seam(self, a: int, b: int) -> float:
        """Return the negative log distance, standardized by the runner-up tails of both sides."""
        row_a = self.descriptors[a]
        row_b = self.descriptors[b]
        length = len(row_a) // 2 - 1
        distance = np.float32(0)
        for index in range(length):
            error_a = bitcast_to_float(row_a[length + index]) - bitcast_to_float(row_b[index])
            error_b = bitcast_to_float(row_b[length + index]) - bitcast_to_float(row_a[index])
            distance += error_a * error_a + error_b * error_b
        similarity = -np.log(distance + self.distance_floor)
        standardized = (similarity - bitcast_to_float(row_a[-2])) * bitcast_to_float(row_a[-1])
        standardized += (similarity - bitcast_to_float(row_b[-2])) * bitcast_to_float(row_b[-1])
        score = min(max(standardized / 2 + self.score_offset, MIN_SCORE), MAX_SCORE)
        return float(score + (self.bias[a] + self.bias[b]))


class EmbeddingMeasure(CompatibilityMeasure[EmbeddingDescriptors]):
    """The measure of a user's `function`, calibrated on `sample_fraction` of the bag's pieces.

    `sample_vectors` is the result of `parse_embeddings` for that sample.
    """

    def __init__(
        self,
        piece_size: tuple[int, int],
        function: Callable[[PixelArray], Any],
        sample_vectors: FloatArray,
        sample_fraction: float,
        rotation_step: int,
    ) -> None:
        super().__init__(*piece_size)
        self.descriptor_size = sample_vectors.shape[1] + 2
        self._function = function
        self._rotation_step = rotation_step
        self._mean = np.tile(sample_vectors.reshape(2 * len(sample_vectors), -1).mean(0), 2)
        self._swapped_sample = _swap_key_and_query(sample_vectors) - self._mean
        nearest_distances = self._compute_nearest_distances(sample_vectors)
        self._distance_floor = compute_distance_floor(nearest_distances[:, 0])
        _, scale = self._fit_runner_up_tails(nearest_distances)
        self._median_scale = compute_positive_median(scale)
        # The whole bag has closer runners-up than the sample does.
        self._score_offset = RUNNER_UP_SCORE + float(np.log(sample_fraction))

    def _compute_nearest_distances(self, vectors: FloatArray) -> FloatArray:
        """Return each side's smallest squared distances to the sample, in ascending order."""
        rotation_step = self._rotation_step
        top_count = min(RUNNER_UP_COUNT + 1, len(self._swapped_sample) // rotation_step)
        nearest_distances = np.empty((len(vectors), top_count), np.float32)
        for direction in range(rotation_step):
            database = self._swapped_sample[(direction + 2) % rotation_step :: rotation_step]
            database_norms = (database**2).sum(1)
            for start in range(direction, len(vectors), SIDES_PER_BATCH):
                batch = slice(start, start + SIDES_PER_BATCH, rotation_step)
                queries = vectors[batch] - self._mean
                distances = (queries**2).sum(1)[:, None] + database_norms - 2 * queries @ database.T
                nearest_distances[batch] = np.sort(
                    np.partition(distances, top_count - 1)[:, :top_count]
                )
        return nearest_distances.clip(0)

    def _fit_runner_up_tails(self, nearest_distances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the location and scale of an exponential tail fitted to each side's runners-up."""
        first_rank = min(1, nearest_distances.shape[1] - 1)
        runners_up = -np.log(nearest_distances[:, first_rank:] + self._distance_floor)
        spacings = -np.diff(runners_up) * np.arange(2, runners_up.shape[1] + 1, dtype=np.float32)
        return runners_up[:, :2].mean(1), spacings.sum(1) / max(1, spacings.shape[1])

    def _compute_vectors(self, pixels: PixelArray) -> FloatArray:
        return parse_embeddings(call_custom_function(self._function, pixels), len(pixels))

    def compute_descriptors(self, pixels: PixelArray) -> DescriptorRows:
        """Call the function, and append each side's calibration to its vectors."""
        vectors = self._compute_vectors(pixels)
        if vectors.shape[1] != self._swapped_sample.shape[1]:
            raise InputError(
                "`measure` (--measure) must return vectors of one length for all pieces; got "
                f"{self._swapped_sample.shape[1] // 2} and {vectors.shape[1] // 2}."
            )
        location, scale = self._fit_runner_up_tails(self._compute_nearest_distances(vectors))
        inverse_scale = 2 / (scale + self._median_scale)
        descriptors = np.column_stack([vectors, location, inverse_scale]).astype(np.float32)
        return descriptors.view(np.int32), np.zeros(len(descriptors), np.float32)

    def compute_search_embeddings(
        self, descriptors: IntArray, parity: int, is_query: bool
    ) -> FloatArray:
        """Return the centered vectors, whose Euclidean distance is the one that the score uses."""
        vectors = descriptors[:, :-2].view(np.float32) - self._mean
        if is_query:
            vectors = _swap_key_and_query(vectors)
        # The search adds 1 to squared distances. In units of the floor, that does not dominate.
        embeddings: FloatArray = vectors / self._distance_floor**0.5
        return embeddings

    def make_descriptor_table(
        self, descriptors: IntArray, bias: FloatArray, rotation_step: int
    ) -> EmbeddingDescriptors:
        """Combine the rows with the calibration constants of the bag."""
        return EmbeddingDescriptors(
            descriptors, bias, self._distance_floor, self._score_offset, rotation_step
        )


def _swap_key_and_query(vectors: FloatArray) -> FloatArray:
    return np.roll(vectors, vectors.shape[1] // 2, 1)
