"""Matching companions to the pieces of a result, and decoding them with unchanged values."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import batched, compress
from typing import NamedTuple

import numpy as np
from PIL import Image

from distjig.core.arrays import Array, BoolArray, IntArray
from distjig.core.errors import InputError
from distjig.core.geometry import rotate_pixels
from distjig.core.text import format_count
from distjig.execution.engine import Engine
from distjig.inputs.companion_sources import Companion, CompanionSource
from distjig.inputs.decoding import (
    ImageFile,
    OpenImage,
    decode_image,
    decode_palette_indices,
    has_spectral_bands,
    open_image,
    seek_page,
)
from distjig.inputs.intensity import MAX_CHANNELS, check_pixel_dtype
from distjig.inputs.pixel_source import PixelFormat, count_pieces_per_chunk, spool_batches
from distjig.inputs.stem_matching import AMBIGUOUS, MISSING, match_stems
from distjig.inputs.tiles import IMAGES_PER_CHUNK


class Companions(NamedTuple):
    """The decoded companions of a result's placed pieces."""

    pixels: Array  # (companion_count, height, width, channels), memory-mapped
    indices: IntArray  # (piece_count,): the index in `pixels` for each placed piece
    # (companion_count,): whether an oblong had the transposed size, and is rotated clockwise here.
    is_sideways: BoolArray
    palette: bytes | None  # RGB triples, if `pixels` are indices into one common palette
    has_bands: bool  # whether the channels are spectral bands rather than color and alpha

    def take_pixels(self, piece_indices: IntArray) -> Array:
        """Return the companions of the placed `piece_indices`."""
        return self.pixels[self.indices[piece_indices]]


class _DecodedCompanion(NamedTuple):
    name: str
    pixels: Array  # (height, width, channels)
    palette: bytes | None = None
    has_bands: bool = False
    is_sideways: bool = False


def read_companions(
    engine: Engine,
    companions: CompanionSource,
    piece_names: Sequence[str | None],
    is_placed: BoolArray,
    piece_size: tuple[int, int],
) -> Companions:
    """Return the companions of the pieces with `is_placed`, of which there must be at least one.

    `piece_size` is the pieces' (height, width). The companions must have its aspect ratio.
    """
    matches = _match_companions(companions, piece_names, is_placed)
    is_used = np.zeros(companions.item_count, bool)
    is_used[matches[is_placed]] = True
    indices = np.where(is_placed, (np.cumsum(is_used) - 1)[matches.clip(0)], 0)

    def iter_used_items() -> Iterator[tuple[int, Companion]]:
        return compress(enumerate(companions.iter_items()), is_used)

    (first,) = _decode_batch([next(iter_used_items())], companions.source, piece_size)
    batch_size = count_pieces_per_chunk(PixelFormat.from_pixels(first.pixels))
    batch_size = min(batch_size, IMAGES_PER_CHUNK)
    dtypes = {first.pixels.dtype}
    palettes: set[bytes] = set()
    sideways_flags: list[bool] = []

    def iter_pixel_batches(dtype: np.dtype[np.generic]) -> Iterator[Array]:
        sideways_flags.clear()
        batches = batched(iter_used_items(), batch_size, strict=False)
        jobs = ((batch, companions.source, piece_size) for batch in batches)
        for batch in engine.map_tasks(_decode_batch, jobs):
            for companion in batch:
                _check_same_shape(companion, first)
            dtypes.update(companion.pixels.dtype for companion in batch)
            palettes.update(companion.palette for companion in batch if companion.palette)
            sideways_flags.extend(companion.is_sideways for companion in batch)
            yield np.stack([companion.pixels for companion in batch]).astype(dtype, copy=False)

    pixels = spool_batches(iter_pixel_batches(np.result_type(*dtypes)))
    if pixels.dtype != np.result_type(*dtypes):  # such as 16 bits for the masks with many labels
        pixels = spool_batches(iter_pixel_batches(np.result_type(*dtypes)))
    has_bands = first.has_bands or pixels.shape[3] > MAX_CHANNELS
    return Companions(
        pixels, indices, np.array(sideways_flags), _merge_palettes(palettes), has_bands
    )


def _match_companions(
    companions: CompanionSource, piece_names: Sequence[str | None], is_placed: BoolArray
) -> IntArray:
    """Return each piece's companion index, which is valid for all pieces with `is_placed`."""
    piece_count = len(piece_names)
    matches = np.full(piece_count, MISSING)
    if companions.names is not None:
        matches = match_stems(piece_names, companions.names)
    if companions.is_ordered and (matches < 0).all():
        if companions.item_count != piece_count:
            raise InputError(
                f"{companions.source} has {format_count(companions.item_count, 'image')}, but the "
                f"result has {format_count(piece_count, 'piece')}. Pass one image for each piece, "
                "in the order of the column `piece`."
            )
        return np.arange(piece_count)
    unmatched = np.flatnonzero(is_placed & (matches < 0))
    if not len(unmatched):
        return matches
    piece = unmatched[0]
    problem = "no unique image" if matches[piece] == AMBIGUOUS else "no image"
    raise InputError(
        f"{companions.source} has {problem} with the stem of piece {piece}, "
        f"{piece_names[piece]!r} ({len(unmatched):,} of {is_placed.sum():,} placed pieces are "
        "unmatched). Give each image its piece's name, with any extension, or pass an array."
    )


def _decode_batch(
    items: Sequence[tuple[int, Companion]], source: str, piece_size: tuple[int, int]
) -> list[_DecodedCompanion]:
    """Decode `items`, each with its index in `source`. Consecutive pages share one open file."""
    decoded = []
    open_location = None
    with ExitStack() as stack:
        for index, item in items:
            name = f"image {index} of {source}"
            if isinstance(item, ImageFile):
                if open_location != (item.container, item.member):
                    stack.close()
                    image = stack.enter_context(open_image(item))
                    open_location = (item.container, item.member)
                seek_page(image, item)
                companion = _decode_companion(image, item.name)
            elif isinstance(item, Image.Image):
                companion = _decode_companion(item, name)
            else:
                companion = _DecodedCompanion(name, _convert_array(item, name))
            decoded.append(_orient_companion(companion, piece_size))
    return decoded


def _decode_companion(image: OpenImage, name: str) -> _DecodedCompanion:
    if indexed := decode_palette_indices(image):
        return _DecodedCompanion(name, *indexed)
    return _DecodedCompanion(name, decode_image(image, name), None, has_spectral_bands(image))


def _convert_array(item: Array, name: str) -> Array:
    values = np.asarray(item)
    if values.ndim not in (2, 3) or not values.size:
        raise InputError(
            f"The shape of {name} is {values.shape}; expected (height, width) or "
            "(height, width, channels)."
        )
    check_pixel_dtype(values.dtype, name)
    return np.atleast_3d(values)


def _orient_companion(
    companion: _DecodedCompanion, piece_size: tuple[int, int]
) -> _DecodedCompanion:
    """Return `companion` with the aspect ratio of `piece_size`, rotated if it is transposed."""
    height, width = companion.pixels.shape[:2]
    piece_height, piece_width = piece_size
    if height * piece_width == width * piece_height:
        return companion
    if height * piece_height == width * piece_width:
        return companion._replace(pixels=rotate_pixels(companion.pixels, 1), is_sideways=True)
    raise InputError(
        f"The size of {companion.name} is {width} × {height} px. It must be that of the pieces, "
        f"{piece_width} × {piece_height} px, or a multiple or fraction of it."
    )


def _check_same_shape(companion: _DecodedCompanion, first: _DecodedCompanion) -> None:
    if companion.pixels.shape != first.pixels.shape:
        raise InputError(
            f"The (height, width, channels) of {companion.name} are {companion.pixels.shape}, but "
            f"those of {first.name} are {first.pixels.shape}. All images must have one shape."
        )


def _merge_palettes(palettes: set[bytes]) -> bytes | None:
    """Return the longest of `palettes` if all others are prefixes of it, and otherwise None."""
    longest = max(palettes, key=len, default=b"")
    return longest if longest and all(map(longest.startswith, palettes)) else None
