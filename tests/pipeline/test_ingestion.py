"""Reading and writing by workers that may or may not share the driver's file system."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import distjig
from distjig.core.progress import Progress
from distjig.execution.threads import ThreadEngine
from distjig.inputs import parquet, pixel_source, tiles
from distjig.outputs import rendering
from distjig.pipeline import ingestion
from distjig.pipeline.ingestion import read_pieces, run_with_pieces
from distjig.pipeline.timing import StageTimer
from distjig.storage.paths import resolve_path
from distjig.storage.png import encode_png


class FakeRemoteEngine(ThreadEngine):
    """An engine whose tasks get pickled copies of chunks, and cannot see `hidden_directory`."""

    name = "ray"
    hidden_directory = None

    def _run_jobs(self, function, jobs):
        for job in jobs:
            has_chunk = any(isinstance(argument, pixel_source.Chunk) for argument in job)
            if has_chunk or function is ingestion._scan_chunks:
                job = pickle.loads(pickle.dumps(job))
            with self._move_hidden_directory():
                results = list(super()._run_jobs(function, [job]))
            yield from results

    @contextmanager
    def _move_hidden_directory(self):
        if self.hidden_directory is None:
            yield
            return
        moved = self.hidden_directory.rename(self.hidden_directory.with_name("moved"))
        try:
            yield
        finally:
            moved.rename(self.hidden_directory)

    @contextmanager
    def run_in_background(self, function, jobs):
        yield
        for job in jobs:  # deferred, because these run on the driver and must see the directory
            function(*job)


@pytest.fixture
def remote_engine():
    with ThreadPoolExecutor(1) as pool:
        yield FakeRemoteEngine(pool, 1)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(pixel_source, "BYTES_PER_CHUNK", 10 * 28 * 28 * 3)
    monkeypatch.setattr(tiles, "IMAGES_PER_CHUNK", 10)


def write_tiles(directory, pieces):
    for index, piece in enumerate(pieces):
        (directory / f"{index}.png").write_bytes(encode_png(piece))


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("input_format", ["npy", "parquet", "images", "tiles"])
def test_driver_sends_chunks_only_if_workers_cannot_read_them(
    tmp_path, bag, remote_engine, input_format, is_shared
):
    source = directory = tmp_path / "input"
    directory.mkdir()
    if input_format == "npy":
        source = directory / "bag.npy"
        np.save(source, bag.pixels)
    elif input_format == "images":
        cells = [{"bytes": encode_png(piece), "path": "tile.png"} for piece in bag.pixels]
        pq.write_table(pa.table({"image": cells}), directory / "bag.parquet", row_group_size=20)
    elif input_format == "parquet":
        parquet.write_parquet(bag, resolve_path(directory / "pieces.parquet"))
    else:
        write_tiles(directory, bag.pixels)
    remote_engine.hidden_directory = None if is_shared else directory
    loaded = distjig.load(source)
    timer = StageTimer(remote_engine, Progress())
    pieces = run_with_pieces(remote_engine, loaded, True, timer, lambda pieces: pieces)
    assert (pieces.take_pixels(np.arange(1, 143, 7)) == bag.pixels[1::7]).all()
    assert (remote_engine.counts["parts_sent"] == 0) == is_shared
    assert input_format == "npy" or loaded.pixel_source.array is None


def test_one_color_tile_promotes_a_grayscale_bag(tmp_path, bag, remote_engine):
    tile_pixels = list(bag.pixels[..., 0])
    tile_pixels[77] = bag.pixels[77]
    write_tiles(tmp_path, tile_pixels)
    pieces = read_pieces(remote_engine, distjig.load(tmp_path), needs_digest=False)
    gray, color = pieces.take_original_pixels(np.array([76, 77]))
    assert (gray == bag.pixels[76, ..., :1]).all()
    assert (color == bag.pixels[77]).all()


def test_relative_paths_work_in_another_working_directory(
    tmp_path, bag, remote_engine, monkeypatch
):
    write_tiles(tmp_path, bag.pixels)
    monkeypatch.chdir(tmp_path)
    loaded = distjig.load("*.png")
    monkeypatch.chdir(tmp_path.parent)
    pieces = read_pieces(remote_engine, loaded, needs_digest=False)
    assert (pieces.take_pixels(np.arange(143)) == bag.pixels).all()


def test_driver_writes_images_if_workers_cannot(tmp_path, solution, remote_engine, monkeypatch):
    monkeypatch.setattr(rendering, "PIXELS_PER_BAND", 70 * 28 * 28)
    directory = tmp_path / "out"
    directory.mkdir()
    remote_engine.hidden_directory = directory
    solution.write_files(resolve_path(directory), remote_engine)
    for puzzle, expected in enumerate(solution.images()):
        actual = Image.open(directory / f"puzzle-00{puzzle}.png").convert("RGBA")
        assert np.array_equal(actual, expected)
