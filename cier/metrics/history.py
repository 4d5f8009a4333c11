"""Results by how many training rows the user has."""

from collections.abc import Callable

import polars as pl

from cier.metrics.text import Column

BY_HISTORY = "by_history.parquet"
FEWEST, ROWS = "fewest_training_rows", "rows"
# Where each band begins. The first holds the unseen users.
_BANDS = (0, 1, 3, 6, 11, 31)


def by_history(
    users: pl.Series, training_users: pl.Series, metrics_of: Callable[[Column], dict[str, float]]
) -> pl.DataFrame:
    """A row of metrics for each band that has users."""
    known, counts = training_users.str.strip_chars().value_counts()
    history = users.replace_strict(known, counts, default=0)
    bands = pl.Series(_BANDS).search_sorted(history, side="right") - 1
    rows = {_BANDS[band]: (bands == band).arg_true().to_numpy() for band in bands.unique().sort()}
    return pl.DataFrame(
        [{FEWEST: fewest, ROWS: len(own), **metrics_of(own)} for fewest, own in rows.items()],
        infer_schema_length=None,
    )


def band_name(fewest: int) -> str:
    if fewest == 0:
        return "0 (unseen)"
    following = next((start for start in _BANDS if start > fewest), None)
    return f"{fewest} to {following - 1}" if following else f"{fewest} or more"
