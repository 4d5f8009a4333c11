"""Facts about items, from a file of their own or from the columns of the reviews."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from cier.data.fetch import fetched
from cier.data.frames import as_polars
from cier.data.spellings import SPELLINGS, TITLE
from cier.data.tables import OTHER, PLACE, Broken, Columns, read_table
from cier.data.tables.columns import other_columns, plain_name
from cier.errors import UserError
from cier.progress import Listener, ignore

_AN_ID = re.compile("(id|asin|^item)$", re.IGNORECASE)
_TITLES = [*SPELLINGS[TITLE], "title", "name"]
_LISTS = ("categories", "category", "genres", "description", "features", "feature")
# Numbers under such a name sum up every rating, the held-out ones too.
_OF_RATINGS = re.compile("rating|star(?!t)|review|vote|score|overall", re.IGNORECASE)
# A column is a fact if its agreement within items would be this rare by chance, and it has no more
# than this share of the disagreements that chance would give.
_BY_CHANCE, _DISAGREEING = 1e-3, 0.02
_FEWEST_REPEATS = 5


class _ItemColumns(Columns):
    incidental = unused = ("title",)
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
    source: Any, wanted: pl.Series, id_column: str = "item", listener: Listener = ignore
) -> tuple[pl.DataFrame, list[Broken]]:
    """`item`, `title` and the other facts of the `wanted` items, and the lines that were no rows.

    `id_column` is the reviews' name for the item.
    """
    # A bare noun, such as `product`, may as well hold a name.
    ids = sorted([id_column, *SPELLINGS["item"], "id"], key=lambda name: not _AN_ID.search(name))
    columns = _ItemColumns({"item": ids, "title": _TITLES})
    keep = pl.col("item").is_in(wanted.unique().implode())
    broken: list[Broken] = []
    if isinstance(source, str | Path):
        with fetched(str(source), listener) as path:
            table = read_table(path, columns, broken, keep)
    else:
        table = read_table(as_polars(source), columns, keep=keep)
    if table.is_empty():
        raise UserError(
            f"--items has none of the reviews' items, such as {wanted[0]!r}. Give the file that "
            "goes with them."
        )
    table = table.drop(PLACE).with_columns(pl.all().replace("", None))
    if "title" in table:  # the likeliest column may be empty
        others = [
            n
            for n in table.columns
            if plain_name(n.removeprefix(OTHER)) in columns.spellings["title"]
        ]
        table = table.with_columns(title=pl.coalesce("title", *others))
    return _one_row_each(table), broken


def constant_columns(reviews: pl.DataFrame, names: list[str]) -> list[str]:
    """Those of these columns whose value belongs to the item, not to the review.

    An item with one reviewer shows nothing, or on sparse data every headline would pass.
    """
    is_copy = pl.col("text").is_not_null() & ~pl.struct("item", "text").is_first_distinct()
    rows = reviews.filter(~is_copy).select("user", "item", *names).drop_nulls("user")
    rows = rows.unique(["user", "item"], keep="first")
    constant = []
    for name in names:
        counts = rows.drop_nulls(["item", name]).group_by("item", name).len()
        total = int(counts["len"].sum())
        if (repeats := total - counts["item"].n_unique()) >= _FEWEST_REPEATS:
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
        is_numeric = 2 * table[column].str.contains(r"^[0-9.,]+$").sum() > table[column].count()
        if name not in names and not (is_numeric and _OF_RATINGS.search(name)):
            names[name] = column
    facts = table.select(pl.nth(table.columns.index(old)).alias(new) for new, old in names.items())
    facts = facts.group_by("item", maintain_order=True).agg(pl.all().drop_nulls().first())
    return facts.drop(column.name for column in facts.drop("item") if not column.count())
