"""The user's options for a solve, and their parsing and validation."""

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from distjig.config.custom_measure import CustomMeasure, read_measure
from distjig.core.errors import InputError
from distjig.schemas import CONSTANT_TYPES
from distjig.storage.paths import expand_local_path

METHODS = ("default", "paper", "paikin-tal")
MEASURES = ("learned", "mgc", "prediction")
CLUSTERINGS = ("single", "complete", "average", "spectral")
ENGINES = ("auto", "local", "ray")

MIN_PIECE_SIZE = 8  # pixels
MAX_INTEGER_CONSTANT = 10_000
# `shape` is rejected if the cell count and the piece count differ by more than these factors.
MAX_CELLS_PER_PIECE = 4
MAX_PIECES_PER_CELL = 2
# "28", "56x28", "56 × 28 px" or "56,28".
_PAIR_PATTERN = re.compile(r"\s*([0-9]{1,6})\s*(?:[x×*,]\s*([0-9]{1,6}))?\s*(?:px)?")

PieceSize = int | str | tuple[int, int]


@dataclass(frozen=True)
class PaperConstants:
    """The published constants of the Mixed-Bag Solver (Hammoudeh and Pollett, 2017).

    The field names are the keys of `schemas.CONSTANT_TYPES`.
    """

    smallest_segment: int = 7  # minimum piece count of a segment
    segment_share: float = 0.5  # minimum segment size, as a fraction of the round's largest
    stitching_cell: int = 10  # width in pieces of the grid cells that give one stitching piece each
    stitching_depth: int = 3  # target distance of a stitching piece from an empty cell, in pieces
    mini_assembly: int = 100  # piece count of a mini-assembly
    least_similarity: float = 0.1  # minimum similarity at which clusters merge
    new_board: float = 0.5  # mutual compatibility below which the placer starts a new puzzle

    def apply_overrides(self, overrides: Mapping[str, float]) -> PaperConstants:
        """Return a copy with the validated values of `overrides`."""
        converted: dict[str, Any] = {}
        for name, value in overrides.items():
            check_choice("constant", name, list(CONSTANT_TYPES))
            if CONSTANT_TYPES[name] is int:
                check_number(name, value, 1, MAX_INTEGER_CONSTANT, whole=True)
            else:
                check_number(name, value, 0, 1)
            converted[name] = CONSTANT_TYPES[name](value)  # NumPy scalars are not valid in JSON
        return replace(self, **converted)


@dataclass(frozen=True)
class Options:
    """The validated options that can change the placements. See `distjig.solve`."""

    rotate: bool = True
    puzzles: int | None = None
    shape: tuple[int, int] | None = None
    seed: int = 0
    method: str = "default"
    measure: str | CustomMeasure | None = None
    model: Path | None = None
    clustering: str = "single"
    stitching: bool = True
    constants: PaperConstants = field(default_factory=PaperConstants)
    # Only adds an output table, so it is omitted from `repr` and thereby from checkpoint keys.
    candidates: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        check_choice("--method", self.method, METHODS)
        if not isinstance(self.measure, CustomMeasure):
            check_choice("--measure", self.measure_name, (*MEASURES, "FILE.npy", "FILE.py"))
        check_choice("--clustering", self.clustering, CLUSTERINGS)
        check_number("--seed", self.seed, 0, whole=True)
        if self.puzzles is not None:
            check_number("--puzzles", self.puzzles, 1, whole=True)
        if self.method == "paikin-tal" and self.puzzles is None:
            raise InputError(
                "method 'paikin-tal' requires `puzzles` (--puzzles K); got None. "
                "It must be told the count."
            )
        if self.shape and self.method != "default":
            raise InputError(
                f"method {self.method!r} does not support `shape` (--shape). Omit one of them."
            )
        if self.model and self.measure_name != "learned":
            raise InputError(
                "`model` (--model) requires measure 'learned' (--measure learned); "
                f"got {self.measure_name!r}."
            )

    @property
    def measure_name(self) -> str:
        """The name of the measure in `run.json`, with the method's default resolved."""
        if isinstance(self.measure, CustomMeasure):
            return f"own: {self.measure.name}"
        return self.measure or ("learned" if self.method == "default" else "prediction")

    def list_frame_shapes(self, rotation_step: int) -> list[tuple[int, int]]:
        """Return `shape` if it is set, and its transpose if pieces rotate by quarter turns."""
        if not self.shape:
            return []
        rows, cols = self.shape
        if rotation_step == 1:
            return [(rows, cols), (cols, rows)]
        return [(rows, cols)]

    def check_piece_count(self, piece_count: int) -> None:
        """Raise InputError if `puzzles` or `shape` is inconsistent with `piece_count`."""
        if self.puzzles and self.puzzles > piece_count:
            raise InputError(
                f"`puzzles` (--puzzles) is {self.puzzles}, more than the {piece_count:,} pieces."
            )
        if not self.shape:
            return
        rows, cols = self.shape
        cell_count = rows * cols * (self.puzzles or 1)
        if cell_count > MAX_CELLS_PER_PIECE * piece_count:
            raise InputError(
                f"`shape` (--shape) {rows}x{cols} gives {cell_count:,} cells, but there are only "
                f"{piece_count:,} pieces. The shape counts pieces, not pixels."
            )
        if self.puzzles and MAX_PIECES_PER_CELL * cell_count < piece_count:
            raise InputError(
                f"{self.puzzles} `puzzles` (--puzzles) of `shape` (--shape) {rows}x{cols} hold "
                f"{cell_count:,} pieces, but there are {piece_count:,}. Correct or omit either."
            )


def parse_options(**arguments: Any) -> Options:
    """Return the `Options` for the keyword arguments of `distjig.solve`."""
    converters: dict[str, Callable[[Any], Any]] = {
        "rotate": bool,
        "measure": read_measure,
        "stitching": bool,
        "candidates": bool,
        "shape": lambda shape: None if shape is None else parse_shape(shape),
        "model": lambda model: None if model is None else expand_local_path(model),
        "constants": lambda overrides: PaperConstants().apply_overrides(overrides or {}),
    }
    for name, converter in converters.items():
        if name in arguments:
            arguments[name] = converter(arguments[name])
    return Options(**arguments)


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raise InputError unless `value`, of the option `name`, is in `choices`."""
    if value not in choices:
        raise InputError(f"{name} {value!r} is not one of: {', '.join(choices)}.")


def check_number(
    name: str, value: object, minimum: float, maximum: float = math.inf, whole: bool = False
) -> None:
    """Raise InputError unless `minimum <= value <= maximum`. `whole` requires an integer."""
    number_type = numbers.Integral if whole else numbers.Real
    if (
        isinstance(value, number_type)
        and not isinstance(value, bool)
        and minimum <= float(value) <= maximum
    ):
        return
    type_name = "whole number" if whole else "number"
    limits = f"{minimum:g} or more" if maximum == math.inf else f"from {minimum:g} to {maximum:g}"
    raise InputError(f"{name} must be a {type_name} {limits}, not {value!r}.")


def parse_pair(name: str, value: PieceSize, syntax: str, minimum: int) -> tuple[int, int]:
    """Return two integers from a pair, from text such as "56x28", or from one number for both.

    Both must be at least `minimum`. `name` and `syntax` describe the option in errors.
    """
    if isinstance(value, Iterable) and not isinstance(value, str):
        text = "x".join(map(str, value))
    else:
        text = str(value)
    if match := _PAIR_PATTERN.fullmatch(text.lower()):
        pair = (int(match[1]), int(match[2] or match[1]))
        if min(pair) >= minimum:
            return pair
    raise InputError(f"{name} must be {syntax}, each at least {minimum}, not {text!r}.")


def parse_piece_size(value: PieceSize) -> tuple[int, int]:
    """Return (width, height) in pixels."""
    return parse_pair("--piece-size", value, "N or WxH in pixels", MIN_PIECE_SIZE)


def parse_shape(value: str | tuple[int, int]) -> tuple[int, int]:
    """Return (rows, cols) in pieces."""
    return parse_pair("--shape", value, "ROWSxCOLS", 1)


def parse_constants(assignments: Sequence[str]) -> dict[str, float]:
    """Return the names and values of `--constant` arguments such as "mini_assembly=50"."""
    overrides: dict[str, float] = {}
    for assignment in assignments:
        name, _, text = (part.strip() for part in assignment.partition("="))
        try:
            overrides[name.replace("-", "_")] = int(text) if text.isdecimal() else float(text)
        except ValueError:
            raise InputError(f"--constant must be NAME=NUMBER, not {assignment!r}.") from None
    return overrides
