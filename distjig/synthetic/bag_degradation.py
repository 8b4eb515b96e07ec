"""The degradations of `mix`, whose parameters the user sets."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from distjig.config.options import MIN_PIECE_SIZE, check_number
from distjig.core.arrays import FloatArray, PixelArray
from distjig.core.errors import InputError
from distjig.synthetic.effects import crop_pieces, round_to_uint8, sample_exposure_gains
from distjig.synthetic.table_photos import photograph_pieces

PIECES_PER_BATCH = 1024  # determines the order of the random draws


@dataclass(frozen=True)
class BagDegradation:
    """The parameters of `distjig.mix` with the same names. Zero or false disables each."""

    drop: float = 0
    erode: int = 0
    jitter: bool = False
    exposure: float = 0
    noise: float = 0
    sheet_jpeg: int = 0
    tile_jpeg: int = 0
    table: bool = False
    mirror: bool = False
    overlap: int = 0
    duplicates: float = 0
    normalize: bool = False

    def check_values(self, width: int, height: int) -> None:
        """Raise `InputError` unless the parameters are valid for pieces of this size."""
        max_erosion = (min(width, height) - MIN_PIECE_SIZE) // 2
        check_number("--drop", self.drop, 0, 0.99)
        check_number("--erode", self.erode, 0, max_erosion, whole=True)
        check_number("--exposure", self.exposure, 0, 1)
        check_number("--noise", self.noise, 0, 255)
        check_number("--sheet-jpeg", self.sheet_jpeg, 0, 100, whole=True)
        check_number("--tile-jpeg", self.tile_jpeg, 0, 100, whole=True)
        check_number("--overlap", self.overlap, 0, min(width, height) - 1, whole=True)
        check_number("--duplicates", self.duplicates, 0, 1)
        if self.sheet_jpeg and (self.tile_jpeg or self.table):
            raise InputError(
                "`sheet_jpeg` (--sheet-jpeg) makes one sheet, so it cannot be combined with "
                "`tile_jpeg` (--tile-jpeg) or `table` (--table), which make JPEG tiles."
            )

    @property
    def default_form(self) -> str:
        """The storage form of the bag, in which JPEG compression is stored as JPEG files."""
        if self.sheet_jpeg:
            return "sheet"
        return "tiles" if self.tile_jpeg or self.table else "parquet"


def degrade_pieces(pieces: PixelArray, degradation: BagDegradation, rng: Generator) -> PixelArray:
    """Return `pieces` with jitter, exposure errors, normalization, noise and the table.

    It may modify `pieces`. The caller cuts, drops, duplicates and mirrors the pieces and applies
    centered erosion before, and JPEG compression after.
    """
    if degradation.jitter:
        gap = 2 * degradation.erode
        top, left = rng.integers(gap + 1, size=(2, len(pieces)))
        pieces = crop_pieces(pieces, top, left, pieces.shape[1] - gap, pieces.shape[2] - gap)
    if degradation.noise or degradation.exposure or degradation.normalize:
        for start in range(0, len(pieces), PIECES_PER_BATCH):
            batch = pieces[start : start + PIECES_PER_BATCH]
            values = batch.astype(np.float32)
            if degradation.exposure:
                values *= sample_exposure_gains(len(values), degradation.exposure, rng)
            if degradation.normalize:
                values = _normalize_ranges(values.round().clip(0, 255))
            if degradation.noise:
                values = values.clip(0, 255)
                values = values + degradation.noise * rng.standard_normal(values.shape, np.float32)
            batch[:] = round_to_uint8(values)
    return photograph_pieces(pieces, rng) if degradation.table else pieces


def _normalize_ranges(values: FloatArray) -> FloatArray:
    """Map each piece's minimum over all channels to 0 and its maximum to 255. A flat piece is 0."""
    minimum = values.min((1, 2, 3), keepdims=True)
    maximum = values.max((1, 2, 3), keepdims=True)
    normalized: FloatArray = (values - minimum) * (255 / np.maximum(maximum - minimum, 1))
    return normalized
