"""Facts about items, from a file of their own or from the columns of the reviews."""

from pathlib import Path
from typing import Any

import polars as pl

from cier.data.fetch import fetched
from cier.data.frames import as_polars
from cier.data.spellings import SPELLINGS, TITLE
from cier.data.tables import OTHER, PLACE, Columns, read_table
from cier.data.tables.columns import other_columns, plain_name
from cier.errors import UserError
from cier.progress import Listener, ignore

_LISTS = ("categories", "category", "genres", "description", "features", "feature")
# They sum up every rating, the held-out ones too.
_OF_RATINGS = "stars rating ratings averagerating avgrating meanrating ratingnumber reviewcount"
# A column is a fact if its agreement within items would be this rare by chance, and it has no more
# than this share of the disagreements that chance would give.
_BY_CHANCE, _DISAGREEING = 1e-3, 0.02


class _ItemColumns(Columns):
    listed = tuple(OTHER + name for name in _LISTS)

    def match(self, header: Any, source: object) -> dict[str, int]:
        found = self.find(header, source)
        if "item" not in found:
            raise UserError(
                f"{source} has no column of item IDs. Its columns are: "
                f"{', '.join(header)[:500] or 'none'}. Name that one item."
            )
        return found | other_columns(header, found)


def read_items(
    source: Any, wanted: pl.Series, encoding: str | None = None, listener: Listener = ignore
) -> pl.DataFrame:
    """`item`, `title` and the other facts, of the `wanted` items that a file or table has."""
    spellings = {"item": [*SPELLINGS["item"], "id"], "title": [*SPELLINGS[TITLE], "title", "name"]}
    columns, keep = _ItemColumns(spellings), pl.col("item").is_in(wanted.unique().implode())
    if isinstance(source, str | Path):
        with fetched(str(source), listener) as path:
            table = read_table(path, columns, keep=keep, encoding=encoding)
    else:
        table = read_table(as_polars(source), columns, keep=keep)
    if table.is_empty():
        raise UserError(
            f"--items has none of the reviews' items, such as {wanted[0]!r}. Give the file that "
            "goes with them."
        )
    return _one_row_each(table.drop(PLACE).with_columns(pl.all().replace("", None)))


def constant_columns(reviews: pl.DataFrame, names: list[str]) -> list[str]:
    """Those of these columns whose value belongs to the item, not to the review.

    An item with one reviewer shows nothing, or on sparse data every headline would pass.
    """
    rows = reviews.select("user", "item", *names).unique(["user", "item"], keep="first")
    constant = []
    for name in names:
        counts = rows.drop_nulls(["item", name]).group_by("item", name).len()
        total = int(counts["len"].sum())
        if repeats := total - counts["item"].n_unique():
            chance = float(counts.group_by(name).agg(pl.sum("len") / total)["len"].pow(2).sum())
            others = total - int(counts.group_by("item").agg(pl.max("len"))["len"].sum())
            if chance**repeats < _BY_CHANCE and others <= _DISAGREEING * repeats * (1 - chance):
                constant.append(name)
    return constant


def facts_of(reviews: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    """Each item's commonest value in these columns, under their new names."""
    commonest = {new: pl.col(old).drop_nulls().mode().sort().first() for old, new in names.items()}
    facts = reviews.drop_nulls("item").group_by("item", maintain_order=True).agg(**commonest)
    return _one_row_each(facts)


def joined_facts(preferred: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    return _one_row_each(pl.concat([preferred, other], how="diagonal"))


def _one_row_each(table: pl.DataFrame) -> pl.DataFrame:
    """With the facts under the file's own names, and without the empty ones."""
    names = {"item": "item"} | ({"title": "title"} if "title" in table else {})
    for column in table.columns:
        name = column.removeprefix(OTHER)
        if name not in names and plain_name(name) not in _OF_RATINGS.split():
            names[name] = column
    facts = table.select(pl.nth(table.columns.index(old)).alias(new) for new, old in names.items())
    facts = facts.group_by("item", maintain_order=True).agg(pl.all().drop_nulls().first())
    return facts.drop(column.name for column in facts.drop("item") if not column.count())
