"""Text with commas, tabs, semicolons or bars between its cells, and perhaps a title above."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TextIO

from cier.data.tables.columns import Broken, Columns
from cier.errors import UserError

_SEPARATORS = ",\t;|"
_MOST_TITLE_LINES = 50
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
    csv.field_size_limit(2**31 - 1)  # ours applies only to the columns in use
    lines = list(enumerate(islice(_lines(file), _MOST_TITLE_LINES)))
    first, text = next((each for each in lines if each[1].strip()), (0, ""))
    # Where nothing is recognised, the message should still list the file's columns.
    best = Header(first, max(_SEPARATORS, key=text.count), 0)
    for separator in _SEPARATORS:
        # By records, since a line inside a quoted cell is no header.
        reader, number = csv.reader((line for _, line in lines), delimiter=separator), 0
        for cells in reader:
            count = columns.count(cells)
            # One familiar word among the numbers of a later line is data.
            is_data = count == 1 and number > first and any(c.strip()[:1].isdigit() for c in cells)
            if count and (count, -number) > (best.columns, -best.line) and not is_data:
                best = Header(number, separator, count)
            number = reader.line_num
    return best


def separated_rows(
    file: TextIO, source: object, columns: Columns
) -> Iterator[tuple[str, list[str]] | Broken]:
    """The header and then each row, with its place."""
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
    line = skipped + 1
    try:
        header = next(reader, [])
        yield "", header
        needed = max(number for number, name in enumerate(header, start=1) if name.strip())
        line = skipped + reader.line_num + 1
        for row in reader:
            place, line = f"line {line}", skipped + reader.line_num + 1
            # With one column, a writer marks an empty value by quoting it.
            if row == header or not (any(map(str.strip, row)) or (row == [""] and needed == 1)):
                continue
            if len(row) < needed or any(map(str.strip, row[len(header) :])):
                problem = f"the header has {len(header)} fields and this row {len(row)}"
                yield Broken(place, separator.join(row), f"{source}, {place}: {problem}. {_ADVICE}")
            else:
                yield place, row
    except csv.Error as error:
        raise UserError(f"{source}, line {line}: {error}. {_ADVICE}") from error


def _lines(file: TextIO, first: int = 0) -> Iterator[str]:
    file.seek(0)
    return islice(file, first, None)


def _has_bare_quotes(lines: Iterable[str]) -> bool:
    """Whether tab-separated lines have a quote where a program that quotes would leave none."""
    widths, unpaired = set(), False
    for line in filter(str.strip, lines):
        widths.add(line.count("\t"))
        cells = [cell.strip() for cell in line.split("\t") if '"' in cell] if '"' in line else []
        if any('"' in cell.strip('"').replace('""', "") for cell in cells):
            return True
        unpaired |= any(cell.count('"') % 2 for cell in cells)
    # Where every line is a whole row, an unpaired quote does not open a field of several lines.
    return len(widths) == 1 and unpaired
