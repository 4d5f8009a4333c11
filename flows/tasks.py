"""The steps of a benchmark. Each makes one library call, logs it, and hands on a path."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import polars as pl
from filelock import FileLock
from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from cier import scoring
from cier.data.dataset import Dataset
from cier.data.predictions import read_predictions
from cier.data.sources import load_dataset
from cier.errors import UserError
from cier.job import Job
from cier.progress import Progress
from cier.report.render import markdown
from cier.report.summary import Result, Table, examples_table, metrics_table
from data_checks.results import Validation
from deployments.home import home
from flows.display import say, showing_progress
from flows.plan import Plan
from flows.tracking import Run
from flows.worker import Worker

if TYPE_CHECKING:
    from cier.coherence.sentiment import SentimentJudge

# MLflow's UI loads a table whole. Every row is in predictions.parquet.
_PREVIEW_ROWS = 1_000


@dataclass(frozen=True)
class StoredDataset:
    name: str
    folder: Path
    fingerprint: str
    synthetic: bool
    splits: list[int]

    @property
    def label(self) -> str:
        return f"{self.name} (synthetic data)" if self.synthetic else self.name


def announce(message: str) -> None:
    get_run_logger().info(message)
    say(message)


@task(task_run_name="load {name}", cache_policy=NO_CACHE)
def load(source: str, name: str) -> StoredDataset:
    """Keep a copy, so that a change to the source cannot reach a run that has begun."""
    dataset = load_dataset(source)
    folder = home("datasets") / dataset.fingerprint[:16]
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            dataset.save(folder)
    return StoredDataset(
        name, folder, dataset.fingerprint, dataset.synthetic, dataset.split_numbers
    )


@task(task_run_name="validate {dataset.name}", cache_policy=NO_CACHE)
def validate(dataset: StoredDataset, splits: Sequence[int], parent: Run) -> Validation:
    from data_checks.validate import validate as run_checks

    if missing := [split for split in splits if split not in dataset.splits]:
        raise UserError(
            f"{dataset.name} has no split {missing[0]}. Choose from: "
            f"{', '.join(map(str, dataset.splits))}."
        )
    validation = Validation(dataset.name, run_checks(Dataset.open(dataset.folder), splits).checks)
    parent.log_json(f"validation/{dataset.folder.name}.json", validation.as_json())
    if validation.failures:
        raise UserError(validation.describe())
    announce(validation.describe())
    return validation


@task(task_run_name="train {label}", cache_policy=NO_CACHE)
def train(label: str, job: Job, worker: Worker, run: Run) -> Path:
    return _run_stage("train", label, job, worker, run)


@task(task_run_name="infer {label}", cache_policy=NO_CACHE)
def infer(label: str, job: Job, worker: Worker, run: Run) -> Path:
    path = _run_stage("infer", label, job, worker, run)
    run.log_table("predictions.json", pl.read_parquet(path, n_rows=_PREVIEW_ROWS, glob=False))
    return path


def _run_stage(
    stage: Literal["train", "infer"], label: str, job: Job, worker: Worker, run: Run
) -> Path:
    with showing_progress(label, get_run_logger().info) as show:

        def listen(progress: Progress) -> None:
            show(progress)
            run.log_curves(progress)

        outcome = worker.run(job, stage, listen)
    run.log_parameters(outcome.provenance)
    run.log_metrics(outcome.measures)
    run.log_path(outcome.path)
    if unseen := outcome.measures.get("unseen_test_rows"):
        announce(f"{label}: {unseen:,.0f} test rows have a user or item that was not trained on.")
    return outcome.path


@task(task_run_name="score {label}", cache_policy=NO_CACHE)
def score(label: str, predictions: Path, judge: "SentimentJudge", run: Run) -> dict[str, float]:
    with showing_progress(label, get_run_logger().info) as show:
        metrics = scoring.score(read_predictions(predictions), judge, show)
    run.log_metrics(metrics)
    return metrics


@task(task_run_name="report", cache_policy=NO_CACHE)
def report(
    results: Sequence[Result], datasets: Sequence[StoredDataset], plan: Plan, parent: Run
) -> list[Table]:
    tables = []
    for dataset in datasets:
        if own := [result for result in results if result.dataset == dataset.name]:
            title = f"{dataset.label}, {plan.describe()}"
            tables.append(metrics_table(title, own))
            tables += [
                examples_table(f"{title}: {result.model} on split {result.split}", result)
                for result in own
                if result.split == own[0].split
            ]
    rows = [
        {"dataset": each.dataset, "preset": plan.preset, "model": each.model, "split": each.split}
        | {"run_id": each.run_id, **each.metrics}
        for each in results
    ]
    page = markdown(tables)
    parent.log_table("results.json", pl.DataFrame(rows, infer_schema_length=None))
    parent.log_text("results.md", page)
    create_markdown_artifact(f"{page}\n[Open in MLflow]({parent.url})", "results", "Results")
    return tables
