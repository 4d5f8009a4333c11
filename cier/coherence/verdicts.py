"""What the local judges read in each row of a predictions table."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from cier.coherence.labels import A_WORD
from cier.coherence.rule import coherence_metrics
from cier.data.predictions import FORCED_COLUMNS
from cier.metrics.metric import Metric
from cier.progress import Listener, ignore

if TYPE_CHECKING:
    from cier.coherence.sentiment import SentimentJudge

CALIBRATED = Metric(
    "coherence_calibrated",
    "Calibrated",
    "coherence",
    meaning="Rows that are coherent to a judge fitted on people's labels",
)
STEERABILITY = Metric(
    "steerability",
    "Steerability",
    "coherence",
    meaning="How many stars the text moves when its rating is forced from 1 to 5",
)

_STARS = np.arange(1, 6)


def has_coherence(table: pl.DataFrame) -> bool:
    return "predicted_rating" in table and "explanation" in table


def judge_rows(
    table: pl.DataFrame,
    judge: SentimentJudge,
    listener: Listener = ignore,
    calibrated: bool = False,
    memo: Path | None = None,
) -> pl.DataFrame:
    """`stars` and `expected_stars`; `steering` in the rows with texts at forced ratings; and, if
    asked for, the `calibrated` judge's verdict. `memo` is where these judges keep their verdicts.
    """
    texts = table["explanation"].to_list()
    sample = pl.Series(dtype=pl.UInt32)
    if set(FORCED_COLUMNS.values()) <= set(table.columns):
        low, high = table[FORCED_COLUMNS[1]], table[FORCED_COLUMNS[5]]
        sample = (low.is_not_null() | high.is_not_null()).arg_true()
        texts += [*low[sample].fill_null(""), *high[sample].fill_null("")]
    probabilities = judge.probabilities(texts, listener, memo and memo / "stars")
    expected, at_1, at_5 = np.split(probabilities @ _STARS, [len(table), len(table) + len(sample)])
    verdicts = pl.DataFrame(
        {"stars": 1 + probabilities[: len(table)].argmax(axis=1), "expected_stars": expected}
    )
    if len(sample):
        steering = pl.Series("steering", [None] * len(table), pl.Float64)
        verdicts = verdicts.with_columns(steering.scatter(sample, at_5 - at_1))
    if calibrated:
        from cier.coherence.calibrated import fits_rating, load_tone_reader

        reader = load_tone_reader(judge.device)
        tones = reader.tones(texts[: len(table)], listener, memo and memo / "tones")
        verdicts = verdicts.with_columns(calibrated=fits_rating(table["predicted_rating"], tones))
    # A text without a word explains nothing, whatever the judges make of it.
    is_worded = table["explanation"].str.contains(A_WORD)
    return verdicts.with_columns(
        pl.when(is_worded).then(pl.col("stars", "expected_stars")),
        pl.col("^calibrated$") & is_worded,
    )


def verdict_metrics(table: pl.DataFrame) -> dict[str, float]:
    """The metrics of whichever of `judge_rows`' columns the table has."""
    metrics: dict[str, float] = {}
    if "stars" in table:
        metrics |= coherence_metrics(table["predicted_rating"], table["stars"])
    if "calibrated" in table:
        metrics[CALIBRATED.key] = 100 * float(table["calibrated"].to_numpy().mean())
    if "steering" in table and table["steering"].count():
        metrics[STEERABILITY.key] = float(table["steering"].drop_nulls().to_numpy().mean())
    return metrics
