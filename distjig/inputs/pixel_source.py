"""The storage of a bag's pixels, as chunks that any process can read in any order."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from distjig.core.arrays import Array, IntArray
from distjig.core.errors import InputError
from distjig.inputs.intensity import MAX_CHANNELS, get_color_channels, has_alpha
from distjig.inputs.pieces import PixelReader
from distjig.storage.paths import FileFingerprint, StoragePath, resolve_path, translate_write_errors

BYTES_PER_CHUNK = 2**24
SPOOL_THRESHOLD_BYTES = 2**28  # a bag with more bytes of pixels is loaded into a temporary file
SAMPLE_RUN_COUNT = 16  # a sample consists of runs of consecutive pieces, to read few chunks
_UINT8_TO_UINT16_GAIN = np.uint16(257)  # maps 255 to 65535


class InputUnreachableError(InputError):
    """This process cannot read the version of a file that the driver found."""


def check_file_unchanged(path: StoragePath, fingerprint: FileFingerprint | None) -> None:
    """Raise InputUnreachableError unless the file at `path` has `fingerprint`.

    A worker may lack the file system or the permission, or have a different file at that path.
    """
    with suppress(InputError):
        if fingerprint and path.compute_fingerprint() == fingerprint:
            return
    raise InputUnreachableError(f"{path} has changed, or can no longer be read. Run again.")


class PixelFormat(NamedTuple):
    """The shape and dtype in which every piece of a bag is stored."""

    height: int
    width: int
    channels: int  # 1 to 4: gray, gray with alpha, RGB or RGBA; more: spectral bands
    dtype: np.dtype[np.generic]

    @classmethod
    def from_pixels(cls, pixels: Array) -> PixelFormat:
        """Return the format of `pixels` (..., height, width, channels), in native byte order."""
        height, width, channels = pixels.shape[-3:]
        return cls(height, width, channels, pixels.dtype.newbyteorder("="))

    @property
    def piece_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def piece_bytes(self) -> int:
        return self.height * self.width * self.channels * self.dtype.itemsize

    def __or__(self, other: PixelFormat) -> PixelFormat:
        """Return the common format: the smaller size, all channels, and the promoted dtype."""
        channels = 3 if max(self.channels, other.channels) > 2 else 1
        if has_alpha(self.channels) or has_alpha(other.channels):
            channels += 1
        if max(self.channels, other.channels) > MAX_CHANNELS:
            if self.channels != other.channels:
                raise InputError(
                    f"Some pieces have {self.channels} bands and others {other.channels}. "
                    "Solve the pieces of each band count separately."
                )
            channels = self.channels
        height = min(self.height, other.height)
        width = min(self.width, other.width)
        return PixelFormat(height, width, channels, np.promote_types(self.dtype, other.dtype))

    def convert_pixels(self, pixels: Array) -> Array:
        """Return `pixels` (..., height, width, channels) in this format, which includes theirs."""
        if pixels.shape[-3:] == self.piece_shape and pixels.dtype == self.dtype:
            return pixels
        for axis, length in ((-3, self.height), (-2, self.width)):
            excess = pixels.shape[axis] - length
            if excess > 0:  # delete central lines, since matching uses the edges
                pixels = np.delete(pixels, length // 2 + np.arange(excess), axis)
        if self.channels > MAX_CHANNELS:
            return pixels.astype(self.dtype, copy=False)
        # Encoders store a flat tile of a 16-bit image in 8 bits if that is lossless.
        if pixels.dtype == np.uint8 and self.dtype == np.uint16:
            pixels = pixels * _UINT8_TO_UINT16_GAIN
        opaque = np.iinfo(self.dtype.name).max if self.dtype.kind == "u" else 255
        converted = np.full((*pixels.shape[:-1], self.channels), opaque, self.dtype)
        get_color_channels(converted)[:] = get_color_channels(pixels)
        if has_alpha(pixels.shape[-1]):
            converted[..., -1] = pixels[..., -1]
        return converted


def convert_to_common_format(arrays: list[Array]) -> list[Array]:
    """Return all `arrays` (..., height, width, channels) in their common pixel format."""
    common_format = reduce(or_, set(map(PixelFormat.from_pixels, arrays)))
    return [common_format.convert_pixels(pixels) for pixels in arrays]


class DecodedChunk(NamedTuple):
    """The pixels of a chunk, and each piece's ICC profile if any has one."""

    pixels: Array  # (piece_count, height, width, channels)
    icc_profiles: list[bytes | None] | None = None


def _get_content(content: Any) -> Any:
    """The identity function, as the `fetch` of a chunk that already holds its data."""
    return content


class Chunk(NamedTuple):
    """Consecutive pieces, which are read as `decode(fetch(content))`.

    `fetch` needs access to the input's storage. `decode` needs only the result of `fetch`.
    """

    piece_count: int
    content: Any
    fetch: Callable[[Any], Any] = _get_content
    decode: Callable[[Any], DecodedChunk] = DecodedChunk

    @property
    def is_fetched(self) -> bool:
        """Whether `content` is the data itself."""
        return self.fetch is _get_content

    def fetch_content(self) -> Chunk:
        """Return this chunk with its data, for a worker that has no access to the input."""
        return Chunk(self.piece_count, self.fetch(self.content), decode=self.decode)

    def read_pixels(self, pixel_format: PixelFormat) -> DecodedChunk:
        """Return the pieces in `pixel_format`, or in a promoted format if one of them needs it."""
        pixels, icc_profiles = self.decode(self.fetch(self.content))
        common_format = pixel_format | PixelFormat.from_pixels(pixels)
        return DecodedChunk(common_format.convert_pixels(pixels), icc_profiles)


class IccProfiles:
    """The ICC profile of each piece, dictionary-encoded because a bag has few distinct ones."""

    def __init__(self, piece_count: int) -> None:
        self._profile_ids: dict[bytes | None, int] = {None: 0}
        self._piece_profile_ids = np.zeros(piece_count, np.int32)

    def add_profiles(self, start: int, profiles: list[bytes | None] | None) -> None:
        """Record `profiles` for the consecutive pieces from index `start`."""
        if profiles and any(profiles):
            self._piece_profile_ids[start : start + len(profiles)] = [
                self._profile_ids.setdefault(profile, len(self._profile_ids))
                for profile in profiles
            ]

    def get_most_common(self, piece_indices: IntArray) -> bytes | None:
        """Return the most frequent profile among `piece_indices`, which may be None."""
        if len(self._profile_ids) == 1:
            return None
        profile_id = np.bincount(self._piece_profile_ids[piece_indices]).argmax()
        return list(self._profile_ids)[profile_id]


@dataclass
class PixelSource:
    """The original pixels of `count` pieces.

    `pixel_format` is inferred from a sample. A reader that meets a chunk which does not fit it
    promotes the format and restarts.
    """

    count: int
    pixel_format: PixelFormat
    iter_chunks: Callable[[], Iterator[Chunk]]
    array: Array | None = None  # all pixels, if they are in memory or memory-mapped
    take_pixels: PixelReader | None = None  # random access, for any process that reaches the input

    @cached_property
    def icc_profiles(self) -> IccProfiles:
        """The pieces' profiles, which are recorded as the chunks are read."""
        return IccProfiles(self.count)

    @classmethod
    def from_pixels(cls, pixels: Array) -> PixelSource:
        """Wrap `pixels`, of shape (piece_count, height, width, channels), without a copy."""
        iter_chunks = partial(_iter_array_chunks, pixels)
        return cls(len(pixels), PixelFormat.from_pixels(pixels), iter_chunks, pixels)

    def load_pixels(self) -> Array:
        """Return all pixels, shape (count, height, width, channels), and cache them in `array`."""
        while self.array is None:
            self.array = self._try_read_all()
        return self.array

    def iter_sample(self, max_count: int) -> Iterator[Array]:
        """Yield up to `max_count` pieces (height, width, channels) from all parts of the bag."""
        run_length = min(max_count // SAMPLE_RUN_COUNT, count_pieces_per_chunk(self.pixel_format))
        run_starts = np.arange(SAMPLE_RUN_COUNT) * self.count // SAMPLE_RUN_COUNT
        indices = np.unique(run_starts[:, None] + np.arange(run_length))
        chunks = self.iter_chunks() if self.array is None else _iter_array_chunks(self.array)
        start = 0
        for chunk in chunks:
            offsets = indices[(start <= indices) & (indices < start + chunk.piece_count)] - start
            if len(offsets):
                yield from chunk.read_pixels(self.pixel_format).pixels[offsets]
            start += chunk.piece_count

    def _try_read_all(self) -> Array | None:
        """Return all pixels, or promote `pixel_format` and return None if a chunk does not fit."""
        shape = (self.count, *self.pixel_format.piece_shape)
        dtype = self.pixel_format.dtype
        fits_in_memory = self.count * self.pixel_format.piece_bytes <= SPOOL_THRESHOLD_BYTES
        with (
            translate_write_errors(resolve_path(tempfile.gettempdir())),
            tempfile.SpooledTemporaryFile() as spool,
        ):
            all_pixels = np.empty(shape if fits_in_memory else 0, dtype)
            start = 0
            for chunk in self.iter_chunks():
                pixels, icc_profiles = chunk.read_pixels(self.pixel_format)
                if PixelFormat.from_pixels(pixels) != self.pixel_format:
                    self.pixel_format = PixelFormat.from_pixels(pixels)
                    return None
                self.icc_profiles.add_profiles(start, icc_profiles)
                if fits_in_memory:
                    all_pixels[start : start + len(pixels)] = pixels
                else:
                    spool.rollover()
                    spool.write(np.ascontiguousarray(pixels).data)
                start += len(pixels)
            if fits_in_memory:
                return all_pixels
            spool.flush()
            return np.asarray(np.memmap(spool, dtype, "r", 0, shape))


def spool_batches(batches: Iterable[Array]) -> Array:
    """Concatenate non-empty `batches` in a temporary file, and return it memory-mapped."""
    with (
        translate_write_errors(resolve_path(tempfile.gettempdir())),
        tempfile.TemporaryFile() as file,
    ):
        for batch in batches:
            file.write(np.ascontiguousarray(batch).data)
        file.flush()
        return np.asarray(np.memmap(file, batch.dtype, "r")).reshape(-1, *batch.shape[1:])


def count_pieces_per_chunk(pixel_format: PixelFormat) -> int:
    """Return how many pieces fit in `BYTES_PER_CHUNK`, and at least 1."""
    return max(1, BYTES_PER_CHUNK // max(1, pixel_format.piece_bytes))


def iter_chunk_slices(pixels: Array) -> Iterator[slice]:
    """Yield the slices that split `pixels` (piece_count, height, width, channels) into chunks."""
    chunk_size = count_pieces_per_chunk(PixelFormat.from_pixels(pixels))
    for start in range(0, len(pixels), chunk_size):
        yield slice(start, min(start + chunk_size, len(pixels)))


def _iter_array_chunks(pixels: Array) -> Iterator[Chunk]:
    for piece_slice in iter_chunk_slices(pixels):
        yield Chunk(piece_slice.stop - piece_slice.start, pixels[piece_slice])


def concatenate_sources(sources: list[PixelSource]) -> PixelSource:
    """Return one source with the pieces of all `sources` in order, in their common format."""
    piece_count = sum(source.count for source in sources)
    common_format = reduce(or_, (source.pixel_format for source in sources))
    return PixelSource(piece_count, common_format, partial(_iter_all_chunks, sources))


def _iter_all_chunks(sources: list[PixelSource]) -> Iterator[Chunk]:
    for source in sources:
        yield from source.iter_chunks()
