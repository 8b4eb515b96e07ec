"""The `mix` command."""

from typing import Any

import click

import distjig
from distjig.cli.parameters import (
    add_flag,
    add_option,
    add_path_arguments,
    no_rotate_option,
    out_option,
    overwrite_option,
    seed_option,
)


@click.command()
@add_path_arguments("pictures", "PICTURE...")
@out_option
@add_option("--piece-size", "N|WxH", "The piece size in pixels.", "28")
@add_option("--fit", "N|WxH", "First scale and crop each picture to this size.")
@no_rotate_option
@seed_option
@add_option("--drop", "FRACTION", "Remove this fraction of the pieces.", 0.0)
@add_option("--erode", "PX", "Remove this many pixels from every side.", 0)
@add_flag("--jitter", "Erode by the same total, at a random offset.")
@add_option("--exposure", "FRACTION", "Vary each piece's brightness by up to this.", 0.0)
@add_option("--noise", "SIGMA", "Add Gaussian noise, in 8-bit levels.", 0.0)
@add_option("--sheet-jpeg", "QUALITY", "Compress all tiles as one JPEG sheet.", 0)
@add_option("--tile-jpeg", "QUALITY", "Compress each tile as a JPEG.", 0)
@add_flag("--table", "Simulate photographs of tiles on a table.")
@add_flag("--mirror", "Mirror each piece with probability 0.5.")
@add_option("--overlap", "PX", "Cut adjacent pieces with this overlap.", 0)
@add_option("--duplicates", "FRACTION", "Add a copy of this fraction of the pieces.", 0.0)
@add_flag("--normalize", "Scale each piece's values to the full range.")
@add_option("--as form", "parquet|tiles|sheet", "The storage format of the pieces.")
@overwrite_option
def mix(pictures: tuple[str], out: str, no_rotate: bool, **settings: Any) -> None:
    """Cut pictures into a shuffled bag, and save the ground truth.

    A PICTURE is an image file or a directory of image files.
    """
    from distjig.cli.summaries import show_bag

    show_bag(distjig.mix(pictures, out, rotate=not no_rotate, **settings), out)
