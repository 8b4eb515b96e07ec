"""Pairing the pieces of a result with other files by their stems."""

import re
from collections.abc import Sequence

import numpy as np

from distjig.core.arrays import IntArray

MISSING = -1
AMBIGUOUS = -2
_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,4}(?=(:p\d+)?$)")  # it may precede a page index


def match_stems(piece_names: Sequence[str | None], file_names: Sequence[str | None]) -> IntArray:
    """Return the index in `file_names` for each of `piece_names`, or MISSING or AMBIGUOUS.

    Names are compared without their extensions. If a stem occurs several times on either side,
    the enclosing directories decide, from the innermost outward.
    """
    piece_parts = [_split_name(name) for name in piece_names]
    file_parts = [_split_name(name) for name in file_names]
    matches = np.full(len(piece_names), MISSING)
    pending_pieces = [piece for piece, parts in enumerate(piece_parts) if parts]
    pending_files = [file for file, parts in enumerate(file_parts) if parts]
    depth = 1
    while pending_pieces:
        pieces_by_suffix = _group_by_suffix(piece_parts, pending_pieces, depth)
        files_by_suffix = _group_by_suffix(file_parts, pending_files, depth)
        pending_pieces = []
        pending_files = []
        for suffix, pieces in pieces_by_suffix.items():
            files = files_by_suffix.get(suffix, [])
            if len(pieces) == len(files) == 1:
                matches[pieces] = files
            elif files:
                matches[pieces] = AMBIGUOUS
                pending_pieces += [piece for piece in pieces if len(piece_parts[piece]) > depth]
                pending_files += files
        depth += 1
    return matches


def _split_name(name: str | None) -> tuple[str, ...]:
    return tuple(_EXTENSION.sub("", name).replace("\\", "/").split("/")) if name else ()


def _group_by_suffix(
    parts: list[tuple[str, ...]], indices: list[int], depth: int
) -> dict[tuple[str, ...], list[int]]:
    """Return `indices` grouped by the last `depth` of their `parts`."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for index in indices:
        groups.setdefault(parts[index][-depth:], []).append(index)
    return groups
