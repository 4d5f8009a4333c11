"""Files of questions, and answers as files and tables."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from cier.data.fetch import fetched
from cier.data.sheets import write_sheet
from cier.data.spellings import SPELLINGS
from cier.data.tables import Columns, numbers, read_table, require, require_given
from cier.errors import UserError
from cier.files import staged
from cier.querying.answer import Answer
from cier.report.table import Cell, Table, number

_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("user", "item"), pl.String),
    "rating": pl.Float64,
    "distribution": pl.List(pl.Float64),
    **dict.fromkeys(("keyword", "explanation"), pl.String),
    "at_rating": pl.Float64,
    **dict.fromkeys(("known_user", "known_item"), pl.Boolean),
    **dict.fromkeys(("note", "title"), pl.String),
    **dict.fromkeys(("because", "because_titles"), pl.List(pl.String)),
    **dict.fromkeys(("model", "run"), pl.String),
}


def read_pairs(source: Path, rating: float | None) -> tuple[list[str], list[str], list[Any]]:
    """Each row's user, item and rating to explain, which is `rating` where it gives none."""
    asked = _read_questions(source, ["user", "item"])
    ratings = [rating if own is None else own for own in asked["at_rating"]]
    return asked["user"].to_list(), asked["item"].to_list(), ratings


def read_users(source: Path) -> list[str]:
    return _read_questions(source, ["user"])["user"].to_list()


def read_candidates(source: Path) -> dict[str, list[str]]:
    """The items that are listed for each user."""
    listed = _read_questions(source, ["user", "item"]).group_by("user", maintain_order=True)
    return dict(listed.agg("item").iter_rows())


def _read_questions(source: Path, needed: Sequence[str]) -> pl.DataFrame:
    """The `needed` IDs, and `at_rating`. A column `rating` holds true ones, so it is not read."""
    wanted = Columns({name: SPELLINGS[name] for name in needed} | {"at_rating": ["at_rating"]})
    with fetched(str(source)) as path:
        table = read_table(path, wanted).with_columns(pl.col(pl.String).replace("", None))
        require_given(table, needed, path)
        if table.is_empty():
            raise UserError(f"{path} has no rows.")
        if "at_rating" not in table:
            return table.with_columns(at_rating=None)
        given = table.with_row_index().drop_nulls("at_rating")
        ratings = numbers(given, "at_rating", path)
        require(given, ratings.is_between(1, 5), "at_rating", "from 1 to 5", path)
        return table.with_columns(ratings.clear(len(table)).scatter(given["index"], ratings))


def check_answers_file(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".jsonl", ".parquet"):
        raise UserError(f"--out must end in .csv, .jsonl or .parquet, unlike {path}.")
    if any(folder.is_file() for folder in path.parents):
        raise UserError(f"{path} lies inside a file. Choose another --out.")
    if path.exists():
        raise UserError(f"{path} already exists. Remove it, or choose another --out.")


def write_answers(answers: Sequence[Answer], path: Path) -> None:
    table = pl.DataFrame(list(map(asdict, answers)), schema=_SCHEMA)
    if path.suffix.lower() == ".csv":
        shares = {f"p{n + 1}": pl.col("distribution").list.get(n) for n in range(5)}
        # After the shares, where they were added, so that no earlier column moves.
        last = ["title", "because", "because_titles", "model", "run"]
        table = table.with_columns(pl.col("because", "because_titles").list.join("; "), **shares)
        write_sheet(table.select(pl.exclude("distribution", *last), *last), path)
        return
    with staged(path) as temporary:
        (table.write_ndjson if path.suffix.lower() == ".jsonl" else table.write_parquet)(temporary)


def answers_table(title: str, answers: Sequence[Answer]) -> Table:
    """Without the columns that no answer has."""
    rows = [_cells(answer) for answer in answers]
    header = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    if len({answer.user for answer in answers}) == 1:
        header.remove("User")
    if "Because of" in header and "Keyword" in header:
        header.remove("Keyword")  # a terminal has no room for both
    notes = list(dict.fromkeys(answer.note for answer in answers if answer.note))
    return Table(title, header, [[row[name] for name in header] for row in rows], notes)


def answer_table(title: str, answer: Answer) -> Table:
    cells = _cells(answer)
    shares = enumerate(answer.distribution or [], start=1)
    cells["Distribution"] = "  ".join(f"{rating}: {share:.0%}" for rating, share in shares)
    rows = [
        [name, cell.text if isinstance(cell, Cell) else cell]
        for name, cell in cells.items()
        if cell
    ]
    return Table(title, rows[0], rows[1:], [answer.note] if answer.note else [])


def _cells(answer: Answer) -> dict[str, str | Cell]:
    return {
        "User": answer.user,
        "Item": answer.item,
        "Title": answer.title or "",
        "Rating": "" if answer.rating is None else number(answer.rating),
        "Distribution": "",
        "At rating": "" if answer.at_rating is None else f"{answer.at_rating:g}",
        "Keyword": answer.keyword or "",
        "Explanation": answer.explanation or "",
        "Because of": "; ".join(answer.because_titles or []),
    }
