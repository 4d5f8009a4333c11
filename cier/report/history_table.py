"""A study's results by how many training rows the user has."""

from collections.abc import Iterator

import polars as pl

from cier.metrics.chance import LIFT
from cier.metrics.history import BY_HISTORY, FEWEST, ROWS, band_name
from cier.metrics.match import MATCH
from cier.metrics.rating import RMSE
from cier.report.studies import Study
from cier.report.table import Cell, Table, number

HISTORY = "9-history"
_SHOWN = (RMSE, MATCH, LIFT["fmr"], LIFT["rougeL"])


def history_table(study: Study) -> Iterator[Table]:
    """None if no job has these figures, as in runs of 0.1.0."""
    parts = [
        pl.read_parquet(path, glob=False).with_columns(model=pl.lit(study.name_of(entry)))
        for entry in study.entries
        for result in entry.results
        if (path := result.folder / BY_HISTORY).exists()
    ]
    if not parts:
        return
    everything = pl.concat(parts, how="diagonal_relaxed")
    metrics = [metric for metric in _SHOWN if metric.key in everything]
    means = everything.group_by(FEWEST, "model", maintain_order=True).agg(
        pl.mean(ROWS),
        *(
            (pl.col(each.key) * pl.col(ROWS)).sum()
            / pl.col(ROWS).filter(pl.col(each.key).is_not_null()).sum().replace(0, None)
            for each in metrics
        ),
    )
    rows: list[list[str | Cell]] = [
        [
            band_name(fewest),
            model,
            number(count, 0),
            *(
                "" if x is None else number(x, m.decimals)
                for x, m in zip(own, metrics, strict=True)
            ),
        ]
        for fewest, model, count, *own in means.sort(FEWEST, maintain_order=True).iter_rows()
    ]
    notes = [
        "Each band is scored as a test part of its own, so one with few rows is noisy. Means over "
        "splits and seeds are weighted by their rows."
    ]
    if 0 not in everything[FEWEST]:
        notes.append("No test row has an unseen user.")
    header = ["User's training rows", "Model", "Test rows", *(each.label for each in metrics)]
    title = f"Table 9. By the user's history: {study.title}"
    yield Table(title, header, rows, notes, HISTORY, brief=False)
