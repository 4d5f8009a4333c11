"""`cier score` and `cier validate` on synthetic files of two sizes, to show how time grows."""

import random
import tempfile
import time
from pathlib import Path

import polars as pl

from cier.data.sample import synthetic_sample
from tests.support import run_command, write_published


def seconds(*arguments, folder):
    started = time.perf_counter()
    run_command("cier", *arguments, cwd=folder).check_returncode()
    return time.perf_counter() - started


def write_predictions(path, rows):
    chance = random.Random(0)
    words = [f"w{number}" for number in range(5000)]
    weights = [1 / rank for rank in range(1, 5001)]
    text = chance.choices(words, weights, k=rows * 25)

    def sentences(offset):
        return [" ".join(text[start : start + 12]) for start in range(offset, len(text), 25)]

    columns = {"reference": sentences(0), "explanation": sentences(12), "feature": text[24::25]}
    ratings = {
        name: [chance.uniform(1, 5) for _ in range(rows)] for name in ("rating", "predicted_rating")
    }
    pl.DataFrame(columns | ratings).write_parquet(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for rows in (12_900, 129_000):
            write_predictions(folder / "predictions.parquet", rows)
            taken = seconds("score", "predictions.parquet", folder=folder)
            print(f"score, {rows:,} rows: {taken:.1f} s")
        for rows in (130_000, 1_300_000):
            dataset = synthetic_sample(rows, users=27_147, items=20_266)
            write_published(folder / str(rows), dataset, splits=range(1, 6))
            print(f"validate, {rows:,} records: {seconds('validate', rows, folder=folder):.1f} s")
