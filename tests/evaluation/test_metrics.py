"""The accuracy metrics, on small layouts whose expected values are derived in the comments."""

import json

import numpy as np
import pytest
from helpers import make_grid_layout, make_layout, run_cli

import distjig
from distjig.evaluation import metrics


def compute_metrics(truth, predicted):
    """Return the metrics of the first source image and of the bag."""
    image_metrics = metrics.compute_image_metrics(truth, predicted)
    first_image_metrics = {name: values[0] for name, values in image_metrics.items()}
    return first_image_metrics | metrics.compute_bag_metrics(truth, predicted)


def test_metrics_are_invariant_to_rotating_a_puzzle():
    predicted = make_layout((0, 0, 1, 1), (0, 1, 1, 1), (0, 0, 0, 1), (0, 1, 0, 1))
    result = compute_metrics(make_grid_layout(2, 2), predicted)
    assert [result[name] for name in ("direct", "edas", "sedas", "enas", "neighbour")] == [1] * 5
    assert result["perfect"]


def test_metrics_of_two_swapped_pieces():
    # a b c -> a c b: one cell and no seam is correct, and 7 of 12 sides are correctly unmatched.
    result = compute_metrics(
        make_grid_layout(1, 3), make_layout((0, 0, 0, 0), (0, 0, 2, 0), (0, 0, 1, 0))
    )
    assert (result["direct"], result["neighbour"], result["precision"]) == (1 / 3, 0, 0)
    assert result["enas"] == 7 / 12


def test_a_foreign_piece_shifts_the_origin():
    # A foreign piece is left of the lower row, so no cell is correct. With the origin shifted by
    # one cell, SEDAS is 4 / (4 + 1).
    # 15 of the image's sides are correct, out of 4 × 5 in the puzzle; so are 4 of the 5 seams.
    truth = make_layout((0, 0, 0, 0), (0, 0, 1, 0), (0, 1, 0, 0), (0, 1, 1, 0), (1, 0, 0, 0))
    predicted = make_layout((0, 0, 1, 0), (0, 0, 2, 0), (0, 1, 1, 0), (0, 1, 2, 0), (0, 1, 0, 0))
    result = compute_metrics(truth, predicted)
    assert (result["direct"], result["edas"], result["sedas"]) == (0, 0, 4 / 5)
    assert (result["enas"], result["precision"], result["count_error"]) == (15 / 20, 4 / 5, -1)


def test_a_foreign_piece_in_the_corner_allows_no_shift():
    truth = make_layout((0, 0, 0, 0), (0, 0, 1, 0), (1, 0, 0, 0))
    assert (
        compute_metrics(truth, make_layout((0, 0, 1, 0), (0, 0, 2, 0), (0, 0, 0, 0)))["sedas"] == 0
    )


def test_edas_counts_foreign_pieces_and_direct_does_not():
    truth = make_layout((0, 0, 0, 0), (0, 0, 1, 0), (1, 0, 0, 0))
    result = compute_metrics(truth, make_layout((0, 0, 0, 0), (0, 0, 1, 0), (0, 0, 2, 0)))
    assert (result["direct"], result["edas"]) == (1, 2 / 3)


def test_split_image_scores_its_best_puzzle_but_neighbour_counts_all_seams():
    # a b c | d e: 3 of 5 cells, 11 of 20 sides, 3 of 4 seams.
    predicted = make_layout((0, 0, 0, 0), (0, 0, 1, 0), (0, 0, 2, 0), (1, 0, 0, 0), (1, 0, 1, 0))
    result = compute_metrics(make_grid_layout(1, 5), predicted)
    assert (result["sedas"], result["enas"], result["neighbour"]) == (3 / 5, 11 / 20, 3 / 4)


def test_layout_without_placed_pieces_scores_zero():
    result = compute_metrics(make_grid_layout(1, 2), make_layout((-1, 0, 0, 0), (-1, 0, 0, 0)))
    assert (result["enas"], result["puzzle"], result["leftovers"]) == (0, -1, 2)


def test_wrong_interior_and_border_buddies_are_counted_separately():
    # The true neighbor of side 1 is side 7, but its best buddy is side 4, a border side.
    result = metrics.compute_buddy_metrics(
        make_grid_layout(1, 2), np.array([-1, 4, -1, -1, 1, -1, -1, -1])
    )
    assert list(result.values()) == [2 / 8, 1, 1]


def test_placements_are_classified_by_error_type():
    truth = make_layout(*((0, 0, col, 0) for col in range(4)), (1, 0, 0, 0))
    predicted = make_layout((0, 0, 0, 0), (0, 0, 1, 0), (0, 0, 2, 1), (0, 1, 0, 0), (0, 0, 3, 0))
    assert metrics.classify_placements(truth, predicted).tolist() == [0, 0, 2, 1, 3]


@pytest.mark.parametrize(
    "text",
    [
        "piece,puzzle,row,col,rotation\n0,0,0,0,0\n1,0,0,1,0\n2,,,,\n",
        "\ufeffMy solver\r\n\r\nPiece; Puzzle; Row; Col; Rotation\r\n"
        "2;NA;NA;NA;NA\r\n1;7;0;1;0\r\n0;7;0;0;0\r\n;;;;",
        "piece\tnote\tpuzzle\trow\tcol\trotation\n0\ta\t0.0\t0.0\t0.0\t0.0\n1\tb\t0\t0\t1\t360\n2\tc\t-1\n",
    ],
)
def test_csv_of_an_external_solver_is_scored(tmp_path, text):
    (tmp_path / "predicted.csv").write_bytes(text.encode())
    (tmp_path / "truth.csv").write_text(
        "piece,puzzle,row,col,rotation\n0,0,0,0,0\n1,0,0,1,0\n2,0,0,2,0"
    )
    process = run_cli(
        "score", tmp_path / "predicted.csv", "--truth", tmp_path / "truth.csv", "--json"
    )
    assert json.loads(process.stdout)["neighbour"] == 0.5


def test_error_names_an_ambiguous_number(tmp_path, bag):
    (tmp_path / "predicted.csv").write_text("piece;puzzle;row;col;rotation\n1.000;0;0;0;0\n")
    with pytest.raises(distjig.InputError, match=r"line 2: '1\.000'"):
        distjig.score(tmp_path / "predicted.csv", bag)


def test_placements_of_another_bag_are_rejected(solution, bag):
    with pytest.raises(distjig.InputError, match="not of the same bag"):
        distjig.score(solution.placements.slice(0, 5), bag)
