"""Filling and annealing given frames, with the scores of real photographs."""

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
from distjig.assembly.state import build_components
from distjig.core.layout import Layout, rotate_cells
from distjig.frames.frame_selection import Frame
from distjig.pipeline.frame_stages import crop_to_frames
from distjig.pipeline.records import FramedLayout
from distjig.pipeline.refinement_stages import fill_and_anneal


def fill_selected_frames(executor, state, frames, frame_index):
    """Return the matches after filling `frames`, a dict from component to its frame."""
    shapes = np.array([(frame.rows, frame.cols) for frame in frames.values()])
    framed = FramedLayout(crop_to_frames(state, frames), shapes, frame_index)
    fill_and_anneal(executor, framed, state.neighbor_side, np.zeros(len(frame_index), bool))
    return framed.layout.compute_neighbor_sides()


def test_swapped_pieces_are_restored_and_holes_are_filled(engine):
    layout = make_grid_layout(8, 10)
    expected = layout.compute_neighbor_sides()
    for coordinate in (layout.row, layout.col):
        coordinate[[12, 57]] = coordinate[[57, 12]]
    layout.puzzle[[34, 35]] = -1
    executor = make_partition_executor(engine, cut_photo_tiles(crop_photo(OTTERS)))
    state = build_components(layout.compute_neighbor_sides())
    actual = fill_selected_frames(executor, state, {0: Frame(0, 0, 8, 10)}, np.zeros(80, int))
    assert (actual == expected).all()


@pytest.mark.parametrize("partition_size", [8, 1000])
def test_greedy_filling_alone_places_unplaced_components(engine, monkeypatch, partition_size):
    monkeypatch.setattr("distjig.refinement.annealing.MAX_SWEEPS", 0)
    monkeypatch.setattr(
        "distjig.assembly.partitioning.MIN_PARTITION_SIZES", (partition_size, partition_size)
    )
    bag = distjig.mix([crop_photo(LAKE), crop_photo(OTTERS)])
    truth = bag.truth
    # Rows 0 to 2 are each image's main component, row 3 is single pieces, and the rest are blocks.
    label = np.where(truth.row < 3, truth.puzzle, 2 + truth.puzzle + 2 * (truth.col // 3))
    broken = Layout(np.where(truth.row == 3, -1, label), truth.row, truth.col, truth.quarter_turns)
    state = build_components(broken.compute_neighbor_sides())
    frames = {}
    for image in (0, 1):
        root = int(state.component[label == image][0])
        corners = rotate_cells(
            np.array([0, 7]) - truth.row[root],
            np.array([0, 9]) - truth.col[root],
            -truth.quarter_turns[root],
        )
        frames[root] = Frame(*np.min(corners, 1), *np.ptp(corners, axis=1) + 1)
    executor = make_partition_executor(engine, bag.pixels)
    actual = fill_selected_frames(executor, state, frames, truth.puzzle)
    assert (actual == truth.compute_neighbor_sides()).all()
