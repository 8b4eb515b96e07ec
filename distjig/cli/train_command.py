"""The `train` command."""

from typing import Any

import click

import distjig
from distjig.cli.parameters import (
    add_flag,
    add_option,
    add_path_arguments,
    overwrite_option,
    seed_option,
)
from distjig.core.terminal import escape_control_characters


@click.command()
@add_path_arguments("pictures", "PICTURE...")
@add_option("-o --out", "PATH", "The model file; with --all, a directory.", required=True)
@add_option(
    "--steps",
    "N",
    "Steps for the clean network; 1000 by default. With --all, the limit of each recipe.",
    type=int,
)
@add_option("--damage-steps", "N", "Steps for each other network.", 0)
@add_option("--fonts", "DIRECTORY", "Fonts for generated pages and drawings.")
@add_flag("--from-scratch", "Do not start from the shipped model.")
@add_flag("--all all_models", "Train every model of the package from scratch.")
@seed_option
@overwrite_option
def train(pictures: tuple[str], out: str, all_models: bool, **settings: Any) -> None:
    """Fit the seam model to your own kind of pictures, or train all models.

    A PICTURE is an image file or a directory of them.
    """
    path = distjig.train(pictures, out, all_models=all_models, progress=True, **settings)
    if all_models:
        message = f"Weights: {path}. To use them, copy the .npz files to distjig/models/weights."
    else:
        message = f"Model: {path}. Pass it to solve with --model."
    print(escape_control_characters(message))
