"""Measure the neighbor accuracy on the mixed strips of generated, shredded pages.

python benchmarks/shreds.py [PAGE_COUNT]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import distjig
from distjig.core.layout import Layout
from distjig.synthetic.pages import render_document
from distjig.synthetic.shreds import shred_page
from distjig.synthetic.text import list_default_fonts

# In pixels, for an A4 page at 300 dpi and strips of 7 mm.
CONTENT_SIZE = 1985, 3000  # width and height
PAGE_MARGINS = (254, 254), (70, 70)  # top and bottom, left and right
STRIP_WIDTH = 85
STRIPS_PER_PAGE = 25


def write_strips(directory: Path, page_count: int, is_ragged: bool, is_rotated: bool) -> Layout:
    """Write a JPEG file for each strip, and return the ground truth.

    If `is_rotated`, each strip is upside down with probability 0.5.
    """
    rng = np.random.default_rng(0)
    piece_indices = iter(rng.permutation(STRIPS_PER_PAGE * page_count))
    placements = []
    for page_index in range(page_count):
        content = render_document(CONTENT_SIZE, list_default_fonts(), [], rng)
        page = np.pad(content, PAGE_MARGINS, constant_values=255)
        page[rng.integers(700, 5000) :] = 255  # the text of many pages ends early
        for col, strip in enumerate(shred_page(page, STRIP_WIDTH, is_ragged, rng)):
            piece = next(piece_indices)
            quarter_turns = 2 * int(rng.integers(2 if is_rotated else 1))
            image = Image.fromarray(np.rot90(strip, quarter_turns))
            image.save(directory / f"{piece}.jpg", quality=90)
            placements.append((piece, page_index, 0, col, quarter_turns))
    return Layout(*np.array(sorted(placements)).T[1:])


def main() -> None:
    page_count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    cases = ("cropped", False, False), ("ragged", True, False), ("ragged, rotated", True, True)
    for label, is_ragged, is_rotated in cases:
        with tempfile.TemporaryDirectory() as directory:
            truth = write_strips(Path(directory), page_count, is_ragged, is_rotated)
            start_time = time.perf_counter()
            solution = distjig.solve(directory, rotate=is_rotated)
            seconds = time.perf_counter() - start_time
        true_neighbor_side = truth.compute_neighbor_sides()
        is_correct = solution.layout.compute_neighbor_sides() == true_neighbor_side
        print(
            f"{label}: neighbour accuracy {is_correct[true_neighbor_side >= 0].mean():.3f}, "
            f"{solution.puzzles.num_rows} pages for {page_count}, {seconds:.1f} s"
        )


if __name__ == "__main__":
    main()
