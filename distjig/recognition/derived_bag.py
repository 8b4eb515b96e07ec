"""A derived bag: a subset of the input pieces, each optionally mirrored.

The pipeline solves it like any other bag. This module maps pieces and pins to its indices, and the
pipeline's result back to those of the input.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distjig.core.arrays import Array, BoolArray, IntArray
from distjig.core.geometry import get_piece, get_side, list_sides
from distjig.core.grouping import find_majority_by_label
from distjig.core.layout import Layout
from distjig.inputs.pieces import PieceSet, PixelReader
from distjig.outputs.tables import PipelineResult
from distjig.pins.constraints import Pins


class DerivedBag(NamedTuple):
    """Both arrays have one entry per derived piece."""

    piece_indices: IntArray  # of the input pieces, ascending
    is_mirrored: BoolArray  # left to right

    def __reduce__(self) -> tuple[Callable[..., DerivedBag], tuple[Array, Array]]:
        """Pickle as two bitmaps, because every task that reads pixels carries a copy."""
        return _unpack_bitmaps, self._pack_bitmaps()

    def _pack_bitmaps(self) -> tuple[Array, Array]:
        is_included = np.zeros(self.piece_indices[-1] + 1, bool)
        is_included[self.piece_indices] = True
        return np.packbits(is_included), np.packbits(self.is_mirrored)

    def derive_pieces(self, pieces: PieceSet) -> PieceSet:
        """Return the handle to the derived pieces, or `pieces` itself if they are the same."""
        if self._is_identity(pieces.count):
            return pieces
        content = pieces.digest.encode() + b"".join(
            array.tobytes() for array in self._pack_bitmaps()
        )
        take_original = pieces.take_original_pixels
        if take_original:
            take_original = partial(_take_derived_pixels, take_original, self)
        return replace(
            pieces,
            count=len(self.piece_indices),
            take_pixels=partial(_take_derived_pixels, pieces.take_pixels, self),
            digest=hashlib.sha256(content).hexdigest() if pieces.digest else "",
            take_original_pixels=take_original,
        )

    def derive_pins(self, pins: Pins | None) -> Pins | None:
        """Return `pins` for the derived pieces, which must include every pinned piece.

        The derived pieces are already mirrored as the pins require.
        """
        if pins is None:
            return None
        return pins._replace(layout=pins.layout.take_pieces(self.piece_indices), is_mirrored=None)

    def restore_result(self, result: PipelineResult, piece_count: int) -> PipelineResult:
        """Return `result` for all `piece_count` input pieces. The omitted ones are unplaced."""
        if self._is_identity(piece_count):
            return result

        def expand_array(values: Array, fill_value: int) -> Array:
            expanded = np.full(piece_count, fill_value, values.dtype)
            expanded[self.piece_indices] = values
            return expanded

        def expand_layout(layout: Layout) -> Layout:
            return Layout(
                expand_array(layout.puzzle, -1),
                expand_array(layout.row, 0),
                expand_array(layout.col, 0),
                expand_array(layout.quarter_turns, 0),
            )

        input_sides = list_sides(self.piece_indices)
        input_sides = np.where(self.is_mirrored.repeat(4), mirror_sides(input_sides), input_sides)
        is_mirrored = self.is_mirrored & (result.layout.puzzle >= 0)
        return relabel_sides(result, input_sides, 4 * piece_count)._replace(
            layout=expand_layout(result.layout),
            source=expand_array(result.source, -1),
            confidence=expand_array(result.confidence, 0),
            in_main_component=expand_array(result.in_main_component, 0),
            segments=expand_layout(result.segments),
            stitching_pieces=self.piece_indices[result.stitching_pieces],
            is_mirrored=expand_array(is_mirrored, 0) if is_mirrored.any() else None,
        )

    def _is_identity(self, piece_count: int) -> bool:
        return len(self.piece_indices) == piece_count and not self.is_mirrored.any()


def _unpack_bitmaps(included_bits: Array, mirrored_bits: Array) -> DerivedBag:
    piece_indices = np.flatnonzero(np.unpackbits(included_bits))
    is_mirrored = np.unpackbits(mirrored_bits, count=len(piece_indices)).astype(bool)
    return DerivedBag(piece_indices, is_mirrored)


def _take_derived_pixels(take_pixels: PixelReader, bag: DerivedBag, indices: IntArray) -> Array:
    pixels = np.array(take_pixels(bag.piece_indices[indices]))  # a reader may return a view
    is_mirrored = bag.is_mirrored[indices]
    pixels[is_mirrored] = pixels[is_mirrored, :, ::-1]
    return pixels


def mirror_sides(sides: IntArray) -> IntArray:
    """Return `sides` with left and right exchanged."""
    mirrored: IntArray = get_side(get_piece(sides), -sides)
    return mirrored


def mirror_puzzles(layout: Layout, is_selected: BoolArray) -> Layout:
    """Return `layout` with the puzzles in `is_selected` (puzzle_count,) mirrored left to right.

    The result applies to the mirror images of those puzzles' pieces.
    """
    is_moved = np.append(is_selected, False)[layout.puzzle]
    last_col = np.append(layout.compute_shapes()[:, 1] - 1, 0)[layout.puzzle]
    return Layout(
        layout.puzzle,
        layout.row,
        np.where(is_moved, last_col - layout.col, layout.col),
        np.where(is_moved, -layout.quarter_turns & 3, layout.quarter_turns),
    )


def minimize_mirroring(result: PipelineResult, pins: Pins | None) -> PipelineResult:
    """Mirror each puzzle in which most pieces are mirrored and none is pinned."""
    if result.is_mirrored is None:
        return result
    layout = result.layout
    piece_counts = layout.count_pieces()
    mirrored_counts = np.bincount(layout.puzzle[result.is_mirrored], minlength=len(piece_counts))
    is_selected = 2 * mirrored_counts > piece_counts
    if pins:
        is_selected[layout.puzzle[pins.layout.puzzle >= 0]] = False
    is_moved = np.append(is_selected, False)[layout.puzzle]
    segment_votes = find_majority_by_label(
        result.segments.puzzle, is_moved.astype(int), len(result.segments.count_pieces())
    )
    return result._replace(
        layout=mirror_puzzles(layout, is_selected),
        segments=mirror_puzzles(result.segments, segment_votes[:-1] == 1),
        is_mirrored=result.is_mirrored ^ is_moved,
    )


def relabel_sides(result: PipelineResult, new_sides: IntArray, side_count: int) -> PipelineResult:
    """Return `result` with side `s` renamed to `new_sides[s]` in its buddies and candidates."""
    buddies = np.full(side_count, -1, result.buddies.dtype)
    buddies[new_sides] = np.append(new_sides, -1)[result.buddies]
    candidates = result.candidates
    if candidates is not None:
        for name in ("side", "partner"):
            column = pa.array(new_sides[candidates[name].to_numpy()], candidates[name].type)
            candidates = candidates.set_column(candidates.column_names.index(name), name, column)
        candidates = candidates.sort_by("side")  # stable, so that the best partner stays first
    return result._replace(buddies=buddies, candidates=candidates)
