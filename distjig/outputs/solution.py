"""The `Solution` that `distjig.solve` returns, and the files that it is saved as."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import call
from typing import Any

import numpy as np
import pyarrow as pa

from distjig.core.arrays import Array, IntArray, PixelArray
from distjig.core.errors import InputError
from distjig.core.layout import Layout
from distjig.core.text import format_count
from distjig.execution.engine import Engine
from distjig.execution.limits import get_core_count
from distjig.execution.threads import start_thread_engine
from distjig.inputs.bag import PREVIEW_PIXELS, Bag, count_montage_columns
from distjig.inputs.loading import BagInput
from distjig.inputs.pieces import PixelReader
from distjig.outputs.image_encoders import TiffEncoder
from distjig.outputs.image_finish import plan_image_finish
from distjig.outputs.image_plan import ImagePlan, plan_puzzle_images
from distjig.outputs.image_plan import get_image_name as get_image_name
from distjig.outputs.rendering import count_equivalent_pixels, rename_plans, write_images
from distjig.outputs.tables import TABLE_NAMES, count_duplicates, is_doubtful, read_mirrored_column
from distjig.storage.csv_writer import MAX_CSV_ROWS, write_csv
from distjig.storage.formats import write_metadata, write_table
from distjig.storage.manifest import list_managed_files
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import PathLike, StoragePath, resolve_path
from distjig.storage.png import encode_png

RUN_FILE = "run.json"
LEFTOVERS_FILE = "leftovers.png"
PLACEMENTS_FILE = "placements.parquet"
INPUTS_FILE = "inputs.parquet"  # written only by `solve --each`
CSV_FILE = "placements.csv"
MAX_LEFTOVER_PIXELS = 8_000_000
MAX_OVERVIEW_PUZZLES = 24
# Regular expressions for the names of the puzzles' images, and of all files in a result.
PUZZLE_FILES = r"puzzle-\d+\.(png|tif)"
RESULT_FILE_PATTERN = (
    rf"({'|'.join(TABLE_NAMES)}|candidates|outlines)\.parquet|placements\.csv"
    rf"|{PUZZLE_FILES}|leftovers\.png|run\.json|report\.html"
)


def select_shown_leftovers(layout: Layout, height: int, width: int) -> IntArray:
    """Return the indices of the unplaced pieces that `LEFTOVERS_FILE` shows."""
    max_piece_count = max(1, MAX_LEFTOVER_PIXELS // (height * width))
    return np.flatnonzero(layout.puzzle < 0)[:max_piece_count]


def open_result_directory(path: PathLike | StoragePath, overwrite: bool) -> OutputDirectory:
    """Return the output directory for one result, unless `path` holds the result of a batch."""
    directory = resolve_path(path)
    if INPUTS_FILE in list_managed_files(directory):
        raise InputError(f"{directory} holds the result of solve --each. Choose another directory.")
    return OutputDirectory(directory, RESULT_FILE_PATTERN, PLACEMENTS_FILE, overwrite)


@dataclass(repr=False, eq=False)
class Solution:
    """The result of `distjig.solve`.

    `tables` maps the name of each result table to its Arrow table. `run` is the content of
    `run.json`.
    """

    bag: Bag
    layout: Layout
    tables: dict[str, pa.Table]
    run: dict[str, Any]

    @property
    def placements(self) -> pa.Table:
        """One row per piece.

        Columns: piece, name, puzzle, row, col, rotation, confidence, source, mirrored and
        duplicate_of.
        """
        return self.tables["placements"]

    @property
    def puzzles(self) -> pa.Table:
        """One row per puzzle.

        Columns: puzzle, pieces, rows, cols, holes, confidence, doubtful, source and fragment.
        """
        return self.tables["puzzles"]

    @cached_property
    def leftovers(self) -> IntArray:
        """The indices of the unplaced pieces."""
        return np.flatnonzero(self.layout.puzzle < 0)

    @property
    def doubtful(self) -> bool:
        """Whether too few of the bag's pieces, duplicates aside, are in confident puzzles."""
        piece_count = self.placements.num_rows - count_duplicates(self.placements)
        return is_doubtful(self.puzzles.to_pylist(), piece_count)

    def images(self, own: bool = False) -> list[Array]:
        """Return each puzzle as 8-bit RGBA, shape (height, width, 4), with transparent holes.

        If `own` is true, the images keep the input's dtype and channels, and get an alpha channel
        only if they have holes and are gray or RGB.
        """
        convert = np.asarray if own else self.bag.intensity_mapping.to_rgba
        return [self._render_image(plan, convert) for plan in self._plan_puzzle_images()]

    def render(self, images: BagInput) -> list[Array]:
        """Return each puzzle assembled from `images`, such as masks, instead of from the pieces.

        `images` is as for `distjig.render`. The results have its values and dtype, and the shape
        (height, width, channels). Holes are 0; gray or RGB with holes gets an alpha channel.
        """
        from distjig.outputs.companion_images import plan_companion_images

        with start_thread_engine(get_core_count()) as engine:
            planned = plan_companion_images(
                engine, self.placements, self.run, images, "the solution"
            )
        return planned.render_arrays() if planned else []

    def encode_images(self) -> list[bytes]:
        """Return each puzzle as the content of the PNG file that `save` writes."""
        convert = self.bag.intensity_mapping.to_png_depth
        return [
            encode_png(self._render_image(plan, convert), plan.icc_profile)
            for plan in self._plan_puzzle_images()
        ]

    def overview(self, most_pixels: int = PREVIEW_PIXELS) -> PixelArray:
        """Return the largest puzzles in one RGBA image, downscaled to about `most_pixels`."""
        from distjig.outputs.overview import draw_overview

        largest = self.puzzles[:MAX_OVERVIEW_PUZZLES]
        cell_count = (largest["rows"].to_numpy() * largest["cols"].to_numpy()).sum()
        overlap_x, overlap_y = self._overlap
        pixel_count = cell_count * (self.bag.height - overlap_y) * (self.bag.width - overlap_x)
        reduction_factor = max(1, int(np.ceil(np.sqrt(pixel_count / most_pixels))))
        images = (
            self._render_image(plan, self.bag.intensity_mapping.to_rgba)
            for plan in self._plan_puzzle_images()[:MAX_OVERVIEW_PUZZLES]
        )
        return draw_overview(images, reduction_factor)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the tables, the images and `run.json` to the directory or URI `path`.

        An earlier result there is replaced only if `overwrite` is true.
        """
        with (
            open_result_directory(path, overwrite) as output_directory,
            output_directory.stage_files() as staging_directory,
            start_thread_engine(get_core_count()) as engine,
        ):
            self.write_files(staging_directory, engine)
            self.write_run_metadata(staging_directory)

    def write_files(
        self, directory: StoragePath, engine: Engine, take_pixels: PixelReader | None = None
    ) -> None:
        """Write the tables and images to `directory`, and add any `cell_boxes` to `run`.

        Tasks read the original pixels through `take_pixels`, by default from this process's array.
        """
        bag = self.bag
        puzzle_plans = self._plan_puzzle_images()
        plans = puzzle_plans.copy()
        if len(self.leftovers):
            plans.append(self._plan_leftovers_image())
        cell_boxes = {
            plan.name: box
            for plan in plans
            if (box := plan.compute_cell_box((bag.height, bag.width)))
        }
        if cell_boxes:
            self.run["cell_boxes"] = cell_boxes
        take_pixels = take_pixels or bag.own_pixels.__getitem__
        table_jobs = [
            (write_table, table, directory / f"{name}.parquet")
            for name, table in self.tables.items()
        ]
        if self.placements.num_rows <= MAX_CSV_ROWS:
            table_jobs.insert(0, (write_csv, self.placements, directory / CSV_FILE))
        pixel_format = bag.pixel_source.pixel_format
        pixels_per_piece = count_equivalent_pixels(pixel_format)
        with engine.run_in_background(call, table_jobs):
            write_images(
                engine, plans, take_pixels, bag.intensity_mapping, pixels_per_piece, directory
            )
            if not bag.intensity_mapping.is_png_lossless(pixel_format.dtype):
                dtype = np.dtype(np.uint8) if pixel_format.dtype == bool else pixel_format.dtype
                encoder = TiffEncoder(dtype, bag.has_bands)
                plans = rename_plans(puzzle_plans, encoder)
                write_images(engine, plans, take_pixels, None, pixels_per_piece, directory, encoder)

    def write_run_metadata(self, directory: StoragePath) -> None:
        """Write `run.json` to `directory`."""
        write_metadata(self.run, directory / RUN_FILE)

    @property
    def _overlap(self) -> tuple[int, int]:
        overlap_x, overlap_y = self.run.get("overlap", (0, 0))
        return overlap_x, overlap_y

    def _render_image(self, plan: ImagePlan, convert: Callable[[Array], Array]) -> Array:
        return plan.render_image(convert(self.bag.own_pixels[plan.pieces]), convert)

    def _plan_puzzle_images(self) -> list[ImagePlan]:
        bag = self.bag
        is_mirrored = read_mirrored_column(self.placements)
        plans = plan_puzzle_images(self.layout, is_mirrored, (bag.height, bag.width), self._overlap)
        return [
            plan._replace(
                icc_profile=bag.pixel_source.icc_profiles.get_most_common(plan.pieces),
                # Each kind of finish applies to pieces that abut.
                finish=None
                if any(plan.overlap)
                else plan_image_finish(bag, self.layout, plan.pieces),
            )
            for plan in plans
        ]

    def _plan_leftovers_image(self) -> ImagePlan:
        bag = self.bag
        piece_indices = select_shown_leftovers(self.layout, bag.height, bag.width)
        column_count = count_montage_columns(len(piece_indices), bag.height, bag.width)
        row, col = np.divmod(np.arange(len(piece_indices)), column_count)
        quarter_turns = np.zeros_like(piece_indices)
        profile = bag.pixel_source.icc_profiles.get_most_common(piece_indices)
        return ImagePlan.from_cells(LEFTOVERS_FILE, piece_indices, row, col, quarter_turns, profile)

    def __repr__(self) -> str:
        puzzles = format_count(self.puzzles.num_rows, "puzzle")
        pieces = format_count(len(self.bag), "piece")
        return f"<Solution: {puzzles} from {pieces}, {len(self.leftovers):,} left over>"

    def _repr_png_(self) -> bytes:
        return encode_png(self.overview())
