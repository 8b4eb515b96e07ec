"""The batches of the seam model: small bags with known matches, under random degradations."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from distjig.core.arrays import IntArray, PixelArray
from distjig.core.geometry import cut_tiles
from distjig.models.seam_model import CLEAN, DEGRADATIONS, Mixture, prune_mixture
from distjig.synthetic.degradations import apply_degradations, erode_pieces
from distjig.synthetic.sampling import sample_item, sample_key
from distjig.synthetic.scenes import SceneSampler

SCENES_PER_BATCH = 3  # so that negatives also come from other images
PIECE_SIZES = (8, 12, 14, 16, 20, 24, 27, 28, 32, 40, 51, 64)
STANDARD_PIECE_SIZE = 28
MIN_WIDE_CELL_SIZE = 34  # pixels; scenes of larger cells often show most of their photograph
# The probability that each degradation is a batch's primary one.
PRIMARY_PROBABILITIES = {
    "worn": 0.24,
    "eroded": 0.22,
    "jpeg": 0.14,
    "noisy": 0.1,
    "uneven": 0.1,
    "misaligned": 0.06,
    "drawn": 0.14,
}
# The probability that each degradation is added to the primary one.
SECONDARY_PROBABILITIES = {
    "noisy": 0.06,
    "jpeg": 0.08,
    "uneven": 0.04,
    "chipped": 0.03,
    "blurred": 0.04,
}
PERTURBATION_PROBABILITY = 0.15
NETWORK_GAPS = {"worn": 2, "eroded": 8, "gapped": 18}  # pixels; other gaps interpolate
_ROUGH_DEGRADATIONS = ("misaligned", "chipped", "blurred")  # all train the network "rough"


class BatchCondition(NamedTuple):
    """The piece size and the degradations of a batch."""

    piece_size: int
    gap: int  # pixels eroded between neighbors
    jitter: float  # 0 if pieces are cut from the centers of their cells, 1 if from anywhere
    severities: dict[str, float]  # for `apply_degradations`
    is_drawn: bool

    def compute_mixture(self) -> Mixture:
        """Return the mixture of networks that trains on such batches, and solves such bags."""
        strengths: dict[str, float] = defaultdict(float)
        for name, severity in self.severities.items():
            strengths["rough" if name in _ROUGH_DEGRADATIONS else name] += 0.4 + severity
        erosion = 1 + self.gap / 8 if self.gap else 0
        second_strongest = sorted([0, 0, erosion, *strengths.values()])[-2]
        mixture = {**strengths, "mixed": 1.5 * second_strongest, "drawn": 2 if self.is_drawn else 0}
        gaps = list(NETWORK_GAPS.values())
        for name, one_hot in zip(NETWORK_GAPS, np.eye(len(gaps)), strict=True):
            mixture[name] = erosion * float(np.interp(self.gap, gaps, one_hot))
        mixture["slipped"] = erosion * self.jitter
        return prune_mixture(mixture) if any(mixture.values()) else {CLEAN: 1.0}


class SeamBatch(NamedTuple):
    """Unshuffled pieces of several scenes."""

    pieces: PixelArray  # (piece_count, size, size, 3)
    neighbor_side: IntArray  # (side_count,): the true neighbor of each side, or -1


def sample_clean_condition(rng: Generator) -> BatchCondition:
    """Return a random piece size without degradations."""
    piece_size = sample_item(PIECE_SIZES + (STANDARD_PIECE_SIZE,) * 15, rng)
    return BatchCondition(piece_size, 0, 0, {}, False)


def sample_degraded_condition(has_drawings: bool, rng: Generator) -> BatchCondition:
    """Return a random piece size with at least one degradation, or else with drawings."""
    primary = sample_key(PRIMARY_PROBABILITIES | ({} if has_drawings else {"drawn": 0}), rng)
    piece_size = sample_item(PIECE_SIZES + (24, 56) * 3 + (STANDARD_PIECE_SIZE,) * 12, rng)
    probabilities = dict(SECONDARY_PROBABILITIES)
    gap = 0
    if primary == "worn" or (primary == "drawn" and rng.random() < 0.15):
        gap = min(sample_item([1, 2, 2, 2, 3, 4, 4, 5, 6], rng), piece_size // 3)
        probabilities |= {"noisy": 0.35, "jpeg": 0.15}
    elif primary == "eroded":
        piece_size = sample_item([28, 40, 40, 48, 56, 64], rng)
        gap_range = (6, 13) if rng.random() < 0.75 else (12, 2 * piece_size // 3)
        gap = int(rng.integers(*gap_range))
    elif primary == "misaligned":  # photographed tiles
        piece_size = max(piece_size, STANDARD_PIECE_SIZE)
        probabilities |= {"misaligned": 0.9, "chipped": 0.7, "uneven": 0.7, "jpeg": 0.7}
    elif primary != "drawn":
        probabilities[primary] = 1
    jitter = sample_item([1, 1, rng.random()], rng) if gap and rng.random() < gap / 25 else 0
    severities = {
        name: rng.random()
        for name, probability in probabilities.items()
        if rng.random() < probability
    }
    return BatchCondition(piece_size, gap, jitter, severities, primary == "drawn")


def perturb_mixture(mixture: Mixture, rng: Generator) -> Mixture:
    """Return `mixture`, at times with errors like those of the degradation classifier."""
    if rng.random() >= PERTURBATION_PROBABILITY:
        return mixture
    extra = sample_item(DEGRADATIONS, rng)
    mixture = mixture | {extra: mixture.get(extra, 0) + rng.uniform(0.1, 0.25)}
    return prune_mixture({name: value * rng.lognormal(0, 0.3) for name, value in mixture.items()})


def generate_batch(
    scenes: SceneSampler,
    condition: BatchCondition,
    step: int,
    rng: Generator,
    shape: tuple[int, int, int] | None = None,
) -> SeamBatch:
    """Return the batch of `step`. `shape` is the number of scenes, and their rows and columns."""
    size = condition.piece_size
    default_count = min(10, 320 // size)
    scene_count, rows, cols = shape or (SCENES_PER_BATCH, default_count, default_count)
    cell_size = size + condition.gap
    scene_size = (cell_size * cols, cell_size * rows)
    is_wide = cell_size >= MIN_WIDE_CELL_SIZE
    parts = []
    for _ in range(scene_count):
        scene = scenes.sample_scene(scene_size, condition.is_drawn, is_wide, step, rng)
        cells = cut_tiles(scene, cell_size, cell_size).reshape(-1, cell_size, cell_size, 3)
        parts.append(erode_pieces(cells, size, size, condition.jitter, rng))
    top, right, bottom, left = np.moveaxis(
        np.arange(4 * scene_count * rows * cols).reshape(scene_count, rows, cols, 4), 3, 0
    )
    neighbor_side = np.full(4 * top.size, -1)
    for first, second in [(right[:, :, :-1], left[:, :, 1:]), (bottom[:, :-1], top[:, 1:])]:
        neighbor_side[first] = second
        neighbor_side[second] = first
    pieces = apply_degradations(np.concatenate(parts), condition.severities, rng)
    return SeamBatch(pieces, neighbor_side)
