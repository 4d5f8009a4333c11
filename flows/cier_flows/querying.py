"""Finding a trained model by whatever `cier explain` and `cier recommend` take."""

import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING

from cier.display import say
from cier.errors import UserError
from cier.processes.collector import collect_seldom

if TYPE_CHECKING:
    from cier.querying.predictor import Predictor
    from cier.report.results import Result
    from cier_flows.tracking.run import Run
    from cier_flows.tracking.store import Tracker


def open_model(
    run: str | None = None, model: str | None = None, dataset: str | Path | None = None
) -> Predictor:
    """`run` is a saved model's folder, or whatever `find_job` takes."""
    from cier.querying.predictor import load

    if not (run and _is_model_folder(run)):
        return load(_logged_model(run, model), dataset)
    predictor = load(run, dataset)
    if model and model.lower() != predictor.name:
        raise UserError(f"{run} holds {predictor.name}, not {model}. Leave out --model.")
    return predictor


def find_while_importing(run: str | None, model: str | None) -> tuple[str | None, str | None]:
    """`open_model`'s arguments, with a run replaced by its model's folder.

    For a command: another process imports MLflow and asks it, while this one imports PyTorch.
    """
    if "torch" in sys.modules or (run and _is_model_folder(run)):
        return run, model
    with ProcessPoolExecutor(1, get_context("spawn"), collect_seldom) as process:
        folder = process.submit(_logged_model, run, model)
        import_module("cier.querying.predictor")
        return str(folder.result()), None


def _logged_model(run: str | None, model: str | None) -> Path:
    from cier_flows.tracking.store import Tracker

    return model_folder(find_job(Tracker(), run, model)[0])


def find_job(
    tracker: Tracker, name: str | None, model: str | None, prefers_named: bool = True
) -> tuple[Run, Result]:
    """By a model's name, or a job's or benchmark's id. It says which it found.

    With neither a name nor a model, it is the model that was named last, so that a later
    experiment does not take its place. Otherwise none is the latest benchmark.
    """
    from cier.models import label_of
    from cier.querying.choice import chosen_job
    from cier_flows.tracking.finished import children, named_run, result_of
    from cier_flows.tracking.names import find_named, named_models

    named = find_named(tracker, name) if name else None
    if prefers_named and not (name or model):
        named = next(
            (each for each in named_models(tracker) if _is_ours(tracker, each.run_id)), None
        )
    run = named_run(tracker, named.run_id if named else name)
    is_job = "mlflow.parentRunId" in run.tags
    found = [(run, result_of(run))] if is_job else children(tracker, run)
    jobs = {
        result: job
        for job, result in found
        if result and not result.is_of_study and (is_job or result.is_tested or result.is_final)
    }
    if not jobs:
        raise UserError(f"The run {run.id} has no finished model. Give another run.")
    result = chosen_job(list(jobs), model and label_of(model))
    job, called = jobs[result], f"{named} is " if named else ""
    say(f"Model: {called}{job.info.run_name}, preset {result.parameters['preset']}, run {job.id}")
    return job, result


def model_folder(job: Run) -> Path:
    if not job.fetched("model").exists():
        raise UserError(f"The model is neither in {job.folder} nor in MLflow.")
    return job.folder / "model"


def _is_ours(tracker: Tracker, run_id: str) -> bool:
    """A shared registry also holds the models of other projects."""
    run = tracker.get(run_id)
    return (
        run is not None and run.info.experiment_id == tracker.experiment_id and run.folder.is_dir()
    )


def _is_model_folder(text: str) -> bool:
    """A folder that only shares a model's name, such as `data`, is not one."""
    folder = Path(text).expanduser()
    return "/" in text or any(
        each.is_file() for each in (folder / "model.json", folder / "model" / "model.json")
    )
