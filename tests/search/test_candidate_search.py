"""The candidate search, compared with exhaustive scoring."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import CITY, LAKE, OTTERS, crop_photo, describe_with_learned_measure, make_partition

import distjig
from distjig.compatibility.descriptors import score_all_pairs
from distjig.search import ivf


def test_search_agrees_with_exhaustive_scoring(engine, bag):
    partition = make_partition(engine, bag.pixels)
    scores = score_all_pairs(partition.descriptor_table)
    piece = np.arange(4 * len(bag)) // 4
    scores[piece[:, None] == piece] = -np.inf
    candidates = partition.candidates
    assert (candidates.score == np.take_along_axis(scores, candidates.partner, 1)).all()
    assert (np.diff(candidates.score) <= 0).all()
    assert (candidates.partner[:, 0] == scores.argmax(1))[scores.max(1) > 0].mean() > 0.99


@pytest.mark.parametrize("rotation_step", [2, 4])
def test_candidates_respect_the_rotation_step(engine, bag, rotation_step):
    candidates = make_partition(engine, bag.pixels, rotation_step).candidates
    assert ((candidates.partner - candidates.side[:, None] - 2) % rotation_step == 0).all()


def test_ivf_search_recalls_the_true_matches_of_the_exact_search(engine, monkeypatch):
    bag = distjig.mix([crop_photo(photo, 14, 20) for photo in (LAKE, OTTERS, CITY)])
    true_partner = bag.truth.compute_neighbor_sides()
    exact = make_partition(engine, bag.pixels).candidates
    monkeypatch.setattr(ivf, "MAX_EXACT_SEARCH_SIDES", 100)
    approximate = make_partition(engine, bag.pixels).candidates
    assert (approximate.partner != exact.partner).any()
    is_exact_correct = exact.partner[:, 0] == true_partner
    assert (approximate.partner[:, 0] == true_partner)[is_exact_correct].mean() > 0.95


def test_identical_pieces_are_not_compared_exhaustively(monkeypatch):
    monkeypatch.setattr(ivf, "MAX_EXACT_SEARCH_SIDES", 100)
    measure, table = describe_with_learned_measure(np.full((5000, 8, 8, 3), 255, np.uint8))
    blocks = ivf.plan_search(measure, table, np.arange(20_000, dtype=np.int32), 0)
    assert sum(len(block.queries) for block in blocks) == 20_000
    assert sum(len(block.queries) * len(block.database) for block in blocks) < 20_000**2 / 3


def test_candidates_are_exported_by_descending_score_and_only_on_request(tmp_path, bag):
    distjig.solve(bag.pixels, tmp_path, candidates=True)
    table = pq.read_table(tmp_path / "candidates.parquet")
    side, partner, score = (column.to_numpy().reshape(-1, 16) for column in table.columns)
    assert (np.arange(4 * len(bag)) == side.T).all()
    assert (np.diff(score) <= 0).all()
    true_partner = bag.truth.compute_neighbor_sides()
    assert (partner[:, 0] == true_partner)[true_partner >= 0].mean() > 0.95
    distjig.solve(bag.pixels, tmp_path, overwrite=True)
    assert not (tmp_path / "candidates.parquet").exists()
