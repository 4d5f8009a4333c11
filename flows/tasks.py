"""The steps of a benchmark. Each makes one library call, logs it, and hands on a path."""

import gc
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import polars as pl
from filelock import FileLock
from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from cier import scoring
from cier.coherence.verdicts import has_coherence
from cier.data.dataset import Dataset
from cier.data.predictions import read_predictions
from cier.data.sources import load_dataset
from cier.errors import UserError
from cier.files import staged
from cier.metrics.invented import Mentions
from cier.progress import Progress
from cier.protocol import Protocol
from cier.report.results import VERDICTS
from data_checks.results import Validation
from deployments.home import home
from flows.display import announce, showing_progress
from flows.mlflow_model import add_mlflow_files
from flows.tracking import Run
from flows.worker import Worker

if TYPE_CHECKING:
    from cier.job import Job, Outcome
    from cier.sentiment.job import ClassifierJob

# MLflow's UI loads a table whole. Every row is in predictions.parquet.
_PREVIEW_ROWS = 1_000
# Jobs in threads share the judges and their tokenizers.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class StoredDataset:
    name: str
    folder: Path
    fingerprint: str
    synthetic: bool
    splits: list[int]
    sizes: dict[str, int]


@task(task_run_name="load {name}", cache_policy=NO_CACHE)
def load(source: str, name: str) -> StoredDataset:
    """Keep a copy, so that a change to the source cannot reach a run that has begun."""
    dataset = load_dataset(source)
    folder = home("datasets") / dataset.contents
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            dataset.save(folder)
    return StoredDataset(
        name, folder, dataset.fingerprint, dataset.synthetic, dataset.split_numbers, dataset.sizes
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
    gate(validation, parent, f"validation/{dataset.folder.name}.json")
    return validation


def gate(validation: Validation, run: Run, artifact: str) -> None:
    run.log_json(artifact, validation.as_json())
    if validation.failures:
        raise UserError(validation.describe())
    announce(validation.describe())


@task(task_run_name="train {label}", cache_policy=NO_CACHE)
def train(label: str, job: "Job", worker: Worker, run: Run, reused: "Outcome | None") -> "Outcome":
    """`reused` is the training that gave the job's `weights_from`; its cost stands."""
    outcome = run_stage("train", label, job, worker, run)
    add_mlflow_files(outcome.path, run.id)
    run.log_path(outcome.path)
    outcome = replace(outcome, measures=reused.measures) if reused else outcome
    run.log_metrics(outcome.measures)
    if step := outcome.measures.get("resumed_at_step"):
        announce(f"{label}: went on from the checkpoint of step {step:,.0f}.")
    return outcome


@task(task_run_name="infer {label}", cache_policy=NO_CACHE)
def infer(label: str, job: "Job", worker: Worker, run: Run, training: "Outcome") -> Path:
    outcome = run_stage("infer", label, job, worker, run)
    run.log_path(outcome.path)
    peaks = {k: v for k, v in training.measures.items() if k.startswith("peak_")}
    run.log_metrics({k: max(v, peaks.get(k, v)) for k, v in outcome.measures.items()})
    preview = pl.read_parquet(outcome.path, n_rows=_PREVIEW_ROWS, glob=False)
    run.log_table("predictions.json", preview)
    if unseen := outcome.measures.get("unseen_test_rows"):
        announce(f"{label}: {unseen:,.0f} test rows have a user or item that was not trained on.")
    return outcome.path


def run_stage(
    stage: Literal["train", "infer"],
    label: str,
    job: "Job | ClassifierJob",
    worker: Worker,
    run: Run,
) -> "Outcome":
    with showing_progress(label, get_run_logger().info) as show:

        def listen(progress: Progress) -> None:
            show(progress)
            run.log_curves(progress)

        outcome = worker.run(job, stage, listen)
    measures = dict(outcome.measures)
    run.log_metrics({f"stage_seconds.{stage}": measures.pop("stage_seconds")})
    run.log_parameters(outcome.provenance)
    return replace(outcome, measures=measures)


@task(task_run_name="score {label}", cache_policy=NO_CACHE)
def score(label: str, predictions: Path, job: "Job", device: str, run: Run) -> dict[str, float]:
    started = time.perf_counter()
    with _one_at_a_time:
        metrics = judge_and_score(label, predictions, job.protocol, device, job.dataset, job.split)
    run.log_metrics({"stage_seconds.score": time.perf_counter() - started})
    # Metrics of validation rows are kept apart from those of test rows.
    prefix = "" if job.scored_part == "test" else f"{job.scored_part}_"
    if predictions.with_name(VERDICTS).exists():
        run.log_path(predictions.with_name(VERDICTS))
    run.log_metrics({prefix + key: value for key, value in metrics.items()})
    return metrics


def release_judges() -> None:
    """A Dask worker outlives its claim on a GPU."""
    import torch

    from cier.coherence.calibrated import load_tone_reader
    from cier.coherence.sentiment import load_judge

    with _one_at_a_time:
        load_judge.cache_clear()
        load_tone_reader.cache_clear()
        gc.collect()
        torch.cuda.empty_cache()


def judge_and_score(
    label: str, path: Path, protocol: Protocol, device: str | None, dataset: Path | None, split: int
) -> dict[str, float]:
    """The verdicts are kept beside the predictions, so that a report need not judge again."""
    judged = predictions = read_predictions(path, also=["item"])
    if dataset and "explanation" in predictions.table:
        judged = scoring.with_mentions(judged, _mentions(dataset, split))
    if has_coherence(predictions.table):
        from cier.coherence.sentiment import load_judge

        judge = load_judge(protocol.judge, device)
        with showing_progress(label, get_run_logger().info) as show:
            judged = scoring.judged(judged, judge, show, protocol.calibrated_judge)
    if judged is not predictions:
        with staged(path.with_name(VERDICTS)) as temporary:
            judged.table.drop(predictions.table.columns).write_parquet(temporary)
    return scoring.score(judged)


@lru_cache(maxsize=1)  # a split's jobs come one after another, and a stored dataset never changes
def _mentions(dataset: Path, split: int) -> Mentions:
    return Mentions(Dataset.open(dataset).part(split, "train"))
