"""The rows of a split that a job trains on or is scored on."""

import random
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cier.data.dataset import FURTHER_COLUMNS, PARTS, RECORD_COLUMNS, Dataset, Part
from cier.jobs.keys import rows_key
from cier.protocol import Protocol


def part_rows(
    dataset: Dataset, split: int, part: Part, protocol: Protocol, whole: bool = False
) -> pl.DataFrame:
    """The part's rows, or as many as the protocol's caps allow.

    If `whole`, with the further columns, which are null where the dataset lacks them.
    """
    rows = dataset.part(split, part)
    further = [
        pl.col(name) if name in rows else pl.lit(None, kind).alias(name)
        for name, kind in FURTHER_COLUMNS.items()
    ]
    rows = rows.select(*RECORD_COLUMNS, *(further if whole else []))
    rows = rows.with_columns(pl.col("explanation", "feature").str.strip_chars())
    cap = protocol.max_training_rows if part == "train" else protocol.max_held_out_rows
    if cap is None or cap >= len(rows):
        return rows
    # Not the run's seed: runs that differ in it are still scored on the same rows.
    order = random.Random(split).sample(range(len(rows)), len(rows))
    if part != "train" and protocol.max_training_rows is not None:
        # The cap on training leaves out most users and items. Prefer rows of those it kept.
        training = part_rows(dataset, split, "train", protocol)
        is_seen = (pl.col(name).is_in(training[name].implode()) for name in ("user", "item"))
        unseen = rows.select(~pl.all_horizontal(is_seen)).to_series().to_list()
        order.sort(key=unseen.__getitem__)
    return rows[sorted(order[:cap])]


class Inputs(NamedTuple):
    """All that a training reads."""

    training: pl.DataFrame
    validation: pl.DataFrame
    items: pl.DataFrame | None  # the facts of the training rows' items


def training_inputs(dataset: Path, split: int, protocol: Protocol, whole: bool) -> Inputs:
    opened = Dataset.open(dataset, with_reviews=whole)
    training = part_rows(opened, split, "train", protocol, whole)
    validation = part_rows(opened, split, "validation", protocol, whole)
    return Inputs(training, validation, item_facts(opened, training) if whole else None)


def item_facts(dataset: Dataset, rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each of these rows' items, always with a column `title`."""
    items = rows.select(pl.col("item").unique(maintain_order=True))
    if dataset.items is not None:
        items = items.join(dataset.items, "item", "left", maintain_order="left")
    return items if "title" in items else items.with_columns(title=pl.lit(None, pl.String))


@lru_cache(maxsize=256)
def tables_key(dataset: Path, split: int, protocol: Protocol) -> list[str]:
    """Hashes of what a model that reads tables is given."""
    return [rows_key(t) for t in training_inputs(dataset, split, protocol, True) if t is not None]


@lru_cache(maxsize=256)  # a stored dataset never changes
def part_keys(dataset: Path, split: int, protocol: Protocol) -> dict[Part, str]:
    """A hash of each part's `part_rows`."""
    opened = Dataset.open(dataset)
    return {part: rows_key(part_rows(opened, split, part, protocol)) for part in PARTS}
