"""Users' text stays text in every format."""

import csv
import io
import re
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import polars as pl
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from cier.report.build import build_report
from cier.report.latex import Part, escape_latex, latex
from cier.report.render import markdown, print_tables
from cier.report.table import Cell, Table
from tests.reports import predictions, result, tables

TEXT = "=a | b\n# <img src=x> ![i](u) **[bold]x[/bold]** `c` &amp; $\\input{x}_ 5% \x1b[2J \\"
TABLE = Table(TEXT, [TEXT], [[TEXT]], [TEXT])


def test_markdown():
    tokens = MarkdownIt().enable("table").parse(markdown([TABLE]))
    inline = [child for token in tokens for child in token.children or []]
    assert [(each.type, each.content) for each in inline] == [
        ("text", TEXT.replace("\n", " ").replace("\x1b", " "))
    ] * 4


def test_a_terminal():
    output = io.StringIO()
    print_tables([TABLE], Console(file=output, width=200))
    assert output.getvalue().count("[bold]x[/bold]") == 4
    assert "\x1b" not in output.getvalue()


def test_a_narrow_terminal_breaks_no_figure(tmp_path):
    table = tables([result(tmp_path, "cier", split) for split in (1, 2)])["2-explanations"]
    output = io.StringIO()
    print_tables([table], Console(file=output, width=60))
    assert all(cell.text in output.getvalue() for cell in table.cells()[0])


def test_latex():
    assert escape_latex("café 🙂 κ") == r"café \cierunicode{🙂} $\kappa$"
    table = Table("t", ["Model", "RMSE ↓"], [[TEXT, Cell("1.0 ± 0.1", {"": 1}, 1)]])
    source = latex([Part("t", table)])
    row = source.split("\\midrule\n")[1].split("\n")[0]
    text, figure = re.split(r"(?<!\\)&", row)
    assert figure == r" \textbf{1.0 $\pm$ 0.1} \\"
    assert not set(re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[][*]\}", "", text)) & set("\\&%$#_{}[<")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    table = predictions(1).with_columns(explanation=pl.lit(TEXT), item=pl.lit("<script>"))
    named = {"cier": predictions(1), "$\\x$ <script>": table}
    results = [result(root, model, table=own, dataset="../<b>") for model, own in named.items()]
    build_report(results).save(root / "out")
    return root / "out"


def test_the_page_is_whole_in_itself_and_has_only_our_markup(saved):
    tags, sources = set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            sources.extend(value for name, value in attributes if name in ("src", "href"))

    page = (saved / "report.html").read_text()
    Reader().feed(page)
    assert not tags & {"script", "b", "link"}
    assert "&lt;img src=x&gt;" in page
    assert len(sources) == 6  # knowledge, explanations, ratings, chance, further and cost
    for source in sources:
        drawing = ElementTree.fromstring(
            b64decode(source.removeprefix("data:image/svg+xml;base64,"))
        )
        assert drawing.tag.endswith("svg")


def test_csv_files_hold_numbers_and_no_formula(saved):
    def rows(name):
        [path] = saved.rglob(name)
        return list(csv.DictReader(path.open(encoding="utf-8-sig", newline="")))

    assert rows("3-examples.csv")[2]["Explanation"] == "'" + TEXT
    assert float(rows("4-ratings.csv")[0]["RMSE"]) == float(rows("results.csv")[0]["rmse"])
    assert float(rows("tests.csv")[0]["Difference low"]) < float(rows("tests.csv")[0]["Difference"])
