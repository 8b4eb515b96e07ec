"""Choosing the source images and the seed of each bag of a `[[bags]]` table."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from distjig.config.options import parse_piece_size
from distjig.core.arrays import IntArray
from distjig.core.errors import InputError
from distjig.evaluation.image_sets import list_set_images, list_set_names
from distjig.evaluation.sweeps import Settings
from distjig.inputs.decoding import ImageFile, get_oriented_size, open_image
from distjig.inputs.discovery import find_images
from distjig.inputs.path_inputs import expand_patterns
from distjig.storage.paths import expand_local_path, resolve_path

MAX_BAGS = 1_000_000  # in one suite


def resolve_images(
    names: list[str], suite_directory: Path, data_directory: Path | None
) -> list[Path]:
    """Return the distinct image files of `names`: image sets, files, directories or patterns."""
    image_paths = []
    for name in names:
        if name in list_set_names():
            image_paths += list_set_images(name, data_directory)
            continue
        for path in map(Path, expand_patterns([str(suite_directory / expand_local_path(name))])):
            if path.suffix.lower() == ".zip":
                raise InputError(f"{path} is a ZIP file. Unpack it, and name the directory.")
            files, _ = find_images([path], mixed=False)
            image_paths += [path / file.member for file in files]
    return list(dict.fromkeys(Path(resolve_path(path).path) for path in image_paths))


def sample_bags(
    table: Settings, settings: Settings, image_paths: list[Path], max_bag_count: int
) -> Iterator[tuple[list[Path], int]]:
    """Yield the source images and the seed of each bag that `table` specifies.

    `table` has the lists `sizes`, `repeats` and `seeds`, and `settings` is one combination of its
    sweep. The samples do not depend on the degradations, so results can be compared in pairs.
    """
    repeat_counts = np.broadcast_to(table["repeats"], len(table["sizes"])).tolist()
    max_bags_per_seed = sum(repeat_count or len(image_paths) for repeat_count in repeat_counts)
    if len(table["seeds"]) * max_bags_per_seed > max_bag_count:
        raise InputError(f"the suite specifies more than {MAX_BAGS:,} bags.")
    for seed in table["seeds"]:
        population = image_paths
        if settings["least_pieces"]:
            population = _sample_until_piece_count(image_paths, settings, seed)
        for size, repeat_count in zip(table["sizes"], repeat_counts, strict=True):
            sample_size = len(population) if size == "all" else size
            if not 0 < sample_size <= len(population):
                raise InputError(
                    f"sizes has {size}, but there are only {len(population)} pictures."
                )
            rng = np.random.default_rng([seed, sample_size])
            for indices in _sample_indices(len(population), sample_size, repeat_count, rng):
                yield [population[index] for index in indices], int(rng.integers(2**31))


def count_image_pieces(image_path: Path, settings: Settings) -> int:
    """Return the tile count of an image under `fit`, `piece_size` and `overlap` of `settings`."""
    if settings["fit"]:
        image_width, image_height = parse_piece_size(settings["fit"])
    else:
        image_width, image_height = _read_image_size(image_path)
    piece_width, piece_height = parse_piece_size(settings["piece_size"])
    overlap = settings["overlap"]
    col_count = max(0, image_width - overlap) // (piece_width - overlap)
    row_count = max(0, image_height - overlap) // (piece_height - overlap)
    return int(row_count * col_count)


def _sample_indices(
    image_count: int, sample_size: int, repeat_count: int, rng: np.random.Generator
) -> list[IntArray]:
    """Return `repeat_count` independent samples, or as many disjoint ones as fit if that is 0."""
    if repeat_count:
        return [rng.choice(image_count, sample_size, replace=False) for _ in range(repeat_count)]
    order = rng.permutation(image_count) if sample_size > 1 else np.arange(image_count)
    used_count = image_count // sample_size * sample_size
    return list(order[:used_count].reshape(-1, sample_size))


def _sample_until_piece_count(image_paths: list[Path], settings: Settings, seed: int) -> list[Path]:
    """Return the shortest prefix of a random order of images that has `least_pieces` pieces."""
    order = np.random.default_rng(seed).permutation(len(image_paths))
    shuffled_paths = [image_paths[index] for index in order]
    cumulative_counts = np.cumsum([count_image_pieces(path, settings) for path in shuffled_paths])
    return shuffled_paths[: np.searchsorted(cumulative_counts, settings["least_pieces"]) + 1]


def _read_image_size(image_path: Path) -> tuple[int, int]:
    """Return (width, height), or zeros for an unreadable image, whose runs record the error."""
    with suppress(InputError), open_image(ImageFile.from_path(image_path)) as image:
        height, width = get_oriented_size(image)
        return width, height
    return 0, 0
