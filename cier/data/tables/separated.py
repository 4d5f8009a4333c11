"""Text with commas, tabs, semicolons or bars between its cells, and perhaps a title above."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import polars as pl

from cier.data.tables.columns import Broken, Columns, gather
from cier.errors import UserError

_SEPARATORS = ",\t;|"
_MOST_TITLE_LINES = 50
_NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?")
_ADVICE = (
    'Remove what is not a row, and put text that holds the separator or a " in double quotes, '
    'with each " doubled.'
)


class Header(NamedTuple):
    line: int  # from 0
    separator: str
    columns: int


def find_header(file: TextIO, columns: Columns) -> Header:
    """The first line and separator that name the most wanted columns."""
    lines = list(islice(_lines(file, 0), _MOST_TITLE_LINES))
    # Where nothing is recognised, the message should still list the file's columns.
    first = next((number for number, line in enumerate(lines) if line.strip()), 0)
    best = Header(first, max(_SEPARATORS, key="".join(lines[first : first + 1]).count), 0)
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            count = columns.count(cells := line.split(separator))
            # One familiar word among the cells of a later line may be data.
            if count > best.columns and (count > 1 or number == first or not _has_number(cells)):
                best = Header(number, separator, count)
    return best


def read_separated(
    file: TextIO, path: Path, columns: Columns, broken: list[Broken] | None
) -> pl.DataFrame:
    skipped, separator, _ = find_header(file, columns)
    # Spreadsheets quote tab-separated fields; scripts join them with tabs and nothing else.
    unquoted = separator == "\t" and _has_bare_quotes(_lines(file, skipped))
    reader = csv.reader(
        _lines(file, skipped),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )

    def rows(header: list[str], positions: list[int]) -> Iterator[list[str | None]]:
        needed = max(number for number, name in enumerate(header, start=1) if name.strip())
        last_line = reader.line_num
        for row in reader:
            first_line, last_line = last_line + 1, reader.line_num
            if last_line > first_line and _swallows_rows(row, separator):
                raise UserError(
                    f"{path}, line {skipped + first_line}: a quote opens a cell that runs over "
                    f"the rows up to line {skipped + last_line}. {_ADVICE}"
                )
            # With one column, a writer marks an empty value by quoting it.
            if row == header or not ("".join(row).strip() or (row == [""] and needed == 1)):
                continue
            place = f"line {skipped + reader.line_num}"
            if len(row) < needed or "".join(row[len(header) :]).strip():
                problem = f"the header has {len(header)} fields and this row {len(row)}"
                message = f"{path}, {place}: {problem}. {_ADVICE}"
                Broken(place, separator.join(row), message).report(broken)
            else:
                yield [place, *[row[at].strip() or None for at in positions]]

    try:
        header = next(reader, [])
        positions = columns.match(header, path)
        return gather(rows(header, list(positions.values())), positions, path)
    except csv.Error as error:
        raise UserError(f"{path}, line {skipped + reader.line_num}: {error}. {_ADVICE}") from error


def _has_number(cells: list[str]) -> bool:
    return any(_NUMBER.fullmatch(cell.strip()) for cell in cells)


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Whether a line inside a cell has numbers where the row itself has, as another row would."""
    numeric = [at for at, cell in enumerate(row) if _NUMBER.fullmatch(cell)]
    for position, cell in enumerate(row):
        for line in cell.split("\n")[1:]:
            cells = line.split(separator)
            shared = [cells[at] for at in numeric if at < len(cells)]
            if len(cells) > position and shared and all(map(_NUMBER.fullmatch, shared)):
                return True
    return False


def _lines(file: TextIO, first: int) -> Iterator[str]:
    file.seek(0)
    return islice(file, first, None)


def _has_bare_quotes(lines: Iterable[str]) -> bool:
    """Whether tab-separated lines have a quote where a program that quotes would leave none."""
    widths, unpaired = set(), False
    for line in lines:
        if line.strip("\n"):
            widths.add(line.count("\t"))
        if '"' in line:
            cells = [cell.strip() for cell in line.split("\t") if '"' in cell]
            if any('"' in cell.strip('"').replace('""', "") for cell in cells):
                return True
            unpaired |= any(cell.count('"') % 2 for cell in cells)
    # Where every line is a whole row, an unpaired quote does not open a field of several lines.
    return len(widths) == 1 and unpaired
