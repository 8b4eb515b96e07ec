"""Decorators that declare command-line parameters, and the options that commands share."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def add_option(
    names: str, metavar: str, help_text: str, default: object = None, **keywords: Any
) -> Decorator:
    """Declare an option with the space-separated `names`. Click infers its type from `default`."""
    if default is not None:
        keywords |= {"default": default, "show_default": True}
    return click.option(*names.split(), metavar=metavar, help=help_text, **keywords)


def add_flag(names: str, help_text: str) -> Decorator:
    """Declare a boolean option with the space-separated `names`."""
    return click.option(*names.split(), is_flag=True, help=help_text)


def add_path_arguments(name: str, metavar: str) -> Decorator:
    """Declare a positional argument that takes one or more paths."""
    return click.argument(name, metavar=metavar, nargs=-1, required=True)


out_option = add_option("-o --out", "OUT", "The output directory.", required=True)
seed_option = add_option("--seed", "N", "The same seed gives the same result.", 0)
overwrite_option = add_flag("--overwrite", "Replace an earlier result.")
no_rotate_option = add_flag("--no-rotate", "All pieces are upright.")
engine_option = add_option("--engine", "auto|local|ray", "Local threads, or Ray.", "auto")
address_option = add_option("--address", "HOST:PORT", "A running Ray cluster; or set RAY_ADDRESS.")
workers_option = add_option("--workers", "N", "Cores to use; all by default.", type=int)
