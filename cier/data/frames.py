"""A table that the user already has in memory."""

from typing import Any

import polars as pl

from cier.errors import UserError


def as_polars(table: Any) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    import pandas as pd

    if not isinstance(table, pd.DataFrame):
        raise UserError(f"Give a path, or a polars or pandas table, not a {type(table).__name__}.")
    named = [name for name in table.index.names if name is not None and name not in table]
    table = table.reset_index(named) if named else table
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise UserError(f"The table has more than one column named {twice}. Keep one.")
    return pl.DataFrame([_column(values).alias(str(name)) for name, values in table.items()])


def _column(values: Any) -> pl.Series:
    try:
        return pl.Series(values)
    except (TypeError, ValueError):  # pandas lets one column hold both numbers and text
        return pl.Series(values.astype("string"))
