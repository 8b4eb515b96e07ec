"""The summaries that the commands print on standard output."""

import json
from collections.abc import Sequence
from textwrap import indent
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from distjig.core.terminal import escape_control_characters
from distjig.core.text import format_count
from distjig.storage.paths import resolve_path

if TYPE_CHECKING:
    from distjig.each.solve_each import Solutions
    from distjig.evaluation.bench import Batch
    from distjig.evaluation.scoring import Score
    from distjig.inputs.bag import Bag
    from distjig.outputs.solution import Solution

MAX_PRINTED_ROWS = 20
_INPUT_COUNT_COLUMNS = ("pieces", "puzzles", "leftovers")
_ACCURACY_METRICS = ("direct", "edas", "sedas", "enas")


def print_escaped(line: str) -> None:
    """Print `line` with its control characters escaped, since it may contain a file name."""
    print(escape_control_characters(line))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print an indented table. The first column is left-aligned, the others right-aligned."""
    cells = [[escape_control_characters(str(cell)) for cell in row] for row in (header, *rows)]
    alignments = ["left"] + ["right"] * (len(header) - 1)
    text = tabulate(cells, tablefmt="plain", disable_numparse=True, colalign=alignments)
    print(indent(text, "  "))


def show_bag(bag: Bag, out: str) -> None:
    """Print the size of the `bag` that `mix` wrote to `out`."""
    pieces = format_count(len(bag), "piece")
    pictures = format_count(len(bag.pictures), "picture")
    print_escaped(
        f"{pieces} of {bag.width} × {bag.height} px from {pictures}, in {resolve_path(out)}"
    )


def show_solution(solution: Solution, out: str) -> None:
    """Print the counts, the largest puzzles and the remarks of the `solution` in `out`."""
    from distjig.outputs.tables import count_duplicates

    puzzles = solution.puzzles.to_pylist()
    pictures = format_count(len({puzzle["source"] for puzzle in puzzles}), "picture")
    fragmented_count = len({puzzle["source"] for puzzle in puzzles if puzzle["fragment"]})
    if fragmented_count:
        pictures += f" ({fragmented_count:,} of them in parts)"
    pieces = format_count(len(solution.bag), "piece")
    duplicate_count = count_duplicates(solution.placements)
    leftovers = f"{len(solution.leftovers) - duplicate_count:,} left over"
    if duplicate_count:
        leftovers += f", besides {format_count(duplicate_count, 'duplicate')}"
    print(f"Found {pictures} in {pieces}; {leftovers}.")
    if puzzles:
        print_table(
            ("picture", "pieces", "rows × cols", "holes", "confidence", ""),
            [_format_puzzle_row(puzzle) for puzzle in puzzles[:MAX_PRINTED_ROWS]],
        )
    if len(puzzles) > MAX_PRINTED_ROWS:
        sizes = [puzzle["pieces"] for puzzle in puzzles[MAX_PRINTED_ROWS:]]
        total = format_count(sum(sizes), "piece")
        print(f"  and {len(sizes):,} smaller ones, with {total} in all; see puzzles.parquet")
    for remark in solution.run["remarks"]:
        print_escaped(remark)
    if solution.bag.has_bands:
        band_count = solution.bag.pixel_source.pixel_format.channels
        print(
            f"The {band_count} bands were matched on their principal components, which the PNG "
            "files show. The TIFF files have all bands."
        )
    if solution.doubtful:
        print(
            "The result is doubtful: many pieces have low confidence. `distjig report` shows where."
        )
    _print_result_location(out)


def _format_puzzle_row(puzzle: dict[str, Any]) -> tuple[str, ...]:
    from distjig.outputs.image_plan import get_image_name

    labels = []
    if puzzle["doubtful"]:
        labels.append("doubtful")
    if puzzle["fragment"]:
        labels.append(f"part of {puzzle['source']}")
    return (
        get_image_name(puzzle["puzzle"]),
        f"{puzzle['pieces']:,}",
        f"{puzzle['rows']} × {puzzle['cols']}",
        f"{puzzle['holes']:,}",
        f"{puzzle['confidence']:.2f}",
        ", ".join(labels),
    )


def _print_result_location(out: str) -> None:
    print_escaped(f"The pictures and placements.parquet are in {resolve_path(out)}")


def show_rendered(paths: list[str], out: str) -> None:
    """Print the number of images that `render` wrote to `out`."""
    print_escaped(f"Wrote {format_count(len(paths), 'image')} to {resolve_path(out)}")


def show_each(solutions: Solutions, out: str) -> None:
    """Print the inputs of `solutions`: failed ones first, then doubtful ones, then with remarks."""
    rows = solutions.inputs.to_pylist()
    failed_count = len(solutions.failed)
    doubtful_count = sum(bool(row["doubtful"]) for row in rows)
    print(
        f"Solved {len(rows) - failed_count:,} of {format_count(len(rows), 'input')}; "
        f"{doubtful_count:,} doubtful, {failed_count:,} failed."
    )
    rows.sort(key=lambda row: (not row["error"], not row["doubtful"], not row["remarks"]))
    printed_rows = rows[:MAX_PRINTED_ROWS]
    header = ("input", *_INPUT_COUNT_COLUMNS, "")
    print_table(header, [_format_input_row(row) for row in printed_rows])
    if len(rows) > MAX_PRINTED_ROWS:
        print(f"  and {len(rows) - MAX_PRINTED_ROWS:,} more; see inputs.parquet")
    for row in printed_rows:
        if message := row["error"] or row["remarks"]:
            print_escaped(f"{row['input']}: {message}")
    _print_result_location(out)


def _format_input_row(row: dict[str, Any]) -> tuple[str, ...]:
    if row["error"]:
        return row["input"], *("" for _ in _INPUT_COUNT_COLUMNS), "failed"
    counts = [f"{row[column]:,}" for column in _INPUT_COUNT_COLUMNS]
    return row["input"], *counts, "doubtful" if row["doubtful"] else ""


def show_score(score: Score, as_json: bool) -> None:
    """Print the accuracy of each source image and the summary of `score`, as a table or JSON."""
    summary = score.summary
    if as_json:
        print(json.dumps({**summary, "by_picture": score.pictures.to_pylist()}, indent=2))
        return
    rows = [
        (
            row["picture"],
            f"{row['pieces']:,}",
            "none" if row["puzzle"] is None else row["puzzle"],
            *(f"{row[metric]:.3f}" for metric in _ACCURACY_METRICS),
            "yes" if row["perfect"] else "no",
        )
        for row in score.pictures.to_pylist()
    ]
    means = [f"{summary[metric]:.3f}" for metric in _ACCURACY_METRICS]
    rows.append(("mean", "", "", *means, f"{summary['perfect']:.0%}"))
    print_table(("picture", "pieces", "puzzle", "direct", "EDAS", "SEDAS", "ENAS", "perfect"), rows)
    puzzles = format_count(summary["puzzles"], "puzzle")
    pictures = format_count(summary["pictures"], "picture")
    print(
        f"Neighbour accuracy {summary['neighbour']:.3f}, precision {summary['precision']:.3f}; "
        f"{puzzles} for {pictures}."
    )
    if summary["buddy_density"] is not None:
        print(
            f"Best buddies on {summary['buddy_density']:.1%} of sides; wrong on "
            f"{summary['wrong_interior_buddies']:,} interior and "
            f"{summary['wrong_border_buddies']:,} border sides."
        )


def show_batch(batch: Batch, out: str) -> None:
    """Print the summary table and the best method of the `batch` that `bench` wrote to `out`."""
    from distjig.evaluation.summary import summarize_winner
    from distjig.evaluation.summary_tables import TABLE_NOTE, build_summary_table, format_cell

    rows = build_summary_table(batch.bags).rows
    print_table(list(rows[0]), [[format_cell(value) for value in row.values()] for row in rows])
    print(TABLE_NOTE)
    winner = summarize_winner(batch.bags, batch.metric)
    print_escaped(f"{winner.headline}. {winner.detail}".rstrip())
    print_escaped(f"The tables, as Parquet, CSV, Markdown and LaTeX, are in {resolve_path(out)}")
