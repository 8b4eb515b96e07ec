"""Measure how often grid detection is correct, on sheets generated from PHOTOS and drawings.

python benchmarks/grids.py PHOTOS [SHEET_COUNT] [DIRECTORY for the failed sheets]
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import distjig
from distjig.inputs.sheets.grid_detection import Grid, GridDetector
from distjig.synthetic.sheets import GeneratedSheet, generate_sheet
from distjig.synthetic.source_images import read_pillow_images


def is_correct_grid(grid: Grid, sheet: GeneratedSheet) -> bool:
    """Return whether the cuts of both axes match the sheet's ground truth."""
    return all(
        truth.matches_cuts(cuts.starts, cuts.stops, sheet.tolerance)
        for cuts, truth in zip(grid.axes, sheet.axes, strict=True)
    )


def main() -> None:
    photos = read_pillow_images(sys.argv[1])
    sheet_count = int(sys.argv[2]) if len(sys.argv) > 2 else 1000
    failure_directory = Path(sys.argv[3]) if len(sys.argv) > 3 else None
    total_counts: Counter[str] = Counter()
    correct_counts: Counter[str] = Counter()
    detection_seconds = 0.0
    for seed in range(sheet_count):
        sheet = generate_sheet(photos, np.random.default_rng(seed))
        start_time = time.process_time()
        grid, *alternative_grids = GridDetector(sheet.pixels).rank_grids()
        detection_seconds += time.process_time() - start_time
        if alternative_grids:  # the solver decides between them
            sheet_profile = distjig.solve(sheet.pixels, workers=1).bag.profile.sheets
            assert sheet_profile is not None
            grid = sheet_profile.grid
        categories = "all", sheet.kind, sheet.subject, "JPEG" if sheet.jpeg_quality else "PNG"
        total_counts.update(categories)
        if is_correct_grid(grid, sheet):
            correct_counts.update(categories)
        elif failure_directory:
            Image.fromarray(sheet.pixels).save(failure_directory / f"{seed}-{sheet.kind}.png")
    for category, total_count in total_counts.most_common():
        correct_count = correct_counts[category]
        print(f"{category:10}{correct_count:6} of{total_count:6}{correct_count / total_count:8.1%}")
    print(f"{1000 * detection_seconds / sheet_count:.1f} ms per sheet")


if __name__ == "__main__":
    main()
