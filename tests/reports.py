"""Results for the report's tests, scored from made-up predictions."""

import random
from itertools import count

import polars as pl

from cier.data.predictions import read_predictions
from cier.data.sample import synthetic_sample
from cier.report.build import build_report
from cier.report.results import Result
from cier.scoring import score
from tests.support import SMOLLM2

DATASET = synthetic_sample()
PARAMETERS = {
    "data_fingerprint": "abc",
    "reference_tokenizer": SMOLLM2,
    "max_tokens": 20,
    "judge": "none-needed",
    "max_training_rows": None,
    "max_held_out_rows": None,
    "preset": "small",
    "device": "cpu",
} | {f"data.{name}": size for name, size in DATASET.sizes.items()}
_numbers = count()


def predictions(split, error=0.5, right=0.5, seed=0):
    """Ratings off by about `error`, and the reference itself in a share `right` of the rows."""
    chance, test = random.Random(f"{split} {seed}"), DATASET.part(split, "test")
    return test.rename({"explanation": "reference"}).with_columns(
        predicted_rating=pl.Series([chance.gauss(rating, error) for rating in test["rating"]]),
        explanation=pl.Series(
            [text if chance.random() < right else "it was fine" for text in test["explanation"]]
        ),
    )


def result(root, model, split=1, table=None, figures=(), dataset="hotels", **parameters):
    folder = root / str(next(_numbers))
    folder.mkdir()
    (predictions(split) if table is None else table).write_parquet(folder / "predictions.parquet")
    metrics = score(read_predictions(folder / "predictions.parquet"))
    measures = {"training_rows": 1200, "test_rows": 150, "training_seconds": 2.5}
    parameters = PARAMETERS | parameters
    return Result(
        dataset, model, split, "id", metrics | measures | dict(figures), parameters, folder
    )


def tables(results):
    """The one study's tables, by name."""
    [section] = build_report(results, with_plots=False).sections
    return {table.name: table for table in section.tables}


def column(table, label):
    return {row[0].text: row[table.header.index(label)] for row in table.cells()}
