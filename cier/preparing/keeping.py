"""What a dataset keeps beside its records: their times, facts about items, and further ratings."""

from pathlib import Path
from typing import Any

import polars as pl

from cier.data.dataset import ITEMS, RATINGS, optional_table
from cier.data.items import joined_facts, read_items
from cier.data.reviews import Reviews
from cier.data.times import kept_times
from cier.errors import UserError
from cier.preparing.cleaning import Sieve
from cier.preparing.markup import unescaped
from cier.progress import Listener


def add_times(sieve: Sieve) -> None:
    """As the column `kept_time`. Unclear dates cost the times, not the dataset."""
    if sieve.rows["time"].count():
        try:
            sieve.rows = sieve.rows.with_columns(kept_time=kept_times(sieve.rows["time"]))
        except UserError as error:
            sieve.notes.append(f"The times were not kept. {error}")


def item_facts(
    reviews: Reviews, source: Any, items: Any, listener: Listener
) -> tuple[pl.DataFrame, list[str]]:
    """With notes for the user. What `items` says stands before what the reviews do."""
    facts, notes = reviews.facts, []
    if (earlier := _of_source_folder(source, ITEMS)) is not None:
        facts = joined_facts(earlier, facts)
    if items is not None and len(facts):
        given, broken = read_items(items, facts["item"], reviews.columns["item"], listener)
        if broken:
            notes.append(
                f"{len(broken):,} lines of --items are no rows, such as {broken[0].place}."
            )
        facts = joined_facts(given, facts)
    return facts.with_columns(unescaped(facts["title"])) if "title" in facts else facts, notes


def further_ratings(
    unexplained: pl.DataFrame, records: pl.DataFrame, source: Any, within_records: bool
) -> pl.DataFrame | None:
    """The latest true rating of each pair that has no sentence.

    `within_records` keeps only the users and items that have a record.
    """
    times = {"time": "kept_time"} if "kept_time" in unexplained else {}
    ratings = unexplained.filter(~pl.col("filled")).select("user", "item", rating="stars", **times)
    if times:
        ratings = ratings.sort("time", maintain_order=True)
    if (earlier := _of_source_folder(source, RATINGS)) is not None:
        ratings = pl.concat([earlier, ratings], how="diagonal_relaxed")
    ratings = ratings.unique(["user", "item"], keep="last", maintain_order=True)
    for name in ("user", "item") if within_records else ():
        ratings = ratings.join(records.select(name), name, "semi", maintain_order="left")
    return ratings if len(ratings) else None


def facts_in_use(
    facts: pl.DataFrame, records: pl.DataFrame, ratings: pl.DataFrame | None
) -> pl.DataFrame | None:
    rated = pl.concat(table["item"] for table in (records, ratings) if table is not None)
    return facts.filter(pl.col("item").is_in(rated.implode())) if facts.width > 1 else None


def _of_source_folder(source: Any, name: str) -> pl.DataFrame | None:
    """A dataset that is split anew keeps what it had."""
    is_folder = isinstance(source, str | Path) and Path(source).expanduser().is_dir()
    return optional_table(Path(source).expanduser() / name) if is_folder else None
