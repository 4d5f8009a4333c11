"""The models' explanations of the same test rows, side by side: the paper's Table 3."""

from collections import Counter
from dataclasses import dataclass

import polars as pl

from cier.data.dataset import read_titles
from cier.report.studies import Study
from cier.report.table import Cell, Table, number, shown_output

_EXAMPLES = 10


@dataclass(frozen=True)
class Line:
    source: str
    rating: float | None
    explanation: str


@dataclass(frozen=True)
class Example:
    user: str
    item: str
    title: str | None
    lines: list[Line]  # the truth, then each model


def examples(study: Study) -> list[Example]:
    """Drawn evenly from the true ratings, lowest first, with no look at any model's output."""
    split = Counter(result.split for result in study.results).most_common(1)[0][0]
    entries = [each for each in study.entries if split in each.splits_with("usr")]
    found: list[Example] = []
    for entry in entries:
        table = entry.first(split).predictions().table.with_row_index()
        if not found:
            shuffled = table.sample(fraction=1, shuffle=True, seed=0)
            by_turn = shuffled.sort(pl.int_range(pl.len()).over("rating"), "rating")
            truth = by_turn.head(_EXAMPLES).sort("rating", "index")
            titles = read_titles(entry.first(split).folder)
            found = [
                Example(
                    row["user"],
                    row["item"],
                    titles.get(row["item"]),
                    [Line("Truth", row["rating"], row["reference"])],
                )
                for row in truth.iter_rows(named=True)
            ]
        for example, row in zip(found, table[truth["index"]].iter_rows(named=True), strict=True):
            example.lines.append(
                Line(entry.label, row.get("predicted_rating"), shown_output(row["explanation"]))
            )
    return found


def examples_table(study: Study, drawn: list[Example]) -> Table:
    rows: list[list[str | Cell]] = [
        [
            f"Truth: {example.title}" if example.title and line.source == "Truth" else line.source,
            "" if line.rating is None else number(line.rating),
            line.explanation,
        ]
        for example in drawn[:1] + drawn[1:][-1:]
        for line in example.lines
    ]
    note = "A test row with the lowest true rating and one with the highest, drawn at random."
    title = f"Table 3. Examples: {study.title}"
    return Table(title, ["Model", "Rating", "Explanation"], rows, [note], "3-examples")
