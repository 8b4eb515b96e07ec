"""The reader of tiles: images that hold one piece each."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import groupby
from operator import or_
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from distjig.core.arrays import Array
from distjig.core.errors import InputError
from distjig.core.geometry import rotate_pixels
from distjig.inputs.bag import Bag
from distjig.inputs.decoding import (
    ImageFile,
    decode_image,
    get_icc_profile,
    get_oriented_size,
    list_page_indices,
    open_image,
    seek_page,
)
from distjig.inputs.pixel_source import (
    SPOOL_THRESHOLD_BYTES,
    Chunk,
    DecodedChunk,
    PixelFormat,
    PixelSource,
    check_file_unchanged,
    convert_to_common_format,
    count_pieces_per_chunk,
)
from distjig.inputs.profile import InputProfile
from distjig.inputs.sideways_tiles import SidewaysProfile, is_sideways_size, is_similar_size
from distjig.storage.paths import FileFingerprint, StoragePath, resolve_path

FORMAT_SAMPLE_SIZE = 25  # images that determine the pixel format before the rest are decoded
FINGERPRINTS_PER_CHUNK = 25
IMAGES_PER_CHUNK = 4096  # the driver decodes a bag of one chunk at once; workers decode larger ones
MAX_REPORTED_MISMATCHES = 5


class SizeMismatchError(InputError):
    """Some images differ from the most common size by more than one pixel."""


def read_tiles(files: list[ImageFile], source: str, base_profile: InputProfile) -> Bag:
    """Return one piece per file. Sizes may differ by one pixel, as after an uneven cut.

    With a `SidewaysProfile`, tiles of the transposed size are rotated clockwise by a quarter turn.
    """
    sampled_sizes = read_header_sizes(sample_files(files, FORMAT_SAMPLE_SIZE))
    tile_size = _find_mode(sampled_sizes)
    pixel_format = sample_pixel_format(files, source, tile_size)
    chunk_size = count_images_per_chunk(pixel_format)
    allows_sideways = isinstance(base_profile, SidewaysProfile)
    decode = partial(decode_tiles, source, tile_size, allows_sideways=allows_sideways)
    iter_chunks = partial(_iter_chunks, files, decode, chunk_size)
    pixel_source = PixelSource(len(files), pixel_format, iter_chunks)
    total_bytes = len(files) * pixel_format.piece_bytes
    if len(files) <= IMAGES_PER_CHUNK and total_bytes <= SPOOL_THRESHOLD_BYTES:
        pixel_source.load_pixels()  # which reduces the format's size if a tile is smaller
    height, width = pixel_source.pixel_format[:2]
    profile = base_profile
    allowed_sizes = [(height, width), (width, height)] if allows_sideways else [(height, width)]
    if any(size not in allowed_sizes for size in sampled_sizes):
        profile = profile.prepend_note(
            f"Tiles differ slightly in size; all are used at {width} × {height} px."
        )
    return Bag(pixel_source, source, pa.array([file.name for file in files], pa.string()), profile)


def read_pillow_tiles(images: Sequence[Image.Image]) -> Bag:
    """Return one piece per Pillow image. Sizes may differ by one pixel."""
    tiles = [decode_image(image, "an image") for image in images]
    if np.ptp([tile.shape[:2] for tile in tiles], axis=0).max() > 1:
        raise InputError("The pieces are not all of one shape.")
    pixels = np.stack(convert_to_common_format(tiles))
    return Bag.from_pixels(pixels, "the images", icc_profiles=list(map(get_icc_profile, images)))


def read_header_sizes(files: list[ImageFile]) -> list[tuple[int, int]]:
    """Return the height and width of each image, without decoding its pixels."""
    sizes = []
    for pages in _group_pages_by_file(files):
        with open_image(pages[0]) as image:
            for page in pages:
                seek_page(image, page)
                sizes.append(get_oriented_size(image))
    return sizes


def sample_files(files: list[ImageFile], max_count: int) -> list[ImageFile]:
    """Return at most `max_count` evenly spaced items of `files`."""
    return files[:: -(-len(files) // max_count)]


def find_most_common_size(files: list[ImageFile]) -> tuple[int, int]:
    """Return the most common height and width in a sample of `files`."""
    return _find_mode(read_header_sizes(sample_files(files, FORMAT_SAMPLE_SIZE)))


def _find_mode(sizes: list[tuple[int, int]]) -> tuple[int, int]:
    return Counter(sizes).most_common(1)[0][0]


def sample_pixel_format(
    files: list[ImageFile], source: str, tile_size: tuple[int, int]
) -> PixelFormat:
    """Return the common format of the images of about `tile_size` in a sample of `files`."""
    sample = sample_files(files, FORMAT_SAMPLE_SIZE)
    sizes = read_header_sizes(sample)
    sample = [
        file for file, size in zip(sample, sizes, strict=True) if is_similar_size(size, tile_size)
    ]
    # Each tile is discarded after decoding, since a sample of large tiles may not fit in memory.
    tiles = _iter_decoded_tiles(source, tile_size, sample)
    return reduce(or_, {PixelFormat.from_pixels(tile) for tile, _ in tiles})


def count_images_per_chunk(pixel_format: PixelFormat) -> int:
    """Return the number of encoded images that one task decodes."""
    return min(IMAGES_PER_CHUNK, count_pieces_per_chunk(pixel_format))


def _group_pages_by_file(files: list[ImageFile]) -> Iterator[list[ImageFile]]:
    """Yield consecutive pages of one file together, since reopening it would rescan its pages."""
    for _, pages in groupby(files, lambda file: (id(file.container), file.member)):
        yield list(pages)


def decode_tiles(
    source: str, tile_size: tuple[int, int], files: list[ImageFile], allows_sideways: bool = False
) -> DecodedChunk:
    """Return the pixels of `files` in their common format, with their ICC profiles."""
    tiles = []
    icc_profiles = []
    interned: dict[bytes | None, bytes | None] = {}  # each profile is stored and pickled once
    for tile, icc_profile in _iter_decoded_tiles(source, tile_size, files, allows_sideways):
        tiles.append(tile)
        icc_profiles.append(interned.setdefault(icc_profile, icc_profile))
    return DecodedChunk(np.stack(convert_to_common_format(tiles)), icc_profiles)


def _iter_decoded_tiles(
    source: str, tile_size: tuple[int, int], files: list[ImageFile], allows_sideways: bool = False
) -> Iterator[tuple[Array, bytes | None]]:
    """Yield each image's pixels and ICC profile. Images of other sizes are reported at the end."""
    mismatches = []
    for pages in _group_pages_by_file(files):
        with open_image(pages[0]) as image:
            if pages[0].page is None and (page_count := len(list_page_indices(image))) > 1:
                raise InputError(
                    f"The image in {pages[0].name} has {page_count} pages or frames, but it is "
                    "read as one piece. Store each page as a separate image."
                )
            for page in pages:
                seek_page(image, page)
                # The longer side does not depend on the orientation, which decoding may reveal.
                can_match = abs(max(image.size) - max(tile_size)) <= 1
                tile = decode_image(image, page.name) if can_match else None
                if tile is not None and allows_sideways and is_sideways_size(tile.shape, tile_size):
                    tile = rotate_pixels(tile, 1)
                if tile is not None and is_similar_size(tile.shape, tile_size):
                    yield tile, get_icc_profile(image)
                else:
                    mismatches.append(f"{page.name} ({image.width} × {image.height})")
    if mismatches:
        listing = ", ".join(mismatches[:MAX_REPORTED_MISMATCHES])
        if len(mismatches) > MAX_REPORTED_MISMATCHES:
            listing += f" and {len(mismatches) - MAX_REPORTED_MISMATCHES:,} more"
        raise SizeMismatchError(
            f"Most images in {source} are {tile_size[1]} × {tile_size[0]} px, but not {listing}. "
            "Remove those; or, if the images are sheets, pass --each or --piece-size."
        )


def _iter_chunks(
    files: list[ImageFile], decode: Callable[[list[ImageFile]], DecodedChunk], chunk_size: int
) -> Iterator[Chunk]:
    """Yield chunks that workers fetch from disk, or that carry the encoded images."""
    for start in range(0, len(files), chunk_size):
        chunk_files = files[start : start + chunk_size]
        member_by_container = {file.container: file.member for file in chunk_files}
        disk_locations = [
            (container, member)
            for container, member in member_by_container.items()
            if isinstance(container, Path)
        ]
        if len(disk_locations) < len(member_by_container):
            # Every worker would otherwise have to read the whole index of a ZIP file.
            yield Chunk(len(chunk_files), _fetch_files([], chunk_files), decode=decode)
            continue
        fingerprints = []
        for container, member in disk_locations[:FINGERPRINTS_PER_CHUNK]:
            path = resolve_path(container / member)
            if fingerprint := path.compute_fingerprint():
                fingerprints.append((path, fingerprint))
        yield Chunk(len(chunk_files), chunk_files, partial(_fetch_files, fingerprints), decode)


def _fetch_files(
    fingerprints: list[tuple[StoragePath, FileFingerprint]], files: list[ImageFile]
) -> list[ImageFile]:
    """Return in-memory copies of `files`. `fingerprints` verify that they are the driver's."""
    for path, fingerprint in fingerprints:
        check_file_unchanged(path, fingerprint)
    fetched = []
    for pages in _group_pages_by_file(files):
        content = pages[0].read_bytes()
        fetched += [ImageFile(page.name, content, page=page.page) for page in pages]
    return fetched
