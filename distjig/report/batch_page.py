"""The template context of a batch's page, and the plot files that are saved with it."""

import shlex
import warnings
from operator import itemgetter
from pathlib import PurePosixPath
from typing import Any

from distjig.evaluation import columns
from distjig.evaluation.columns import BAG_SETTINGS, METHOD_SETTINGS, Record
from distjig.evaluation.summary import (
    METRIC_LABELS,
    compute_means,
    describe_hints,
    format_interval,
    get_metric_value,
    group_rows,
    summarize_winner,
)
from distjig.evaluation.summary_tables import (
    build_differences_table,
    build_summary_table,
    format_cell,
)
from distjig.evaluation.sweeps import find_varying_keys, format_label
from distjig.report import batch_plots, plots
from distjig.report.batch_plots import Series
from distjig.storage.formats import read_metadata, read_table
from distjig.storage.paths import StoragePath

MAX_WORST_RUNS_PER_METHOD = 5


def build_batch_context(directory: StoragePath) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the variables of `batch.html` for the batch in `directory`, and its plots by name."""
    metadata = read_metadata(directory / columns.BATCH_FILE)
    bags = read_table(directory / columns.BAGS_FILE)
    metric = metadata.get("metric", "enas")
    runs_by_method = group_rows(bags.to_pylist(), itemgetter("method"))
    ranking = [_summarize_method(runs, metric) for runs in runs_by_method.values()]
    plot_files = _render_plots(runs_by_method, metric)
    context = {
        "metadata": metadata,
        "bag_count": len(bags["bag"].unique()),
        "metric": METRIC_LABELS[metric],
        "winner": summarize_winner(bags, metric),
        "ranking": sorted(ranking, key=lambda row: -row["mean"].value),
        "has_hint_columns": "give_count" in bags.column_names,
        "summary": build_summary_table(bags).rows,
        "differences": build_differences_table(bags).rows,
        "table_files": [
            name for name in directory.list_names() if name.endswith((".csv", ".md", ".tex"))
        ],
        "plots": {
            name.removesuffix(".svg"): content
            for name, content in plot_files.items()
            if name.endswith(".svg")
        },
        "worst_runs": _list_worst_runs(directory, metadata, runs_by_method, metric),
        "format_cell": format_cell,
        "format_interval": format_interval,
    }
    return context, plot_files


def _summarize_method(runs: list[Record], metric: str) -> Record:
    """Return the row of one method in the ranking."""
    return {
        "method": runs[0]["method"],
        "mean": compute_means(runs)[metric],
        "hints": describe_hints(runs[0]),
        "failure_count": sum(run["status"] != "ok" for run in runs),
    }


def _list_worst_runs(
    directory: StoragePath, metadata: Record, runs_by_method: Series, metric: str
) -> list[Record]:
    """Return each method's worst runs by increasing `metric`, with commands that repeat them."""

    def get_sort_key(run: Record) -> tuple[float, bool]:
        return get_metric_value(run, metric), run["status"] == "ok"

    images = read_table(directory / columns.PICTURES_FILE).select(["bag", "method", "picture"])
    images_by_run = group_rows(images.to_pylist(), itemgetter("bag", "method"))
    batch_name = PurePosixPath(directory.path).name
    worst_runs = []
    for method_index, (method, runs) in enumerate(runs_by_method.items()):
        for run in sorted(runs, key=get_sort_key)[:MAX_WORST_RUNS_PER_METHOD]:
            image_rows = images_by_run.get((run["bag"], method), [])
            output_name = f"{batch_name}-bag-{run['bag']}-{method_index}"
            details = {
                "metric_value": get_metric_value(run, metric),
                "image_names": [row["picture"] for row in image_rows],
                "rerun_command": _format_rerun_command(metadata, run, output_name),
            }
            worst_runs.append(run | details)
    return sorted(worst_runs, key=get_sort_key)


def _format_rerun_command(metadata: Record, run: Record, output_directory: str) -> str:
    arguments = ["distjig", "bench", "--bag", str(run["bag"]), f"--only={run['method']}"]
    if metadata["data"]:
        arguments.append(f"--data={metadata['data']}")
    arguments += [f"--out={output_directory}", "--overwrite", "--", metadata["suite"]]
    return shlex.join(arguments)


def _render_plots(runs_by_method: Series, metric: str) -> dict[str, bytes]:
    """Return every plot as PNG and as SVG, by file name."""
    all_runs = [run for runs in runs_by_method.values() for run in runs]
    has_setting_columns = "group_name" in all_runs[0]
    settings = [*BAG_SETTINGS, *METHOD_SETTINGS] if has_setting_columns else []
    with plots.apply_style(), warnings.catch_warnings():
        # A name may be in a script that Matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = {"methods": batch_plots.plot_methods(runs_by_method, metric)}
        for setting in settings:
            if panels := _group_sweep_panels(all_runs, setting):
                name = f"by-{setting.replace('_', '-')}"
                figures[name] = batch_plots.plot_sweep(panels, setting, metric)
        for name in ("sedas", "enas", "perfect"):
            title = f"{METRIC_LABELS[name]} by the size of the bag"
            figures[name] = batch_plots.plot_sweep({title: runs_by_method}, "pictures", name)
        figures["count"] = batch_plots.plot_count_errors(runs_by_method)
        figures["time"] = batch_plots.plot_solve_times(runs_by_method)
        return {
            f"plot-{name}.{file_format}": plots.render_figure(figure, file_format)
            for name, figure in figures.items()
            for file_format in ("png", "svg")
        }


def _group_sweep_panels(all_runs: list[Record], setting: str) -> dict[str, Series]:
    """Return the runs that differ only in `setting`, by panel title and then by legend label.

    A panel is a group of bags, and is omitted unless `setting` varies in one of its series.
    """
    titles = _label_variants(all_runs, "group", [key for key in BAG_SETTINGS if key != setting])
    legend_labels = _label_variants(
        all_runs, "method", [key for key in METHOD_SETTINGS if key != setting]
    )
    panels = {}
    for title, panel_runs in group_rows(all_runs, lambda run: titles[run["group"]]).items():
        series = group_rows(panel_runs, lambda run: legend_labels[run["method"]])
        if any(find_varying_keys(runs, [setting]) for runs in series.values()):
            panels[title] = {
                name: runs
                for name, runs in series.items()
                if runs[0][setting] is not None or find_varying_keys(runs, [setting])
            }
    return panels


def _label_variants(runs: list[Record], column: str, settings: list[str]) -> dict[str, str]:
    """Map each value of `column`, "group" or "method", to a label that shows only `settings`.

    The variants of one table in a suite get the same label if they agree in all `settings`.
    """
    representatives = {run[column]: run for run in runs}.values()
    labels = {}
    for name, variants in group_rows(representatives, itemgetter(f"{column}_name")).items():
        varying_settings = find_varying_keys(variants, settings)
        for run in variants:
            labels[run[column]] = format_label(name, run, varying_settings)
    return labels
