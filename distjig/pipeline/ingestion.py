"""Making a bag's pixels readable by tasks, bypassing the driver if workers can read the input."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched, chain
from math import ceil
from typing import NamedTuple

import numpy as np

from distjig.config.options import MIN_PIECE_SIZE
from distjig.core.arrays import Array, IntArray, PixelArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.core.progress import Progress
from distjig.core.text import format_count
from distjig.execution.engine import Engine, ShardedTable
from distjig.execution.shard import Rows
from distjig.inputs.bag import Bag
from distjig.inputs.intensity import (
    IntensityMapping,
    fit_intensity_mapping,
    is_opaque_uint8,
    measure_levels,
)
from distjig.inputs.pieces import PieceSet, PixelReader
from distjig.inputs.pixel_source import Chunk, InputUnreachableError, PixelFormat, PixelSource
from distjig.pipeline.timing import StageTimer
from distjig.recognition.overlap import detect_overlap

CHUNKS_PER_SCAN_TASK = 2  # computing statistics is fast, and each task costs the driver time
MAX_MARGIN_SAMPLE_PIECES = 256
MIN_MARGIN_SAMPLE_PIECES = 16  # fewer pieces may share a uniform border by chance
MAX_BLANK_DEVIATION_RATIO = 0.3  # of a blank pixel's standard deviation to that of the interior

# The arguments of `_read_chunk`.
type _ChunkJob = tuple[int, Chunk, PixelFormat, bool]


class _ChunkStats(NamedTuple):
    """What a task reports to the driver about one chunk."""

    start: int  # index of the first piece
    piece_count: int
    pixel_format: PixelFormat
    digest: bytes
    levels: Array | None  # from `measure_levels`, unless the pixels are opaque uint8
    icc_profiles: list[bytes | None] | None


def run_with_pieces[Result](
    engine: Engine,
    bag: Bag,
    needs_digest: bool,
    timer: StageTimer,
    function: Callable[[PieceSet], Result],
) -> Result:
    """Run the stage "reading", and return `function` of the resulting pieces.

    If any worker cannot read the input, including one that joins later, both are repeated with the
    driver sending the data.
    """

    def run_reading_stage(is_streamed: bool) -> PieceSet:
        timer.begin_stage("reading", len(bag))
        pieces = read_pieces(engine, bag, needs_digest, is_streamed, timer.progress)
        timer.end_stage(f"{format_count(len(bag), 'piece')} of {bag.width} × {bag.height} px")
        return pieces

    try:
        return function(run_reading_stage(is_streamed=False))
    except InputUnreachableError:
        if engine.name == "local":
            raise
    timer.progress.end_stage(f"a worker cannot read {bag.source}, so the driver sends it")
    return function(run_reading_stage(is_streamed=True))


def read_pieces(
    engine: Engine,
    bag: Bag,
    needs_digest: bool,
    is_streamed: bool = False,
    progress: Progress | None = None,
) -> PieceSet:
    """Return the handle to the pieces of `bag`, and set its intensity mapping and ICC profiles.

    If `needs_digest`, the pixels are hashed. If `is_streamed`, only the driver opens the input.
    """
    source = bag.pixel_source
    take_original, chunk_stats = _distribute_pixels(
        engine, source, needs_digest, is_streamed, progress or Progress()
    )
    _apply_chunk_stats(bag, chunk_stats)

    # Pixels are converted to 8-bit RGB on each read, unless the bag has cached an 8-bit copy. That
    # copy takes precedence, because a reader may have preprocessed it.
    take_pixels = take_original
    mapping = bag.intensity_mapping
    cached_rgb = vars(bag).get("pixels")
    if cached_rgb is not None and cached_rgb is not source.array:
        take_pixels, rgb_stats = _distribute_pixels(
            engine, PixelSource.from_pixels(cached_rgb), needs_digest, is_streamed, Progress()
        )
        mapping = IntensityMapping()
        chunk_stats = chunk_stats + rgb_stats

    batch_size = get_batch_size(source.pixel_format.piece_bytes)
    margin = bag.profile.blur
    if not bag.profile.are_shreds:
        sample_indices = np.arange(0, len(bag), ceil(len(bag) / MAX_MARGIN_SAMPLE_PIECES))
        job = (take_pixels, mapping, batch_size, sample_indices)
        margin = max(margin, *engine.map_tasks(_detect_sample_margin, [job]))
    digest = hashlib.sha256(b"".join(stats.digest for stats in chunk_stats)).hexdigest()
    pieces = PieceSet(
        count=len(bag),
        size=(bag.height - 2 * margin, bag.width - 2 * margin),
        take_pixels=partial(_take_cropped_rgb, take_pixels, mapping, batch_size, margin),
        digest=digest if needs_digest else "",
        margin=margin,
        take_original_pixels=take_original,
        are_shreds=bag.profile.are_shreds,
        jpeg_step=bag.profile.jpeg_step,
    )
    return detect_overlap(engine, pieces)


def _apply_chunk_stats(bag: Bag, chunk_stats: list[_ChunkStats]) -> None:
    """Set the ICC profiles and intensity mapping of `bag`, without reading its pixels here."""
    for stats in chunk_stats:
        bag.pixel_source.icc_profiles.add_profiles(stats.start, stats.icc_profiles)
    levels = [stats.levels for stats in chunk_stats if stats.levels is not None]
    if levels:
        dtype = bag.pixel_source.pixel_format.dtype
        bag.intensity_mapping = fit_intensity_mapping(np.concatenate(levels), dtype, bag.source)
    else:
        bag.intensity_mapping = IntensityMapping()


def _distribute_pixels(
    engine: Engine, source: PixelSource, needs_digest: bool, is_streamed: bool, progress: Progress
) -> tuple[PixelReader, list[_ChunkStats]]:
    """Return a function with which tasks read `source`, and the statistics of its chunks.

    An array that tasks can access is read in place. Any other source is copied into the shards.
    """
    is_local = engine.name == "local"
    take_in_place = None if is_streamed else source.take_pixels
    if take_in_place is None and is_local and source.array is not None:
        take_in_place = source.array.__getitem__
    needs_levels = not is_opaque_uint8(source.pixel_format.dtype, source.pixel_format.channels)
    if take_in_place and is_local and not needs_digest and not needs_levels:
        return take_in_place, []

    chunk_stats: list[_ChunkStats] = []

    def record_stats(stats: _ChunkStats) -> None:
        chunk_stats.append(stats)
        progress.advance_steps(stats.piece_count)

    if take_in_place:
        jobs = list(_iter_chunk_jobs(engine, source, needs_digest, is_streamed))
        job_batches = ((batch,) for batch in batched(jobs, CHUNKS_PER_SCAN_TASK, strict=False))
        for stats in chain.from_iterable(engine.map_tasks(_scan_chunks, job_batches)):
            record_stats(stats)
        return take_in_place, chunk_stats
    while True:
        table = engine.map_to_table(
            _read_chunk_rows,
            _iter_chunk_jobs(engine, source, needs_digest, is_streamed),
            record_stats,
        )
        other_formats = {stats.pixel_format for stats in chunk_stats} - {source.pixel_format}
        if not other_formats:
            return partial(_take_from_table, table), chunk_stats
        # The sampled format does not fit all pieces, so promote it and read everything again.
        engine.drop_table(table)
        chunk_stats.clear()
        progress.advance_steps(-source.count)
        for pixel_format in other_formats:
            source.pixel_format |= pixel_format


def _iter_chunk_jobs(
    engine: Engine, source: PixelSource, needs_digest: bool, is_streamed: bool
) -> Iterator[_ChunkJob]:
    """Yield a job for each chunk, and count in `engine.counts` which process fetches it."""
    if source.array is not None and source.take_pixels is None:  # already decoded by the driver
        chunks = PixelSource.from_pixels(source.array).iter_chunks()
    else:
        chunks = source.iter_chunks()
    start = 0
    for chunk in chunks:
        if is_streamed:
            chunk = chunk.fetch_content()
        if engine.name != "local":
            engine.counts["parts_sent" if chunk.is_fetched else "parts_read_by_workers"] += 1
        yield start, chunk, source.pixel_format, needs_digest
        start += chunk.piece_count


def _read_chunk(
    start: int, chunk: Chunk, expected_format: PixelFormat, needs_digest: bool
) -> tuple[Array, _ChunkStats]:
    pixels, icc_profiles = chunk.read_pixels(expected_format)
    pixels = np.ascontiguousarray(pixels)
    actual_format = PixelFormat.from_pixels(pixels)
    digest = hashlib.sha256(repr(actual_format).encode())
    if needs_digest:
        digest.update(pixels.data)
    levels = None
    if not is_opaque_uint8(actual_format.dtype, actual_format.channels):
        levels = measure_levels(pixels)
    if not (icc_profiles and any(icc_profiles)):
        icc_profiles = None
    stats = _ChunkStats(start, len(pixels), actual_format, digest.digest(), levels, icc_profiles)
    return pixels, stats


def _scan_chunks(jobs: Iterable[_ChunkJob]) -> list[_ChunkStats]:
    """Return the statistics of the chunks, and discard their pixels."""
    return [_read_chunk(*job)[1] for job in jobs]


def _read_chunk_rows(
    start: int, chunk: Chunk, expected_format: PixelFormat, needs_digest: bool
) -> tuple[Rows, _ChunkStats]:
    """Return the pixels of `chunk` as table rows keyed by piece index, and its statistics."""
    pixels, stats = _read_chunk(start, chunk, expected_format, needs_digest)
    if stats.pixel_format != expected_format:  # placeholders, since the table will be dropped
        pixels = np.zeros((len(pixels), *expected_format.piece_shape), expected_format.dtype)
    return (start + np.arange(len(pixels)), pixels), stats


def _take_from_table(table: ShardedTable, piece_indices: IntArray) -> Array:
    return table.fetch_rows(piece_indices)[1]


def _take_cropped_rgb(
    take_pixels: PixelReader,
    mapping: IntensityMapping,
    batch_size: int,
    margin: int,
    piece_indices: IntArray,
) -> PixelArray:
    """Return the pieces as 8-bit RGB, without `margin` lines of pixels at each edge.

    Original pixels can be ten times the size of the result, so they are read in batches.
    """

    def convert_batch(batch_indices: IntArray) -> PixelArray:
        pixels = take_pixels(batch_indices)
        _, height, width, _ = pixels.shape
        cropped = pixels[:, margin : height - margin, margin : width - margin]
        return np.ascontiguousarray(mapping.to_rgb(cropped))

    batches = [convert_batch(batch) for batch in split_batches(piece_indices, batch_size)]
    return batches[0] if len(batches) == 1 else np.concatenate(batches)


def _detect_sample_margin(
    take_pixels: PixelReader, mapping: IntensityMapping, batch_size: int, sample_indices: IntArray
) -> int:
    batches = split_batches(sample_indices, batch_size)
    rgb_batches = (mapping.to_rgb(take_pixels(batch)) for batch in batches)
    return detect_blank_margin(chain.from_iterable(rgb_batches))


def _compute_deviation(pieces: Iterable[PixelArray]) -> tuple[Array, int]:
    """Return the green channel's standard deviation across `pieces` per pixel, and their count."""
    sums = squared_sums = np.empty(0)
    piece_count = 0
    for piece in pieces:
        if not piece_count:
            sums, squared_sums = np.zeros((2, *piece.shape[:2]), np.int64)
        sums += piece[..., 1]
        squared_sums += np.square(piece[..., 1], dtype=np.uint16)
        piece_count += 1
    # In place, since pieces may be large: n * sum(x**2) - sum(x)**2 is n**2 times the variance.
    squared_sums *= piece_count
    squared_sums -= np.square(sums, out=sums)
    return np.sqrt(squared_sums, dtype=np.float32) / piece_count, piece_count


def detect_blank_margin(pieces: Iterable[PixelArray]) -> int:
    """Return the width in pixels of a border that is nearly identical in all `pieces`, or 0.

    Such a border hides the true edges. It must cover a horizontal and a vertical edge. Each piece
    has shape (height, width, 3).
    """
    deviation, piece_count = _compute_deviation(pieces)
    if piece_count < MIN_MARGIN_SAMPLE_PIECES:
        return 0
    interior_deviation = np.median(deviation[2:-2, 2:-2].max(1))
    is_blank = deviation < MAX_BLANK_DEVIATION_RATIO * interior_deviation
    shorter_side = min(deviation.shape)
    # Up to a third of the piece or 6 pixels, as long as the rest is still a valid piece.
    max_margin = min(max(6, shorter_side // 3), (shorter_side - MIN_PIECE_SIZE) // 2)
    for margin in range(max_margin, 0, -1):
        has_blank_rows = is_blank[:margin].all() or is_blank[-margin:].all()
        has_blank_columns = is_blank[:, :margin].all() or is_blank[:, -margin:].all()
        if has_blank_rows and has_blank_columns:
            return margin
    return 0
