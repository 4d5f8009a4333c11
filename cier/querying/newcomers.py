"""The ratings of users who came after training, from a file or a table."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from cier.data.fetch import fetched
from cier.data.spellings import SPELLINGS, TITLE
from cier.data.tables import Columns, name_of, numbers, read_table, require, require_given
from cier.errors import UserError

NEW_USER = "new user"
_TEXTS = ("explanation", "text")
_COLUMNS = Columns(
    {name: SPELLINGS[name] for name in ("user", "rating", *_TEXTS)}
    | {"item": [*SPELLINGS["item"], *SPELLINGS[TITLE], "title", "name"]}
)


def read_ratings(source: Any, user: str | None = None) -> pl.DataFrame:
    """`user`, `item`, `rating`, `explanation` and `text`; the last two may be null.

    `source` is a path, a table, or ratings by item. Rows that name no user are those of `user`.
    """
    if isinstance(source, str | Path):
        with fetched(str(source)) as path:
            return _checked(path, user)
    if isinstance(source, Mapping):
        source = {"item": list(map(str, source)), "rating": list(source.values())}
    try:
        table = pl.DataFrame(source, strict=False)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise UserError("Give the ratings as a file, a table, or {item: rating}.") from error
    return _checked(table, user)


def _checked(source: Path | pl.DataFrame, user: str | None) -> pl.DataFrame:
    name: Any = name_of(source)
    table = read_table(source, _COLUMNS).with_columns(pl.col(pl.String).replace("", None))
    if table.is_empty():
        raise UserError(f"{name} has no ratings.")
    if "user" not in table:
        table = table.with_columns(user=pl.lit(user or NEW_USER))
    require_given(table, ("user", "item", "rating"), name)
    table = table.with_columns(numbers(table, "rating", name))
    require(table, table["rating"].is_between(1, 5), "rating", "from 1 to 5", name)
    texts = (
        pl.col(each) if each in table else pl.lit(None, pl.String).alias(each) for each in _TEXTS
    )
    return table.select("user", "item", "rating", *texts)


def with_item_ids(
    ratings: pl.DataFrame, known: Collection[str], titles: Mapping[str, str]
) -> pl.DataFrame:
    """An item may be given by its title. Of a repeated pair, the last rating stands."""
    by_title = defaultdict(list)
    for item, title in titles.items():
        by_title[_plain(title)].append(item)
    ids: list[str] = []
    for given in ratings["item"]:
        found = [given] if given in known else by_title.get(_plain(given), [given])
        if len(found) > 1:
            raise UserError(
                f"Several items have the title '{given}'. Give one ID: {', '.join(found)}."
            )
        ids += found
    named = ratings.with_columns(item=pl.Series(ids))
    return named.unique(["user", "item"], keep="last", maintain_order=True)


def _plain(title: str) -> str:
    return " ".join(title.casefold().split())
