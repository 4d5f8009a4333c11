"""JSON Lines, or one JSON document that holds a table."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from cier.data.tables.columns import Broken, Columns, gather
from cier.errors import UserError

# Numbers stay as they were written, as they do in every other format.
_parse = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
).decode
# A row may leave out a key, so the columns are those of this many rows.
_ROWS_THAT_NAME_COLUMNS = 20_000
_SURROGATE = re.compile("[\ud800-\udfff]")

_Rows = Iterable[tuple[str, str, Any]]  # each row's place, its text if it is a line, and its value


def is_json(file: TextIO, suffix: str) -> bool:
    starts_as_json = re.match(r'\s*(\[\s*)?\{\s*"', file.read(1000))
    return suffix in (".json", ".jsonl", ".ndjson") or bool(starts_as_json)


def read_json(
    file: TextIO, path: Path, columns: Columns, broken: list[Broken] | None
) -> pl.DataFrame:
    source = _source(file, path, columns)
    first = (row for *_, row in islice(source(), _ROWS_THAT_NAME_COLUMNS))
    keys = list(dict.fromkeys(key for row in first if isinstance(row, dict) for key in row))
    if not keys:
        raise UserError(f'{path} has no rows. Each must be a JSON object, with keys in "quotes".')
    chosen = {name: keys[position] for name, position in columns.match(keys, path).items()}

    def rows() -> Iterator[list[str | None]]:
        for place, line, row in source():
            if not isinstance(row, dict):
                message = f"{path}, {place}: each {place.split()[0]} must be one JSON object."
                Broken(place, line or json.dumps(row), message).report(broken)
                continue
            cells: list[str | None] = [place]
            for name, key in chosen.items():
                cell = row.get(key)
                cell = json.dumps(cell) if isinstance(cell, bool) else cell
                if not isinstance(cell, str | None):
                    if name not in columns.incidental:
                        raise UserError(f"{path}, {place}: {name} must be text or a number.")
                    cell = None
                # Scrapers cut text in the middle of an emoji's two escapes.
                cells.append(
                    _SURROGATE.sub("\ufffd", cell) if cell and not cell.isascii() else cell
                )
            yield cells

    return gather(rows(), chosen, path)


def _source(file: TextIO, path: Path, columns: Columns) -> Callable[[], _Rows]:
    def lines() -> _Rows:
        file.seek(0)
        for number, line in enumerate(file, start=1):
            if line.strip():
                try:
                    yield f"line {number}", line, _parse(line)
                except (ValueError, RecursionError):
                    yield f"line {number}", line, None

    start = list(islice(lines(), 2))
    is_lines = len(start) == 2 or path.suffix.lower() in (".jsonl", ".ndjson")
    if not start or (is_lines and not re.match(r"\s*(\[|\{\s*$)", start[0][1])):
        return lines
    file.seek(0)
    try:
        rows = _rows_of(_parse(file.read()), columns)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Is the file whole?") from error
    return lambda: ((f"row {number}", "", row) for number, row in enumerate(rows, start=1))


def _rows_of(document: Any, columns: Columns) -> list[Any]:
    """A list of rows, an object around one, or an object of columns as pandas writes it."""
    match document:
        case list():
            return document
        case {"columns": list(names), "data": list(rows)} if all(type(r) is list for r in rows):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
        case dict() if all(isinstance(value, dict) for value in document.values()):
            if not columns.count(document):
                return list(document.values())
            labels = dict.fromkeys(label for column in document.values() for label in column)
            return [{name: column.get(at) for name, column in document.items()} for at in labels]
        case dict():
            lists = [value for value in document.values() if isinstance(value, list) and value]
            if len(tables := [rows for rows in lists if isinstance(rows[0], dict)]) == 1:
                return tables[0]
            if len(lists) == len(document) and len(set(map(len, lists))) == 1:
                return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    return [document]
