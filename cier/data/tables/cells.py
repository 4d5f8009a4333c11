"""From a parser's rows, or a typed table's columns, to the columns that were asked for."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl

from cier.data.tables.columns import PLACE, Broken, Columns
from cier.errors import UserError

# Python's strings take several times the memory of a table's.
_ROWS_AT_ONCE = 50_000


def from_rows(
    rows: Iterator[Any], source: object, columns: Columns, broken: list[Broken] | None
) -> Iterator[pl.DataFrame]:
    """`rows` has the header and then each row, with its place."""
    positions = columns.match(next(rows)[1], source)
    yield pl.DataFrame(schema=dict.fromkeys([PLACE, *positions], pl.String))
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        for line in (row for row in some if isinstance(row, Broken)):
            if broken is None:
                raise UserError(line.message)
            broken.append(line)
        whole = [row for row in some if not isinstance(row, Broken)]
        table = {PLACE: pl.Series([place for place, _ in whole], dtype=pl.String)}
        for name, at in positions.items():
            values = [cells[at] for _, cells in whole]
            if not all(type(value) is str and value.isascii() for value in values):
                values = [_text(cells[at], name, columns, source, place) for place, cells in whole]
            table[name] = pl.Series(values, dtype=pl.String)
        yield pl.DataFrame(table)


def whole_text(text: str) -> str:
    """Scrapers cut text in the middle of an emoji's two escapes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _text(cell: Any, name: str, columns: Columns, source: object, place: str) -> str | None:
    if isinstance(cell, str):
        return whole_text(cell)
    if isinstance(cell, int | float):
        return str(cell).lower()
    if isinstance(cell, list) and name in columns.listed:
        return "; ".join(filter(None, (_text(each, name, columns, source, place) for each in cell)))
    if cell is None or columns.is_incidental(name):
        return None
    raise UserError(f"{source}, {place}: {name} must be text or a number, not a list or an object.")


def from_typed(table: pl.LazyFrame, source: object, columns: Columns) -> pl.DataFrame:
    """Ratings and times keep their types, and the rest is text."""
    schema, chosen = table.collect_schema(), {}
    for name, at in columns.match(schema.names(), source).items():
        column, kind = pl.nth(at), schema.dtypes()[at]
        if kind.is_float():
            column = column.fill_nan(None)  # pandas writes NaN for a gap
        if name == "time" and kind in (pl.Date, pl.Datetime):
            chosen[name] = column
        elif name in columns.numeric and (kind.is_integer() or kind == pl.Float64):
            chosen[name] = column.cast(pl.Float64)
        elif name in columns.listed and kind in (pl.List(pl.String), pl.List(pl.List(pl.String))):
            flat = (
                column if kind == pl.List(pl.String) else column.list.eval(pl.element().explode())
            )
            chosen[name] = flat.list.join("; ")
        elif kind.is_float():  # pandas writes whole numbers beside a gap as floats
            chosen[name] = column.cast(pl.String).str.strip_suffix(".0")
        elif kind.is_nested() and not columns.is_incidental(name):
            raise UserError(f"{source}: {name} must be text or a number, not a list or an object.")
        elif not (columns.is_incidental(name) and _is_no_text(kind)):
            chosen[name] = column.cast(pl.String)
    place = pl.format("row {}", pl.int_range(1, pl.len() + 1)).alias(PLACE)
    return table.select(place, **chosen).collect()


def _is_no_text(kind: pl.DataType) -> bool:
    return kind.is_nested() or kind.is_extension() or kind in (pl.Binary, pl.Duration, pl.Object)
