"""Tables for a terminal and as Markdown. Whatever a cell holds stays text."""

import re
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as TerminalTable
from rich.text import Text

from cier.report.summary import Table

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# Markup, and what would make a bare address into a link.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$@#]|:(?=//)|(?<=www)\.")


def print_tables(tables: Iterable[Table], console: Console) -> None:
    def text(cell: str) -> Text:
        return Text(_CONTROL.sub(" ", cell))

    for table in tables:
        drawn = TerminalTable(box=box.SIMPLE_HEAD)
        for name in table.header:
            drawn.add_column(text(name), overflow="fold")
        for row in table.rows:
            drawn.add_row(*map(text, row))
        console.print(text(table.title), style="bold", soft_wrap=True)
        console.print(drawn)


def escape_markdown(text: str) -> str:
    return _MARKDOWN.sub(lambda mark: f"\\{mark[0]}", _CONTROL.sub(" ", text))


def markdown(tables: Iterable[Table]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(escape_markdown, cells))} |"

    lines = []
    for table in tables:
        lines += [f"### {escape_markdown(table.title)}", "", line(table.header)]
        lines += [line(["---"] * len(table.header)), *map(line, table.rows), ""]
    return "\n".join(lines)
