"""The properties of an input that its reader determines for the later stages."""

from dataclasses import dataclass, replace
from typing import Literal

from distjig.core.arrays import IntArray
from distjig.inputs.origins import Origin
from distjig.inputs.sheets.sheet_info import SheetInfo

type InputKind = Literal["tiles", "sheets", "photographs", "shreds"]


@dataclass(frozen=True, eq=False)
class InputProfile:
    """A description of the input. The defaults describe plain tiles of one size.

    A reader receives a `base_profile` with what its callers have determined, and constructs the
    bag with a completed copy.
    """

    kind: InputKind = "tiles"
    # Sentences for the user about what the reader recognized.
    notes: tuple[str, ...] = ()
    # Rows and columns, if the input is one complete sheet.
    sheet_shape: tuple[int, int] | None = None
    # The pieces' cells and the grid, if they were cut from sheets.
    sheets: SheetInfo | None = None
    # Heights and widths before padding, shape (piece_count, 2), if some tiles are partial.
    extents: IntArray | None = None
    # Each piece's file and outline, if the pieces were segmented from images.
    origins: list[Origin] | None = None
    # Indices of pieces that stand for a file or region with nothing to match.
    unusable_pieces: tuple[int, ...] = ()
    # Lines of pixels at every edge that resampling has blurred, and that are not matched.
    blur: int = 0
    # Mean quantization step of the files' JPEG luma tables; 0 if they have none.
    jpeg_step: float = 0
    # Whether the files declare that their channels are spectral bands, even if there are 2 or 4.
    has_bands: bool = False

    @property
    def are_shreds(self) -> bool:
        """Whether the pieces are shredder strips, which may be offset along their length."""
        return self.kind == "shreds"

    def prepend_note(self, note: str) -> InputProfile:
        """Return a copy with `note` first, so that a reader's notes precede its callers'."""
        return replace(self, notes=(note, *self.notes))


DEFAULT_PROFILE = InputProfile()
