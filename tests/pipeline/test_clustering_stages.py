"""The clustering uses the mini-assemblies' overlaps, and its result decides the sources."""

import numpy as np
import pytest
from helpers import (
    LAKE,
    OTTERS,
    crop_photo,
    cut_photo_tiles,
    make_grid_layout,
    make_partition_executor,
)

import distjig
from distjig.assembly.partition import Partition
from distjig.assembly.state import build_components
from distjig.clustering.boundaries import BoundaryEstimate
from distjig.clustering.sources import OVERLAP_LOG_ODDS
from distjig.config.options import Options
from distjig.core.layout import Layout
from distjig.inputs.pieces import PieceSet
from distjig.pipeline import clustering_stages
from distjig.pipeline.methods import DEFAULT_METHOD
from distjig.pipeline.records import (
    Components,
    FinalComponents,
    SearchResult,
    SegmentClusters,
    Segments,
)
from distjig.pipeline.runner import run_stage
from distjig.pipeline.stage import SolveContext
from distjig.selection.measure_selection import MeasureChoice
from distjig.stitching.mini_assemblies import MiniAssemblies, grow_mini_assemblies


@pytest.fixture
def context(engine):
    """The state after the final merge: one whole image, and two parts of another one."""
    pixels = cut_photo_tiles(crop_photo(LAKE), crop_photo(OTTERS))
    grid = make_grid_layout(16, 10)
    segment = np.where(grid.row < 8, 0, 1 + (grid.col >= 6))
    segments = Layout(segment, grid.row, grid.col, grid.quarter_turns)
    state = build_components(segments.compute_neighbor_sides())
    boundary = BoundaryEstimate(np.ones(160, bool), np.where(state.neighbor_side < 0, 0.5, np.nan))
    executor = make_partition_executor(engine, pixels)
    pieces = PieceSet(160, (28, 28), pixels.__getitem__)
    context = SolveContext(engine, distjig.load(pixels), pieces, None, Options())
    for record in (
        MeasureChoice(executor.store.measure),
        SearchResult(executor.store, executor.best_matches),
        Segments(segments),
        grow_mini_assemblies(Partition(executor.store, np.arange(160)), state, 100),
        FinalComponents(Components(state.neighbor_side, state.poses), boundary),
    ):
        context.store_result(record)
    return context


def set_classifier_logit(monkeypatch, logit):
    monkeypatch.setattr(
        clustering_stages,
        "predict_source_logits",
        lambda components, _: np.full(len(components), logit),
    )


def run_clustering(context):
    for stage in DEFAULT_METHOD["clustering"]:
        run_stage(context, stage)
    return context.get_result(SegmentClusters).cluster.tolist()


def test_overlap_merges_parts_that_the_classifier_would_keep_apart(context, monkeypatch):
    set_classifier_logit(monkeypatch, OVERLAP_LOG_ODDS / 2)
    assert run_clustering(context) == [0, 1, 1]
    context.store_result(context.get_result(MiniAssemblies).take_rows(np.arange(0)))
    assert run_clustering(context) == [0, 1, 2]


def test_confident_classifier_overrules_an_overlap(context, monkeypatch):
    set_classifier_logit(monkeypatch, 2 * OVERLAP_LOG_ODDS)
    assert run_clustering(context) == [0, 1, 2]


def test_overlap_takes_precedence_over_affinity(context, monkeypatch):
    # Pieces 0 to 3, of the whole image, are attached to piece 89, of the other's smaller part.
    zeros = np.zeros(5, int)
    piece = np.array([89, 0, 1, 2, 3])
    side = np.append(-1, 4 * piece[1:])
    parent_side = np.append(-1, 4 * 89 + np.arange(4))
    context.store_result(
        MiniAssemblies(
            zeros, piece, zeros, zeros, zeros, side, parent_side, np.ones(5), np.ones(5, bool)
        )
    )
    set_classifier_logit(monkeypatch, OVERLAP_LOG_ODDS / 2)
    assert run_clustering(context) == [0, 1, 0]


def get_sources(solution):
    return solution.placements["source"].fill_null(-1).to_numpy()


def test_clustering_decides_the_sources(bag, solution, monkeypatch):
    assert get_sources(solution).max() == 1
    set_classifier_logit(monkeypatch, -np.inf)
    merged = distjig.solve(bag.pixels)
    assert get_sources(merged).max() == 0
    assert set(merged.tables["clusters"]["cluster"].to_pylist()) == {0}


@pytest.mark.parametrize("stitching", [True, False])
def test_clusters_table_groups_the_segments_by_source(stitching):
    bag = distjig.mix([crop_photo(LAKE, 14, 20), crop_photo(OTTERS, 14, 20)], drop=0.3)
    solution = distjig.solve(bag.pixels, stitching=stitching)
    segment = solution.tables["segments"]["segment"].fill_null(-1).to_numpy()
    cluster = solution.tables["clusters"]["cluster"].to_numpy()
    is_in_segment = segment >= 0
    pairs = set(
        zip(cluster[segment[is_in_segment]], get_sources(solution)[is_in_segment], strict=True)
    )
    assert len(cluster) > 4
    assert len(pairs) == len(set(cluster)) == get_sources(solution).max() + 1 == 2
