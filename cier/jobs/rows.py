"""The rows of a split that a job trains on or is scored on."""

import random
from functools import lru_cache
from pathlib import Path

import polars as pl

from cier.data.dataset import PARTS, RECORD_COLUMNS, Dataset, Part
from cier.jobs.keys import rows_key
from cier.protocol import Protocol


def part_rows(dataset: Dataset, split: int, part: Part, protocol: Protocol) -> pl.DataFrame:
    """The part's rows, or as many as the protocol's caps allow."""
    rows = dataset.part(split, part).select(RECORD_COLUMNS.names())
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


@lru_cache(maxsize=256)  # a stored dataset never changes
def part_keys(dataset: Path, split: int, protocol: Protocol) -> dict[Part, str]:
    """A hash of each part's `part_rows`."""
    opened = Dataset.open(dataset)
    return {part: rows_key(part_rows(opened, split, part, protocol)) for part in PARTS}
