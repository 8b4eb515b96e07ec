"""Checks, before any work, that memory and temporary disk space suffice for a bag."""

from distjig.compatibility.measure import LearnedMeasure
from distjig.config.custom_measure import CustomMeasure
from distjig.config.options import Options
from distjig.core.text import format_count
from distjig.execution import shard
from distjig.execution.memory import require_memory, require_temporary_space
from distjig.inputs.bag import Bag
from distjig.search.candidates import CANDIDATES_PER_SIDE

DRIVER_BYTES_PER_PIECE = 500
CANDIDATE_BYTES_PER_PIECE = 700  # in a shard, in addition to the descriptors
DESCRIPTOR_BYTES_PER_FEATURE = 4 * 4  # one int32 for each side of a piece
TASK_BYTES_PER_PIECE = 4000  # in the task that assembles one source image
ASSUMED_PIECES_PER_SOURCE = 100_000  # a large source image; the true size is not yet known
MAX_RESIDENT_SHARD_BYTES = 2**29  # the shards spill the rest to disk
SEARCH_INDEX_BYTES_PER_SIDE = 2 * 26  # about two rows in the table of IVF list assignments


def check_memory(bag: Bag, options: Options) -> None:
    """Raise InputError if the hints in `options` do not fit `bag`, or if memory is insufficient."""
    options.check_piece_count(len(bag))
    require_memory(
        estimate_memory_bytes(len(bag), bag.height, bag.width, options),
        _describe_solve(bag),
        "Run the driver on a larger machine, or split the bag.",
    )


def check_disk(bag: Bag, options: Options) -> None:
    """Raise InputError if the temporary directory cannot hold what local shards would spill."""
    require_temporary_space(estimate_disk_bytes(bag, options), _describe_solve(bag))


def _describe_solve(bag: Bag) -> str:
    return f"Solving {format_count(len(bag), 'piece')} of {bag.width} × {bag.height} px"


def estimate_memory_bytes(piece_count: int, height: int, width: int, options: Options) -> int:
    """Return the peak memory of a solve on one machine, excluding the pixels."""
    descriptor_bytes = DESCRIPTOR_BYTES_PER_FEATURE * _count_features(height, width, options)
    shard_bytes = piece_count * (descriptor_bytes + CANDIDATE_BYTES_PER_PIECE)
    return (
        piece_count * DRIVER_BYTES_PER_PIECE
        + min(shard_bytes, MAX_RESIDENT_SHARD_BYTES)
        + min(piece_count, ASSUMED_PIECES_PER_SOURCE) * TASK_BYTES_PER_PIECE
    )


def estimate_disk_bytes(bag: Bag, options: Options) -> int:
    """Return the temporary disk space of a solve on one machine.

    Each table has its own shard, which spills in full once it exceeds `shard.MAX_IN_MEMORY_BYTES`.
    """
    side_count = 4 * len(bag)
    feature_count = _count_features(bag.height, bag.width, options)
    if isinstance(options.measure, CustomMeasure) and not callable(options.measure.implementation):
        feature_count = side_count + 1  # a score table
    table_bytes = [
        side_count * 4 * (feature_count + 1),  # int32 features and a float32 bias
        side_count * 8 * CANDIDATES_PER_SIDE,  # int32 partners and float32 scores
        side_count * SEARCH_INDEX_BYTES_PER_SIDE,
    ]
    source = bag.pixel_source
    if source.array is None and source.take_pixels is None:  # the pixels are copied into a table
        table_bytes.append(len(bag) * source.pixel_format.piece_bytes)
    return sum(size for size in table_bytes if size > shard.MAX_IN_MEMORY_BYTES)


def _count_features(height: int, width: int, options: Options) -> int:
    """Return the length of one side's descriptor, which is approximate for the other measures."""
    if options.measure_name == "learned":
        return LearnedMeasure.get_descriptor_size(height, width)
    return 6 * max(height, width) + 6
