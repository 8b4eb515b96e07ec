"""Reading a bag from paths, glob patterns and URIs."""

import glob
import os
from collections.abc import Iterator, Set
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distjig.core.arrow_columns import concatenate_strings
from distjig.core.errors import InputError
from distjig.core.text import format_count
from distjig.inputs import parquet
from distjig.inputs.arrays import read_npy
from distjig.inputs.bag import Bag
from distjig.inputs.image_columns import Size
from distjig.inputs.pixel_source import concatenate_sources
from distjig.inputs.profile import InputProfile
from distjig.storage.manifest import TRUTH_FILE
from distjig.storage.output_directory import list_replaced_paths
from distjig.storage.paths import (
    PathLike,
    StoragePath,
    escape_invalid_utf8,
    expand_local_path,
    resolve_path,
)

if TYPE_CHECKING:
    from distjig.inputs.decoding import ImageFile

LOCAL_ONLY_SUFFIXES = (".zip", ".npy", ".png", ".jpg", ".jpeg")


def materialize_iterable(value: Any) -> Any:
    """Return a set or an iterator, such as `Path.glob`, as a list, and other values unchanged."""
    if isinstance(value, Set):
        return sorted(value, key=str)
    # A file iterates over lines and an Arrow stream over batches, neither of which are pieces.
    is_stream = hasattr(value, "read") or hasattr(value, "__arrow_c_stream__")
    return list(value) if isinstance(value, Iterator) and not is_stream else value


def as_paths(value: Any) -> list[str] | None:
    """Return a path, or a list or tuple of paths, as a list of strings; otherwise None."""
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fspath(item) for item in items]
    return None


def expand_patterns(patterns: list[str]) -> list[str]:
    """Return the paths that match `patterns`, without duplicates. URIs are not expanded."""
    paths = [path for pattern in patterns for path in _expand_pattern(pattern)]
    if not paths:
        raise InputError("No input was given.")
    return list(dict.fromkeys(paths))


def _expand_pattern(pattern: str) -> list[str]:
    if _is_uri(pattern):
        return [pattern]
    if pattern:
        path = str(expand_local_path(pattern))
        if os.path.exists(path):  # noqa: PTH110
            return [path]
        if matches := glob.glob(path, recursive=True):  # noqa: PTH207
            return sorted(matches)
    name = escape_invalid_utf8(pattern) or "(an empty name)"
    raise InputError(f"There is no file or directory {name}.")


def exclude_output_paths(inputs: Any, out: PathLike | None, reserved_pattern: str) -> Any:
    """Return `inputs` without the files in `out` that this run will replace.

    A glob such as `*` matches those too. `reserved_pattern` matches the names of output files.
    """
    inputs = materialize_iterable(inputs)
    patterns = as_paths(inputs)
    if out is None or patterns is None:
        return inputs
    output_directory = resolve_path(out)
    replaced_paths = list_replaced_paths(output_directory, reserved_pattern)
    if not replaced_paths:
        return inputs
    paths = [
        path for path in expand_patterns(patterns) if resolve_path(path).path not in replaced_paths
    ]
    if not paths:
        raise InputError(
            f"The input is the earlier result in {output_directory}. "
            "Choose another output directory."
        )
    return paths


def read_paths(paths: list[str], size: Size | None, shape: Size | None) -> Bag:
    """Return the bag in `paths`, which must be all images or all stored bags.

    `size` is the user's piece height and width, and `shape` the user's rows and columns.
    """
    # A glob over a directory from `mix` also matches the truth, which is never an input.
    paths = [path for path in paths if not escape_invalid_utf8(path).endswith(TRUTH_FILE)] or paths
    source = escape_invalid_utf8(paths[0])
    if len(paths) > 1:
        source += f" and {len(paths) - 1:,} more"
    parquet_files = [_list_parquet_files(path) for path in paths]
    if all(parquet_files):
        all_files = [file for files in parquet_files for file in files]
        source = str(all_files[0]) if len(all_files) == 1 else source
        return parquet.read_parquet(all_files, source, size)
    is_stored = [
        bool(files) or is_npy(path) for path, files in zip(paths, parquet_files, strict=True)
    ]
    if not any(is_stored):
        return _read_image_paths([Path(path) for path in paths], source, size, shape)
    if not all(is_stored):
        raise _make_join_error(paths[is_stored.index(False)], paths[is_stored.index(True)])
    bags = [
        parquet.read_parquet(files, escape_invalid_utf8(path), size)
        if files
        else read_npy(resolve_path(path))
        for path, files in zip(paths, parquet_files, strict=True)
    ]
    return bags[0] if len(bags) == 1 else _concatenate_bags(bags, source)


def is_stored_bag(path: str) -> bool:
    """Return whether `path` refers to an array or to Parquet, rather than to image files."""
    return is_npy(path) or bool(_list_parquet_files(path))


def is_npy(path: str) -> bool:
    """Return whether `path` has the suffix of a NumPy array file."""
    return path.lower().endswith(".npy")


def _is_uri(path: str) -> bool:
    return "://" in path


def _list_parquet_files(path: str) -> list[StoragePath]:
    """Return the Parquet files at a path or URI. A URI must refer to at least one."""
    is_uri = _is_uri(path)
    is_parquet = is_uri or path.lower().endswith(parquet.PARQUET_SUFFIXES)
    if not is_parquet and Path(path).is_file():
        return []
    location = resolve_path(path)
    if is_uri and location.path.lower().endswith(LOCAL_ONLY_SUFFIXES):
        raise InputError(
            f"Only Parquet is read from a URI. Copy {location} to a local disk, and pass its path."
        )
    if not location.is_directory():
        return [location] if is_parquet else []
    files = parquet.find_parquet_files(location)
    if is_uri and not files:
        raise InputError(f"{location} holds no Parquet file of images, which a URI must refer to.")
    return files


def _make_join_error(source: str, other_source: str) -> InputError:
    return InputError(
        f"{escape_invalid_utf8(source)} cannot join {escape_invalid_utf8(other_source)}: "
        "inputs must be all images, or all stored bags of one piece size."
    )


def _concatenate_bags(bags: list[Bag], source: str) -> Bag:
    for bag in bags:
        if (bag.height, bag.width) != (bags[0].height, bags[0].width):
            raise _make_join_error(bag.source, bags[0].source)
    pixel_sources = [bag.pixel_source for bag in bags]
    if len({pixel_source.pixel_format.dtype for pixel_source in pixel_sources}) > 1:
        # No single intensity mapping suits several dtypes, so each bag is converted separately.
        pixel_sources = [Bag.from_pixels(bag.pixels).pixel_source for bag in bags]
    names = concatenate_strings([bag.names for bag in bags])
    return Bag(concatenate_sources(pixel_sources), source, names)


def _read_image_paths(paths: list[Path], source: str, size: Size | None, shape: Size | None) -> Bag:
    from distjig.inputs.discovery import find_images

    files, skipped_count = find_images(paths)
    if not files:
        raise InputError(
            f"There are no pieces in {source}: it is not an image, and contains none. "
            "Pass a directory or ZIP file of tiles, a shuffled sheet, an .npy file, or Parquet "
            "with a column of images."
        )
    notes = (f"Skipped {format_count(skipped_count, 'stray file')}.",) if skipped_count else ()
    return read_image_files(files, source, size, shape, notes)


def read_image_files(
    files: list[ImageFile],
    source: str,
    size: Size | None,
    shape: Size | None,
    notes: tuple[str, ...] = (),
) -> Bag:
    """Return the bag in `files`, in their order, with `size` and `shape` as in `read_paths`."""
    from distjig.inputs.decoding import has_spectral_bands, open_image
    from distjig.inputs.image_kinds import read_images

    with open_image(files[0]) as image:
        profile = InputProfile(notes=notes, has_bands=has_spectral_bands(image))
    return read_images(files, source, size, shape, profile)
