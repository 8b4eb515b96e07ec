"""Detecting that a truth belongs to another bag with the same piece count.

Pieces are compared by their mean colors, which survive degradations that a user has applied.
"""

import os
from typing import Any

import numpy as np
from PIL import Image

from distjig.core.arrays import FloatArray, IntArray
from distjig.core.errors import InputError
from distjig.core.layout import Layout
from distjig.inputs.bag import Bag
from distjig.inputs.decoding import ImageFile, read_rgb_image
from distjig.inputs.loading import load
from distjig.outputs.solution import RUN_FILE, Solution, get_image_name
from distjig.storage.formats import read_metadata
from distjig.storage.manifest import TRUTH_FILE
from distjig.storage.paths import PathLike, StoragePath, resolve_path

MIN_COMPARED_PIECES = 4
MAX_COMPARED_PIECES = 1024  # from the start of the bag
MAX_OUTPUT_IMAGE_PIECES = 50_000  # a larger puzzle's image is not decoded
MIN_CORRELATION = 0.7  # two shuffles of a bag give about 0, and heavy degradation over 0.9
# In 8-bit levels. Below this mean difference, the correlation of uniform pieces would be noise.
MIN_COLOR_DIFFERENCE = 3


def require_same_bag(result: Solution | StoragePath, predicted: Layout, truth: object) -> None:
    """Raise InputError if the pieces of `result` do not correlate with those of `truth`.

    `predicted` is the layout of `result`. Nothing is checked if either has no readable pixels.
    """
    try:
        run = result.run if isinstance(result, Solution) else read_metadata(result / RUN_FILE)
        true_bag = _load_true_bag(truth, run)
        if not true_bag:
            return
        true_colors = _compute_mean_colors(true_bag, run)
        piece_indices, colors = _sample_result_colors(result, run, predicted, len(true_colors))
    except InputError:
        return
    true_colors = true_colors[piece_indices]
    if len(colors) < MIN_COMPARED_PIECES:
        return
    if np.abs(colors - true_colors).mean() < MIN_COLOR_DIFFERENCE:
        return
    colors = colors - colors.mean(0)
    true_colors = true_colors - true_colors.mean(0)
    min_dot_product = MIN_CORRELATION * np.linalg.norm(colors) * np.linalg.norm(true_colors)
    if (colors * true_colors).sum() < min_dot_product:
        raise InputError(
            f"The truth in {truth.source if isinstance(truth, Bag) else truth} is of another bag: "
            "its pieces are not those that were solved. Name the bag that was solved."
        )


def _load_true_bag(truth: object, run: dict[str, Any]) -> Bag | None:
    """Return `truth` if it is a bag, or the saved bag whose directory or truth file it names."""
    if isinstance(truth, Bag):
        return truth
    if not isinstance(truth, str | os.PathLike):
        return None
    bag_path: PathLike = truth
    if not resolve_path(bag_path).is_directory():
        bag_path = os.fspath(bag_path).removesuffix(TRUTH_FILE) or "."
    directory = resolve_path(bag_path)
    if not (directory / TRUTH_FILE).is_file():
        return None
    if not any(name.startswith("sheet.") for name in directory.list_names()):
        return load(bag_path)
    # A sheet is cut with the piece size that the solver used.
    return load(bag_path, (run["input"]["width"], run["input"]["height"]))


def _compute_mean_colors(bag: Bag, run: dict[str, Any]) -> FloatArray:
    """Return the mean RGB color of the first pieces of `bag`, shape (compared_count, 3).

    If `run` has an overlap, only a piece's center counts, which is its cell in the output image.
    """
    first_chunk = next(bag.pixel_source.iter_chunks())
    pixels, _ = first_chunk.read_pixels(bag.pixel_source.pixel_format)
    rgb_pixels = Bag.from_pixels(pixels[:MAX_COMPARED_PIECES]).pixels
    overlap_x, overlap_y = run.get("overlap", (0, 0))
    # The limits keep a pixel of each piece of another bag, which may be smaller than the overlap.
    top = min(overlap_y, bag.height - 1) // 2
    left = min(overlap_x, bag.width - 1) // 2
    centers = rgb_pixels[:, top : bag.height - top, left : bag.width - left]
    colors: FloatArray = centers.mean((1, 2), np.float32)
    return colors


def _sample_result_colors(
    result: Solution | StoragePath, run: dict[str, Any], predicted: Layout, piece_count: int
) -> tuple[IntArray, FloatArray]:
    """Return the indices and mean colors of a subset of the first `piece_count` pieces.

    For a saved result, the subset is in the one output image that contains most of them.
    """
    if isinstance(result, Solution):
        colors = _compute_mean_colors(result.bag, run)[:piece_count]
        return np.arange(len(colors)), colors
    empty_sample = np.arange(0), np.zeros((0, 3), np.float32)
    puzzle = predicted.puzzle[:piece_count]
    puzzle_sizes = predicted.count_pieces()
    sample_sizes = np.bincount(puzzle[puzzle >= 0], minlength=len(puzzle_sizes))
    sample_sizes[puzzle_sizes > MAX_OUTPUT_IMAGE_PIECES] = 0
    if not sample_sizes.any():
        return empty_sample
    best_puzzle = int(sample_sizes.argmax())
    image_path = result / get_image_name(best_puzzle)
    if not image_path.is_file():
        return empty_sample
    image = Image.fromarray(read_rgb_image(ImageFile(str(image_path), image_path.read_bytes())))
    if cell_box := run.get("cell_boxes", {}).get(get_image_name(best_puzzle)):
        image = image.crop(cell_box)
    rows, cols = predicted.compute_shapes()[best_puzzle].tolist()
    cell_colors = np.asarray(image.resize((cols, rows), Image.Resampling.BOX), np.float32)
    piece_indices = np.flatnonzero(puzzle == best_puzzle)
    return piece_indices, cell_colors[predicted.row[piece_indices], predicted.col[piece_indices]]
