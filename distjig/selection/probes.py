"""Probes: candidate searches with a measure on a small bag, or on a sample of a large one."""

from collections.abc import Callable, Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from distjig.compatibility import degradation_classifier
from distjig.compatibility.cached_measure import CachedMeasure
from distjig.compatibility.descriptors import DescriptorTable
from distjig.compatibility.learned_score import LearnedDescriptors
from distjig.compatibility.measure import (
    CompatibilityMeasure,
    DescriptorRows,
    LearnedMeasure,
    concatenate_rows,
)
from distjig.config.parameters import MERGING
from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.core.geometry import find_closed_loops, get_piece, list_sides
from distjig.execution.engine import Engine
from distjig.inputs.piece_batches import extract_in_batches
from distjig.inputs.pieces import PieceSet
from distjig.search.candidates import Candidates, QueryBlock, concatenate_candidates, search_blocks
from distjig.search.ivf import plan_search
from distjig.search.match_margins import find_mutual_matches

MAX_UNSAMPLED_PIECES = 1024  # the largest bag, in pieces, that is probed without sampling
SAMPLE_SIZE_RANGE = (512, 8192)  # the minimum and maximum number of pieces in a sample
SAMPLE_FRACTION = 1 / 64  # of the bag, for the first sample
# Limits the product of sample size and descriptor size, and so the sample of large pieces.
MAX_SAMPLE_FEATURES = SAMPLE_SIZE_RANGE[1] * LearnedMeasure.get_descriptor_size(256, 256)
SEED_COLOR_COUNT = 4
LUMINANCE_ATTENUATION = 0.7  # adjacent pieces differ more in luminance than in hue
MIN_CONCLUSIVE_LOOP_FRACTION = 0.8
PIECES_PER_TASK = 128
MAX_TASKS = 8
COLORS_PER_TASK = 16_384


class ProbeResult[Table: DescriptorTable = LearnedDescriptors](NamedTuple):
    """The result of a probe. Sides are numbered within the sample."""

    sample: ProbeSample
    measure: CompatibilityMeasure[Table]  # the probed measure, which may cache the descriptors
    descriptor_table: DescriptorTable
    candidates: Candidates

    def count_loops(self) -> float:
        """Return the number of 2×2 loops among the best candidates with a positive score.

        Among few pieces, candidates with lower scores would close loops by chance.
        """
        partner = np.where(self.candidates.score[:, 0] > 0, self.candidates.partner[:, 0], -1)
        return float(find_closed_loops(partner).sum() / 4)

    def compute_match_rate(self) -> float:
        """Return the fraction of sides that have a mutual best match with a clear margin."""
        _, margins = find_mutual_matches(self.candidates)
        return float((margins > MERGING.first_margin).mean())

    def is_inconclusive(self) -> bool:
        """Return whether there are clearly fewer loops than in a square image of these pieces."""
        piece_count = len(self.candidates.side) / 4
        max_loop_count = (np.sqrt(piece_count) - 1) ** 2
        return bool(self.count_loops() < MIN_CONCLUSIVE_LOOP_FRACTION * max_loop_count)


def iter_probe_samples(
    engine: Engine, pieces: PieceSet, rotation_step: int, seed: int
) -> Iterator[ProbeSample]:
    """Yield a small sample and then, if it differs, the largest one that is allowed."""
    min_size, max_size = SAMPLE_SIZE_RANGE
    descriptor_size = LearnedMeasure.get_descriptor_size(*pieces.size)
    max_size = min(max_size, MAX_SAMPLE_FEATURES // descriptor_size)
    first_size = pieces.count
    if pieces.count > MAX_UNSAMPLED_PIECES:
        first_size = int(np.clip(SAMPLE_FRACTION * pieces.count, min_size, max_size))
    color_stats = None
    for size in sorted({first_size, min(pieces.count, max_size)}):
        if size == pieces.count:
            piece_indices = np.arange(pieces.count)
        else:
            color_stats = color_stats or _collect_color_stats(engine, pieces)
            piece_indices = _sample_similar_pieces(*color_stats, size, seed)
        yield ProbeSample(engine, pieces, piece_indices, rotation_step, seed)


class ProbeSample:
    """The ascending `piece_indices` of a bag, on which measures are probed."""

    def __init__(
        self,
        engine: Engine,
        pieces: PieceSet,
        piece_indices: IntArray,
        rotation_step: int,
        seed: int,
    ) -> None:
        self.piece_indices = piece_indices
        self.is_whole_bag = len(piece_indices) == pieces.count
        self._engine = engine
        self._pieces = pieces
        self._rotation_step = rotation_step
        self._seed = seed

    def probe_measure[Table: DescriptorTable](
        self, measure: CompatibilityMeasure[Table]
    ) -> ProbeResult[Table]:
        """Compute the sample's descriptors with `measure`, and search candidates among them."""
        rows = self.map_descriptors(_get_descriptors, measure)
        table, candidates = self.search_rows(measure, rows)
        # The cache is sent to workers with the measure, so that of a large sample is not kept.
        if self.is_whole_bag or len(self.piece_indices) <= MAX_UNSAMPLED_PIECES:
            measure = CachedMeasure(measure, self.piece_indices, rows)
        return ProbeResult(self, measure, table, candidates)

    def map_descriptors(
        self,
        describe: Callable[[CompatibilityMeasure, PieceSet, IntArray], DescriptorRows],
        measure: CompatibilityMeasure,
    ) -> DescriptorRows:
        """Run `describe(measure, pieces, piece_indices)` over the sample, in tasks."""
        shared_measure = self._engine.broadcast_value(measure)
        task_count = min(ceil(len(self.piece_indices) / PIECES_PER_TASK), MAX_TASKS)
        batches = np.array_split(self.piece_indices, task_count)
        jobs = ((shared_measure, self._pieces, batch) for batch in batches)
        return concatenate_rows(list(self._engine.map_tasks(describe, jobs)))

    def search_rows(
        self, measure: CompatibilityMeasure, rows: DescriptorRows
    ) -> tuple[DescriptorTable, Candidates]:
        """Return the table of the sample's `rows`, and each side's candidates among them."""
        engine = self._engine
        table = measure.make_descriptor_table(*rows, self._rotation_step)
        sides = np.arange(4 * len(self.piece_indices), dtype=np.int32)
        blocks = plan_search(measure, table, sides, self._seed)
        shared_measure = engine.broadcast_value(measure)
        shared_table = engine.broadcast_value(table)
        task_count = min(MAX_TASKS, len(blocks))
        jobs = (
            (shared_measure, shared_table, blocks[task::task_count]) for task in range(task_count)
        )
        candidates = concatenate_candidates(list(engine.map_tasks(_search_sample, jobs)))
        return table, candidates.take_rows(np.argsort(candidates.side))

    def compute_classifier_features(self, probe: ProbeResult) -> tuple[FloatArray, FloatArray]:
        """Return the degradation classifier's side features and bag features.

        `probe` must be a probe of the shipped clean network on this sample.
        """
        piece_count = len(self.piece_indices)
        subsample_size = min(piece_count, degradation_classifier.SAMPLED_PIECE_COUNT)
        subsample = np.linspace(0, piece_count - 1, subsample_size).astype(np.int32)
        (texture_features,) = self._engine.map_tasks(
            _compute_texture_features, [(self._pieces, self.piece_indices[subsample])]
        )
        match_features = degradation_classifier.compute_match_features(
            probe.descriptor_table.descriptors,
            probe.candidates.partner,
            probe.candidates.score,
            list_sides(subsample),
        )
        side_features = np.hstack([texture_features, match_features])
        height, width = self._pieces.size
        if height != width:  # the short sides of strips are mostly image borders
            long_side_parity = 1 if height > width else 0
            side_features = side_features[long_side_parity::2]
        bag_features = degradation_classifier.compute_bag_features(
            self._pieces, piece_count, self._rotation_step, self.is_whole_bag
        )
        return side_features, bag_features


def _get_descriptors(
    measure: CompatibilityMeasure, pieces: PieceSet, piece_indices: IntArray
) -> DescriptorRows:
    return measure.get_descriptors(pieces, piece_indices)


def _search_sample(
    measure: CompatibilityMeasure, table: DescriptorTable, blocks: list[QueryBlock]
) -> Candidates:
    side_piece = get_piece(np.arange(len(table.descriptors), dtype=np.int32))
    return search_blocks(measure, table, blocks, side_piece)


def _compute_texture_features(pieces: PieceSet, piece_indices: IntArray) -> FloatArray:
    """Return the degradation classifier's texture features for each side of `piece_indices`."""
    strips = extract_in_batches(pieces, piece_indices, degradation_classifier.extract_strips)
    return degradation_classifier.compute_texture_features(strips)


def _sample_similar_pieces(
    colors: FloatArray, contrast: PixelArray, max_size: int, seed: int
) -> IntArray:
    """Return the ascending pieces nearest to a few random colors, of which many are adjacent."""
    pieces_per_color = max_size // SEED_COLOR_COUNT
    # Textureless pieces are uninformative for every network.
    textured_pieces = np.flatnonzero(contrast >= np.median(contrast))
    seed_pieces = np.random.default_rng(seed).choice(textured_pieces, SEED_COLOR_COUNT)
    clusters = []
    for seed_color in colors.T[seed_pieces]:
        distances = np.abs(colors - seed_color[:, None]).sum(0)
        clusters.append(np.argpartition(distances, pieces_per_color)[:pieces_per_color])
    return np.unique(np.concatenate(clusters))


def _collect_color_stats(engine: Engine, pieces: PieceSet) -> tuple[FloatArray, PixelArray]:
    """Return the (3, piece_count) colors and the (piece_count,) contrasts of the whole bag."""
    jobs = ((pieces, start) for start in range(0, pieces.count, COLORS_PER_TASK))
    colors, contrasts = zip(*engine.map_tasks(_compute_color_stats, jobs), strict=True)
    return np.hstack(colors), np.hstack(contrasts)


def _compute_color_stats(pieces: PieceSet, start: int) -> tuple[FloatArray, PixelArray]:
    """Estimate the color and contrast of `COLORS_PER_TASK` pieces from a few pixels of each."""
    piece_indices = np.arange(start, min(start + COLORS_PER_TASK, pieces.count))
    pixels = extract_in_batches(pieces, piece_indices, _extract_sparse_pixels)
    colors = pixels.mean(1, dtype=np.float32)
    colors -= LUMINANCE_ATTENUATION * colors.mean(1, keepdims=True)
    return colors.T.copy(), np.ptp(pixels[..., 1], axis=1)


def _extract_sparse_pixels(pixels: PixelArray) -> PixelArray:
    """Return (piece_count, n, 3) pixels from a grid whose step is half a piece."""
    piece_count, height, width, _ = pixels.shape
    return pixels[:, :: height // 2, :: width // 2].reshape(piece_count, -1, 3)
