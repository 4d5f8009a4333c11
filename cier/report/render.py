"""Tables for a terminal, and as Markdown. Whatever a cell holds stays text."""

import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized

from rich import box
from rich.console import Console
from rich.table import Table as TerminalTable
from rich.text import Text

from cier.report.table import RANKS_NOTE, Cell, Table

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# Markup, and what would make a bare address into a link.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$@#]|:(?=//)|(?<=www)\.")
_PLAIN_RANKS = {1: " ¹", 2: " ²"}


def without_controls(text: str) -> str:
    return _CONTROL.sub(" ", text)


def print_tables(tables: Iterable[Table], console: Console) -> None:
    """Without styles, as in a pipe, ranks are shown by superscripts."""
    styled = console.color_system is not None

    def text(content: str, rank: int | None = None) -> Text:
        if styled:
            return Text(without_controls(content), {1: "bold", 2: "underline"}.get(rank or 0, ""))
        return Text(without_controls(content) + _PLAIN_RANKS.get(rank or 0, ""))

    for table in tables:
        console.print(text(table.title), style="bold", soft_wrap=True)
        rows = [[text(cell.text, cell.rank) for cell in row] for row in table.cells()]
        for columns in _column_groups(table, rows, console.width) if table.header else ():
            drawn = TerminalTable(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
            for column in columns:
                drawn.add_column(
                    text(table.header[column]), overflow="fold", no_wrap=table.is_numeric(column)
                )
            for row in rows:
                drawn.add_row(*(row[column] for column in columns))
            console.print(drawn)
        for note in table.notes:
            plain = note.replace(RANKS_NOTE, "¹ Best. ² Second best.")
            console.print(text(note if styled else plain), style="dim")
        console.print()


def _column_groups(
    table: Table, rows: Sequence[Sequence[Sized]], width: int
) -> Iterator[list[int]]:
    """A table without sentences that is too wide goes on below, with its first column."""
    count = len(table.header)
    widths = [2 + max(len(row[n]) for row in (table.header, *rows)) for n in range(count)]
    if max(widths) > width / 2:
        yield list(range(count))
        return
    group = [0]
    for column in range(1, count):
        if len(group) > 1 and sum(widths[each] for each in (*group, column)) >= width:
            yield group
            group = [0]
        group.append(column)
    yield group


def preformatted(table: Table, width: int) -> str:
    """As a block of code in Markdown, for a page that gives its own tables no padding."""
    print_tables([table], Console(file=(text := io.StringIO()), width=width, color_system=None))
    return "\n".join(f"    {line}".rstrip() for line in text.getvalue().splitlines())


def escape_markdown(text: str) -> str:
    return _MARKDOWN.sub(lambda mark: f"\\{mark[0]}", without_controls(text))


def markdown(tables: Iterable[Table], width: int = sys.maxsize) -> str:
    """The second best is in italics. A table over `width` characters goes on below."""

    def marked(cell: Cell) -> str:
        stars = {1: "**", 2: "*"}.get(cell.rank or 0, "")
        return stars + escape_markdown(cell.text) + stars

    lines = []
    for table in tables:
        grid = [list(map(escape_markdown, table.header)), ["---"] * len(table.header)]
        grid += [list(map(marked, row)) for row in table.cells()]
        lines += [f"### {escape_markdown(table.title)}", ""]
        texts = [[cell.text for cell in row] for row in table.cells()]
        for columns in _column_groups(table, texts, width):
            lines += [*(f"| {' | '.join(row[n] for n in columns)} |" for row in grid), ""]
        for note in table.notes:
            lines += [
                escape_markdown(note.replace(RANKS_NOTE, "Best in bold, second in italics.")),
                "",
            ]
    return "\n".join(lines)
