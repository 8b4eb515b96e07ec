"""The style and rendering of all plots, and the plots of a solution's segments."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from distjig.clustering.linkage import compute_linkage
from distjig.core.arrays import FloatArray

FIGURE_WIDTH_INCHES = 5.6
FIGURE_HEIGHT_INCHES = 4
_DOTS_PER_INCH = 130
_RC_PARAMS = {
    "text.parse_math": False,  # dollar signs in a name are not TeX
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "distjig",  # makes the ids in SVG files reproducible
}


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply the report's Matplotlib settings. Figures must be created and rendered inside."""
    with matplotlib.rc_context(_RC_PARAMS):  # type: ignore[arg-type]
        yield


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` as a reproducible file in `file_format`, "png" or "svg"."""
    buffer = io.BytesIO()
    metadata = {"Date": None} if file_format == "svg" else None
    figure.savefig(buffer, format=file_format, dpi=_DOTS_PER_INCH, metadata=metadata)
    return buffer.getvalue()


def create_plot(title: str, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """Return a figure of the default size, and its only axes."""
    figure = Figure((FIGURE_WIDTH_INCHES, FIGURE_HEIGHT_INCHES), layout="constrained")
    return figure, figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)


def use_integer_ticks(axes: Axes) -> None:
    """Restrict the ticks of both axes to integers."""
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))


def plot_similarity(similarity: FloatArray) -> Figure:
    """Return a heat map of `similarity` (segment_count, segment_count), without the diagonal."""
    figure, axes = create_plot("Similarity of the segments", "segment", "segment")
    off_diagonal = np.where(np.eye(len(similarity)), np.nan, similarity)
    figure.colorbar(axes.imshow(off_diagonal, vmin=0, vmax=1, cmap="Blues", interpolation="none"))
    use_integer_ticks(axes)
    return figure


def plot_dendrogram(similarity: FloatArray, method: str, min_similarity: float) -> Figure:
    """Return the dendrogram of `similarity` under the linkage `method`, cut at `min_similarity`.

    Spectral clustering has no dendrogram, so single linkage is shown for it.
    """
    from scipy.cluster.hierarchy import dendrogram

    if method == "spectral":
        method = "single"
    max_distance = 1 - min_similarity
    figure, axes = create_plot(f"Clusters, by {method} link", "segment", "1 − similarity")
    dendrogram(
        compute_linkage(similarity, method),
        ax=axes,
        color_threshold=max_distance,
        above_threshold_color="#999",
    )
    axes.axhline(max_distance, color="black", linestyle="--", linewidth=1, label="the cut")
    axes.set_ylim(0, 1.05)
    axes.legend(loc="lower right")
    return figure
