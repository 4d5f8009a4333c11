"""Tables as people save them: Parquet, JSON, a workbook, or text with any usual separator."""

import io
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from cier.data.tables.cells import from_rows, from_typed
from cier.data.tables.columns import OTHER, PLACE, Broken, Columns
from cier.data.tables.json_rows import is_json, json_rows
from cier.data.tables.separated import find_header, separated_rows
from cier.errors import UserError
from cier.files import MAX_CELL_CHARACTERS, check_size, checked, checked_parquet, open_text

__all__ = [
    "OTHER",
    "PLACE",
    "Broken",
    "Columns",
    "has_header",
    "name_of",
    "numbers",
    "read_table",
    "require",
]

# As a spreadsheet saves a number of twelve digits or more.
_ROUNDED = r"^[0-9]([.,][0-9]+)?[Ee]\+[1-9][0-9]$"


def read_table(
    source: Path | pl.DataFrame,
    wanted: Collection[str] | Columns,
    broken: list[Broken] | None = None,
    keep: pl.Expr | None = None,
    **decoding: Any,
) -> pl.DataFrame:
    """PLACE, and those of the `wanted` columns that it has. Text is stripped.

    A line that is not a row is refused, unless there is a list of `broken` ones to add it to.
    Only the rows to `keep` are held. `decoding` is for `open_text`.
    """
    columns = wanted if isinstance(wanted, Columns) else Columns({name: [name] for name in wanted})
    name, parts = name_of(source), []
    for part in _parts(source, columns, broken, decoding):
        part = part.with_columns(pl.col(pl.String).str.strip_chars())
        parts.append(part if keep is None else part.filter(keep))
    table = pl.concat(parts)
    for column in table.select(pl.col(pl.String)):
        lengths = column.str.len_chars().fill_null(0)
        if (is_long := lengths > MAX_CELL_CHARACTERS).any():
            if column.name not in columns.unused and not column.name.startswith(OTHER):
                raise UserError(
                    f"{name}, {table[PLACE].filter(is_long)[0]}: {column.name} must be at most "
                    f"{MAX_CELL_CHARACTERS:,} characters, but has {lengths.filter(is_long)[0]:,}. "
                    "Shorten it."
                )
            table = table.with_columns(column.set(is_long, None))
        if column.name in ("user", "item"):
            whole = "a whole ID, not one that a spreadsheet has rounded (import it there as text)"
            require(
                table, ~column.str.contains(_ROUNDED).fill_null(False), column.name, whole, name
            )
    return table


def name_of(source: Path | pl.DataFrame) -> object:
    return source if isinstance(source, Path) else "The table"


def _parts(
    source: Path | pl.DataFrame, columns: Columns, broken: list[Broken] | None, decoding: Any
) -> Iterator[pl.DataFrame]:
    suffix = source.suffix.lower() if isinstance(source, Path) else ""
    if isinstance(source, pl.DataFrame) or suffix in (".parquet", ".pq"):
        try:
            if isinstance(source, Path):
                yield from_typed(
                    pl.scan_parquet(checked_parquet(source), glob=False), source, columns
                )
            else:
                yield from_typed(source.lazy(), name_of(source), columns)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            kind = "Parquet table" if suffix else "table"
            raise UserError(
                f"{name_of(source)} is not a {kind} that can be read: {error}"
            ) from error
    elif suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        yield from _separated(_workbook_as_text(source, columns), source, columns, broken)
    else:
        with open_text(source, **decoding) as file:
            if is_json(file, suffix):
                yield from from_rows(json_rows(file, source, columns), source, columns, broken)
            else:
                yield from _separated(file, source, columns, broken)


def _separated(file: TextIO, path: Path, columns: Columns, broken: Any) -> Iterator[pl.DataFrame]:
    """Such a file cannot tell an empty text from a gap."""
    for part in from_rows(separated_rows(file, path, columns), path, columns, broken):
        yield part.with_columns(pl.all().str.strip_chars().replace("", None))


def has_header(path: Path, wanted: Collection[str]) -> bool:
    """Whether a line near the top names several of these columns; one could be a sentence."""
    with open_text(path) as file:
        return find_header(file, Columns({name: [name] for name in wanted})).columns > 1


def numbers(table: pl.DataFrame, column: str, path: Path) -> pl.Series:
    """A column of ratings. They are small, so a comma in one can only be a decimal comma."""
    parsed = table[column]
    if parsed.dtype == pl.String:
        parsed = parsed.str.replace(",", ".").cast(pl.Float64, strict=False)
    require(table, parsed.is_finite(), column, "a number", path)
    return parsed


def require(table: pl.DataFrame, holds: pl.Series, column: str, what: str, source: object) -> None:
    """Refuse the file at the first row where `holds` is not true."""
    broken = table.filter(~holds.fill_null(False))
    if not broken.is_empty():
        value = broken[column][0]
        raise UserError(
            f"{source}, {broken[PLACE][0]}: {column} must be {what}, but is "
            f"{'empty' if value in (None, '') else repr(str(value)[:60])}. Correct or remove such "
            f"rows ({len(broken)} of {len(table)})."
        )


def require_given(table: pl.DataFrame, columns: Iterable[str], source: object) -> None:
    """Refuse the file unless each of these columns is there, with no gap."""
    for column in columns:
        if column not in table:
            raise UserError(f"{source} has no column named {column}. Name it in a header.")
        require(table, table[column].is_not_null(), column, "given in every row", source)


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
