"""Finding the separate inputs in the paths of `--each`, and fingerprinting their content."""

import hashlib
import os
from collections import defaultdict
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from distjig.core.errors import InputError
from distjig.core.text import get_natural_sort_key
from distjig.each.result_names import assign_result_names
from distjig.inputs import parquet
from distjig.inputs.decoding import ImageFile
from distjig.inputs.discovery import find_images, is_image
from distjig.inputs.image_kinds import are_possible_sheets
from distjig.inputs.path_inputs import expand_patterns
from distjig.outputs.solution import PLACEMENTS_FILE
from distjig.storage.manifest import TRUTH_FILE, list_managed_files
from distjig.storage.paths import StoragePath, escape_invalid_utf8, resolve_path

_BAG_SUFFIXES = (".zip", ".npy", *parquet.PARQUET_SUFFIXES)
_METADATA_DIRECTORIES = ("__MACOSX", "@eaDir")  # created by macOS and by Synology servers


class InputFingerprint(NamedTuple):
    """What a journal record's "stamp" must equal for the record to be reused."""

    path: str
    byte_count: int
    digest: str
    measure: str  # the `repr` of the compatibility measure


class JobSource(NamedTuple):
    """The location of one input."""

    path: str  # as the user would write it; inside a ZIP file, "ARCHIVE.zip/MEMBER"
    members: list[ImageFile] | None = None  # its images, if it is a part of a ZIP file

    def compute_fingerprint(self) -> tuple[int, str]:
        """Return the input's size in bytes, and a digest of its files' names and content."""
        entries: list[tuple[int, str, object]]
        try:
            if self.members:  # a ZIP file stores a checksum of each member's content
                entries = [
                    (image.member.file_size, image.name, image.member.CRC) for image in self.members
                ]
            else:
                entries = [_hash_file(file) for file in _list_files(resolve_path(self.path))]
        except OSError, InputError:  # the content is unknown, so no earlier result may match
            return 0, os.urandom(16).hex()
        digest = hashlib.sha256(repr(entries).encode()).hexdigest()
        return sum(size for size, _, _ in entries), digest


def _list_files(location: StoragePath) -> list[StoragePath]:
    """Return the regular files of an input. Like the reader, this follows symbolic links."""
    if not location.is_local:
        if location.is_directory():
            return [location / name for name in location.list_files()]
        return [location]
    if Path(location.path).is_file():
        return [location]
    files: list[StoragePath] = []
    visited: set[str] = set()
    for parent, directories, names in os.walk(location.path, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            directories.clear()
            continue
        visited.add(real_path)
        directories[:] = sorted(name for name in directories if ".distjig-work-" not in name)
        for name in sorted(names):
            path = Path(parent, name)
            if path.is_file():
                files.append(location / str(path.relative_to(location.path)))
    return files


def _hash_file(file: StoragePath) -> tuple[int, str, str]:
    """Return the size, the path and the SHA-256 digest of `file`."""
    with file.open_reader() as stream:
        return stream.size(), str(file), hashlib.file_digest(stream, "sha256").hexdigest()


def find_inputs(patterns: list[str], output_directory: Path) -> dict[str, JobSource]:
    """Return the inputs in the paths or glob `patterns`, by the name of each one's result.

    A directory or ZIP file of tiles is one input. In any other, each entry is an input.
    `output_directory` is a resolved path, and is never an input.
    """
    sources: list[JobSource] = []
    for pattern in patterns:
        try:
            paths = expand_patterns([pattern])
        except InputError:
            if len(patterns) == 1:
                raise
            paths = [pattern]  # its job fails, and the other jobs run
        is_only_path = len(patterns) == len(paths) == 1
        for path in paths:
            sources += _find_inputs_in_path(path, output_directory, is_only_path)
    sources_by_path = {source.path: source for source in sources}
    if not sources_by_path:
        description = escape_invalid_utf8(" ".join(patterns[:3])) or "`inputs`"
        raise InputError(
            f"There is nothing to solve in {description}. "
            "--each takes sheets, directories or ZIP files of tiles, or a directory of those."
        )
    names = assign_result_names(list(sources_by_path))
    return dict(zip(names, sources_by_path.values(), strict=True))


def _find_inputs_in_path(text: str, output_directory: Path, is_only_path: bool) -> list[JobSource]:
    path = Path(text)
    if "://" in text or not path.exists():
        return [JobSource(text)]
    if is_only_path and path.resolve() == output_directory:
        raise InputError(
            f"{escape_invalid_utf8(text)} is the input. Choose another directory for `out` (--out)."
        )
    if not _is_input(path, output_directory):
        return [JobSource(text)] if is_only_path and path.is_file() else []
    with suppress(InputError, OSError):  # an unreadable path is one input, whose job fails
        if path.is_dir():
            return _find_inputs_in_directory(path, output_directory)
        if path.suffix.lower() == ".zip":
            return _find_inputs_in_zip(path)
    return [JobSource(text)]


def _is_input(path: Path, output_directory: Path) -> bool:
    """Return whether `path` is an image, a stored bag, or a directory other than a result."""
    if path.name.startswith("._") or path.name in _METADATA_DIRECTORIES:
        return False
    if path.is_dir():
        is_result = (path / PLACEMENTS_FILE).is_file() and _has_only_managed_files(path)
        return path.resolve() != output_directory and not is_result
    return _has_bag_suffix(path) or is_image(ImageFile.from_path(path))


def _has_bag_suffix(path: Path) -> bool:
    return path.name.lower().endswith(_BAG_SUFFIXES)


def _list_visible_names(directory: Path) -> list[str]:
    return [path.name for path in directory.iterdir() if not path.name.startswith(".")]


def _has_only_managed_files(directory: Path) -> bool:
    return set(_list_visible_names(directory)) <= list_managed_files(resolve_path(directory))


def _find_inputs_in_directory(directory: Path, output_directory: Path) -> list[JobSource]:
    if (directory / TRUTH_FILE).is_file():  # a bag from `mix`
        return [JobSource(str(directory))]
    managed_files = list_managed_files(resolve_path(directory))
    paths = [
        directory / name
        for name in sorted(_list_visible_names(directory), key=get_natural_sort_key)
        if name not in managed_files and _is_input(directory / name, output_directory)
    ]
    has_only_images = paths and not any(path.is_dir() or _has_bag_suffix(path) for path in paths)
    if has_only_images and not are_possible_sheets([ImageFile.from_path(path) for path in paths]):
        return [JobSource(str(directory))]
    return [JobSource(str(path)) for path in paths]


def _find_inputs_in_zip(path: Path) -> list[JobSource]:
    """Return an input per entry below the directories that all images have in common.

    An archive often holds one top-level directory, rather than that directory's content.
    """
    images, _ = find_images([path])
    member_parts = [PurePosixPath(image.name).parts for image in images]
    directories_by_depth = zip(*(parts[:-1] for parts in member_parts), strict=False)
    common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, directories_by_depth)))
    is_flat = all(len(parts) == common_depth + 1 for parts in member_parts)
    if not images or (is_flat and not are_possible_sheets(images)):
        return [JobSource(str(path))]
    images_by_entry = defaultdict(list)
    for image, parts in zip(images, member_parts, strict=True):
        images_by_entry["/".join(parts[: common_depth + 1])].append(image)
    return [JobSource(f"{path}/{entry}", members) for entry, members in images_by_entry.items()]
