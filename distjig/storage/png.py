"""An 8-bit and 16-bit PNG encoder whose horizontal bands can be encoded by separate tasks.

Pillow writes no 16-bit color, and no library concatenates bands. As in pigz, each band is a raw
DEFLATE stream that ends on a byte boundary, so the concatenation is one valid stream (RFC 1951).
The zlib header and the combined checksum (RFC 1950) go into IDAT chunks of their own.
"""

import struct
from typing import NamedTuple

import numpy as np
from isal import isal_zlib as zlib

from distjig.core.arrays import Array

BYTES_PER_BATCH = 2**20  # of scanlines that are filtered and compressed in one call
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channel count: gray, gray and alpha, RGB, RGBA
_INDEXED_COLOR_TYPE = 3
_PALETTE_BYTES = 3 * 256  # so that every index is valid
_FILTER_NONE = 0
_FILTER_UP = 2  # subtracts the previous scanline
_COMPRESSION_LEVEL = 2
_RAW_DEFLATE_WINDOW_BITS = -15
_ZLIB_HEADER = b"\x78\x01"
_EMPTY_FINAL_BLOCK = b"\x03\x00"
_ADLER_MODULUS = 65521
_ICC_COLOR_SPACE = slice(16, 20)  # its position in the header of a profile


class BandInfo(NamedTuple):
    """The properties of an encoded band that the file's header and trailer depend on."""

    shape: tuple[int, ...]  # (height, width, channels)
    bits: int  # per sample
    checksum: int  # Adler-32 of the filtered scanlines
    length: int  # of the filtered scanlines, in bytes


def encode_band(pixels: Array) -> tuple[BandInfo, bytes]:
    """Return the IDAT chunks of `pixels`, a uint8 or uint16 array (height, width, channels)."""
    big_endian = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
    scanlines = big_endian.reshape(len(pixels), -1).view(np.uint8)
    compressor = zlib.compressobj(_COMPRESSION_LEVEL, wbits=_RAW_DEFLATE_WINDOW_BITS, memLevel=9)
    batch_size = max(1, BYTES_PER_BATCH // scanlines.shape[1])
    checksum = 1  # the Adler-32 of no data
    chunks = []
    for start in range(0, len(scanlines), batch_size):
        filtered = _filter_scanlines(scanlines, start, start + batch_size)
        checksum = zlib.adler32(filtered.data, checksum)
        compressed = compressor.compress(filtered.data)
        if start + batch_size >= len(scanlines):
            compressed += compressor.flush(zlib.Z_SYNC_FLUSH)
        if compressed:
            chunks.append(_encode_chunk(b"IDAT", compressed))
    filtered_length = scanlines.size + len(scanlines)
    return BandInfo(pixels.shape, 8 * pixels.itemsize, checksum, filtered_length), b"".join(chunks)


def _filter_scanlines(scanlines: Array, start: int, stop: int) -> Array:
    """Return `scanlines[start:stop]` after filtering, each preceded by its filter type."""
    batch = scanlines[start:stop]
    filtered = np.empty((len(batch), 1 + batch.shape[1]), np.uint8)
    filtered[:, 0] = _FILTER_UP
    np.subtract(batch[1:], batch[:-1], out=filtered[1:, 1:])
    if start == 0:  # the previous scanline belongs to another band
        filtered[0, 0] = _FILTER_NONE
        filtered[0, 1:] = batch[0]
    else:
        filtered[0, 1:] = batch[0] - scanlines[start - 1]
    return filtered


def build_header_and_trailer(
    bands: list[BandInfo], profile: bytes | None, palette: bytes | None = None
) -> tuple[bytes, bytes]:
    """Return the bytes before the first band and after the last.

    The ICC `profile` is embedded only if its color space matches the channel count, and the RGB
    triples of `palette` only if there is one channel of 8 bits.
    """
    _, width, channels = bands[0].shape
    height = sum(band.shape[0] for band in bands)
    bits = bands[0].bits
    if (channels, bits) != (1, 8):
        palette = None
    color_type = _INDEXED_COLOR_TYPE if palette else _COLOR_TYPES[channels]
    dimensions = struct.pack(">IIBBxxx", width, height, bits, color_type)
    header = _SIGNATURE + _encode_chunk(b"IHDR", dimensions)
    if palette:
        header += _encode_chunk(b"PLTE", palette.ljust(_PALETTE_BYTES, b"\0")[:_PALETTE_BYTES])
    elif profile and profile[_ICC_COLOR_SPACE] == (b"RGB " if channels > 2 else b"GRAY"):
        header += _encode_chunk(b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile))
    header += _encode_chunk(b"IDAT", _ZLIB_HEADER)
    trailer = _encode_chunk(b"IDAT", _EMPTY_FINAL_BLOCK + _combine_checksums(bands))
    return header, trailer + _encode_chunk(b"IEND", b"")


def _combine_checksums(bands: list[BandInfo]) -> bytes:
    """Return the Adler-32 of the concatenated bands, as zlib's `adler32_combine` computes it."""
    low_sum = 1  # 1 plus the sum of all bytes
    high_sum = 0  # the sum of `low_sum` after each byte
    for band in bands:
        high_sum += (band.checksum >> 16) + band.length * (low_sum - 1)
        low_sum += (band.checksum & 0xFFFF) - 1
    return struct.pack(">HH", high_sum % _ADLER_MODULUS, low_sum % _ADLER_MODULUS)


def encode_png(pixels: Array, profile: bytes | None = None) -> bytes:
    """Return the PNG file of `pixels`, with shape (height, width) or (height, width, channels)."""
    band, chunks = encode_band(np.atleast_3d(pixels))
    header, trailer = build_header_and_trailer([band], profile)
    return b"".join([header, chunks, trailer])


def _encode_chunk(chunk_type: bytes, content: bytes) -> bytes:
    length = struct.pack(">I", len(content))
    checksum = struct.pack(">I", zlib.crc32(content, zlib.crc32(chunk_type)))
    return b"".join([length, chunk_type, content, checksum])
