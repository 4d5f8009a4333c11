"""`cier prepare`, with its data checks, at two sizes."""

import os
import subprocess
import time

import numpy as np
import polars as pl

from cier.data.reviews import read_reviews
from cier.data.sample import synthetic_sample
from tests.support import BIN


def given_records(count):
    """Synthetic, with as many users and items as Yelp has for that many records."""
    chance = np.random.default_rng(0)
    sentences = synthetic_sample().records.sample(count, with_replacement=True, seed=0)
    return sentences.with_columns(
        user=pl.format("user-{}", pl.Series(chance.integers(count // 48, size=count))),
        item=pl.format("item-{}", pl.Series(chance.integers(count // 64, size=count))),
        explanation=pl.format("{} on visit {}", "explanation", pl.int_range(count)),
    )


def multiplied(reviews, times):
    """Each copy has its own users and a word of its own, so that nothing is merged or reused."""
    return pl.concat(
        reviews.with_columns(pl.col("user", "text") + f" copy{number}") for number in range(times)
    )


def measure(label, table, path):
    (table.write_csv if path.suffix == ".csv" else table.write_ndjson)(path)
    command = [BIN / "cier", "prepare", path, "--overwrite", "--out"]
    started = time.perf_counter()
    with subprocess.Popen(
        [*command, path.parent / "out"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds = time.perf_counter() - started
    print(
        f"{label}, {len(table):,} rows of {path.suffix}: {seconds:.1f} s, "
        f"{len(table) / seconds:,.0f} rows/s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB",
        flush=True,
    )


def preparing(options):
    if options.reviews:
        reviews = read_reviews(options.reviews).table["user", "item", "rating", "text"]
        for times in (1, 10):
            measure("extraction", multiplied(reviews, times), options.scratch / "a.jsonl")
    for count, name in ((130_000, "a.csv"), (1_300_000, "a.csv"), (1_300_000, "a.jsonl")):
        measure("given explanations", given_records(count), options.scratch / name)
