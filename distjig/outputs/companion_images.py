"""Assembling companions, such as masks, by the placements of a result."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distjig.core.arrays import Array, BoolArray, IntArray
from distjig.core.errors import InputError
from distjig.core.layout import Layout
from distjig.execution.engine import Engine
from distjig.inputs.companion_sources import list_companions
from distjig.inputs.companions import Companions, read_companions
from distjig.inputs.loading import BagInput
from distjig.inputs.pixel_source import PixelFormat
from distjig.outputs.image_encoders import ImageEncoder, PngEncoder, TiffEncoder
from distjig.outputs.image_plan import ImagePlan, plan_puzzle_images
from distjig.outputs.rendering import count_equivalent_pixels, rename_plans, write_images
from distjig.outputs.tables import read_mirrored_column
from distjig.storage.paths import StoragePath


class CompanionImages(NamedTuple):
    """The companions of a result, with the plan of each puzzle's image."""

    companions: Companions
    plans: list[ImagePlan]

    def render_arrays(self) -> list[Array]:
        """Return each puzzle's image, shape (height, width, channels), in the companions' dtype."""
        return [plan.render_image(self.companions.take_pixels(plan.pieces)) for plan in self.plans]

    def write_files(self, engine: Engine, directory: StoragePath) -> list[str]:
        """Write the images, as PNG if that is lossless and otherwise as TIFF. Return the names."""
        companions = self.companions
        pixel_format = PixelFormat.from_pixels(companions.pixels)
        dtype = np.dtype(np.uint8) if pixel_format.dtype == bool else pixel_format.dtype
        encoder: ImageEncoder = PngEncoder(companions.palette)
        if companions.has_bands or dtype not in (np.uint8, np.uint16):
            encoder = TiffEncoder(dtype, companions.has_bands)

        def take_pixels(piece_indices: IntArray) -> Array:
            return companions.take_pixels(piece_indices).astype(dtype, copy=False)

        plans = rename_plans(self.plans, encoder)
        pixels_per_piece = count_equivalent_pixels(pixel_format)
        write_images(engine, plans, take_pixels, None, pixels_per_piece, directory, encoder)
        return [plan.name for plan in plans]


def plan_companion_images(
    engine: Engine, placements: pa.Table, run: dict[str, Any], images: BagInput, source: str
) -> CompanionImages | None:
    """Read `images` for the result with `placements` and `run`. Return None if nothing is placed.

    `source` names the result in errors.
    """
    layout = Layout.from_table(placements, source)
    placements = placements.sort_by("piece")
    is_placed = layout.puzzle >= 0
    if not is_placed.any():
        return None
    piece_size = (run["input"]["height"], run["input"]["width"])
    piece_names = placements["name"].to_pylist()
    companions = read_companions(
        engine, list_companions(images), piece_names, is_placed, piece_size
    )
    is_mirrored = read_mirrored_column(placements)
    if piece_size[0] != piece_size[1]:
        layout = _subtract_sideways_turns(layout, companions, is_mirrored)
    _, height, width, _ = companions.pixels.shape
    overlap = _scale_overlap(run.get("overlap", (0, 0)), piece_size[0], height)
    plans = plan_puzzle_images(layout, is_mirrored, (height, width), overlap)
    return CompanionImages(companions, plans)


def _subtract_sideways_turns(
    layout: Layout, companions: Companions, is_mirrored: BoolArray
) -> Layout:
    """Return `layout` for oblong companions, of which the sideways ones are already rotated.

    Mirroring precedes the rotation, so it reverses the direction of that quarter turn.
    """
    is_sideways = companions.is_sideways[companions.indices]
    quarter_turns = (layout.quarter_turns - is_sideways * np.where(is_mirrored, -1, 1)) % 4
    is_transposed = (layout.puzzle >= 0) & (quarter_turns % 2 == 1)
    if is_transposed.any():
        raise InputError(
            f"The image for piece {is_transposed.argmax()} has the piece's width and height "
            "exchanged. Each image must be oriented as its piece is."
        )
    return replace(layout, quarter_turns=quarter_turns)


def _scale_overlap(overlap: tuple[int, int], piece_height: int, height: int) -> tuple[int, int]:
    """Return the pieces' `overlap` (x, y) in pixels of companions with `height`."""
    overlap_x, overlap_y = overlap
    if overlap_x * height % piece_height or overlap_y * height % piece_height:
        raise InputError(
            f"The pieces overlap by {overlap_x} × {overlap_y} px, which is not a whole number of "
            f"pixels in images of {height}/{piece_height} their size. Enlarge the images."
        )
    return overlap_x * height // piece_height, overlap_y * height // piece_height
