"""Resolution of pin rows to the pieces of a bag.

A row's name takes precedence over its piece index, because adding an input changes the indices.
"""

from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from distjig.core.arrays import IntArray
from distjig.inputs.bag import Bag
from distjig.pins.pin_rows import PinRows, normalize_name

DUPLICATE_NAME = -1  # stands for the piece index of a name that several pieces have
MAX_COUNTED_PREFIXES = 20  # counting the pieces under one prefix scans all names


class ResolvedPieces(NamedTuple):
    """The result of `resolve_pieces`."""

    piece_indices: IntArray  # (row_count,)
    name_prefix: str  # as in `Pins`


def resolve_pieces(rows: PinRows, bag: Bag) -> ResolvedPieces:
    """Return the piece of `bag` that each row refers to, or raise `InputError`."""
    piece_indices = rows.piece_indices.copy()
    prefix = ""
    if any(rows.names):
        bag_names = [normalize_name(name) for name in bag.names.to_pylist()]
        piece_by_name: dict[str, int] = {}
        for piece, name in enumerate(bag_names):
            piece_by_name[name] = DUPLICATE_NAME if name in piece_by_name else piece
        prefix = _infer_name_prefix(rows, piece_by_name, bag.source)
        for index, name in enumerate(rows.names):
            if name:
                full_name = name if name in piece_by_name else prefix + name
                piece_indices[index] = _resolve_name(
                    rows, index, full_name, piece_by_name, bag_names
                )
    rows.reject_invalid(piece_indices < 0, "a pin needs a name, or a piece index of at least 0.")
    rows.reject_invalid(
        piece_indices >= len(bag), f"there is no such piece; the last index is {len(bag) - 1}."
    )
    return ResolvedPieces(piece_indices, prefix)


def _resolve_name(
    rows: PinRows, index: int, name: str, piece_by_name: dict[str, int], bag_names: list[str]
) -> int:
    """Return the piece called `name`. The piece index of row `index` decides among duplicates."""
    if name not in piece_by_name:
        raise rows.make_error(
            index,
            f"no piece is named {rows.names[index]!r}; the first is named {bag_names[0]!r}. "
            "To use the column `piece` instead, leave `name` empty.",
        )
    if piece_by_name[name] != DUPLICATE_NAME:
        return piece_by_name[name]
    piece = int(rows.piece_indices[index])
    if not 0 <= piece < len(bag_names) or bag_names[piece] != name:
        raise rows.make_error(
            index, f"several pieces are named {name!r}. Select one in the column `piece`."
        )
    return piece


def _infer_name_prefix(rows: PinRows, piece_by_name: dict[str, int], bag_source: str) -> str:
    """Return the directory that completes the names in `rows` that the bag lacks, or "".

    The names of a single input omit its path, and those of several inputs include it. Pins from
    the result of one input therefore need its path once another input is added.
    """
    unmatched = [
        index for index, name in enumerate(rows.names) if name and name not in piece_by_name
    ]
    if not unmatched:
        return ""
    first_name = rows.names[unmatched[0]]
    pinned_names = set(rows.names)
    partial_prefixes = [
        name.removesuffix(first_name)
        for name in piece_by_name
        if name.endswith(f"/{first_name}") and name not in pinned_names
    ]
    prefixes = [
        prefix
        for prefix in partial_prefixes
        if all(prefix + rows.names[index] in piece_by_name for index in unmatched)
    ]
    if not prefixes:
        # With a partial match, the caller's error names a row that is really unknown.
        return partial_prefixes[0] if partial_prefixes else ""
    if len(prefixes) == 1:
        return prefixes[0]
    if (rows.piece_indices[unmatched] >= 0).all():
        # A solve wrote these rows, one for each piece of its input, and new inputs come last.
        if len(prefixes) <= MAX_COUNTED_PREFIXES:
            sizes = [sum(name.startswith(prefix) for name in piece_by_name) for prefix in prefixes]
            if sizes.count(rows.total_row_count) == 1:
                return prefixes[sizes.index(rows.total_row_count)]
        earlier_input = Path(bag_source.rpartition(" and ")[0])
        for prefix in prefixes:
            if Path(prefix) == earlier_input:
                return prefix
    raise rows.make_error(
        unmatched[0],
        f"{first_name!r} may be {prefixes[0] + first_name!r} or {prefixes[1] + first_name!r}. "
        "Write the name with its directory.",
    )


def strip_name_prefix(bag: Bag, prefix: str) -> pa.Array:
    """Return the names of `bag` without `prefix`, or unchanged if two would become equal."""
    if not prefix:
        return bag.names
    names = bag.names.to_pylist()
    stripped_names = [name and name.removeprefix(prefix) for name in names]
    if len(set(stripped_names)) < len(set(names)):
        return bag.names
    return pa.array(stripped_names, bag.names.type)
