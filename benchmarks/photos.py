"""Measure tile detection and neighbor accuracy on simulated photographs of tiles on a table.

python benchmarks/photos.py PHOTOS [BAG_COUNT]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import distjig
from distjig.core.arrays import FloatArray
from distjig.core.layout import Layout
from distjig.synthetic.source_images import read_pillow_images
from distjig.synthetic.table_photos import CaptureParameters, photograph_tiles

IMAGES_PER_BAG = 4
PIECE_SIZE = 96  # pixels


def evaluate_bag(
    images: list[Image.Image], capture: CaptureParameters, seed: int
) -> tuple[FloatArray, float]:
    """Return each tile's mean corner error in pixels, and the bag's neighbor accuracy.

    The error of an undetected tile is infinite.
    """
    rng = np.random.default_rng(seed)
    bag = distjig.mix(images, piece_size=PIECE_SIZE, seed=seed)
    assert bag.truth is not None
    tiles_per_photo = capture.tiles_per_row**2
    true_corners = {}  # by the index of a photograph's first tile, which is also its file name
    with tempfile.TemporaryDirectory() as directory:
        for start in range(0, len(bag), tiles_per_photo):
            tiles = bag.pixels[start : start + tiles_per_photo]
            jpeg, true_corners[start] = photograph_tiles(tiles, capture, rng)
            Path(directory, f"{start}.jpg").write_bytes(jpeg)
        solution = distjig.solve(directory, workers=1)

    # Each detected piece is identified with the tile whose corners are nearest.
    errors = np.full(len(bag), np.inf)
    predicted = Layout(np.full(len(bag), -1), *np.zeros((3, len(bag)), int))
    for piece, (file_name, outline) in enumerate(solution.bag.profile.origins or []):
        if outline is not None:
            start = int(Path(file_name).stem)
            distances = np.abs(true_corners[start] + 0.5 - outline).mean((1, 2))
            tile = start + distances.argmin()
            errors[tile] = distances.min()
            predicted.put_pieces(np.array([tile]), solution.layout.take_pieces(np.array([piece])))
    true_neighbor_side = bag.truth.compute_neighbor_sides()
    is_correct = predicted.compute_neighbor_sides() == true_neighbor_side
    return errors, float(is_correct[true_neighbor_side >= 0].mean())


def main() -> None:
    photos = read_pillow_images(sys.argv[1])
    bag_count = int(sys.argv[2]) if len(sys.argv) > 2 else 20
    for label, is_varied in (("as `mix --table`", False), ("varied", True)):
        results = []
        for seed in range(bag_count):
            rng = np.random.default_rng(seed)
            if is_varied:
                capture = CaptureParameters.sample_randomly(rng)
            else:
                capture = CaptureParameters(table_color=tuple(rng.uniform(30, 225, 3)))
            image_indices = rng.choice(len(photos), IMAGES_PER_BAG, replace=False)
            results.append(evaluate_bag([photos[index] for index in image_indices], capture, seed))
        bag_errors, accuracies = zip(*results, strict=True)
        errors = np.concatenate(bag_errors)
        print(
            f"{label}: median corner error {np.median(errors):.2f} px, over 1 px for "
            f"{(errors > 1).mean():.1%}; neighbour accuracy {np.mean(accuracies):.3f}"
        )


if __name__ == "__main__":
    main()
