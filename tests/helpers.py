"""Test images and small utilities that the tests share."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
from hypothesis import settings
from PIL import Image

from distjig.assembly.partition import Partition
from distjig.compatibility.descriptors import IMPOSSIBLE_SCORE
from distjig.compatibility.measure import LearnedMeasure
from distjig.core.geometry import cut_tiles, paste_tiles
from distjig.core.layout import Layout
from distjig.core.progress import Progress
from distjig.evaluation.image_sets import list_demo_images
from distjig.inputs.pieces import PieceSet
from distjig.models.seam_model import read_model
from distjig.pipeline.partition_executor import PartitionExecutor
from distjig.search.distributed import ShardedDescriptors, find_candidates
from distjig.search.extraction import extract_descriptors
from distjig.search.store import CompatibilityStore

ROOT = Path(__file__).parents[1]
MILA, LAKE, OTTERS, CITY, TEA = range(5)  # indices of the demo photographs
quick_settings = settings(max_examples=25, derandomize=True, deadline=None)


@cache
def _read_photo(index):
    return np.asarray(Image.open(list_demo_images()[index]))


def crop_photo(index, rows=8, cols=10, size=28):
    """Return `rows` × `cols` tiles from the bottom left of a demo photograph, which has no sky."""
    return _read_photo(index)[-rows * size :, : cols * size].copy()


def cut_photo_tiles(*images):
    """Return the 28 px tiles of `images` in reading order, shape (tile_count, 28, 28, 3)."""
    return np.concatenate([cut_tiles(image, 28, 28).reshape(-1, 28, 28, 3) for image in images])


def make_shuffled_sheet(image, height, width, seed=0):
    """Shuffle the full tiles of `image`. The remainder at the right and bottom is unchanged."""
    tiles = cut_tiles(image, height, width)
    order = np.random.default_rng(seed).permutation(tiles.shape[0] * tiles.shape[1])
    shuffled = paste_tiles(tiles.reshape(-1, *tiles.shape[2:])[order].reshape(tiles.shape))
    sheet = image.copy()
    sheet[: shuffled.shape[0], : shuffled.shape[1]] = shuffled
    return sheet


def describe_with_learned_measure(pixels, rotation_step=1):
    """Return the measure of the clean network, and the descriptor table of `pixels`."""
    measure = LearnedMeasure(*pixels.shape[1:3], read_model()["clean"])
    descriptors, bias = measure.compute_descriptors(pixels)
    return measure, measure.make_descriptor_table(descriptors, bias, rotation_step)


def make_partition_executor(engine, pixels, rotation_step=1):
    """Compute the descriptors and candidates of `pixels` with the clean network."""
    measure, _ = describe_with_learned_measure(pixels[:1])
    pieces = PieceSet(len(pixels), pixels.shape[1:3], pixels.__getitem__)
    table = extract_descriptors(engine, measure, pieces, Progress())
    descriptors = ShardedDescriptors(measure, rotation_step, table)
    candidates, best_matches = find_candidates(engine, descriptors, len(pixels), 0, Progress())
    store = CompatibilityStore(measure, len(pixels), rotation_step, 0, table, candidates)
    return PartitionExecutor(engine, store, best_matches, Progress())


def make_partition(engine, pixels, rotation_step=1):
    """Return all of `pixels` as one partition."""
    store = make_partition_executor(engine, pixels, rotation_step).store
    return Partition(store, np.arange(len(pixels)))


def make_layout(*placements):
    """Return a layout from one (puzzle, row, col, quarter_turns) for each piece."""
    return Layout(*np.array(placements).T)


def make_grid_layout(rows, cols):
    """Return one upright puzzle with its pieces in reading order."""
    return make_layout(*((0, row, col, 0) for row in range(rows) for col in range(cols)))


def make_random_matches(layout, kept_fraction, rng):
    """Return the `neighbor_side` array of a random subset of the seams of `layout`."""
    neighbor_side = layout.compute_neighbor_sides()
    lower_side = np.minimum(np.arange(len(neighbor_side)), neighbor_side)
    is_kept = rng.random(len(neighbor_side))[lower_side] < kept_fraction
    return np.where(is_kept, neighbor_side, -1)


def label_components(neighbor_side):
    """Return the number of connected components, and each piece's label, as SciPy finds them."""
    from scipy.sparse import coo_array, csgraph

    side = np.flatnonzero(neighbor_side >= 0)
    piece_count = len(neighbor_side) // 4
    edges = side // 4, neighbor_side[side] // 4
    graph = coo_array((np.ones(len(side)), edges), (piece_count, piece_count))
    return csgraph.connected_components(graph, directed=False)


def run_cli(*arguments, **run_options):
    """Run the distjig command in a subprocess, and capture its output."""
    command = [sys.executable, "-m", "distjig", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **run_options)


def make_noisy_score_table(rows, cols, rotation_step, signal, seed):
    """Return random symmetric scores in which a grid's true seams gain `signal`, and the seams."""
    true_neighbor = make_grid_layout(rows, cols).compute_neighbor_sides()
    side = np.arange(len(true_neighbor))
    scores = np.random.default_rng(seed).normal(-1, 1, (len(side), len(side))).astype(np.float32)
    scores[side[true_neighbor >= 0], true_neighbor[true_neighbor >= 0]] += signal / 2
    is_other_piece = side // 4 != side[:, None] // 4
    can_meet = is_other_piece & ((side + 2) % rotation_step == side[:, None] % rotation_step)
    return np.where(can_meet, scores + scores.T, np.float32(IMPOSSIBLE_SCORE)), true_neighbor
