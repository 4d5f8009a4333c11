"""JSON Lines, a Python literal to a line as in Amazon's metadata of 2014, or one JSON document."""

import json
import re
from ast import literal_eval
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TextIO

from cier.data.tables.columns import Broken, Columns
from cier.errors import UserError

# Numbers stay as they were written, as they do in every other format.
_parse = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
).decode
# A row may leave out a key, so the columns are those of this many rows.
_ROWS_THAT_NAME_COLUMNS = 20_000


def is_json(file: TextIO, suffix: str) -> bool:
    starts_as_json = re.match(r"""\s*(\[\s*)?\{\s*["']""", file.read(1000))
    return suffix in (".json", ".jsonl", ".ndjson") or bool(starts_as_json)


def json_rows(
    file: TextIO, source: object, columns: Columns
) -> Iterator[tuple[str, list[Any]] | Broken]:
    """The header and then each row, with its place."""
    values = _values(file, source, columns)
    first = list(islice(values, _ROWS_THAT_NAME_COLUMNS))
    keys = list(dict.fromkeys(key for *_, row in first if isinstance(row, dict) for key in row))
    if not keys:
        raise UserError(f'{source} has no rows. Each must be a JSON object, with keys in "quotes".')
    yield "", list(map(str, keys))
    for place, line, row in chain(first, values):
        if isinstance(row, dict):
            yield place, list(map(row.get, keys))
        else:
            message = f"{source}, {place}: each {place.split()[0]} must be one JSON object."
            yield Broken(place, line or json.dumps(row), message)


def _values(file: TextIO, source: object, columns: Columns) -> Iterator[tuple[str, str, Any]]:
    """Each row's place, its text if it is a line, and its value."""
    file.seek(0)
    start = list(islice(filter(str.strip, file), 2))
    file.seek(0)
    # A document of several lines cannot begin with a whole object.
    is_lines = len(start) > 1 or str(source).lower().endswith((".jsonl", ".ndjson"))
    if not (start and is_lines and isinstance(_line_value(start[0]), dict)):
        try:
            rows = _rows_of(_parse(file.read()), columns)
            return ((f"row {number}", "", row) for number, row in enumerate(rows, start=1))
        except (ValueError, RecursionError) as error:
            if start and (
                start[0].lstrip()[0] == "[" or not isinstance(_line_value(start[-1]), dict)
            ):
                raise UserError(f"{source} is not valid JSON: {error}. Is it whole?") from error
    file.seek(0)
    return (
        (f"line {n}", line, _line_value(line)) for n, line in enumerate(file, 1) if line.strip()
    )


def _line_value(line: str) -> Any:
    with suppress(ValueError, RecursionError):
        return _parse(line)
    with suppress(ValueError, RecursionError, SyntaxError, TypeError, MemoryError):
        return literal_eval(line.strip())  # which runs no code
    return None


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
            tables = [rows for rows in lists if isinstance(rows[0], dict)]
            if len(tables) == 1 and columns.count(tables[0][0]) >= columns.count(document):
                return tables[0]
            if len(lists) == len(document) and len(set(map(len, lists))) == 1:
                return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    return [document]
