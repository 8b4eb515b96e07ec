"""A batch's means and paired differences, with 95% confidence intervals.

The source images of one bag are not independent, so the bag is the sampling unit. A failed run
scores zero.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distjig.core.arrays import FloatArray
from distjig.evaluation.columns import Record

METRIC_LABELS = {
    "count": "count right",
    "sedas": "SEDAS",
    "enas": "ENAS",
    "perfect": "perfect",
    "neighbour": "neighbour",
}
ALL_GROUPS_LABEL = "all bags"
MAX_BASELINES = 4  # the first methods of a suite, which are compared with every later one

_PER_BAG_METRICS = ("count", "neighbour")  # the others are means over a bag's source images
_BINARY_METRICS = ("count", "perfect")
_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
_NORMAL_CRITICAL_VALUE = 1.959964  # that quantile of the standard normal distribution


class Mean(NamedTuple):
    """An estimate and its 95% confidence interval, whose bounds are NaN for a single bag."""

    value: float
    low: float = np.nan
    high: float = np.nan


class MethodSummary(NamedTuple):
    """The runs of one method on one group's bags of one size, and the means of their metrics."""

    group: str
    image_count: int | None  # per bag; None for all sizes together
    method: str
    runs: list[Record]
    means: dict[str, Mean]


class PairedDifference(NamedTuple):
    """The means of the metrics of `method` minus those of `baseline` on the same bags."""

    group: str
    method: str
    baseline: str
    bag_count: int
    means: dict[str, Mean]


class WinnerSummary(NamedTuple):
    """Two sentences on the best method. `is_clear` is false if its margin may be chance."""

    headline: str
    detail: str
    is_clear: bool


def group_rows[Key: Hashable](
    rows: Iterable[Record], key: Callable[[Record], Key]
) -> dict[Key, list[Record]]:
    """Return `rows` grouped by `key`, in the order of first occurrence."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def get_metric_value(run: Record, metric: str) -> float:
    """Return the value of `metric` in `run`, from 0 to 1. It is 0 if the run failed."""
    if metric == "count":
        return float(run["count_error"] == 0)
    return float(run[metric] or 0)


def describe_hints(run: Record) -> str:
    """Return the hints that the run's method received, such as "count and shape".

    Batches of release 0.1.0 lack these columns.
    """
    return " and ".join(hint for hint in ("count", "shape") if run.get(f"give_{hint}"))


def format_interval(mean: Mean) -> str:
    """Return the interval of `mean` as text, or "" if it has none."""
    return "" if np.isnan(mean.low) else f"{mean.low:.3f} to {mean.high:.3f}"


def estimate_proportion(values: FloatArray, weights: FloatArray, is_binary: bool = False) -> Mean:
    """Return the weighted mean of `values` in [0, 1], with a score interval (Wilson, 1927).

    `weights` sum to 1. The interval stays within [0, 1], and uses the effective sample size that
    the variance implies. `is_binary` means that the values count successes.
    """
    mean, variance, critical_value = _estimate_mean(values, weights)
    if len(values) < 2:
        return Mean(mean)
    if is_binary:  # the variance of a binary outcome follows from its mean
        critical_value = _NORMAL_CRITICAL_VALUE
    elif not variance:
        return Mean(mean, mean, mean)
    # A few binary outcomes that are all equal have no variance, yet do not determine the mean.
    inverse_sample_size = variance / (mean * (1 - mean)) if variance else 1 / len(values)
    ratio = critical_value**2 * inverse_sample_size
    center = mean + ratio / 2
    half_width = np.sqrt(ratio * mean * (1 - mean) + ratio**2 / 4)
    low = float((center - half_width) / (1 + ratio))
    high = float((center + half_width) / (1 + ratio))
    return Mean(mean, min(max(low, 0), mean), max(min(high, 1), mean))


def compute_means(runs: list[Record]) -> dict[str, Mean]:
    """Return the mean of each metric over `runs`."""
    return {
        metric: estimate_proportion(*_collect_samples(runs, metric), metric in _BINARY_METRICS)
        for metric in METRIC_LABELS
    }


def summarize_methods(bags: pa.Table) -> list[MethodSummary]:
    """Return a summary for each group, size and method, and over all sizes if there are several."""
    summaries = []
    for group, group_runs in group_rows(bags.to_pylist(), itemgetter("group")).items():
        runs_by_size = dict(sorted(group_rows(group_runs, itemgetter("pictures")).items()))
        if len(runs_by_size) > 1:
            runs_by_size[None] = group_runs
        for image_count, size_runs in runs_by_size.items():
            for method, runs in group_rows(size_runs, itemgetter("method")).items():
                summaries.append(
                    MethodSummary(group, image_count, method, runs, compute_means(runs))
                )
    return summaries


def compute_differences(bags: pa.Table) -> list[PairedDifference]:
    """Return the differences between methods in each group, and over all if there are several."""
    all_runs = bags.to_pylist()
    groups = list(group_rows(all_runs, itemgetter("group")).items())
    if len(groups) > 1:
        groups.append((ALL_GROUPS_LABEL, all_runs))
    differences = []
    for group, group_runs in groups:
        runs_by_method = list(group_rows(group_runs, itemgetter("method")).values())
        for index, runs in enumerate(runs_by_method[:MAX_BASELINES]):
            for later_runs in runs_by_method[index + 1 :]:
                differences.append(_compute_paired_difference(group, runs, later_runs))
    return differences


def summarize_winner(bags: pa.Table, metric: str) -> WinnerSummary:
    """Describe the method with the best mean `metric` over all bags, and its margin."""
    runs_by_method = group_rows(bags.to_pylist(), itemgetter("method")).values()
    best_runs, *other_runs = sorted(
        runs_by_method, key=lambda runs: -compute_means(runs)[metric].value
    )
    best_method = best_runs[0]["method"]
    mean = compute_means(best_runs)[metric]
    mean_text = f"{METRIC_LABELS[metric]} {mean.value:.3f}"
    if not other_runs:
        detail = f"The 95% interval is {format_interval(mean)}." if len(best_runs) > 1 else ""
        return WinnerSummary(f"{best_method}: {mean_text}", detail, True)

    difference = _compute_paired_difference(ALL_GROUPS_LABEL, best_runs, other_runs[0])
    runner_up = difference.baseline
    margin = difference.means[metric]
    if not margin.value:
        return WinnerSummary(f"{best_method} and {runner_up} tie, with {mean_text}", "", False)
    is_significant = bool(margin.low > 0)
    verb = "wins" if is_significant else "leads"
    headline = f"{best_method} {verb} with {mean_text}, {margin.value:.3f} ahead of {runner_up}"
    if len(best_runs) == 1:
        return WinnerSummary(headline, "One bag cannot tell a margin from chance.", False)
    caveat = "" if is_significant else ", so it may be chance"
    detail = f"The margin's 95% interval is {format_interval(margin)}{caveat}."
    return WinnerSummary(headline, detail, is_significant)


def _collect_samples(runs: list[Record], metric: str) -> tuple[FloatArray, FloatArray]:
    """Return each run's value of `metric`, and its weight. The weights sum to 1."""
    values = np.array([get_metric_value(run, metric) for run in runs])
    weights = [1 if metric in _PER_BAG_METRICS else run["pictures"] for run in runs]
    return values, np.array(weights) / sum(weights)


def _estimate_mean(values: FloatArray, weights: FloatArray) -> tuple[float, float, float]:
    """Return the weighted mean, its variance, and the critical value of Student's t."""
    from scipy.special import stdtrit

    count = len(values)
    mean = float(np.clip(weights @ values, values.min(), values.max()))  # against rounding errors
    biased_variance = float(((weights * (values - mean)) ** 2).sum())
    variance = biased_variance * count / max(count - 1, 1)
    return mean, variance, float(stdtrit(count - 1, _UPPER_QUANTILE))


def _compute_paired_difference(
    group: str, runs: list[Record], baseline_runs: list[Record]
) -> PairedDifference:
    """Return `runs` minus `baseline_runs`, with paired t-intervals. Both are in bag order."""
    means = {}
    for metric in METRIC_LABELS:
        values, weights = _collect_samples(runs, metric)
        baseline_values, _ = _collect_samples(baseline_runs, metric)
        mean, variance, critical_value = _estimate_mean(values - baseline_values, weights)
        half_width = critical_value * variance**0.5
        means[metric] = Mean(mean, *np.clip([mean - half_width, mean + half_width], -1, 1))
    return PairedDifference(group, runs[0]["method"], baseline_runs[0]["method"], len(runs), means)
