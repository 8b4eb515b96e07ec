"""Solving with the user's score table or embedding function."""

import numpy as np
import pytest
from helpers import LAKE, OTTERS, crop_photo

import distjig
from distjig.compatibility.custom_embedding import EmbeddingMeasure, parse_embeddings
from distjig.compatibility.descriptors import score_pairs
from distjig.selection import custom_scores


def compute_edge_vectors(pixels):
    """Return each side's downsampled edge as its key, and the reverse as its query."""
    piece_count = len(pixels)
    edges = [np.rot90(pixels, side, (1, 2))[:, 0] for side in range(4)]
    keys = np.stack([edge.reshape(piece_count, 14, -1, 3).mean(2) for edge in edges], 1)
    queries = keys[:, :, ::-1]
    return keys.reshape(piece_count, 4, -1), queries.reshape(piece_count, 4, -1)


def compute_distance_table(pixels):
    keys, queries = np.reshape(compute_edge_vectors(pixels), (2, 4 * len(pixels), -1))
    return ((queries[:, None] - keys) ** 2).sum(2)


def compute_neighbor_accuracy(bag, measure, **options):
    solution = distjig.solve(bag.pixels, measure=measure, **options)
    return distjig.score(solution, bag).summary["neighbour"]


@pytest.mark.parametrize("scale", [1e-4, 1e3])
def test_vectors_in_any_units_are_calibrated_on_a_sample(bag, scale, monkeypatch):
    def compute_scaled_vectors(pixels):
        return [scale * vectors for vectors in compute_edge_vectors(pixels)]

    monkeypatch.setattr(custom_scores, "MAX_SAMPLE_PIECES", 100)
    assert compute_neighbor_accuracy(bag, compute_scaled_vectors) > 0.9


@pytest.mark.parametrize(
    "transform",
    [lambda cost: cost, lambda cost: -cost / 1e6, lambda cost: 40 - np.log(cost + 1)],
    ids=["cost", "small_negated_cost", "log_score"],
)
def test_table_may_contain_scores_or_costs(bag, transform, tmp_path):
    np.save(tmp_path / "table.npy", transform(compute_distance_table(bag.pixels)))
    assert compute_neighbor_accuracy(bag, tmp_path / "table.npy") > 0.9


def test_table_determines_the_result_for_uniform_pixels(bag):
    true_partner = bag.truth.compute_neighbor_sides()
    is_true_seam = true_partner[:, None] == np.arange(len(true_partner))
    table = np.random.default_rng(0).normal(size=is_true_seam.shape) + 8 * is_true_seam
    solution = distjig.solve(np.full_like(bag.pixels, 90), measure=table)
    assert distjig.score(solution.placements, bag).summary["neighbour"] == 1
    assert solution.run["options"]["measure"] == "own: table"


def test_function_supports_oblong_unrotated_pieces():
    bag = distjig.mix([crop_photo(LAKE), crop_photo(OTTERS)], piece_size="56x28", rotate=False)
    assert compute_neighbor_accuracy(bag, compute_edge_vectors, rotate=False) > 0.9


@pytest.mark.parametrize("measure", [compute_edge_vectors, compute_distance_table])
def test_function_supports_a_single_piece(measure):
    assert len(distjig.solve(crop_photo(LAKE, 1, 1)[None], measure=measure).layout) == 1


def test_embedding_score_matches_its_formula(bag):
    vectors = parse_embeddings(compute_edge_vectors(bag.pixels), len(bag))
    measure = EmbeddingMeasure((28, 28), compute_edge_vectors, vectors, 1, 1)
    table = measure.make_descriptor_table(*measure.compute_descriptors(bag.pixels), 1)
    true_partner = bag.truth.compute_neighbor_sides()
    sides = np.flatnonzero(true_partner >= 0)
    partners = true_partner[sides]
    distances = 2 * compute_distance_table(bag.pixels)[sides, partners]
    similarity = -np.log(distances + table.distance_floor)
    location, inverse_scale = table.descriptors[:, -2:].view(np.float32).T
    side_term = (similarity - location[sides]) * inverse_scale[sides]
    partner_term = (similarity - location[partners]) * inverse_scale[partners]
    expected = ((side_term + partner_term) / 2 + table.score_offset).clip(-20, 25)
    assert score_pairs(table, sides, partners) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (np.zeros((143, 143)), r"it must be \(572, 572\)"),
        (np.full((572, 572), np.nan), "no finite score"),
        (lambda pixels: np.zeros((len(pixels), 4, 8)), "must return two arrays"),
        (lambda pixels: np.full((2, len(pixels), 4, 8), np.inf), "infinite"),
        (lambda pixels: None, "no array of numbers"),
        ("absent.npy", "There is no file"),
        (__file__, "must define a function measure"),
    ],
)
def test_invalid_measure_is_rejected_with_its_cause(bag, measure, message):
    with pytest.raises(distjig.InputError, match=message):
        distjig.solve(bag.pixels, measure=measure)
