"""Scores of bags with mirrored pieces and duplicates."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from helpers import LAKE, crop_photo
from PIL import Image

import distjig
from distjig.evaluation.metrics import CORRECT, classify_placements
from distjig.evaluation.scoring import read_truth
from distjig.synthetic.mixing import build_truth_table

METRICS = ("direct", "edas", "sedas", "enas", "perfect", "neighbour", "precision")


def mix_image(**options):
    bag = distjig.mix(crop_photo(LAKE, 4, 5), **options)
    return bag, build_truth_table(bag).to_pylist()


def score_rows(rows, bag):
    return distjig.score(pa.Table.from_pylist(rows), bag).summary


def mirror_puzzle(rows):
    return [
        row
        | {"col": 4 - row["col"], "rotation": -row["rotation"] % 360}
        | {"mirrored": not row["mirrored"]}
        for row in rows
    ]


def test_mirror_image_of_a_puzzle_is_perfect(tmp_path):
    bag, rows = mix_image(mirror=True)
    pyarrow.csv.write_csv(pa.Table.from_pylist(mirror_puzzle(rows)[::-1]), tmp_path / "rows.csv")
    for summary in (score_rows(rows, bag), distjig.score(tmp_path / "rows.csv", bag).summary):
        assert [summary[name] for name in METRICS] == [1] * len(METRICS)
    predicted, _ = read_truth(pa.Table.from_pylist(mirror_puzzle(rows)))
    truth = bag.truth.mirror_pieces(predicted.is_mirrored)
    assert (classify_placements(truth, predicted) == CORRECT).all()


def test_piece_with_wrong_handedness_loses_its_cell_and_four_seams():
    bag, rows = mix_image(mirror=True)
    (interior_row,) = (row for row in rows if (row["row"], row["col"]) == (1, 1))
    interior_row["mirrored"] = not interior_row["mirrored"]
    summary = score_rows(rows, bag)
    assert summary["sedas"] == pytest.approx(19 / 20)
    assert summary["enas"] == pytest.approx(72 / 80)
    assert summary["neighbour"] == pytest.approx(27 / 31)


@pytest.mark.parametrize("step", [1, -1])
def test_either_copy_is_correct_and_only_placed_surplus_copies_cost(step):
    bag, rows = mix_image(mirror=True, duplicates=0.5)
    kept_pieces = {(row["row"], row["col"]): row["piece"] for row in rows[::step]}.values()
    surplus_rows = [row for row in rows if row["piece"] not in kept_pieces]
    for row in surplus_rows:
        row["puzzle"] = None
    summary = score_rows(rows, bag)
    assert [summary[name] for name in METRICS] == [1] * len(METRICS)
    assert summary["leftovers"] == 0
    surplus_rows[0].update(puzzle=0, row=0, col=5)
    assert score_rows(rows, bag)["sedas"] < 1


def test_solution_is_scored_and_reported(tmp_path):
    bag = distjig.mix(crop_photo(LAKE), tmp_path / "bag", mirror=True, duplicates=0.2)
    distjig.solve(tmp_path / "bag", tmp_path / "out")
    summary = distjig.score(tmp_path / "out", tmp_path / "bag").summary
    assert summary["enas"] > 0.9
    assert summary["wrong_interior_buddies"] < 0.1 * len(bag)
    distjig.write_report(tmp_path / "out", tmp_path / "bag")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "By the truth, 1 of 1 picture perfect" in page
    run = json.loads((tmp_path / "out" / "run.json").read_text(encoding="utf-8"))
    assert len(run["informational_remarks"]) == 2
    assert "with nothing in doubt" in page


@pytest.mark.parametrize("overlap", [28, 46])
def test_overlapping_pieces_match_only_their_own_truth(tmp_path, overlap):
    # Fine detail makes the mean color of a piece's center differ from that of the whole piece.
    colors = np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8)
    texture = np.asarray(Image.fromarray(colors).resize((280, 280)))
    image = texture[: 56 + 6 * (56 - overlap), : 56 + 7 * (56 - overlap)]
    for seed, name in enumerate(["bag", "other"]):
        distjig.mix(image, tmp_path / name, piece_size=56, overlap=overlap, seed=seed)
    solution = distjig.solve(tmp_path / "bag", tmp_path / "out")
    assert solution.run["informational_remarks"] == solution.run["remarks"] != []
    assert distjig.score(tmp_path / "out", tmp_path / "bag").summary["enas"] > 0.9
    distjig.write_report(tmp_path / "out", tmp_path / "bag")
    with pytest.raises(distjig.InputError, match="another bag"):
        distjig.score(tmp_path / "out", tmp_path / "other")
