"""Finding, by its key, work that is already done."""

from collections.abc import Mapping
from dataclasses import fields
from typing import NamedTuple

from mlflow.entities import Run as LoggedRun
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from cier.job import Outcome
from cier.training.loop import Fit
from deployments.home import home
from flows.tracking import Tracker

_COST = (
    "training_rows",
    "training_seconds",
    "peak_memory_gb",
    "peak_gpu_memory_gb",
    *(each.name for each in fields(Fit)),
)


class FinishedJob(NamedTuple):
    run_id: str
    metrics: Mapping[str, float]  # by their plain names, also those of validation rows


class FinishedTraining(NamedTuple):
    run_id: str
    outcome: Outcome


def finished_job(tracker: Tracker, key: str, parent: str | None = None) -> FinishedJob | None:
    for job in _search(tracker, f"params.job_key = '{key}' and status = 'FINISHED'", parent):
        logged = {each.path for each in tracker.client.list_artifacts(job.info.run_id)}
        if "predictions.parquet" in logged or "study" in job.data.params:
            metrics = {k.removeprefix("validation_"): v for k, v in job.data.metrics.items()}
            return FinishedJob(job.info.run_id, metrics)
    return None


def finished_training(tracker: Tracker, key: str, parent: str | None) -> FinishedTraining | None:
    """Also that of a job that was cut off afterwards."""
    for job in _search(tracker, f"params.weights_key = '{key}'", parent):
        if (saved := home("runs") / job.info.run_id / "model").exists():
            cost = {name: value for name, value in job.data.metrics.items() if name in _COST}
            return FinishedTraining(job.info.run_id, Outcome(saved, cost))
    return None


def _search(tracker: Tracker, condition: str, parent: str | None) -> list[LoggedRun]:
    if parent:
        condition += f" and tags.`{MLFLOW_PARENT_RUN_ID}` = '{parent}'"
    return list(tracker.client.search_runs([tracker.experiment_id], condition))
