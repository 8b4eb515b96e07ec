"""`distjig.score`: read placements and their truth, and compute the accuracy metrics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distjig.core.arrays import BoolArray, IntArray
from distjig.core.arrow_columns import read_integer_column, require_unique_columns, to_arrow_column
from distjig.core.errors import InputError
from distjig.core.layout import Layout
from distjig.core.truth_layout import TruthLayout
from distjig.evaluation.metrics import (
    compute_bag_metrics,
    compute_buddy_metrics,
    compute_image_metrics,
)
from distjig.evaluation.same_bag import require_same_bag
from distjig.inputs.bag import Bag
from distjig.outputs.solution import PLACEMENTS_FILE, Solution
from distjig.schemas import SIDE_NAMES
from distjig.storage.formats import read_table
from distjig.storage.manifest import TRUTH_FILE
from distjig.storage.paths import PathLike, StoragePath, resolve_path
from distjig.storage.placement_files import read_mirrored_flags, read_placements
from distjig.synthetic.mixing import build_truth_table

IMAGE_METRICS = ("direct", "edas", "sedas", "enas", "perfect")
_PLACEMENTS_LABEL = "The table of placements"  # names a table without a file in errors


@dataclass
class Score:
    """The result of `score`.

    `pictures` has a row of metrics for each source image. `summary` has their means, and the
    metrics of the whole bag.
    """

    summary: dict[str, Any]
    pictures: pa.Table


def score(placements: Solution | pa.Table | PathLike, truth: Bag | pa.Table | PathLike) -> Score:
    """Compare placements with the truth.

    Parameters
    ----------
    placements
        A solution, its directory, or any solver's placements: a table, or a Parquet or CSV file,
        with the columns piece, puzzle, row, col and rotation, and optionally mirrored.
    truth
        A bag from `mix`, its directory, or a table or file with the same columns. Pieces that
        have the same cell are copies, of which one is scored.
    """
    true_layout, image_names = read_truth(truth)
    buddies = None
    label = _PLACEMENTS_LABEL
    result: Solution | StoragePath | None = None  # set if the placements come with pixels
    if isinstance(placements, Solution):
        result = placements
        buddies = placements.tables["buddies"]
        table = placements.placements
        predicted = placements.layout
    elif isinstance(placements, pa.Table):
        table = placements
        predicted = Layout.from_table(table, label)
    else:
        path = resolve_path(placements)
        if path.is_directory():
            result = path
            if (result / "buddies.parquet").is_file():
                buddies = read_table(result / "buddies.parquet")
            path = result / PLACEMENTS_FILE
        table = read_placements(path)
        label = str(path)
        predicted = Layout.from_table(table, label)
    buddy_side = None if buddies is None else read_buddy_sides(buddies)
    is_mirrored = _read_mirrored_pieces(table, label)
    metrics = compare_layouts(
        true_layout, image_names, predicted, buddy_side, count_sources(table), is_mirrored
    )
    if result:
        require_same_bag(result, predicted, truth)
    return metrics


def count_sources(placements: pa.Table) -> int:
    """Return the number of distinct sources, or of puzzles if there is no column `source`."""
    column_name = "source" if "source" in placements.column_names else "puzzle"
    labels = read_integer_column(placements, column_name, _PLACEMENTS_LABEL)
    return len(np.unique(labels[labels >= 0]))


def _read_mirrored_pieces(table: pa.Table, source: str) -> BoolArray:
    """Return whether each piece is mirrored, from a table whose rows may be in any order."""
    return read_mirrored_flags(table, source)[np.argsort(read_integer_column(table, "piece"))]


def compare_layouts(
    truth: Layout,
    image_names: list[str],
    predicted: Layout,
    buddy_side: IntArray | None,
    source_count: int,
    is_mirrored: BoolArray | None = None,
) -> Score:
    """Return all metrics of `predicted`, given the solver's best buddies and its image count.

    `is_mirrored`, of shape (piece_count,), says which pieces the solver mirrors.
    """
    if len(predicted) != len(truth):
        raise InputError(
            f"The placements list {len(predicted):,} pieces, but the truth has {len(truth):,}. "
            "They are not of the same bag."
        )
    truth = TruthLayout.from_layout(truth).mark_surplus_copies(predicted)
    buddy_metrics = compute_buddy_metrics(truth, buddy_side)  # on the sides of the pieces as given
    if is_mirrored is not None:
        truth = truth.mirror_pieces(is_mirrored)
    image_metrics = compute_image_metrics(truth, predicted)
    has_pieces = image_metrics["pieces"] > 0
    summary = {
        **{name: float(image_metrics[name][has_pieces].mean()) for name in IMAGE_METRICS},
        **compute_bag_metrics(truth, predicted, source_count),
        **buddy_metrics,
    }
    best_puzzle = image_metrics["puzzle"]
    columns = {
        "picture": image_names,
        **image_metrics,
        "puzzle": to_arrow_column(best_puzzle, best_puzzle >= 0),
    }
    return Score(summary, pa.table(columns).filter(has_pieces))


def read_buddy_sides(buddies: pa.Table) -> IntArray:
    """Return each side's best buddy or -1, shape (side_count,), from a result's buddies table."""
    return np.column_stack([read_integer_column(buddies, name) for name in SIDE_NAMES]).ravel()


def read_truth(truth: Bag | pa.Table | PathLike) -> tuple[TruthLayout, list[str]]:
    """Return the true layout, and the name of each of its source images."""
    if isinstance(truth, Bag | pa.Table):
        table = build_truth_table(truth) if isinstance(truth, Bag) else truth
        label = "The truth"
    else:
        path = resolve_path(truth)
        if path.is_directory():
            path = path / TRUTH_FILE
        table = read_placements(path)
        label = str(path)
    layout = TruthLayout.from_table(table, label).mirror_pieces(_read_mirrored_pieces(table, label))
    if not len(layout) or (layout.puzzle < 0).any():
        raise InputError(f"{label} must give every piece a puzzle.")
    require_unique_columns(table.column_names, ["picture"], label)
    _, first_pieces = np.unique(layout.puzzle, return_index=True)
    if "picture" not in table.column_names:
        return layout, [f"picture {index}" for index in range(len(first_pieces))]
    row_indices = np.argsort(read_integer_column(table, "piece"))[first_pieces]
    return layout, [str(name) for name in table["picture"].take(row_indices).to_pylist()]
