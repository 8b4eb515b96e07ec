"""Deriving a unique, safe file name for the result of each input of `--each`."""

import os
import re
from collections import Counter
from pathlib import Path

from distjig.core.errors import InputError
from distjig.core.redaction import redact_uri
from distjig.storage.paths import escape_invalid_utf8

# A file name has at most 255 bytes, which include the puzzle number and the extension.
MAX_NAME_BYTES = 200
MAX_QUALIFIED_NAME_BYTES = 220
# Control characters, path separators, the dot of a hidden file, the empty name, and a dot that
# would make the name collide with "OTHER.puzzle-001.png".
_UNSAFE_PATTERN = re.compile(r"[\0-\x1f/\\]|^\.|^$|\.(?=puzzle-)")


def assign_result_names(input_paths: list[str]) -> list[str]:
    """Return a name for each of `input_paths`, by default its file name without the extension.

    Colliding names are qualified by the parent directory, or else the extension, or else an index.
    Names are compared without case, as on some file systems.
    """
    paths = [
        Path(redact_uri(text) if "://" in text else os.path.abspath(text))  # noqa: PTH100
        for text in input_paths
    ]
    stems = [path.name if path.is_dir() else path.stem for path in paths]
    names = [_sanitize_name(stem, MAX_NAME_BYTES) for stem in stems]
    names_with_parent = [
        f"{path.parent.name}-{stem}" for path, stem in zip(paths, stems, strict=True)
    ]
    names_with_extension = [path.name for path in paths]
    names_with_index = [f"{name}-{index}" for index, name in enumerate(names)]
    for alternatives in (names_with_parent, names_with_extension, names_with_index):
        names = _resolve_collisions(names, alternatives)
    for name, count in _count_names(names).items():
        if count > 1:
            raise InputError(f"Several inputs would be saved as {name}.png. Rename one of them.")
    return names


def _resolve_collisions(names: list[str], alternatives: list[str]) -> list[str]:
    """Replace each colliding name by its alternative, if that is unique in both lists."""
    alternatives = [_sanitize_name(name, MAX_QUALIFIED_NAME_BYTES) for name in alternatives]
    name_counts = _count_names(names)
    combined_counts = _count_names(names + alternatives)
    resolved_names = []
    for name, alternative in zip(names, alternatives, strict=True):
        has_collision = name_counts[name.casefold()] > 1
        is_alternative_unique = combined_counts[alternative.casefold()] == 1
        resolved_names.append(alternative if has_collision and is_alternative_unique else name)
    return resolved_names


def _count_names(names: list[str]) -> Counter[str]:
    return Counter(name.casefold() for name in names)


def _sanitize_name(text: str, max_bytes: int) -> str:
    name = _UNSAFE_PATTERN.sub("_", escape_invalid_utf8(text))
    return name.encode()[:max_bytes].decode(errors="ignore")
