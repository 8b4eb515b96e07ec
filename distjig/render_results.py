"""`distjig.render`: write companion images, such as masks, by the placements of a result."""

from typing import Any

import pyarrow as pa

from distjig.core.errors import InputError
from distjig.execution.limits import get_core_count
from distjig.execution.threads import start_thread_engine
from distjig.inputs.loading import BagInput
from distjig.inputs.path_inputs import exclude_output_paths
from distjig.outputs.companion_images import plan_companion_images
from distjig.outputs.image_plan import get_image_name
from distjig.outputs.solution import INPUTS_FILE, PLACEMENTS_FILE, PUZZLE_FILES, RUN_FILE, Solution
from distjig.storage.formats import read_metadata, read_table
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import PathLike, resolve_path


def render(
    result: Solution | PathLike, images: BagInput, out: PathLike, *, overwrite: bool = False
) -> list[str]:
    """Assemble `images` as `result` assembles its pieces. Return the path of each puzzle's file.

    Parameters
    ----------
    result
        A `Solution`, or the output directory of `solve`.
    images
        One image for each placed piece, of the pieces' size or a multiple or fraction of it. Files
        are matched to the pieces by stem, and arrays by index.
    out
        Directory or URI for the files, which are PNG if that holds the values, and otherwise TIFF.
    overwrite
        Whether the images of an earlier call in `out` may be replaced.
    """
    placements, run, source = _read_result(result)
    directory = resolve_path(out)
    if (directory / PLACEMENTS_FILE).is_file():
        raise InputError(
            f"{directory} holds a result of solve, whose pictures would be replaced. "
            "Choose another directory for `out` (--out)."
        )
    images = exclude_output_paths(images, out, PUZZLE_FILES)
    with (
        OutputDirectory(directory, PUZZLE_FILES, get_image_name(0), overwrite) as output_directory,
        start_thread_engine(get_core_count()) as engine,
    ):
        planned = plan_companion_images(engine, placements, run, images, source)
        with output_directory.stage_files() as staging_directory:
            names = planned.write_files(engine, staging_directory) if planned else []
    return [str(directory / name) for name in names]


def _read_result(result: Solution | PathLike) -> tuple[pa.Table, dict[str, Any], str]:
    """Return the placements of `result`, the content of its `run.json`, and its name."""
    if isinstance(result, Solution):
        return result.placements, result.run, "the solution"
    directory = resolve_path(result)
    if (directory / INPUTS_FILE).is_file():
        raise InputError(
            f"{directory} holds the result of solve --each. Solve the bag alone to render it."
        )
    if not (directory / PLACEMENTS_FILE).is_file():
        raise InputError(f"{directory} has no {PLACEMENTS_FILE}. Pass the output of solve.")
    placements = read_table(directory / PLACEMENTS_FILE)
    return placements, read_metadata(directory / RUN_FILE), str(directory)
