"""Resuming an interrupted solve, and rejecting stale or damaged checkpoints."""

import resource

import numpy as np
import pytest
from helpers import OTTERS, crop_photo, run_cli

import distjig
from distjig.core.progress import Progress
from distjig.pipeline.checkpoints import Checkpoints
from distjig.search.store import BestMatches
from distjig.storage.paths import resolve_path

STAGE_GROUPS = ["compatibility", "segmentation", "stitching", "clustering", "assembly"]


class InterruptingProgress(Progress):
    """A reporter that raises KeyboardInterrupt when `group` begins."""

    def __init__(self, group):
        self.group = group

    def begin_stage(self, stage, total=None):
        if stage == self.group:
            raise KeyboardInterrupt


def solve_until(group, *arguments, **options):
    with pytest.raises(KeyboardInterrupt):
        distjig.solve(*arguments, progress=InterruptingProgress(group), **options)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.mark.parametrize("completed_count", range(1, 6))
def test_solve_resumes_after_each_stage_group(tmp_path, bag, solution, completed_count):
    directory = tmp_path / "out"
    solve_until([*STAGE_GROUPS, "writing"][completed_count], bag.pixels, directory)
    assert not directory.exists()
    resumed = distjig.solve(bag.pixels, directory, workers=1)
    assert resumed.run["resumed"] == STAGE_GROUPS[:completed_count]
    assert resumed.tables == solution.tables
    assert list(tmp_path.iterdir()) == [directory]


def test_stale_or_damaged_checkpoints_are_ignored(tmp_path, bag):
    modified_pixels = bag.pixels.copy()
    modified_pixels[-1, 14, 14] ^= 1
    for pixels, options in [
        (modified_pixels, {}),
        (bag.pixels, {"seed": 1}),
        (bag.pixels, {"rotate": False}),
    ]:
        solve_until("assembly", bag.pixels, tmp_path, overwrite=True)
        assert distjig.solve(pixels, tmp_path, overwrite=True, **options).run["resumed"] == []
    solve_until("segmentation", bag.pixels, tmp_path, overwrite=True)
    (path,) = tmp_path.rglob("candidate_search-0.npz")
    content = path.read_bytes()
    path.write_bytes(content[:5000] + bytes(100) + content[5100:])
    assert distjig.solve(bag.pixels, tmp_path, overwrite=True).run["resumed"] == []


def test_checkpoint_with_a_flipped_bit_is_correct_or_ignored(tmp_path):
    checkpoints = Checkpoints(resolve_path(tmp_path), "key")
    checkpoints.save_record("stage", BestMatches(np.arange(12), np.arange(3), np.arange(1)))
    (path,) = tmp_path.rglob("stage.npz")
    content = path.read_bytes()
    loaded_count = 0
    for offset in range(len(content)):
        corrupted = bytearray(content)
        corrupted[offset] ^= 1
        path.write_bytes(corrupted)
        if record := checkpoints.load_record("stage", BestMatches):
            assert [column.tolist() for column in record] == [list(range(12)), [0, 1, 2], [0]]
            loaded_count += 1
    assert loaded_count < len(content) / 2


def test_failed_write_preserves_earlier_result(tmp_path, npy, solution):
    directory = tmp_path / "out"
    solution.save(directory)
    expected = read_files(directory)
    # With complete checkpoints, the first run fails on the result, and the second on a checkpoint.
    solve_until("writing", npy, directory, overwrite=True)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    for options in ([], ["--seed", "1"]):
        arguments = ["solve", npy, "-o", directory, "--overwrite", *options]
        process = run_cli(*arguments, preexec_fn=limit_file_size)
        assert process.returncode == 1
        assert process.stderr.splitlines()[-1].startswith("distjig: Cannot write")
        assert read_files(directory) == expected


@pytest.mark.parametrize(("erode", "condition"), [(0, "clean"), (2, "worn")])
def test_resumed_solve_keeps_the_measure_selected_on_a_sample(
    tmp_path, monkeypatch, erode, condition
):
    monkeypatch.setattr("distjig.selection.probes.MAX_UNSAMPLED_PIECES", 10)
    monkeypatch.setattr("distjig.selection.probes.SAMPLE_SIZE_RANGE", (100, 8192))
    pixels = distjig.mix(crop_photo(OTTERS, 14, 20), erode=erode).pixels
    solve_until("stitching", pixels, tmp_path / "out")
    resumed = distjig.solve(pixels, tmp_path / "out")
    assert resumed.run["condition"] == condition
    assert resumed.run["resumed"] == STAGE_GROUPS[:2]
    assert resumed.tables == distjig.solve(pixels).tables
