"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path

import polars as pl

from cier.files import staged

# A spreadsheet set to another separator starts a cell after each semicolon or tab.
_CELL, _FORMULA = r"(^|[;\t\r\n])", r"([\s\"]*[=+\-@])"


def write_sheet(table: pl.DataFrame, path: Path) -> None:
    """Text that would run as a formula gets an apostrophe. The byte-order mark says UTF-8."""
    inert = table.with_columns(pl.col(pl.String).str.replace_all(_CELL + _FORMULA, "${1}'${2}"))
    with staged(path) as temporary:
        inert.write_csv(temporary, include_bom=True)


def as_written(table: pl.DataFrame) -> pl.DataFrame:
    """Without the apostrophes that `write_sheet` adds."""
    return table.with_columns(pl.col(pl.String).str.replace_all(f"{_CELL}'{_FORMULA}", "${1}${2}"))
