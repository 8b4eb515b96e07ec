"""Time `solve --each` on sheets of 4 × 4 to 10 × 10 tiles, against one command for each sheet.

python benchmarks/many_sheets.py PHOTOS [SHEET_COUNT]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from distjig.core.geometry import cut_tiles, paste_tiles
from distjig.synthetic.sheet_images import generate_image
from distjig.synthetic.source_images import read_pillow_images

MAX_SEPARATE_COMMANDS = 20  # that are timed, after one for warm-up


def write_sheets(photos: list[Image.Image], directory: Path, sheet_count: int) -> None:
    """Write square sheets with tiles of 28 to 64 px, alternately as JPEG and PNG."""
    rng = np.random.default_rng(0)
    for index in range(sheet_count):
        tiles_per_row = int(rng.integers(4, 11))
        tile_size = int(rng.integers(28, 65))
        side_length = tiles_per_row * tile_size
        image = generate_image(photos, "photo", (side_length, side_length), rng)
        tiles = cut_tiles(np.asarray(image), tile_size, tile_size)
        shuffled = rng.permutation(tiles.reshape(-1, tile_size, tile_size, 3)).reshape(tiles.shape)
        suffix = "png" if index % 2 else "jpg"
        Image.fromarray(paste_tiles(shuffled)).save(directory / f"{index}.{suffix}", quality=90)


def time_solve_command(*arguments: str | Path) -> float:
    """Return the wall-clock seconds of `distjig solve` with `arguments`."""
    command = [sys.executable, "-m", "distjig", "solve", *map(str, arguments), "--overwrite"]
    start_time = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_time


def main() -> None:
    sheet_count = int(sys.argv[2]) if len(sys.argv) > 2 else 500
    with tempfile.TemporaryDirectory() as scratch_directory:
        sheet_directory = Path(scratch_directory, "sheets")
        sheet_directory.mkdir()
        write_sheets(read_pillow_images(sys.argv[1]), sheet_directory, sheet_count)
        paths = sorted(sheet_directory.iterdir())[: MAX_SEPARATE_COMMANDS + 1]
        times = [time_solve_command(path, "-o", Path(scratch_directory, "one")) for path in paths]
        seconds_per_command = np.mean(times[1:])  # the first command may compile kernels
        batch_seconds = time_solve_command(
            "--each", sheet_directory, "-o", Path(scratch_directory, "each")
        )
    print(f"{seconds_per_command:.2f} s per sheet with a command for each")
    print(f"{batch_seconds:.1f} s for {sheet_count} sheets with --each")
    print(f"{seconds_per_command * sheet_count / batch_seconds:.1f} times faster")


if __name__ == "__main__":
    main()
