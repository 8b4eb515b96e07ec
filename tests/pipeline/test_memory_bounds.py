"""Memory is bounded by bytes, and the disk estimate matches what the shards spill."""

import shutil
import tracemalloc
import weakref
from functools import partial

import numpy as np
import pytest
from helpers import CITY, LAKE, OTTERS, crop_photo, cut_photo_tiles
from PIL import Image

import distjig
from distjig.compatibility.augmentation import (
    AugmentedMeasure,
    add_test_time_augmentation,
    compute_inverted_descriptors,
)
from distjig.compatibility.measure import LearnedMeasure
from distjig.config.custom_measure import read_measure
from distjig.config.options import Options
from distjig.core import batching
from distjig.core.errors import InputError
from distjig.execution import shard
from distjig.execution.threads import start_thread_engine
from distjig.inputs.bag import Bag
from distjig.inputs.intensity import IntensityMapping
from distjig.inputs.pieces import PieceSet
from distjig.inputs.pixel_source import PixelSource
from distjig.models.seam_model import read_model
from distjig.outputs import rendering
from distjig.pipeline import resource_checks
from distjig.pipeline.ingestion import read_pieces
from distjig.selection import custom_scores, probes
from distjig.storage.paths import resolve_path


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def make_repeated_pixels(piece_count, size, dtype=np.uint8):
    """Return a view that uses the memory of one piece."""
    piece = np.random.default_rng(0).integers(256, size=(size, size, 3)).astype(dtype)
    return np.broadcast_to(piece, (piece_count, *piece.shape))


def test_margin_detection_holds_a_fraction_of_large_pieces():
    pixels = make_repeated_pixels(96, 1024)
    with start_thread_engine(1) as engine:
        peak = measure_peak_bytes(partial(read_pieces, engine, Bag.from_pixels(pixels), False))
    assert peak < pixels.nbytes / 4


@pytest.mark.parametrize("step", ["colors", "textures", "descriptors", "augmentation"])
def test_each_step_reads_large_pieces_in_batches(step):
    pixels = make_repeated_pixels(12, 1024)
    read_sizes = []

    def take_pixels(indices):
        read_sizes.append(len(indices) * pixels[0].nbytes)
        return pixels[indices]

    pieces = PieceSet(len(pixels), (1024, 1024), take_pixels)
    indices = np.arange(len(pixels))
    measure = LearnedMeasure(1024, 1024, read_model()["clean"])
    if step == "colors":
        probes._compute_color_stats(pieces, 0)
    elif step == "textures":
        probes._compute_texture_features(pieces, indices)
    elif step == "descriptors":
        measure.get_descriptors(pieces, indices)
    else:
        AugmentedMeasure(measure, compute_inverted_descriptors).get_descriptors(pieces, indices)
    assert max(read_sizes) <= batching.BATCH_BYTES < sum(read_sizes)


@pytest.mark.parametrize("size", [(28, 28), (56, 28)])
def test_batches_do_not_change_descriptors(monkeypatch, size):
    pixels = np.random.default_rng(0).integers(256, size=(150, *size, 3), dtype=np.uint8)
    monkeypatch.setattr(batching, "BATCH_BYTES", 70 * pixels[0].nbytes)
    measure = add_test_time_augmentation(LearnedMeasure(*size, read_model()["clean"]), len(pixels))
    assert measure.batch_size < len(pixels)
    pieces = PieceSet(len(pixels), size, pixels.__getitem__)
    actual = measure.get_descriptors(pieces, np.arange(len(pixels)))
    for column, expected in zip(actual, measure.compute_descriptors(pixels), strict=True):
        np.testing.assert_array_equal(column, expected)


def test_custom_function_is_calibrated_in_batches(monkeypatch):
    pixels = cut_photo_tiles(crop_photo(LAKE, 4, 5))
    call_sizes = []

    def compute_embeddings(batch):
        call_sizes.append(len(batch))
        edges = np.stack([np.rot90(batch, side, (1, 2))[:, 0] for side in range(4)], 1)
        return edges.reshape(len(batch), 4, -1), edges[:, :, ::-1].reshape(len(batch), 4, -1)

    pieces = PieceSet(len(pixels), (28, 28), pixels.__getitem__)
    with start_thread_engine(1) as engine:
        arguments = engine, pieces, read_measure(compute_embeddings), 1, 0
        expected = custom_scores.build_custom_measure(*arguments)
        monkeypatch.setattr(custom_scores, "MAX_SAMPLE_BYTES", 0)
        monkeypatch.setattr(custom_scores, "TASK_BYTES", 8 * pixels[0].nbytes)
        actual = custom_scores.build_custom_measure(*arguments)
    assert call_sizes == [20, 8, 8, 4]
    np.testing.assert_array_equal(
        actual.compute_descriptors(pixels)[0], expected.compute_descriptors(pixels)[0]
    )


def write_image(directory, plan, pixels):
    with start_thread_engine(1) as engine:
        pixels_per_piece = pixels.shape[1] * pixels.shape[2]
        arguments = (
            pixels.__getitem__,
            IntensityMapping(),
            pixels_per_piece,
            resolve_path(directory),
        )
        rendering.write_images(engine, [plan], *arguments)


def test_rendering_holds_a_fraction_of_one_long_row(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "PIXELS_PER_BAND", 2**17)
    pixels = make_repeated_pixels(128, 256)
    indices = np.arange(128)
    plan = rendering.ImagePlan.from_cells(
        "row.png", indices, np.zeros_like(indices), indices, indices % 4, None
    )
    assert measure_peak_bytes(partial(write_image, tmp_path, plan, pixels)) < pixels.nbytes / 2


@pytest.mark.parametrize("band_pixels", [100, 2 * 28 * 28, 5 * 28 * 28])
def test_bands_thinner_than_a_cell_join_into_the_same_image(tmp_path, monkeypatch, band_pixels):
    monkeypatch.setattr(rendering, "PIXELS_PER_BAND", band_pixels)
    pixels = cut_photo_tiles(crop_photo(LAKE, 2, 4))
    indices = np.arange(8)
    row, col = np.divmod([19, 3, 0, 16, 1, 4, 7, 15], 5)  # with holes, and row 2 empty
    plan = rendering.ImagePlan.from_cells("holes.png", indices, row, col, indices % 4, None)
    write_image(tmp_path, plan, pixels)
    np.testing.assert_array_equal(Image.open(tmp_path / "holes.png"), plan.render_image(pixels))


@pytest.mark.parametrize("max_in_memory_bytes", [0, 200_000])
@pytest.mark.parametrize("is_array", [True, False])
def test_disk_estimate_matches_spilled_bytes(monkeypatch, max_in_memory_bytes, is_array):
    bag = Bag.from_pixels(cut_photo_tiles(crop_photo(LAKE), crop_photo(OTTERS), crop_photo(CITY)))
    if not is_array:
        source = bag.pixel_source
        bag = Bag(PixelSource(len(bag), source.pixel_format, source.iter_chunks))
    spills = []  # a weak reference to each shard, and the bytes in its files
    peaks = []
    build_index = shard.Shard.build_index

    def record_spill(self):
        spills.append((weakref.ref(self), sum(file.tell() for file in self._files)))
        peaks.append(sum(size for reference, size in spills if reference()))
        build_index(self)

    monkeypatch.setattr(shard, "MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    monkeypatch.setattr(shard.Shard, "build_index", record_spill)
    estimate = resource_checks.estimate_disk_bytes(bag, Options())
    distjig.solve(bag, engine="local", workers=1)
    assert estimate == pytest.approx(max(peaks), rel=0.1)


def test_bag_that_would_fill_the_disk_is_rejected(monkeypatch):
    bag = Bag.from_pixels(make_repeated_pixels(150_000, 28))
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=450 * 10**6))
    resource_checks.check_disk(bag, Options())
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=350 * 10**6))
    with pytest.raises(InputError, match="TMPDIR"):
        resource_checks.check_disk(bag, Options())
