"""A user's files are never replaced, and managed files are never read as input."""

import csv
import shutil
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import OTTERS, ROOT, crop_photo
from PIL import Image

import distjig
from distjig import DistjigError, InputError
from distjig.core.progress import Progress
from distjig.inputs.bag import Bag
from distjig.storage import output_directory

SMALL_IMAGE = crop_photo(OTTERS, 3, 4)


class AssemblyHook(Progress):
    """Calls `callback` in the middle of a solve, when the assembly stage begins."""

    def __init__(self, callback):
        self.callback = callback

    def begin_stage(self, stage, total=None):
        if stage == "assembly":
            self.callback()


@pytest.fixture
def tile_directory(tmp_path):
    distjig.mix(SMALL_IMAGE, tmp_path / "mixed", form="tiles")
    return (tmp_path / "mixed" / "tiles").rename(tmp_path / "tiles")


@pytest.mark.parametrize("is_first_release", [False, True])
@pytest.mark.parametrize("form", ["tiles", "parquet"])
def test_mix_keeps_a_users_files_among_its_tiles(tmp_path, is_first_release, form):
    output_path = tmp_path / "bag"
    if is_first_release:
        shutil.copytree(ROOT / "tests" / "format-1" / "tiles-bag", output_path)
    else:
        distjig.mix(SMALL_IMAGE, output_path, form="tiles")
    user_files = [output_path / "tiles" / name for name in ("notes.txt", "99.png", "more/0.png")]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("user content")
    distjig.mix(SMALL_IMAGE[:28, :56], output_path, form=form, overwrite=True)
    assert [path.read_text() for path in user_files] == ["user content"] * 3
    assert len(list(output_path.glob("tiles/?.png"))) == (2 if form == "tiles" else 0)


def test_mix_does_not_replace_an_unmanaged_tile(tmp_path):
    distjig.mix(SMALL_IMAGE[:28], tmp_path, form="tiles")
    (tmp_path / "tiles" / "4.png").write_text("user content")
    with pytest.raises(InputError, match=r"4\.png was not written by distjig"):
        distjig.mix(SMALL_IMAGE, tmp_path, form="tiles", overwrite=True)
    assert (tmp_path / "tiles" / "4.png").read_text() == "user content"
    assert pq.read_table(tmp_path / "truth.parquet").num_rows == 4


@pytest.mark.parametrize("exists", [False, True])
def test_concurrent_solve_to_one_directory_is_rejected(tmp_path, bag, exists):
    output_path = tmp_path if exists else tmp_path / "out"

    def run_second_solve():
        with pytest.raises(InputError, match="Another distjig is writing"):
            distjig.solve(bag.pixels[:9], output_path, overwrite=True)

    distjig.solve(bag, output_path, progress=AssemblyHook(run_second_solve))
    assert pq.read_table(output_path / "placements.parquet").num_rows == len(bag)


def test_without_locks_only_one_of_two_solves_succeeds(tmp_path, bag, monkeypatch):
    monkeypatch.setattr(output_directory, "_try_lock", lambda file_descriptor: True)
    hook = AssemblyHook(lambda: distjig.solve(bag.pixels[:9], tmp_path / "out"))
    with pytest.raises(DistjigError, match="Another distjig has taken"):
        distjig.solve(bag, tmp_path / "out", overwrite=True, progress=hook)
    assert pq.read_table(tmp_path / "out" / "placements.parquet").num_rows == 9


def test_a_file_that_appears_during_the_solve_is_not_replaced(tmp_path, bag):
    user_file = tmp_path / "run.json"
    with pytest.raises(InputError, match="was not written by distjig"):
        distjig.solve(
            bag, tmp_path, progress=AssemblyHook(lambda: user_file.write_text("user content"))
        )
    assert user_file.read_text() == "user content"


@pytest.mark.parametrize(
    ("pattern", "output_path"), [("", ""), ("*", ""), ("*.png", ""), ("*", "out")]
)
def test_solve_does_not_read_its_own_result(tile_directory, pattern, output_path):
    Image.new("RGB", (28, 28), "red").save(tile_directory / "foreign.png")
    for _ in range(2):
        assert (
            len(
                distjig.solve(
                    tile_directory / pattern, tile_directory / output_path, overwrite=True
                ).bag
            )
            == 13
        )
    assert (tile_directory / output_path / "leftovers.png").exists()
    with zipfile.ZipFile(tile_directory.parent / "all.zip", "w") as archive:
        for path in tile_directory.rglob("*"):
            archive.write(path, path.relative_to(tile_directory))
    assert len(distjig.load(tile_directory.parent / "all.zip")) == 13


@pytest.mark.parametrize("form", ["tiles", "sheet"])
@pytest.mark.parametrize(
    ("pattern", "output_path"), [("", "bag"), ("", ""), ("*", "bag"), ("**/*.png", "")]
)
def test_mix_does_not_read_its_own_bag(tmp_path, form, pattern, output_path):
    Image.fromarray(SMALL_IMAGE).save(tmp_path / "photo.png")
    for _ in range(2):
        bag = distjig.mix(tmp_path / pattern, tmp_path / output_path, form=form, overwrite=True)
        assert bag.pictures == ["photo.png"]


def test_a_result_is_not_replaced_by_its_own_solve(tmp_path, solution):
    solution.save(tmp_path)
    with pytest.raises(InputError, match="The input is the earlier result"):
        distjig.solve(tmp_path / "puzzle-000.png", tmp_path, piece_size=28, overwrite=True)


def test_the_csv_has_the_same_rows_and_names_stay_text(tmp_path, bag):
    safe_names = ["7", "0.png", 'tile, "é"\n2.png', "sheet.jpg:r1c2", "marble 2", "may.png"]
    escaped_names = [
        "=1+1",
        "+a",
        "-a",
        "@a",
        "\t=a",
        "'a",
        "007",
        "1e5",
        "3-4",
        "1" * 16,
        "TRUE",
        "SEPT2",
    ]
    names = (
        safe_names
        + escaped_names
        + [f"{n}.png" for n in range(len(safe_names + escaped_names), len(bag) + 1)]
    )
    pixels = np.concatenate([bag.pixels, np.full((1, 28, 28, 3), (255, 0, 0), np.uint8)])
    solution = distjig.solve(Bag.from_pixels(pixels, names=names), tmp_path)
    with (tmp_path / "placements.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == solution.placements.column_names
    assert [row["name"] for row in rows[:18]] == safe_names + [f"'{name}" for name in escaped_names]
    assert rows[-1]["puzzle"] == ""
    placed = solution.placements.select(["col"]).drop_null()
    assert [int(row["col"]) for row in rows[:-1]] == placed["col"].to_pylist()


def test_score_reads_the_csv(tmp_path, bag, solution):
    solution.save(tmp_path)
    assert distjig.score(tmp_path / "placements.csv", bag).summary["perfect"] == 1
