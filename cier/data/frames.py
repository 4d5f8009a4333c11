"""A table that the user already has in memory."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from cier.data.tables.cells import whole_text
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
    if getattr(values.dtype, "tz", None):  # polars knows only the named zones
        values = values.dt.tz_convert("UTC")
    holds_lists = values.dtype == object and not values.map(np.isscalar).any()
    if values.dtype.kind in "biufM" or (holds_lists and values.map(np.iterable).any()):
        with suppress(TypeError, ValueError):
            return pl.Series(values)
    # One of pandas' columns can mix numbers, text and any object.
    gaps = values.isna()
    texts = [None if gap else _text(value) for value, gap in zip(values, gaps, strict=True)]
    return pl.Series(texts, dtype=pl.String)


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return whole_text(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
