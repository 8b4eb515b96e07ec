"""Replacing any file requires `overwrite`, but an interrupted commit resumes without it."""

import itertools

import pytest
from helpers import OTTERS, crop_photo

import distjig
from distjig import InputError
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import StoragePath

FILE_NAMES = ["a.txt", "parts/0.txt", "last.txt"]
MOVE_COUNT = len(FILE_NAMES) + 2  # the manifest is replaced before and after the files


def write_result(directory, content, overwrite=False):
    output = OutputDirectory(directory, r"(a|last)\.txt|parts", "last.txt", overwrite)
    with output, output.stage_files() as staging_directory:
        (staging_directory / "parts").make_directory()
        for name in FILE_NAMES:
            (staging_directory / name).write_bytes(content)


def run_interrupted_commit(directory, content, move_index, overwrite=False):
    move_to = StoragePath.move_to
    counter = itertools.count()

    def move_or_interrupt(source, target):
        if next(counter) == move_index:
            raise KeyboardInterrupt
        move_to(source, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StoragePath, "move_to", move_or_interrupt)
        write_result(directory, content, overwrite)


@pytest.mark.parametrize("form", ["parquet", "tiles", "sheet"])
def test_mix_keeps_a_bag_whose_truth_was_moved(tmp_path, form):
    distjig.mix(crop_photo(OTTERS, 2, 2), tmp_path, form=form)
    (tmp_path / "truth.parquet").unlink()
    with pytest.raises(InputError, match=f"including {form.replace('parquet', 'pieces')}.*--over"):
        distjig.mix(crop_photo(OTTERS, 2, 2), tmp_path, seed=1)
    distjig.mix(crop_photo(OTTERS, 2, 2), tmp_path, seed=1, overwrite=True)
    assert (tmp_path / "truth.parquet").exists()


def test_solve_keeps_a_corrected_csv(tmp_path, bag, solution):
    solution.save(tmp_path)
    (tmp_path / "placements.parquet").unlink()
    (tmp_path / "placements.csv").write_text("corrected")
    with pytest.raises(InputError, match="--overwrite"):
        distjig.solve(bag, tmp_path)
    assert (tmp_path / "placements.csv").read_text() == "corrected"


def test_a_file_restored_during_the_run_is_kept(tmp_path):
    write_result(tmp_path, b"old")
    for name in FILE_NAMES:
        (tmp_path / name).unlink()
    with OutputDirectory(tmp_path, r"(a|last)\.txt|parts", "last.txt", False) as output:
        (tmp_path / "a.txt").write_text("restored")
        with (
            pytest.raises(InputError, match=r"a\.txt.*--overwrite"),
            output.stage_files() as staging_directory,
        ):
            (staging_directory / "last.txt").write_bytes(b"new")
    assert (tmp_path / "a.txt").read_text() == "restored"


@pytest.mark.parametrize("first_index", range(MOVE_COUNT))
@pytest.mark.parametrize("second_index", range(MOVE_COUNT))
def test_an_interrupted_commit_resumes(tmp_path, first_index, second_index):
    run_interrupted_commit(tmp_path, b"first", first_index)
    run_interrupted_commit(tmp_path, b"second", second_index)
    write_result(tmp_path, b"third")
    assert {(tmp_path / name).read_bytes() for name in FILE_NAMES} == {b"third"}
    with pytest.raises(InputError, match="--overwrite"):
        write_result(tmp_path, b"fourth")


def test_a_file_edited_after_an_interrupted_commit_is_kept(tmp_path):
    run_interrupted_commit(tmp_path, b"first", MOVE_COUNT - 2)
    (tmp_path / "a.txt").write_bytes(b"fixed")
    with pytest.raises(InputError, match=r"a\.txt.*--overwrite"):
        write_result(tmp_path, b"second")


def test_a_commit_of_another_kind_does_not_prevent_resuming(tmp_path):
    run_interrupted_commit(tmp_path, b"first", MOVE_COUNT - 2)
    distjig.mix(crop_photo(OTTERS, 2, 2), tmp_path)
    write_result(tmp_path, b"second")
    assert (tmp_path / "a.txt").read_bytes() == b"second"
