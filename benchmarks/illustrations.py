"""Draw the images in docs/images from solves of the demo photographs.

python benchmarks/illustrations.py [OUTPUT_DIRECTORY]
"""

import io
import sys
import tempfile
from pathlib import Path

from partial_solve import run_stages_through
from PIL import Image

import distjig
from distjig.core.arrays import PixelArray
from distjig.core.arrow_columns import read_integer_column
from distjig.core.grouping import split_by_label
from distjig.evaluation.image_sets import list_demo_images
from distjig.evaluation.scoring import read_buddy_sides
from distjig.execution.startup import start_engine
from distjig.inputs.bag import draw_montage
from distjig.outputs.image_plan import ImagePlan, add_alpha_channel
from distjig.outputs.overview import draw_overview
from distjig.report import overlays, plots
from distjig.report.atlas import build_atlas
from distjig.report.painter import OverlayPainter
from distjig.report.solution_page import build_similarity_matrix
from distjig.stitching.mini_assemblies import MiniAssemblies
from distjig.storage.paths import resolve_path

DEFAULT_OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
MAX_SIDE_PIXELS = 900
MINI_ASSEMBLY_COUNT = 8


def write_jpeg(image: Image.Image, path: Path) -> None:
    """Write `image` on a white background, downscaled to `MAX_SIDE_PIXELS`."""
    opaque = Image.new("RGBA", image.size, "white")
    opaque.alpha_composite(image.convert("RGBA"))
    opaque.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
    opaque.convert("RGB").save(path, quality=85)


def draw_demo() -> Image.Image:
    """Return a part of the demo bag above a row of its solved puzzles."""
    gap = 8
    puzzle_height = 300
    montage_height = 320
    puzzle_top = montage_height + 20
    bag = distjig.mix(list_demo_images())
    puzzles = [Image.fromarray(pixels) for pixels in distjig.solve(bag.pixels).images()]
    puzzles = [
        puzzle.resize((puzzle.width * puzzle_height // puzzle.height, puzzle_height))
        for puzzle in puzzles
    ]
    width = sum(puzzle.width + gap for puzzle in puzzles) - gap
    montage = Image.fromarray(draw_montage(bag.pixels))
    montage = montage.resize((width, montage.height * width // montage.width))
    canvas = Image.new("RGB", (width, puzzle_top + puzzle_height), "white")
    canvas.paste(montage.crop((0, 0, width, montage_height)))
    left = 0
    for puzzle in puzzles:
        canvas.paste(puzzle, (left, puzzle_top))
        left += puzzle.width + gap
    return canvas


def draw_mini_assemblies(pixels: PixelArray) -> Image.Image:
    """Return the `MINI_ASSEMBLY_COUNT` largest mini-assemblies of the pieces `pixels`."""
    with start_engine("local", None, None) as engine:
        table = run_stages_through(engine, pixels, "mini_assemblies").get_result(MiniAssemblies)
    images = []
    for rows in sorted(split_by_label(table.assembly_index), key=len)[-MINI_ASSEMBLY_COUNT:]:
        assembly = table.take_rows(rows)
        row = assembly.row - assembly.row.min()
        col = assembly.col - assembly.col.min()
        plan = ImagePlan.from_cells("", assembly.piece, row, col, assembly.quarter_turns, None)
        images.append(plan.render_image(add_alpha_channel(pixels[assembly.piece])))
    return Image.fromarray(draw_overview(images, 1))


def draw_stage_groups() -> dict[str, Image.Image]:
    """Return an illustration of each group of stages, by its name."""
    # The noise makes some matches ambiguous, so that there are several segments to stitch.
    bag = distjig.mix(list_demo_images()[:2], noise=5, rotate=False)
    with tempfile.TemporaryDirectory() as directory:
        solution = distjig.solve(bag.pixels, directory)
        atlas = build_atlas(resolve_path(directory), solution.layout, bag.height, bag.width)
    painter = OverlayPainter(atlas.cell_pieces, solution.layout)
    buddy_side = read_buddy_sides(solution.tables["buddies"])
    buddy_overlay = overlays.draw_buddy_overlay(painter, buddy_side, solution.layout, False)
    segments = solution.tables["segments"]
    segment_overlay = overlays.draw_segment_overlay(
        painter, read_integer_column(segments, "segment"), segments["stitching"].to_numpy()
    )
    dendrogram = plots.plot_dendrogram(build_similarity_matrix(solution.tables), "single", 0.1)
    return {
        "compatibility": Image.open(io.BytesIO(buddy_overlay.image)),
        "segmentation": Image.open(io.BytesIO(segment_overlay.image)),
        "stitching": draw_mini_assemblies(bag.pixels),
        "clustering": Image.open(io.BytesIO(plots.render_figure(dendrogram, "png"))),
        "assembly": Image.fromarray(solution.overview()),
    }


def main() -> None:
    output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_OUTPUT_DIRECTORY
    for name, image in {"demo": draw_demo(), **draw_stage_groups()}.items():
        write_jpeg(image, output_directory / f"{name}.jpg")


if __name__ == "__main__":
    main()
