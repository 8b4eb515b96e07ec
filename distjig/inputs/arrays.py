"""Readers for NumPy arrays and .npy files."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distjig.config.options import MIN_PIECE_SIZE
from distjig.core.arrays import Array, IntArray
from distjig.core.errors import InputError
from distjig.execution.limits import get_memory_limit
from distjig.inputs.bag import Bag
from distjig.inputs.intensity import MAX_CHANNELS
from distjig.inputs.pixel_source import (
    Chunk,
    PixelFormat,
    PixelSource,
    check_file_unchanged,
    iter_chunk_slices,
)
from distjig.storage.paths import FileFingerprint, StoragePath

MAX_SEQUENTIAL_STRIDE = 4  # mean distance between piece indices up to which readahead is useful


def as_piece_array(values: Array, source: str) -> Array:
    """Return `values` with shape (piece_count, height, width, channels).

    Grayscale pieces may lack the channel axis. `source` names the input in errors.
    """
    input_shape = values.shape
    if values.ndim == 3 and input_shape[2] > MAX_CHANNELS:
        values = values[..., None]
    is_channels_first = values.ndim == 4 and _is_channels_first(*values.shape[1:])
    if values.ndim != 4 or not values.shape[3] or is_channels_first:
        message = f"{source} has the shape {input_shape}; expected (piece_count, height, width, 3)."
        if is_channels_first:
            message += " Move the channels last."
        raise InputError(message)
    return values


def _is_channels_first(height: int, width: int, channel_count: int) -> bool:
    """Return whether these lengths of a piece's axes are more plausible in the other order."""
    return channel_count > MAX_CHANNELS and (
        height < MIN_PIECE_SIZE or height != width == channel_count
    )


def to_native_byte_order(values: Array) -> Array:
    """Return `values` in this machine's byte order, without a copy if they already are."""
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def read_array(values: Array, source: str = "the array") -> Bag:
    """Return the bag of the pieces in `values`, which has a shape that `as_piece_array` accepts."""
    return Bag.from_pixels(to_native_byte_order(as_piece_array(values, source)), source)


def read_npy(path: StoragePath) -> Bag:
    """Return the bag in a .npy file. Each process reads pixels on demand, through a memory map."""
    file = _NpyFile(path, path.compute_fingerprint())
    pixels = file.pixels
    pixel_source = PixelSource(
        count=len(pixels),
        pixel_format=PixelFormat.from_pixels(pixels),
        iter_chunks=file.iter_chunks,
        array=pixels if pixels.dtype.isnative else None,
        take_pixels=file.take_pixels,
    )
    return Bag(pixel_source, str(path))


def open_npy(path: StoragePath) -> Any:
    """Return the array in the .npy file at `path` as a read-only memory map."""
    try:
        return np.lib.format.open_memmap(path.path, mode="r")
    except (ValueError, OSError, EOFError) as error:
        raise InputError(f"{path} is not a complete .npy array of pixels: {error}") from None


@dataclass
class _NpyFile:
    """A memory-mapped .npy file that is pickled as its path, and mapped again after unpickling."""

    path: StoragePath
    fingerprint: FileFingerprint | None

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "fingerprint": self.fingerprint}

    @cached_property
    def pixels(self) -> Array:
        """All pieces, shape (piece_count, height, width, channels), in the file's byte order."""
        return as_piece_array(np.asarray(self._open_memmap()), str(self.path))

    @cached_property
    def _random_access_pixels(self) -> Array:
        """The same as `pixels`, but without readahead if the file is too large for the page cache.

        For scattered pieces, readahead would fetch fifty times the bytes that are needed.
        """
        if self.pixels.nbytes < get_memory_limit() / 2:
            return self.pixels
        memmap = self._open_memmap()
        with suppress(AttributeError):  # Windows has no madvise
            memmap.base.madvise(mmap.MADV_RANDOM)
        return as_piece_array(np.asarray(memmap), str(self.path))

    def _open_memmap(self) -> Any:
        check_file_unchanged(self.path, self.fingerprint)
        return open_npy(self.path)

    def take_pixels(self, piece_indices: IntArray) -> Array:
        """Return the pixels of the ascending `piece_indices`, in native byte order."""
        count = len(piece_indices)
        if not count or piece_indices[-1] - piece_indices[0] < MAX_SEQUENTIAL_STRIDE * count:
            return to_native_byte_order(self.pixels[piece_indices])
        return to_native_byte_order(self._random_access_pixels[piece_indices])

    def iter_chunks(self) -> Iterator[Chunk]:
        """Yield all pieces in chunks, which hold a slice instead of pixels until they are read."""
        for piece_slice in iter_chunk_slices(self.pixels):
            yield Chunk(piece_slice.stop - piece_slice.start, piece_slice, self._read_slice)

    def _read_slice(self, piece_slice: slice) -> Array:
        return self.pixels[piece_slice]
