"""Tables as people save them: Parquet, JSON Lines, a workbook, or text with any usual separator."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cier.errors import UserError
from cier.files import checked, read_text

# The column that says where each row stands in its file, as in "line 7".
PLACE = "place"

_SEPARATORS = ",\t;|"
_MOST_TITLE_LINES = 50


def read_table(
    path: Path, wanted: Collection[str], read: Callable[[Path], str] = read_text
) -> pl.DataFrame:
    """Those of the `wanted` columns that the file has, as text, and PLACE. No empty rows."""
    match path.suffix.lower():
        case ".parquet" | ".pq":
            return _read_parquet(path, wanted)
        case ".jsonl" | ".ndjson" | ".json":
            return _read_json_lines(path, wanted)
        case ".xlsx" | ".xls" | ".ods":
            return _read_separated(_workbook_as_text(path, wanted), path, wanted)
        case _:
            return _read_separated(read(path), path, wanted)


def has_header(path: Path, wanted: Collection[str]) -> bool:
    """Whether a line near the top names several of these columns; one could be a sentence."""
    return _find_header(read_text(path), wanted).columns > 1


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


def _plain_name(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", name).lower().split()
    return "_".join(words)


def _match_columns(names: Sequence[str], wanted: Collection[str], path: Path) -> dict[str, int]:
    plain = [_plain_name(name) for name in names]
    for name in wanted:
        if plain.count(name) > 1:
            raise UserError(f"{path} has more than one column named {name}. Keep one.")
    found = {name: plain.index(name) for name in wanted if name in plain}
    if not found:
        raise UserError(
            f"{path} has none of the columns {', '.join(wanted)}. "
            f"It has: {', '.join(names)[:200] or 'nothing'}. Name its columns in a header."
        )
    return found


def _read_parquet(path: Path, wanted: Collection[str]) -> pl.DataFrame:
    try:
        table = pl.scan_parquet(checked(path), glob=False)
        columns = _match_columns(table.collect_schema().names(), wanted, path)
        named = {name: pl.nth(number).cast(pl.String) for name, number in columns.items()}
        place = pl.format("row {}", pl.int_range(1, pl.len() + 1)).alias(PLACE)
        return table.select(place, **named).collect()
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} is not a Parquet table of text and numbers: {error}") from error


def _read_json_lines(path: Path, wanted: Collection[str]) -> pl.DataFrame:
    rows = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            try:
                # Numbers stay as they were written, as they do in every other format.
                rows[number] = json.loads(
                    line, parse_int=str, parse_float=str, parse_constant=lambda _: None
                )
            except (ValueError, RecursionError):
                rows[number] = None
            if not isinstance(rows[number], dict):
                raise UserError(f"{path}, line {number}: each line must be one JSON object.")
    keys = list(dict.fromkeys(key for row in rows.values() for key in row))
    columns = {}
    for name, position in _match_columns(keys, wanted, path).items():
        columns[name] = [row.get(keys[position]) for row in rows.values()]
        for number, value in zip(rows, columns[name], strict=True):
            if not isinstance(value, str | None):
                raise UserError(f"{path}, line {number}: {name} must be text or a number.")
    return _as_table(columns, list(rows), path)


class _Header(NamedTuple):
    line: int  # from 0
    separator: str
    columns: int


def _find_header(text: str, wanted: Collection[str]) -> _Header:
    """The first line and separator that name the most wanted columns."""
    best = _Header(0, ",", 0)
    for number, line in enumerate(islice(io.StringIO(text), _MOST_TITLE_LINES)):
        for separator in _SEPARATORS:
            names = {_plain_name(cell.strip().strip('"')) for cell in line.split(separator)}
            if (count := len(names.intersection(wanted))) > best.columns:
                best = _Header(number, separator, count)
    return best


def _workbook_as_text(path: Path, wanted: Collection[str]) -> str:
    """The one sheet whose header names the most wanted columns, as CSV."""
    import fastexcel

    try:
        book = fastexcel.read_excel(checked(path))
        sheets = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise UserError(f"{path} is not a workbook that can be read. Save it as CSV.") from error
    texts = {name: sheet.write_csv(include_header=False) for name, sheet in sheets.items()}
    found = {name: _find_header(text, wanted).columns for name, text in texts.items()}
    best = [name for name, count in found.items() if count == max(found.values())]
    if len(best) > 1 and found[best[0]]:
        raise UserError(f"{path} has the table on the sheets {', '.join(best)}. Keep one.")
    return texts[best[0]]


def _read_separated(text: str, path: Path, wanted: Collection[str]) -> pl.DataFrame:
    skipped, separator, _ = _find_header(text, wanted)
    lines = list(islice(io.StringIO(text), skipped, None))
    # Spreadsheets quote tab-separated fields; scripts join them with tabs and nothing else.
    unquoted = separator == "\t" and _has_bare_quotes(lines)
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    rows = {}
    try:
        header = next(reader, [])
        positions = _match_columns(header, wanted, path)
        needed = max(number for number, name in enumerate(header, start=1) if name.strip())
        for row in reader:
            # With one column, a writer marks an empty value by quoting it.
            if any(cell.strip() for cell in row) or lines[reader.line_num - 1] == '""\n':
                if len(row) < needed or any(cell.strip() for cell in row[len(header) :]):
                    raise csv.Error(f"the header has {len(header)} fields and this row {len(row)}")
                rows[skipped + reader.line_num] = row
    except csv.Error as error:
        raise UserError(
            f"{path}, line {skipped + reader.line_num}: {error}. Remove what is not a row, and "
            'put text that holds the separator or a " in double quotes, with each " doubled.'
        ) from error
    columns = {
        name: [row[at].strip() or None for row in rows.values()] for name, at in positions.items()
    }
    return _as_table(columns, list(rows), path)


def _has_bare_quotes(lines: list[str]) -> bool:
    """Whether tab-separated lines have a quote where a program that quotes would leave none."""
    rows = [line.split("\t") for line in lines if line.strip("\n")]
    cells = [cell.strip() for row in rows for cell in row if '"' in cell]
    if any('"' in cell.strip('"').replace('""', "") for cell in cells):
        return True
    # Where every line is a whole row, an unpaired quote does not open a field of several lines.
    return len({len(row) for row in rows}) == 1 and any(cell.count('"') % 2 for cell in cells)


def _as_table(columns: dict[str, list[str | None]], lines: list[int], path: Path) -> pl.DataFrame:
    cells = {PLACE: [f"line {line}" for line in lines], **columns}
    try:
        return pl.DataFrame(cells, schema=dict.fromkeys(cells, pl.String))
    except UnicodeError as error:
        raise UserError(f"{path} holds text that is not valid Unicode: {error}.") from error
