"""Conversion between rotations of the stored pieces and of their files, for sideways tiles."""

from dataclasses import replace

import numpy as np

from distjig.config.options import Options
from distjig.core.arrays import BoolArray, IntArray
from distjig.core.errors import InputError
from distjig.core.geometry import repeat_per_side, rotate_side
from distjig.core.layout import Layout
from distjig.inputs.bag import Bag
from distjig.inputs.sideways_tiles import SidewaysProfile
from distjig.outputs.tables import PipelineResult
from distjig.pins.name_matching import resolve_pieces
from distjig.pins.pin_rows import PinRows
from distjig.recognition.derived_bag import relabel_sides


def check_sideways_rotation(bag: Bag, options: Options) -> None:
    """Raise InputError if `bag` has sideways tiles although `options` forbids rotations."""
    if isinstance(bag.profile, SidewaysProfile) and not options.rotate:
        raise InputError(
            f"{bag.source} has tiles of both {bag.width} × {bag.height} px and "
            f"{bag.height} × {bag.width} px, so some are rotated. "
            "Omit `rotate=False` (--no-rotate)."
        )


def compute_rotation_offsets(is_sideways: BoolArray, is_mirrored: BoolArray | None) -> IntArray:
    """Return each file's clockwise quarter turns minus those of its stored piece.

    Mirroring comes before the rotation, and reverses the quarter turn with which a piece is stored.
    """
    offsets = is_sideways.astype(np.int64)
    return offsets if is_mirrored is None else np.where(is_mirrored, -offsets, offsets)


def to_file_rotations(result: PipelineResult, bag: Bag) -> PipelineResult:
    """Return `result` with the rotations and sides of the files instead of the stored pieces."""
    if not isinstance(bag.profile, SidewaysProfile):
        return result
    is_sideways = bag.profile.is_sideways
    offsets = compute_rotation_offsets(is_sideways, result.is_mirrored)
    sides = np.arange(4 * len(bag))
    file_sides = np.where(repeat_per_side(is_sideways), rotate_side(sides, -1), sides)
    return relabel_sides(result, file_sides, len(sides))._replace(
        layout=_add_quarter_turns(result.layout, offsets),
        segments=_add_quarter_turns(result.segments, offsets),
    )


def to_stored_rotations(rows: PinRows, bag: Bag) -> PinRows:
    """Return the pins `rows` with the rotations of the stored pieces instead of the files."""
    if not isinstance(bag.profile, SidewaysProfile) or not len(rows.cells):
        return rows
    piece_indices, _ = resolve_pieces(rows, bag)
    offsets = compute_rotation_offsets(bag.profile.is_sideways[piece_indices], rows.is_mirrored)
    cells = _add_quarter_turns(rows.cells, -offsets)
    rows.reject_invalid(
        cells.quarter_turns % 2 == 1,
        f"after its `rotation`, a tile must be {bag.width} × {bag.height} px, "
        f"not {bag.height} × {bag.width} px. Rotate the pinned puzzle by 90 degrees.",
    )
    return replace(rows, cells=cells)


def _add_quarter_turns(layout: Layout, quarter_turns: IntArray) -> Layout:
    return replace(layout, quarter_turns=(layout.quarter_turns + quarter_turns) & 3)
