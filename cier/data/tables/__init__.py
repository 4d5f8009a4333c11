"""Tables as people save them: Parquet, JSON, a workbook, or text with any usual separator."""

import io
import zipfile
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TextIO

import polars as pl

from cier.data.tables.columns import PLACE, Broken, Columns
from cier.data.tables.json_rows import is_json, read_json
from cier.data.tables.separated import find_header, read_separated
from cier.errors import UserError
from cier.files import MAX_CELL_CHARACTERS, check_size, checked, checked_parquet, open_text

__all__ = ["PLACE", "Broken", "Columns", "has_header", "numbers", "read_table", "require"]


def read_table(
    path: Path,
    wanted: Collection[str] | Columns,
    opener: Callable[[Path], AbstractContextManager[TextIO]] = open_text,
    broken: list[Broken] | None = None,
) -> pl.DataFrame:
    """Those of the `wanted` columns that the file has, as text, and PLACE. No empty rows.

    A line that is not a row is refused, unless there is a list to add it to.
    """
    columns = wanted if isinstance(wanted, Columns) else Columns.named(wanted)
    table = _read(path, columns, opener, broken)
    for column in table.drop(PLACE):
        is_short = column.str.len_chars().fill_null(0) <= MAX_CELL_CHARACTERS
        require(table, is_short, column.name, f"at most {MAX_CELL_CHARACTERS:,} characters", path)
    return table


def _read(
    path: Path,
    columns: Columns,
    opener: Callable[[Path], AbstractContextManager[TextIO]],
    broken: list[Broken] | None,
) -> pl.DataFrame:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path, columns)
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return read_separated(_workbook_as_text(path, columns), path, columns, broken)
    with opener(path) as file:
        read = read_json if is_json(file, suffix) else read_separated
        return read(file, path, columns, broken)


def has_header(path: Path, wanted: Collection[str]) -> bool:
    """Whether a line near the top names several of these columns; one could be a sentence."""
    with open_text(path) as file:
        return find_header(file, Columns.named(wanted)).columns > 1


def numbers(table: pl.DataFrame, column: str, path: Path) -> pl.Series:
    """A column of ratings. They are small, so a comma in one can only be a decimal comma."""
    parsed = table[column].str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
    require(table, parsed.is_finite(), column, "a number", path)
    return parsed


def require(table: pl.DataFrame, holds: pl.Series, column: str, what: str, path: Path) -> None:
    """Refuse the file at the first row where `holds` is not true."""
    broken = table.filter(~holds.fill_null(False))
    if not broken.is_empty():
        value = broken[column][0]
        raise UserError(
            f"{path}, {broken[PLACE][0]}: {column} must be {what}, but is "
            f"{repr(value[:60]) if value else 'empty'}. Correct or remove such rows "
            f"({len(broken)} of {len(table)})."
        )


def _read_parquet(path: Path, columns: Columns) -> pl.DataFrame:
    try:
        table = pl.scan_parquet(checked_parquet(path), glob=False)
        schema = table.collect_schema()
        positions = {
            name: at
            for name, at in columns.match(schema.names(), path).items()
            if not (name in columns.incidental and schema.dtypes()[at].is_nested())
        }
        # pandas writes NaN for a gap, and whole numbers beside a gap as floats.
        floats = pl.selectors.float().fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        named = {name: pl.nth(number).cast(pl.String) for name, number in positions.items()}
        place = pl.format("row {}", pl.int_range(1, pl.len() + 1)).alias(PLACE)
        return table.with_columns(floats).select(place, **named).collect()
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} is not a Parquet table of text and numbers: {error}") from error


def _workbook_as_text(path: Path, columns: Columns) -> TextIO:
    """The one sheet whose header names the most wanted columns, as CSV."""
    import fastexcel

    if zipfile.is_zipfile(checked(path)):
        with zipfile.ZipFile(path) as packed:
            check_size(sum(part.file_size for part in packed.infolist()), f"{path}, unpacked,")
    try:
        book = fastexcel.read_excel(checked(path))
        sheets = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise UserError(f"{path} is not a workbook that can be read. Save it as CSV.") from error
    texts = {
        name: io.StringIO(sheet.write_csv(include_header=False), newline=None)
        for name, sheet in sheets.items()
    }
    found = {name: find_header(text, columns).columns for name, text in texts.items()}
    best = [name for name, count in found.items() if count == max(found.values())]
    if len(best) > 1 and found[best[0]]:
        raise UserError(f"{path} has the table on the sheets {', '.join(best)}. Keep one.")
    return texts[best[0]]
