"""Each dataset's results, summarised over splits."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl


class Style(NamedTuple):
    label: str
    decimals: int = 2


METRIC_STYLES = {
    "rmse": Style("RMSE ↓", 3),
    "mae": Style("MAE ↓", 3),
    "fmr": Style("FMR ↑"),
    "fcr": Style("FCR ↑"),
    "div": Style("DIV ↓", 3),
    "usr": Style("USR ↑"),
    "bleu1": Style("BLEU-1 ↑"),
    "bleu4": Style("BLEU-4 ↑"),
    "rouge1": Style("ROUGE-1 ↑"),
    "rouge2": Style("ROUGE-2 ↑"),
    "rougeL": Style("ROUGE-L ↑"),
    "coherence_bert": Style("Coherence ↑"),
    "coherence_chance": Style("Coherence by chance"),
    "coherence_lift": Style("Coherence lift ↑"),
}


@dataclass(frozen=True)
class Result:
    dataset: str
    model: str
    split: int
    run_id: str
    metrics: dict[str, float]
    predictions: Path


@dataclass(frozen=True)
class Table:
    """Cells of plain text, for `render` to escape."""

    title: str
    header: list[str]
    rows: list[list[str]]


def metrics_table(title: str, results: Sequence[Result]) -> Table:
    """A column for each model: the mean, and the standard deviation where splits are several."""
    by_model: dict[str, list[Result]] = {}
    for result in results:
        by_model.setdefault(result.model, []).append(result)
    rows = [["Splits", *(", ".join(str(run.split) for run in runs) for runs in by_model.values())]]
    for key, style in METRIC_STYLES.items():
        cells = [
            _mean_and_spread([run.metrics[key] for run in runs if key in run.metrics], style)
            for runs in by_model.values()
        ]
        if any(cells):
            rows.append([style.label, *cells])
    return Table(title, ["Test rows", *by_model], rows)


def examples_table(title: str, result: Result) -> Table:
    """Rows from the lowest predicted rating to the highest, chosen with no look at their text."""
    ordered = pl.read_parquet(result.predictions, glob=False).sort("predicted_rating")
    chosen = ordered[sorted({(len(ordered) - 1) * quarter // 4 for quarter in range(5)})]
    rows = [
        [
            f"{row['predicted_rating']:.2f}",
            row["explanation"],
            f"{row['rating']:g}",
            row["reference"],
        ]
        for row in chosen.iter_rows(named=True)
    ]
    return Table(title, ["Predicted", "Explanation", "Rating", "Reference"], rows)


def _mean_and_spread(values: Sequence[float], style: Style) -> str:
    if not values:
        return ""
    figures = [statistics.fmean(values), *([statistics.stdev(values)] if len(values) > 1 else [])]
    return " ± ".join(f"{figure:z.{style.decimals}f}" for figure in figures)
