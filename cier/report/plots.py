"""The report's plots, as SVG."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from statistics import stdev

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cier.coherence.rule import is_coherent
from cier.metrics.cost import INFERENCE_RATE, TRAINING_SECONDS
from cier.metrics.metric import Metric
from cier.models import FLOORS, variant
from cier.report.studies import Entry

_PANELS_ACROSS = 3
_LOGARITHMIC = (TRAINING_SECONDS.key, INFERENCE_RATE.key)
_MOST_LABEL = 32
GREY, BLUE, ORANGE = "#767676", "#0072b2", "#d55e00"


def panels(count: int, height: float) -> tuple[Figure, list[Axes]]:
    across = min(count, _PANELS_ACROSS)
    down = math.ceil(count / across)
    figure = Figure((1.2 + 2.9 * across, down * height), layout="constrained")
    grid = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    for axes in grid[count:]:
        axes.remove()
    for axes in grid[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    return figure, grid[:count]


def shortened(label: str) -> str:
    printable = "".join(filter(str.isprintable, label))
    return printable if len(printable) <= _MOST_LABEL else printable[: _MOST_LABEL - 1] + "…"


def as_svg(figure: Figure) -> str:
    drawing = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    return drawing.getvalue()


def dot_plot(entries: Sequence[Entry], metrics: Sequence[Metric]) -> str:
    """A panel for each figure: each model's mean and standard deviation, and the floor's line."""
    figure, grid = panels(len(metrics), height=0.8 + 0.22 * len(entries))
    for axes, metric in zip(grid, metrics, strict=True):
        key = metric.key
        for place, entry in enumerate(entries):
            if not (values := entry.values(key)):
                continue
            is_floor = entry.model in FLOORS
            is_cier = variant(entry.model).model in ("cier", "cier-plus")
            colour = GREY if is_floor else ORANGE if is_cier else BLUE
            spread = stdev(values) if len(values) > 1 else None
            axes.errorbar(entry.mean(key), place, xerr=spread, fmt="o", color=colour, ms=5)
            if is_floor and metric.better:
                axes.axvline(entry.mean(key), color=GREY, linestyle="--", linewidth=0.8)
        if key in _LOGARITHMIC:
            axes.set_xscale("log")
        else:
            axes.locator_params(axis="x", nbins=5)
        axes.set_title(metric.label, fontsize=10, y=1, parse_math=False)
        axes.grid(axis="y", color="#eeeeee")
        labels = [shortened(entry.label) for entry in entries]
        axes.set_yticks(range(len(entries)), labels, parse_math=False)
        axes.set_ylim(len(entries) - 0.5, -0.5)
    return as_svg(figure)


def sentiment_plot(judged: Mapping[str, pl.DataFrame]) -> str:
    """A panel for each model: the judge's stars against the predicted rating, in quarter stars."""
    figure, grid = panels(len(judged), height=3.1)
    for axes, (model, table) in zip(grid, judged.items(), strict=True):
        table = table.drop_nulls("stars")
        table = table.with_columns(
            coherent=is_coherent(table["predicted_rating"], table["stars"]),
            quarter=((pl.col("predicted_rating") * 4).floor().clip(4, 19) + 0.5) / 4,
        )
        axes.fill_between([1, 5], [0, 4], [2, 6], color="#f0f0f0", label="within one star")
        for is_blue, label in ((True, "coherent"), (False, "not coherent")):
            x, y, rows = table.filter(coherent=is_blue).group_by("quarter", "stars").len()
            areas = 4 + 700 * rows.to_numpy() / len(table)
            axes.scatter(x, y, areas, BLUE if is_blue else ORANGE, alpha=0.7, lw=0, label=label)
        means = table.group_by("quarter").agg(pl.mean("expected_stars")).sort("quarter")
        axes.plot(*means, ".-", color="black", linewidth=1, markersize=3, label="mean stars")
        axes.set(xlim=(0.9, 5.2), ylim=(0.5, 5.5), xticks=range(1, 6), xlabel="Predicted rating")
        axes.set_title(shortened(model), fontsize=10, parse_math=False)
    for axes in grid[::_PANELS_ACROSS]:
        axes.set_ylabel("Judged stars")
    legend = figure.legend(
        *grid[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=2 if len(grid) == 1 else 4,
        fontsize=9,
        frameon=False,
    )
    for dots in legend.legend_handles[1:3]:
        dots.set_sizes([30])  # type: ignore[union-attr]
    return as_svg(figure)
