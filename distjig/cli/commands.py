"""The commands. Each option is passed to the Python API as the keyword argument of its name."""

import gc
import sys
from collections.abc import Callable
from typing import Any

import click

import distjig
from distjig.cli.mix_command import mix
from distjig.cli.parameters import (
    add_flag,
    add_option,
    add_path_arguments,
    address_option,
    engine_option,
    no_rotate_option,
    out_option,
    overwrite_option,
    seed_option,
    workers_option,
)
from distjig.cli.train_command import train
from distjig.core.errors import INTERRUPTED_EXIT_STATUS, DistjigError
from distjig.core.terminal import escape_control_characters


class _CommandGroup(click.Group):
    """Lists commands in workflow order, and adapts Click's handling of Ctrl-C and usage errors."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # Click would sort them alphabetically

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would exit with status 1
            sys.exit(INTERRUPTED_EXIT_STATUS)
        except click.UsageError as error:  # its message may quote an argument
            if not isinstance(error, click.exceptions.NoArgsIsHelpError):
                error.message = escape_control_characters(error.message)  # type: ignore[misc]
            raise


def _call_with_frozen_imports[**Parameters, Result](
    function: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Result:
    """Exclude all existing objects from garbage collection, and then call `function`.

    Ray triggers a full collection every few seconds, and imported modules never become garbage.
    The API is imported lazily, so looking up `function` has imported its modules by this point.
    """
    gc.freeze()
    return function(*args, **kwargs)


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(distjig.__version__, message="distjig %(version)s", help="Show the version.")
def app() -> None:
    """Rebuild every picture from a mixed bag of shuffled, rotated tiles."""


@app.command()
@add_option("-o --out", "OUT", "The output directory.", "distjig-demo")
@overwrite_option
def demo(out: str, overwrite: bool) -> None:
    """Mix the bundled photographs, solve, score and report."""
    from distjig.cli.demo import run_demo

    run_demo(out, overwrite)


app.add_command(mix)


@app.command()
@add_path_arguments("inputs", "INPUT...")
@out_option
@add_flag("--each", "Solve each sheet, directory or ZIP file separately.")
@add_option("--piece-size", "N|WxH", "A sheet's tile size; detected by default.")
@no_rotate_option
@add_option("--puzzles", "K", "The number of pictures, if known.", type=int)
@add_option("--shape", "ROWSxCOLS", "Each picture's size in pieces, if known.")
@add_option("--pins", "FILE", "Fixed placements, such as a corrected CSV file.")
@seed_option
@add_option(
    "--method", "default|paper|paikin-tal", "distjig's method, or a published one.", "default"
)
@add_option(
    "--measure", "learned|mgc|prediction|FILE", "The compatibility measure; FILE is .npy or .py."
)
@add_option("--model", "FILE", "A model file from train.")
@add_option(
    "--clustering", "single|complete|average|spectral", "How segments are clustered.", "single"
)
@add_flag("--no-stitching", "Skip the mini-assemblies.")
@add_option("--constant", "NAME=VALUE", "Override one of the paper's constants.", multiple=True)
@add_flag("--candidates", "Also write each side's best matches.")
@engine_option
@address_option
@workers_option
@overwrite_option
def solve(
    inputs: tuple[str],
    out: str,
    each: bool,
    no_rotate: bool,
    no_stitching: bool,
    constant: tuple[str],
    **settings: Any,
) -> None:
    """Find and rebuild the pictures in a bag of pieces.

    An INPUT is a directory, ZIP file or glob of tiles, a shuffled sheet, a Parquet or .npy file, or
    a bag from mix. Photographs of tiles and scans of shreds are detected too.
    """
    from distjig.cli.summaries import show_each, show_solution
    from distjig.config.options import parse_constants

    settings |= {
        "rotate": not no_rotate,
        "stitching": not no_stitching,
        "constants": parse_constants(list(constant)),
        "progress": True,
    }
    if each:
        solutions = _call_with_frozen_imports(distjig.solve_each, inputs, out, **settings)
        show_each(solutions, out)
        sys.exit(1 if solutions.failed else 0)
    solution = _call_with_frozen_imports(distjig.solve, inputs, out, **settings)
    show_solution(solution, out)


@app.command()
@click.argument("out")
@add_option("--truth", "BAG", "The output directory of mix.", required=True)
@add_flag("--json as_json", "Print JSON, for scripts.")
def score(out: str, truth: str, as_json: bool) -> None:
    """Compare placements with the ground truth.

    OUT is the output directory of solve, or a Parquet or CSV file of placements.
    """
    from distjig.cli.summaries import show_score

    show_score(distjig.score(out, truth), as_json)


@app.command()
@click.argument("out")
@add_option("--truth", "BAG", "The output directory of mix.")
def report(out: str, truth: str | None) -> None:
    """Write OUT/report.html, a page that shows the result.

    OUT is the output directory of solve or of bench.
    """
    print(escape_control_characters(f"Report: {distjig.write_report(out, truth)}"))


@app.command()
@click.argument("result", metavar="OUT")
@add_option(
    "--images", "INPUT", "An image for each piece; repeatable.", required=True, multiple=True
)
@add_option("-o --out", "DIRECTORY", "The directory for the new images.", required=True)
@overwrite_option
def render(result: str, images: tuple[str], out: str, overwrite: bool) -> None:
    """Assemble masks or other images by a result's placements.

    OUT is the output directory of solve. INPUT is a directory, ZIP file or quoted glob of images,
    which are matched to the pieces by file stem, or an .npy file, which is matched by index.
    """
    from distjig.cli.summaries import show_rendered

    show_rendered(distjig.render(result, images, out, overwrite=overwrite), out)


@app.command()
@click.argument("suite")
@out_option
@add_option("--data", "DIRECTORY", "Local copies of the data sets, instead of downloads.")
@add_option("--only", "NAME", "Run only this method of the suite; repeatable.", multiple=True)
@add_option("--bag", "N", "Run one bag, and keep its files.", type=int)
@engine_option
@address_option
@workers_option
@overwrite_option
def bench(suite: str, out: str, only: tuple[str], **settings: Any) -> None:
    """Run a suite of bags through several methods, and tabulate.

    SUITE is a TOML file, or one of demo, paper, single, damage, worn and scale.
    """
    from distjig.cli.summaries import show_batch

    settings |= {"only": list(only) or None, "progress": True}
    batch = _call_with_frozen_imports(distjig.bench, suite, out, **settings)
    show_batch(batch, out)
    if "ok" not in batch.bags["status"].to_pylist():
        raise DistjigError("Every run failed. The column `error` of bags.parquet has the causes.")


app.add_command(train)
