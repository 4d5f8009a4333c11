"""What the page shows, read from finished runs."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from cier.data.dataset import Dataset, read_titles
from cier.data.predictions import PREDICTIONS
from cier.jobs.orders import find_dataset
from cier.models import FLOORS
from cier.querying.answer import Answer
from cier.querying.predictor import Predictor
from cier.report.results import Result
from cier_flows.home import home
from cier_flows.listing import SHORT_ID, listed_runs
from cier_flows.querying import open_model
from cier_flows.tracking.store import Tracker

MOST_LOADED = 5
PAGE_ROWS = 2_000


class Choice(NamedTuple):
    title: str
    jobs_by_dataset: dict[str, dict[str, Result]]  # each model's first job


def runs() -> dict[str, Choice]:
    """Those made here that have a trained model, the newest first."""
    found = {}
    for listed in listed_runs(_tracker()):
        jobs: dict[str, dict[str, Result]] = {}
        for each in listed.results() if listed.run.folder.is_dir() else ():
            if each.is_tested or each.is_final:
                jobs.setdefault(each.dataset, {}).setdefault(each.model, each)
        if jobs:
            about = *map(str, listed.names), listed.run.id[:SHORT_ID], listed.run.info.run_name
            found[listed.run.id] = Choice(" · ".join(about), jobs)
    return found


@lru_cache(maxsize=MOST_LOADED)
def predictor(run_id: str) -> Predictor:
    return open_model(run_id)


@lru_cache(maxsize=64)
def recommended(run_id: str, user: str) -> list[Answer]:
    return predictor(run_id).recommend(user)


def item_name(item: str, titles: Mapping[str, str]) -> str:
    """Distinct for each item, although titles can repeat."""
    return f"{titles[item]} ({item})" if item in titles else item


def history(job: Result, user: str) -> pl.DataFrame:
    """The ratings that the user's recommendations come from, the best first."""
    catalogue, wrote = predictor(job.run_id).catalogue, {}
    if copy := find_dataset(job.parameters, home("datasets")):
        wrote = dict(_opened(copy).records.filter(user=user)["item", "explanation"].iter_rows())
    rated = sorted(catalogue.history(user).items(), key=lambda each: -each[1])
    rows = [(catalogue.titles.get(item, item), round(r, 1), wrote.get(item)) for item, r in rated]
    schema = {"Item": pl.String, "★": pl.Float64, "They wrote": pl.String}
    table = pl.DataFrame(rows, schema, orient="row")
    return table if catalogue.has_true_ratings else table.drop("★")


@lru_cache(maxsize=2)
def predictions(run_ids: tuple[str, ...]) -> pl.DataFrame:
    """The test rows of these jobs, which share a split, with each model's outputs. Floors last."""
    jobs = sorted(
        (Result.open(home("runs", each)) for each in run_ids), key=lambda job: job.model in FLOORS
    )
    jobs = [job for job in jobs if job.split == jobs[0].split]
    tables = {job.model: pl.read_parquet(job.folder / PREDICTIONS, glob=False) for job in jobs}
    title = pl.col("item").replace(read_titles(jobs[0].folder))
    truth = {
        "User": pl.col("user"),
        "Item": title,
        "★": pl.col("rating").round(1),
        "True review": pl.col("reference"),
    }
    outputs = (
        column
        for model, table in tables.items()
        for column in (
            table["predicted_rating"].round(1).alias(f"{model} ★"),
            table["explanation"].alias(model),
        )
        if not column.has_nulls()
    )
    return tables[jobs[0].model].select(
        *(each.alias(name) for name, each in truth.items()), *outputs
    )


def filtered(rows: pl.DataFrame, words: str, lowest: float, highest: float) -> pl.DataFrame:
    holds = pl.col(pl.String).str.to_lowercase().str.contains(words.strip().lower(), literal=True)
    return rows.filter(pl.any_horizontal(holds), pl.col("★").is_between(lowest, highest))


_tracker = lru_cache(maxsize=1)(Tracker)
_opened = lru_cache(maxsize=1)(Dataset.open)
