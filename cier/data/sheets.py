"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path

import polars as pl

from cier.files import staged


def write_sheet(table: pl.DataFrame, path: Path) -> None:
    """Text that would run as a formula gets an apostrophe. The byte-order mark says UTF-8."""
    # A spreadsheet set to another separator starts a cell after each semicolon or tab.
    formula = r"(^|[;\t\r\n])([\s\"]*[=+\-@])"
    inert = table.with_columns(pl.col(pl.String).str.replace_all(formula, "${1}'${2}"))
    with staged(path) as temporary:
        inert.write_csv(temporary, include_bom=True)
