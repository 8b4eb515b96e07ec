"""The template context of a solution's page."""

from typing import Any

import numpy as np
import pyarrow as pa

from distjig.core.arrays import FloatArray, IntArray
from distjig.core.arrow_columns import read_integer_column
from distjig.core.layout import Layout
from distjig.core.truth_layout import mirror_partner_sides
from distjig.evaluation.same_bag import require_same_bag
from distjig.evaluation.scoring import (
    Score,
    compare_layouts,
    count_sources,
    read_buddy_sides,
    read_truth,
)
from distjig.inputs.bag import Bag
from distjig.outputs.solution import RUN_FILE, get_image_name
from distjig.outputs.tables import TABLE_NAMES, read_mirrored_column
from distjig.report import overlays
from distjig.report.atlas import Atlas, build_atlas, draw_bag_montage, encode_webp
from distjig.report.painter import Overlay, OverlayPainter
from distjig.report.placement_columns import read_confidence
from distjig.report.verdict import DOUBTFUL_DEFINITION, build_verdict, list_puzzle_rows
from distjig.report.viewer import GroundTruth, build_viewer_data
from distjig.storage.formats import read_metadata, read_table
from distjig.storage.paths import PathLike, StoragePath

MIN_PLOTTED_SEGMENTS = 3
MAX_PLOTTED_SEGMENTS = 40


def build_solution_context(directory: StoragePath, truth: Bag | PathLike | None) -> dict[str, Any]:
    """Return the variables of `solution.html` for the result in `directory`."""
    run = read_metadata(directory / RUN_FILE)
    tables = {name: read_table(directory / f"{name}.parquet") for name in TABLE_NAMES}
    placements = tables["placements"]
    layout = Layout.from_table(placements, str(directory))
    buddy_side = read_buddy_sides(tables["buddies"])
    is_mirrored = read_mirrored_column(placements)
    ground_truth = None
    score = None
    image_rows = []
    if truth is not None:
        true_layout, image_names = read_truth(truth)
        score = compare_layouts(
            true_layout, image_names, layout, buddy_side, count_sources(placements), is_mirrored
        )
        true_layout = true_layout.mark_surplus_copies(layout).mirror_pieces(is_mirrored)
        ground_truth = GroundTruth(true_layout, image_names)
        image_rows = _list_image_rows(score, ground_truth.layout, layout)
    require_same_bag(directory, layout, truth)

    buddy_side = mirror_partner_sides(buddy_side, is_mirrored)  # the sides as they are drawn
    atlas = build_atlas(
        directory, layout, run["input"]["height"], run["input"]["width"], run.get("cell_boxes")
    )
    puzzle_rows = [
        row | {"file": get_image_name(row["puzzle"])} for row in list_puzzle_rows(tables["puzzles"])
    ]
    montage, montage_piece_count = draw_bag_montage(atlas, layout, is_mirrored)
    return {
        "run": run,
        "verdict": build_verdict(
            puzzle_rows,
            placements,
            score,
            run.get("remarks", ()),
            run.get("informational_remarks", ()),
        ),
        "doubtful_definition": DOUBTFUL_DEFINITION,
        "puzzles": puzzle_rows,
        "atlas": encode_webp(atlas.pixels),
        "overlays": _draw_overlays(atlas, tables, layout, buddy_side, ground_truth),
        "viewer": build_viewer_data(atlas, puzzle_rows, layout, placements, ground_truth),
        "montage": encode_webp(montage),
        "montage_piece_count": montage_piece_count,
        "score": score,
        "source_images": image_rows,
        "segment_count": tables["clusters"].num_rows,
        "max_plotted_segments": MAX_PLOTTED_SEGMENTS,
        "cluster_count": len(tables["clusters"]["cluster"].unique()),
        "plots": _render_clustering_plots(tables, run["options"]),
    }


def _draw_overlays(
    atlas: Atlas,
    tables: dict[str, pa.Table],
    layout: Layout,
    buddy_side: IntArray,
    truth: GroundTruth | None,
) -> list[Overlay]:
    """Return the overlays in the order of the page's menu."""
    painter = OverlayPainter(atlas.cell_pieces, layout)
    menu = [overlays.draw_confidence_overlay(painter, read_confidence(tables["placements"]))]
    if truth:
        menu += overlays.draw_truth_overlays(painter, truth.layout, truth.image_names, layout)
    reference = truth.layout if truth else layout
    menu.append(overlays.draw_buddy_overlay(painter, buddy_side, reference, truth is not None))
    segment = read_integer_column(tables["segments"], "segment")
    is_stitching_piece = tables["segments"]["stitching"].to_numpy()
    menu.append(overlays.draw_segment_overlay(painter, segment, is_stitching_piece))
    return menu


def _list_image_rows(score: Score, truth: Layout, predicted: Layout) -> list[dict[str, Any]]:
    """Return the rows of `score.pictures` by increasing ENAS, each with its `destinations`.

    Those are the pairs (puzzle, piece count) of the image's pieces, by decreasing count. Puzzle
    None stands for the unplaced pieces.
    """
    # One int64 key holds the image in its upper half, and the puzzle plus one in its lower half.
    piece_keys = (truth.puzzle.astype(np.int64) << 32) | (predicted.puzzle + 1)
    keys, piece_counts = np.unique(piece_keys, return_counts=True)
    destinations: list[list[tuple[int | None, int]]] = [[] for _ in truth.count_pieces()]
    for index in np.argsort(-piece_counts, kind="stable"):
        image, label = divmod(int(keys[index]), 1 << 32)
        puzzle = label - 1 if label else None
        destinations[image].append((puzzle, int(piece_counts[index])))
    nonempty_destinations = filter(None, destinations)  # `score` omits images without pieces
    rows = [
        row | {"destinations": pairs}
        for row, pairs in zip(score.pictures.to_pylist(), nonempty_destinations, strict=True)
    ]
    return sorted(rows, key=lambda row: row["enas"])


def build_similarity_matrix(tables: dict[str, pa.Table]) -> FloatArray:
    """Return the square similarity matrix of the `MAX_PLOTTED_SEGMENTS` largest segments."""
    segment_count = min(tables["clusters"].num_rows, MAX_PLOTTED_SEGMENTS)
    overlaps = tables["overlaps"]
    segment = read_integer_column(overlaps, "segment")
    other = read_integer_column(overlaps, "other")
    is_plotted = np.maximum(segment, other) < segment_count
    matrix = np.eye(segment_count)
    matrix[segment[is_plotted], other[is_plotted]] = overlaps["similarity"].to_numpy()[is_plotted]
    return matrix


def _render_clustering_plots(tables: dict[str, pa.Table], options: dict[str, Any]) -> list[bytes]:
    """Return the similarity matrix and the dendrogram as SVG, unless the clustering was trivial."""
    similarity = build_similarity_matrix(tables)
    min_similarity = options["constants"]["least_similarity"]
    if len(similarity) < MIN_PLOTTED_SEGMENTS:
        return []
    if np.triu(similarity, 1).max() < max(min_similarity, 1e-9):  # no segments were merged
        return []
    from distjig.report import plots  # Matplotlib is slow to import

    with plots.apply_style():
        figures = (
            plots.plot_similarity(similarity),
            plots.plot_dendrogram(similarity, options["clustering"], min_similarity),
        )
        return [plots.render_figure(figure, "svg") for figure in figures]
