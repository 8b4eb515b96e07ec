"""Time every feature, through the command line and the Python API, at two sizes.

    python benchmarks/speed.py [--skip-ray] [--only PATTERN]

The images are the demo photographs, mirrored, rotated and recolored. Run it on an idle machine.
"""

import argparse
import importlib.util
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from kernels import print_kernel_throughputs
from many_sheets import write_sheets
from PIL import Image
from shreds import write_strips

import distjig
from distjig.cli.summaries import print_table
from distjig.evaluation.image_sets import list_demo_images
from distjig.storage.png import encode_png
from distjig.synthetic.source_images import read_pillow_images

# Numbers of images; also of shredded pages, and of tens of sheets.
SMALL_SIZE = 2
LARGE_SIZE = 20
CUSTOM_MEASURE_SOURCE = """
import numpy
def measure(pieces):
    edge = numpy.stack([numpy.rot90(pieces, side, (1, 2))[:, 0] for side in range(4)], 1) / 255
    return edge.reshape(len(pieces), 4, -1), edge[:, :, ::-1].reshape(len(pieces), 4, -1)
"""

type Action = Callable[[], object]


class Feature(NamedTuple):
    """One operation in both interfaces."""

    name: str
    command_line: str  # the arguments of `distjig`, separated by spaces
    call_api: Action
    write_input: Action | None = None  # not timed


def generate_images(image_count: int) -> Iterator[Image.Image]:
    """Yield variants of the demo photographs, offset so that no two have the same seams."""
    paths = list_demo_images()
    for index in range(image_count):
        variant, path_index = divmod(index, len(paths))
        transposition = Image.Transpose(variant % len(Image.Transpose))
        image = Image.open(paths[path_index]).transpose(transposition)
        recolored = np.roll(np.asarray(image), variant + 1, axis=2)
        offset = 5 + 3 * variant
        yield Image.fromarray(recolored[offset:, offset:])


def create_directory(name: str) -> Path:
    """Create `name` in the working directory, and return its path."""
    Path(name).mkdir()
    return Path(name)


def write_common_inputs(image_count: int) -> distjig.Bag:
    """Write the files that several features read into the working directory, and return the bag."""
    directory = create_directory("pictures")
    for index, image in enumerate(generate_images(image_count)):
        image.save(directory / f"{index}.png")
    bag = distjig.mix("pictures", "parquet")
    np.save("bag.npy", bag.pixels)
    Path("edges.py").write_text(CUSTOM_MEASURE_SOURCE)
    Path("suite.toml").write_text('[[bags]]\npictures = "pictures"\n')
    distjig.solve(bag, "solved")
    return bag


def define_command(
    name: str, command: str, source: str, write_input: Action | None = None, **options: Any
) -> Feature:
    """Return a feature that writes a result. `options` have the same names in both interfaces."""
    flags = "".join(f" --{key} {value}".removesuffix(" True") for key, value in options.items())
    function_name = command.replace(" --", "_")
    output_path = f"out-{function_name}"
    return Feature(
        name,
        f"{command} {source} -o {output_path} --overwrite{flags}",
        lambda: getattr(distjig, function_name)(source, output_path, overwrite=True, **options),
        write_input,
    )


def define_solve(
    name: str, source: str = "bag.npy", write_input: Action | None = None, **options: Any
) -> Feature:
    """Return a feature that solves `source` with `options`."""
    return define_command(f"solve, {name}", "solve", source, write_input, **options)


def define_mixed_solve(name: str, **mix_options: Any) -> Feature:
    """Return a feature that solves the bag that `mix` writes with `mix_options`."""
    write_bag = partial(distjig.mix, "pictures", "mixed", overwrite=True, **mix_options)
    return define_solve(name, "mixed", write_bag)


def iter_features(image_count: int, bag: distjig.Bag) -> Iterator[Feature]:
    """Yield all features. `bag` is the result of `write_common_inputs`."""

    def write_16_bit_array() -> None:
        np.save("uint16.npy", bag.pixels * np.uint16(257))

    def write_zip() -> None:
        distjig.mix("pictures", "tiles", form="tiles")
        shutil.make_archive("tiles", "zip", "tiles/tiles")

    def write_image_table() -> None:
        images = [
            {"bytes": encode_png(pixels), "path": f"{index}.png"}
            for index, pixels in enumerate(bag.pixels)
        ]
        pq.write_table(pa.table({"image": images}), "images.parquet")

    def write_pins() -> None:
        pq.write_table(pq.read_table("solved/placements.parquet")[::2], "pins.parquet")

    def write_shreds() -> None:
        write_strips(create_directory("shreds"), image_count, is_ragged=True, is_rotated=True)

    def write_many_sheets() -> None:
        photos = read_pillow_images(list_demo_images())
        write_sheets(photos, create_directory("sheets"), 10 * image_count)

    yield define_solve("an array")
    yield define_solve("16 bits", "uint16.npy", write_16_bit_array)
    yield define_solve("Parquet", "parquet")
    yield define_solve("a table of images", "images.parquet", write_image_table)
    yield define_solve("a ZIP file", "tiles.zip", write_zip)
    yield define_mixed_solve("tiles", form="tiles")
    yield define_mixed_solve("a sheet", form="sheet")
    yield define_mixed_solve("a JPEG sheet", sheet_jpeg=85)
    yield define_mixed_solve("eroded pieces", erode=2)
    yield define_mixed_solve("tiles on a table", piece_size=64, table=True)
    yield define_solve("shreds", "shreds", write_shreds)
    yield define_solve("pins", "parquet", write_pins, pins="pins.parquet")
    yield define_solve("candidates", candidates=True)
    yield define_solve("custom measure", measure="edges.py")
    yield define_solve("paper", method="paper")
    yield define_solve("paikin-tal", method="paikin-tal", puzzles=image_count)
    yield define_solve("on Ray", engine="ray")
    yield define_command("solve --each", "solve --each", "sheets", write_many_sheets)
    yield define_command("mix", "mix", "pictures")
    for name, function in (("score", distjig.score), ("report", distjig.write_report)):
        yield Feature(
            name, f"{name} solved --truth parquet", partial(function, "solved", "parquet")
        )
    yield define_command("bench", "bench", "suite.toml")
    if importlib.util.find_spec("torch"):
        yield define_command("train", "train", "pictures", steps=5 * image_count)


def get_child_cpu_seconds() -> float:
    """Return the user and system time of all finished child processes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_action(action: Action) -> tuple[float, float]:
    """Return the wall-clock seconds of `action`, and the CPU seconds of its child processes."""
    start_cpu_seconds = get_child_cpu_seconds()
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time, get_child_cpu_seconds() - start_cpu_seconds


def time_features(
    image_count: int, is_selected: Callable[[str], bool]
) -> dict[str, tuple[float, float, float]]:
    """Return the seconds of the command, of its CPU time and of the API call, by feature name."""
    timings = {}
    with tempfile.TemporaryDirectory() as scratch_directory, chdir(scratch_directory):
        bag = write_common_inputs(image_count)
        print(f"{image_count} pictures, {len(bag):,} pieces", file=sys.stderr)
        for feature in iter_features(image_count, bag):
            if not is_selected(feature.name):
                continue
            if feature.write_input:
                feature.write_input()
            if image_count == SMALL_SIZE:
                feature.call_api()  # warm-up, which may compile kernels
            command = [sys.executable, "-m", "distjig", *feature.command_line.split()]
            run_command = partial(subprocess.run, command, check=True, capture_output=True)
            command_seconds, cpu_seconds = time_action(run_command)
            api_seconds, _ = time_action(feature.call_api)
            timings[feature.name] = command_seconds, cpu_seconds, api_seconds
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--skip-ray", action="store_true")
    parser.add_argument("--only", default="", help="time only the features whose name matches")
    arguments = parser.parse_args()

    def is_selected(name: str) -> bool:
        if arguments.skip_ray and "Ray" in name:
            return False
        return bool(re.search(arguments.only, name))

    small = time_features(SMALL_SIZE, is_selected)
    large = time_features(LARGE_SIZE, is_selected)
    rows = [(name, *(f"{seconds:.2f}" for seconds in small[name] + large[name])) for name in small]
    header = "seconds", "small: command", "CPU time", "API", "large: command", "CPU time", "API"
    print_table(header, rows)
    if not arguments.only:
        print_kernel_throughputs(distjig.mix(list(generate_images(8))).pixels)


if __name__ == "__main__":
    main()
