"""A batch's summary tables, for a terminal or a report, and as CSV, Markdown and LaTeX files."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distjig.core.terminal import escape_control_characters
from distjig.evaluation.columns import BAG_SETTINGS, METHOD_SETTINGS, Record
from distjig.evaluation.summary import (
    METRIC_LABELS,
    Mean,
    compute_differences,
    describe_hints,
    format_interval,
    summarize_methods,
)
from distjig.storage.csv_writer import write_csv
from distjig.storage.paths import StoragePath

TABLE_FILE_PATTERN = r"(summary|differences)\.(csv|md|tex)"
TABLE_NOTE = "In brackets are 95% intervals over bags. A failed bag scores 0. Seconds are medians."
CSV_DECIMALS = 6

# The names of the formats in `tabulate`.
_MARKDOWN_FORMAT = "pipe"
_LATEX_FORMAT = "latex_booktabs"


class SummaryTable(NamedTuple):
    """Two lists with an element for each row."""

    rows: list[Record]  # the cells by heading: strings, numbers and `Mean`s
    csv_extras: list[Record]  # further columns of the CSV file


def build_summary_table(bags: pa.Table) -> SummaryTable:
    """Return the mean metrics of each group, size and method in `bags`."""
    summaries = summarize_methods(bags)
    has_hints = any(describe_hints(summary.runs[0]) for summary in summaries)
    rows = []
    csv_extras = []
    for summary in summaries:
        first_run = summary.runs[0]
        row: Record = {
            "group": summary.group,
            "pictures": str(summary.image_count or "all"),
            "method": summary.method,
        }
        if has_hints:
            row["told"] = describe_hints(first_run)
        row["bags"] = len(summary.runs)
        row["failed"] = sum(run["status"] != "ok" for run in summary.runs)
        row |= _label_means(summary.means)
        row["seconds"] = _compute_median_seconds(summary.runs)
        rows.append(row)
        csv_extras.append({key: first_run.get(key) for key in (*BAG_SETTINGS, *METHOD_SETTINGS)})
    return SummaryTable(rows, csv_extras)


def build_differences_table(bags: pa.Table) -> SummaryTable:
    """Return the paired differences between the methods in `bags`."""
    rows = [
        {
            "group": difference.group,
            "method": difference.method,
            "minus": difference.baseline,
            "bags": difference.bag_count,
            **_label_means(difference.means),
        }
        for difference in compute_differences(bags)
    ]
    return SummaryTable(rows, [{} for _ in rows])


def format_cell(value: object) -> str:
    """Return the text of a cell. A `Mean` has the form "0.950 [.900, .980]"."""
    if isinstance(value, Mean):
        interval = re.sub(r"\b0\.", ".", format_interval(value)).replace(" to", ",")
        return f"{value.value:.3f} [{interval}]" if interval else f"{value.value:.3f}"
    if isinstance(value, float):
        return f"{value:.2f}"
    return "" if value is None else str(value)


def write_summary_tables(bags: pa.Table, directory: StoragePath) -> None:
    """Write each table that has rows to `directory`, as CSV, Markdown and LaTeX."""
    tables = {"summary": build_summary_table(bags), "differences": build_differences_table(bags)}
    for name, (rows, csv_extras) in tables.items():
        if not rows:
            continue
        csv_rows = [_flatten_row(row) | extra for row, extra in zip(rows, csv_extras, strict=True)]
        write_csv(pa.Table.from_pylist(csv_rows), directory / f"{name}.csv")
        (directory / f"{name}.md").write_bytes(_render_table(rows, _MARKDOWN_FORMAT).encode())
        (directory / f"{name}.tex").write_bytes(_render_table(rows, _LATEX_FORMAT).encode())


def _label_means(means: dict[str, Mean]) -> Record:
    return {METRIC_LABELS[metric]: mean for metric, mean in means.items()}


def _compute_median_seconds(runs: list[Record]) -> float | None:
    seconds = [run["seconds"] for run in runs if run["seconds"] is not None]
    return float(np.median(seconds)) if seconds else None


def _flatten_row(row: Record) -> Record:
    """Return the CSV columns of `row`, in which a `Mean` becomes NAME, NAME_low and NAME_high."""
    columns: Record = {}
    for heading, value in row.items():
        name = heading.lower().replace(" ", "_")
        if isinstance(value, Mean):
            columns[name] = _round_for_csv(value.value)
            columns[f"{name}_low"] = _round_for_csv(value.low)
            columns[f"{name}_high"] = _round_for_csv(value.high)
        else:
            columns[name] = value
    return columns


def _round_for_csv(value: float) -> float | None:
    return None if np.isnan(value) else round(float(value), CSV_DECIMALS)


def _render_table(rows: list[Record], table_format: str) -> str:
    from tabulate import tabulate

    alignments = ["left" if isinstance(value, str) else "right" for value in rows[0].values()]
    cells = [[_escape_cell(value, table_format) for value in row.values()] for row in rows]
    text = tabulate(cells, list(rows[0]), table_format, disable_numparse=True, colalign=alignments)
    # After a line break, LaTeX would parse a name's opening bracket or star as an option.
    return re.sub(r"(?m)^ (?=[\[*])", " {}", text) + "\n"


def _escape_cell(value: object, table_format: str) -> str:
    """Return a cell's text on one line. `tabulate` escapes LaTeX itself, but not Markdown."""
    text = " ".join(escape_control_characters(format_cell(value)).split())
    if table_format == _MARKDOWN_FORMAT and isinstance(value, str):
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)
    return text
