import io
from pathlib import Path

from markdown_it import MarkdownIt
from rich.console import Console

from cier.report.render import markdown, print_tables
from cier.report.summary import Result, Table, metrics_table


def test_means_spreads_and_absent_metrics():
    def result(model, split, **metrics):
        return Result("hotels", model, split, "id", metrics, Path())

    results = [
        result("a", 1, rmse=1.0, fmr=10),
        result("a", 2, rmse=2.0, fmr=10),
        result("b", 1, rmse=3),
    ]
    assert metrics_table("title", results).rows == [
        ["Splits", "1, 2", "1"],
        ["RMSE ↓", "1.500 ± 0.707", "3.000"],
        ["FMR ↑", "10.00 ± 0.00", ""],
    ]


TEXT = "a | b\n# <img src=x> ![i](u) **[bold]x[/bold]** `c` &amp; \x1b[2J \\"
TABLE = Table(TEXT, [TEXT], [[TEXT]])


def test_users_text_stays_text_in_markdown():
    tokens = MarkdownIt().enable("table").parse(markdown([TABLE]))
    inline = [child for token in tokens for child in token.children or []]
    assert [(each.type, each.content) for each in inline] == [
        ("text", TEXT.replace("\n", " ").replace("\x1b", " "))
    ] * 3


def test_users_text_stays_text_in_a_terminal():
    output = io.StringIO()
    print_tables([TABLE], Console(file=output, width=200))
    assert output.getvalue().count("[bold]x[/bold]") == 3
    assert "\x1b" not in output.getvalue()
