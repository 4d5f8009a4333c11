"""Finding a trained model by whatever `cier explain` and `cier recommend` take."""

from pathlib import Path
from typing import TYPE_CHECKING

from cier.display import say
from cier.errors import UserError

if TYPE_CHECKING:
    from cier.querying.predictor import Predictor


def open_model(
    run: str | None = None, model: str | None = None, dataset: str | Path | None = None
) -> Predictor:
    """`run` is a saved model's folder, or a job's or benchmark's MLflow id; None is the latest."""
    from cier.querying.predictor import load

    if not (run and (Path(run).expanduser().is_dir() or "/" in run)):
        return load(_saved_model(run, model and model.lower()), dataset)
    predictor = load(run, dataset)
    if model and model.lower() != predictor.name:
        raise UserError(f"{run} holds {predictor.name}, not {model}. Leave out --model.")
    return predictor


def _saved_model(name: str | None, model: str | None) -> Path:
    from cier.querying.choice import chosen_job
    from cier_flows.tracking.finished import children, named_run, result_of
    from cier_flows.tracking.store import Tracker

    tracker = Tracker()
    named = named_run(tracker, name)
    is_job = "mlflow.parentRunId" in named.tags
    found = [(named, result_of(named))] if is_job else children(tracker, named)
    jobs = {
        result: job
        for job, result in found
        if result and not result.is_of_study and (is_job or result.is_tested)
    }
    if not jobs:
        raise UserError(f"The run {named.id} has no finished model. Give another run.")
    result = chosen_job(list(jobs), model)
    job = jobs[result]
    say(f"Model: {job.info.run_name}, preset {result.parameters['preset']}, run {job.id}")
    if not job.fetched("model").exists():
        raise UserError(f"The model is neither in {job.folder} nor in MLflow.")
    return job.folder / "model"
