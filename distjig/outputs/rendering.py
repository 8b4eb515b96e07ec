"""Rendering puzzles from the original pixels, and writing them as image files in parallel tasks.

A large image is split into horizontal bands. Tasks encode the bands independently into scratch
files, which are then concatenated between a header and trailer.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, IntArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.core.errors import InputError
from distjig.execution.engine import Engine
from distjig.inputs.intensity import IntensityMapping
from distjig.inputs.pieces import PixelReader
from distjig.inputs.pixel_source import PixelFormat, spool_batches
from distjig.outputs.image_encoders import ImageEncoder, PngEncoder
from distjig.outputs.image_plan import ImagePlan, add_alpha_channel
from distjig.storage.paths import StoragePath
from distjig.storage.png import BandInfo

__all__ = [
    "ImagePlan",
    "add_alpha_channel",
    "count_equivalent_pixels",
    "rename_plans",
    "write_images",
]

PIXELS_PER_BAND = 2**22  # a larger image is rendered in bands of about this size
MIN_PIXELS_PER_TASK = 2**18  # smaller images share a task
TARGET_TASK_COUNT = 64  # tasks grow beyond the minimum only while there are this many
MAX_PIXEL_BYTES = 8  # a larger pixel counts as several
_PNG_ENCODER = PngEncoder()
_MARKER_FILE = "marker"  # a worker that sees this scratch file shares the driver's storage


class _RenderContext(NamedTuple):
    """The arguments that all rendering tasks share."""

    take_pixels: PixelReader
    intensity_mapping: IntensityMapping | None
    encoder: ImageEncoder
    output_directory: StoragePath
    scratch_directory: StoragePath  # for the bands
    pixels_per_piece: int
    pixels_per_band: int

    def convert_pixels(self, pixels: Array) -> Array:
        """Return the original `pixels` with the values that the files hold."""
        return self.intensity_mapping.to_png_depth(pixels) if self.intensity_mapping else pixels

    def read_tiles(self, piece_indices: IntArray) -> Array:
        """Return the pixels of `piece_indices` with the values that the files hold."""
        return self.convert_pixels(self.take_pixels(piece_indices))

    def is_storage_shared(self) -> bool:
        """Return whether this process sees the directories that the driver sees."""
        with suppress(InputError):
            return (self.scratch_directory / _MARKER_FILE).is_file()
        return False


class _EncodedFile(NamedTuple):
    """A task's report on one file or encoded band."""

    plan_name: str  # one plan may produce several files; see `_iter_band_images`
    file_name: str
    band: BandInfo
    path: StoragePath
    unwritten_content: bytes | None  # set if the task could not write to `path`


def count_equivalent_pixels(pixel_format: PixelFormat) -> int:
    """Return the `pixels_per_piece` that bounds the memory of `write_images` for any band count."""
    pixel_count = pixel_format.height * pixel_format.width
    return max(pixel_count, pixel_format.piece_bytes // MAX_PIXEL_BYTES)


def rename_plans(plans: list[ImagePlan], encoder: ImageEncoder) -> list[ImagePlan]:
    """Return `plans` with the file suffix of `encoder`."""
    return [plan._replace(name=plan.name.rpartition(".")[0] + encoder.suffix) for plan in plans]


def write_images(
    engine: Engine,
    plans: list[ImagePlan],
    take_pixels: PixelReader,
    intensity_mapping: IntensityMapping | None,
    pixels_per_piece: int,
    directory: StoragePath,
    encoder: ImageEncoder = _PNG_ENCODER,
) -> None:
    """Write each of `plans` as a file in `directory`, from the pixels of `take_pixels`.

    Without `intensity_mapping`, the values are unchanged. A worker that cannot write a file returns
    its content, and the driver writes it.
    """
    scratch = directory / f".bands-{os.urandom(6).hex()}"
    scratch.make_directory()
    (scratch / _MARKER_FILE).write_bytes(b"")
    context = _RenderContext(
        take_pixels,
        intensity_mapping,
        encoder,
        directory,
        scratch,
        pixels_per_piece,
        PIXELS_PER_BAND,
    )
    banded_plans: list[tuple[ImagePlan, list[str]]] = []  # each with the names of its bands
    total_pixels = pixels_per_piece * sum(len(plan.pieces) for plan in plans)
    pixels_per_task = max(MIN_PIXELS_PER_TASK, total_pixels // TARGET_TASK_COUNT)
    pixels_per_task = min(pixels_per_task, PIXELS_PER_BAND)

    def iter_jobs() -> Iterator[tuple[_RenderContext, list[ImagePlan], bool]]:
        batch: list[ImagePlan] = []
        batch_pixels = 0
        for plan in plans:
            image_pixels = prod(plan.shape) * pixels_per_piece
            if image_pixels > PIXELS_PER_BAND and not plan.finish:
                bands = plan.split_into_bands(PIXELS_PER_BAND // (pixels_per_piece * plan.shape[1]))
                banded_plans.append((plan, [band.name for band in bands]))
                yield from ((context, [band], True) for band in bands)
                continue
            batch.append(plan)
            batch_pixels += image_pixels
            if batch_pixels >= pixels_per_task:
                yield context, batch, False
                batch = []
                batch_pixels = 0
        if batch:
            yield context, batch, False

    bands_by_plan: dict[str, list[tuple[str, BandInfo]]] = defaultdict(list)
    for files in engine.map_tasks(_render_files, iter_jobs()):
        for file in files:
            bands_by_plan[file.plan_name].append((file.file_name, file.band))
            if file.unwritten_content is not None:
                file.path.write_bytes(file.unwritten_content)
    join_jobs = []
    for plan, band_names in banded_plans:
        band_files = dict(entry for name in band_names for entry in bands_by_plan[name])
        header, trailer = encoder.build_header_and_trailer(
            list(band_files.values()), plan.icc_profile
        )
        join_jobs.append((context, plan.name, list(band_files), header, trailer))
    for job, is_joined in zip(join_jobs, engine.map_tasks(_try_join_bands, join_jobs), strict=True):
        if not is_joined:
            _join_bands(*job)
    scratch.remove_path()


def _iter_images(
    context: _RenderContext, plans: list[ImagePlan]
) -> Iterator[tuple[ImagePlan, str, Array]]:
    """Yield each of `plans` with its file name and its image, reading all pieces at once."""
    piece_indices = np.sort(np.concatenate([plan.pieces for plan in plans]))
    all_tiles = context.read_tiles(piece_indices)
    for plan in plans:
        tiles = all_tiles if len(plans) == 1 else all_tiles[piece_indices.searchsorted(plan.pieces)]
        yield plan, plan.name, plan.render_image(tiles, context.convert_pixels)


def _iter_band_images(
    context: _RenderContext, plan: ImagePlan
) -> Iterator[tuple[ImagePlan, str, Array]]:
    """Yield `plan` with the file name and image of each part of at most `pixels_per_band` pixels.

    Every part may need every piece, so pieces that exceed one batch go through a temporary file.
    """

    def read_oriented_tiles(positions: IntArray) -> Array:
        batch = plan.take_pieces(positions)
        return batch.orient_tiles(context.read_tiles(batch.pieces))

    positions = np.arange(len(plan.pieces))
    batch_size = get_batch_size(context.pixels_per_piece, context.pixels_per_band)
    if len(positions) > batch_size:
        tiles = spool_batches(map(read_oriented_tiles, split_batches(positions, batch_size)))
    elif len(positions):
        tiles = read_oriented_tiles(positions)
    else:  # a band of holes takes its pixel format from any piece
        tiles = plan.orient_tiles(context.read_tiles(np.zeros(1, np.int32))[:0])
    height = tiles.shape[1]
    lines = plan.compute_line_range(height)
    pixels_per_line = plan.shape[1] * context.pixels_per_piece // height
    line_count = get_batch_size(pixels_per_line, context.pixels_per_band)
    for start in range(0, len(lines), line_count):
        yield plan, f"{plan.name}-{start}", plan.paste_lines(tiles, lines[start:][:line_count])


def _render_files(
    context: _RenderContext, plans: list[ImagePlan], are_bands: bool
) -> list[_EncodedFile]:
    """Render, encode and try to write `plans`, as bands or else as complete files."""
    can_write = context.is_storage_shared()
    directory = context.scratch_directory if are_bands else context.output_directory
    images = _iter_band_images(context, plans[0]) if are_bands else _iter_images(context, plans)
    files = []
    for plan, file_name, image in images:
        band, content = context.encoder.encode_band(image)
        if not are_bands:
            header, trailer = context.encoder.build_header_and_trailer([band], plan.icc_profile)
            content = b"".join([header, content, trailer])
        path = directory / file_name
        unwritten_content: bytes | None = content
        if can_write:
            with suppress(OSError):
                path.write_atomically(content)
                unwritten_content = None
        files.append(_EncodedFile(plan.name, file_name, band, path, unwritten_content))
    return files


def _try_join_bands(
    context: _RenderContext, file_name: str, band_names: list[str], header: bytes, trailer: bytes
) -> bool:
    """Call `_join_bands` if this worker can, and return whether it succeeded."""
    with suppress(OSError):
        if context.is_storage_shared():
            _join_bands(context, file_name, band_names, header, trailer)
            return True
    return False


def _join_bands(
    context: _RenderContext, file_name: str, band_names: list[str], header: bytes, trailer: bytes
) -> None:
    with (context.output_directory / file_name).open_atomic_writer() as stream:
        stream.write(header)
        for band_name in band_names:
            (context.scratch_directory / band_name).copy_into(stream)
        stream.write(trailer)
