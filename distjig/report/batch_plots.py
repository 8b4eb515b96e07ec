"""The plots of a batch. Error bars are 95% confidence intervals."""

import textwrap
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from distjig.core.arrays import FloatArray
from distjig.evaluation.columns import Record
from distjig.evaluation.summary import METRIC_LABELS, compute_means, group_rows
from distjig.evaluation.sweeps import format_setting
from distjig.report.plots import (
    FIGURE_HEIGHT_INCHES,
    FIGURE_WIDTH_INCHES,
    create_plot,
    use_integer_ticks,
)

MAX_LINE_CHARACTERS = 44
MAX_LABEL_LINES = 3
MAX_PANELS = 12
MAX_EXPLICIT_TICKS = 12  # a numeric setting with more values gets Matplotlib's ticks
MAX_HISTOGRAM_BINS = 31
_METRIC_LIMITS = (0, 1.03)  # with padding for markers at 1
_LEGEND_LINE_INCHES = 0.21
_COLORS = ["#0072b2", "#e69f00", "#cc79a7", "#56b4e9", "#000000", "#8c6d31", "#332288"]
_MARKERS = "osD^v*"

type Series = dict[str, list[Record]]  # runs by legend label


def plot_sweep(panels: dict[str, Series], setting: str, metric: str) -> Figure:
    """Return the mean of `metric` against `setting`. `panels` has each subplot's runs by title."""
    plotted_panels = list(panels.items())[:MAX_PANELS]
    panel_count = len(plotted_panels)
    labels = list(dict.fromkeys(label for _, series in plotted_panels for label in series))
    figure = Figure((FIGURE_WIDTH_INCHES, 1 + 3 * panel_count), layout="constrained")
    x_label = "pictures in the bag" if setting == "pictures" else setting
    for index, (title, series) in enumerate(plotted_panels, start=1):
        axes = figure.add_subplot(
            panel_count, 1, index, xlabel=x_label, ylabel=METRIC_LABELS[metric]
        )
        axes.set_title(_wrap_label(title))
        _draw_sweep_panel(axes, series, labels, setting, metric)
    _add_legend(figure, labels)
    return figure


def _draw_sweep_panel(
    axes: Axes, series: Series, labels: list[str], setting: str, metric: str
) -> None:
    """Draw one subplot. `labels` is the legend of the entire figure, which fixes the styles."""
    values = list(dict.fromkeys(run[setting] for runs in series.values() for run in runs))
    is_numeric = all(format_setting(value).replace(".", "", 1).isdecimal() for value in values)
    x_by_value = {
        value: float(value) if is_numeric else index for index, value in enumerate(values)
    }
    ticks = list(x_by_value.values())
    # Each series has a small horizontal offset, so that equal means do not hide each other.
    min_tick_distance = min(np.diff(sorted(ticks)), default=1)
    offset_step = min_tick_distance * min(0.04, 0.3 / len(labels))
    for label, runs in series.items():
        series_index = labels.index(label)
        runs_by_x = dict(sorted(group_rows(runs, lambda run: x_by_value[run[setting]]).items()))
        offset = offset_step * (series_index - (len(labels) - 1) / 2)
        means, errors = _compute_error_bars(list(runs_by_x.values()), metric)
        axes.errorbar(
            [x + offset for x in runs_by_x],
            means,
            errors,
            capsize=3,
            linestyle="-" if is_numeric else "",
            **_get_series_style(series_index),
        )
    if len(values) <= MAX_EXPLICIT_TICKS or not is_numeric:
        axes.set_xticks(ticks, [_wrap_label(format_setting(value), 16) for value in values])
    if len(values) == 1 or not is_numeric:
        axes.set_xlim(min(ticks) - 0.5, max(ticks) + 0.5)
    axes.set_ylim(*_METRIC_LIMITS)


def plot_count_errors(runs_by_method: Series) -> Figure:
    """Return a histogram of each method's errors in the number of source images."""
    figure, axes = create_plot("Count errors", "pictures found − pictures", "bags")
    errors = [_list_successful_values(runs, "count_error") for runs in runs_by_method.values()]
    all_errors = np.concatenate([[-1, 1], *errors])  # the axis covers at least -1 to 1
    bin_count = min(int(np.ptp(all_errors)) + 1, MAX_HISTOGRAM_BINS)
    bin_edges = np.linspace(all_errors.min() - 0.5, all_errors.max() + 0.5, bin_count + 1)
    colors = [_get_series_style(index)["color"] for index in range(len(errors))]
    axes.hist(errors, bin_edges.tolist(), color=colors)
    use_integer_ticks(axes)
    _add_legend(figure, list(runs_by_method))
    return figure


def plot_solve_times(runs_by_method: Series) -> Figure:
    """Return a scatter plot of seconds against pieces. An axis over a decade is logarithmic."""
    figure, axes = create_plot("Time to solve", "pieces", "seconds")
    for index, runs in enumerate(runs_by_method.values()):
        piece_counts = _list_successful_values(runs, "pieces")
        seconds = _list_successful_values(runs, "seconds")
        axes.scatter(piece_counts, seconds, s=16, alpha=0.7, **_get_series_style(index))
    all_runs = [run for runs in runs_by_method.values() for run in runs]
    for axis, column in ((axes.xaxis, "pieces"), (axes.yaxis, "seconds")):
        values = _list_successful_values(all_runs, column)
        if values and max(values) > 10 * min(values):
            axes.set(**{f"{axis.axis_name}scale": "log"})
            axis.set_major_formatter("{x:,g}")
        else:
            axes.set(**{f"{axis.axis_name}lim": (0, 1.1 * max(values, default=1))})
    _add_legend(figure, list(runs_by_method))
    return figure


def plot_methods(runs_by_method: Series, metric: str) -> Figure:
    """Return a bar chart of the mean of `metric`, for each group of bags and each method."""
    figure, axes = create_plot("Methods side by side", METRIC_LABELS[metric], "")
    method_count = len(runs_by_method)
    bar_height = 0.8 / method_count
    runs_by_group: Series = {}
    for index, runs in enumerate(runs_by_method.values()):
        runs_by_group = group_rows(runs, itemgetter("group"))  # all methods have the same groups
        means, errors = _compute_error_bars(list(runs_by_group.values()), metric)
        y = np.arange(len(runs_by_group)) - 0.4 + (index + 0.5) * bar_height
        color = _get_series_style(index)["color"]
        axes.barh(y, means, bar_height, xerr=errors, color=color, ecolor="#777")
    group_count = len(runs_by_group)
    axes.set_yticks(range(group_count), [_wrap_label(group, 22) for group in runs_by_group])
    axes.set(xlim=_METRIC_LIMITS, ylim=(group_count - 0.5, -0.5))
    inches_per_group = max(0.55, 0.2 * method_count)
    figure.set_figheight(np.clip(1 + group_count * inches_per_group, FIGURE_HEIGHT_INCHES, 100))
    _add_legend(figure, list(runs_by_method))
    return figure


def _list_successful_values(runs: list[Record], column: str) -> list[float]:
    return [run[column] for run in runs if run["status"] == "ok"]


def _compute_error_bars(samples: list[list[Record]], metric: str) -> tuple[FloatArray, FloatArray]:
    """Return each sample's mean, and the lower and upper errors with shape (2, sample_count)."""
    mean, low, high = np.array([compute_means(runs)[metric] for runs in samples], float).T
    return mean, np.nan_to_num([mean - low, high - mean])


def _get_series_style(index: int) -> dict[str, Any]:
    return {"color": _COLORS[index % len(_COLORS)], "marker": _MARKERS[index % len(_MARKERS)]}


def _wrap_label(label: str, width: int = MAX_LINE_CHARACTERS) -> str:
    """Wrap the printable characters of `label`. Beyond `MAX_LABEL_LINES`, elide the middle."""
    lines = textwrap.wrap("".join(filter(str.isprintable, label)), width)
    if len(lines) > MAX_LABEL_LINES:
        last_line = "…" + " ".join(lines)[1 - width :]
        lines = [*lines[: MAX_LABEL_LINES - 1], last_line]
    return "\n".join(lines)


def _add_legend(figure: Figure, labels: list[str]) -> None:
    """Add a legend below the axes, and enlarge `figure` so that the axes keep their size."""
    texts = [_wrap_label(label) for label in labels]
    column_count = int(np.clip(MAX_LINE_CHARACTERS // (max(map(len, texts)) + 4), 1, 3))
    handles = [
        Line2D([], [], linestyle="", **_get_series_style(index)) for index in range(len(labels))
    ]
    # The texts are set afterwards, because `legend` drops labels that start with an underscore.
    placeholders = ["?"] * len(handles)
    legend = figure.legend(handles, placeholders, loc="outside lower center", ncols=column_count)
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set_text(text)
    line_count = np.ceil(sum(text.count("\n") + 1 for text in texts) / column_count)
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_INCHES * line_count)
