"""Jobs as MLflow recorded them. Every report is built from these, so a rebuilt one is the same."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlflow.entities import Run as LoggedRun
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from cier.data.dataset import MANIFEST
from cier.errors import UserError
from cier.files import staged
from cier.models import FLOORS
from cier.report.grid import grid_tables
from cier.report.results import BESIDE, HUMAN_LABELS, LLM_LABELS, Result
from cier.report.table import Table
from cier.sentiment import ROWS
from cier.training.saved import SEEN
from deployments.home import home
from flows.display import say
from flows.tracking import Tracker

# Begins a benchmark's tag for each job that it took from an earlier one.
REUSED = "reused."
_ASKED_AT = "asked_at"
_UNLOGGED_BY_THE_FIRST_RELEASE = {
    "setback_decay": "1.0",
    "schedule": "curriculum",
    "rating_slot": "sr2we",
    "mask_rating": "False",
}


@dataclass(frozen=True)
class Jobs:
    results: list[Result]
    tables: list[Table]  # of the jobs that failed, and of any grid
    sentiment: list[Result]  # the jobs of `cier sentiment-cf`


def jobs_of(tracker: Tracker, runs: Sequence[str]) -> Jobs:
    """The jobs of these runs in the order that they began; with no run, of the latest benchmark.

    A job that is named alone brings its benchmark's floors for the same dataset and split.
    """
    found: dict[str, tuple[tuple[int, ...], LoggedRun]] = {}
    for name in runs or [_latest_benchmark(tracker)]:
        run = _named_run(tracker, name)
        if parent := run.data.tags.get(MLFLOW_PARENT_RUN_ID):
            floors = [job for job in _children(tracker, parent) if _is_floor_of(job, run)]
            jobs = [*floors, run]
        elif not (jobs := _children(tracker, run.info.run_id)):
            raise UserError(f"The run {name} has no jobs. Give a benchmark's id, or a job's.")
        found |= {job.info.run_id: (_place(job, run), job) for job in jobs}
    jobs = [job for _, job in sorted(found.values(), key=lambda placed: placed[0])]
    finished = [job for job in jobs if job.info.status == "FINISHED"]
    results = [_result(job) for job in finished if "test_rows" in job.data.metrics]
    for result in results:
        _fetch_files(tracker, result)
    tables = list(
        grid_tables([_result(job) for job in finished if "validation_rows" in job.data.metrics])
    )
    # A job that lost its Dask worker is run again, under the same name.
    names = {job.info.run_name for job in finished}
    if rows := [[job.info.run_name, _cause(job)] for job in jobs if job.info.run_name not in names]:
        tables.insert(0, Table("Jobs that did not finish", ["Job", "Cause"], rows, name="failures"))
    sentiment = [_result(job) for job in finished if "study" in job.data.params]
    return Jobs(results, tables, sentiment)


def saved_model(tracker: Tracker, run: str | None, model: str | None) -> tuple[Path, Path | None]:
    """A job's model, and its dataset if an older release saved the model without the pairs.

    Of a benchmark's jobs, that of `model` on the first split; by default CIER's.
    """
    named = _named_run(tracker, run or _latest_benchmark(tracker))
    is_job = MLFLOW_PARENT_RUN_ID in named.data.tags
    jobs = [named] if is_job else _children(tracker, named.info.run_id)
    jobs = [
        job
        for job in jobs
        if job.info.status == "FINISHED" and (is_job or "test_rows" in job.data.metrics)
    ]
    jobs = [
        job
        for job in jobs
        if "data_fingerprint" in job.data.params and "study" not in job.data.params
    ]
    names = list(dict.fromkeys(job.data.params["model"] for job in reversed(jobs)))
    if not names:
        raise UserError(f"The run {named.info.run_id} has no finished model. Give another run.")
    usual = ["cier"] if "cier" in names else [name for name in names if name not in FLOORS] or names
    if model not in names and (model or len(usual) > 1):
        raise UserError(f"Choose one of this run's models with --model: {', '.join(names)}.")
    jobs = [job for job in jobs if job.data.params["model"] == (model or usual[0])]
    first = {job.data.params["dataset"]: job for job in sorted(jobs, key=_split, reverse=True)}
    if len(first) > 1:
        listed = ", ".join(f"{job.info.run_id} for {name}" for name, job in first.items())
        raise UserError(f"This run has several datasets. Give one job's id: {listed}.")
    [job] = first.values()
    say(f"Model: {job.info.run_name}, preset {job.data.params['preset']}, run {job.info.run_id}")
    folder = home("runs") / job.info.run_id / "model"
    if not folder.exists():
        with staged(folder) as temporary:
            try:
                tracker.client.download_artifacts(job.info.run_id, "model", str(temporary.parent))
            except (MlflowException, OSError) as error:
                raise UserError(f"The model is neither in {folder} nor in MLflow.") from error
    return folder, None if (folder / SEEN).exists() else stored_dataset(job.data.params)


def stored_dataset(parameters: Mapping[str, str]) -> Path | None:
    """The records and splits of the job with these parameters, if this CIER_HOME has them."""
    copies = home("datasets").glob(f"{parameters['data_fingerprint'][:16]}*/{MANIFEST}")
    return next((manifest.parent for manifest in sorted(copies)), None)


def _split(job: LoggedRun) -> int:
    return int(job.data.params["split"])


def _cause(job: LoggedRun) -> str:
    error = str(job.data.tags.get("error", job.info.status)).strip()
    return error.split("\n")[-1] if '  File "' in error else error  # a traceback ends in its cause


def mark_as_latest(tracker: Tracker, run_id: str) -> None:
    """A benchmark that only reused jobs has no new job to be found by."""
    tracker.client.set_tag(run_id, _ASKED_AT, str(time.time_ns() // 1_000_000))


def _latest_benchmark(tracker: Tracker) -> str:
    search = partial(tracker.client.search_runs, [tracker.experiment_id], max_results=1)
    tested = search("metrics.test_rows > 0 and attributes.status = 'FINISHED'")
    asked = search(f"tags.{_ASKED_AT} != ''", order_by=[f"tags.{_ASKED_AT} DESC"])
    times = {job.data.tags[MLFLOW_PARENT_RUN_ID]: job.info.start_time for job in tested}
    times |= {run.info.run_id: int(run.data.tags[_ASKED_AT]) for run in asked}
    if tested:
        return str(max(times, key=times.__getitem__))
    raise UserError(
        f"MLflow has no finished job under {home()}. Run `cier benchmark` first, or set CIER_HOME."
    )


def _named_run(tracker: Tracker, name: str) -> LoggedRun:
    """By its id, or by the path of its folder or its saved model in CIER_HOME."""
    path = Path(name).expanduser()
    run_id = name.strip().lower()
    if path.is_dir():
        folder = path.resolve().parent if (path / "model.json").exists() else path.resolve()
        run_id = folder.name
    try:
        return tracker.client.get_run(run_id)
    except MlflowException as error:
        raise UserError(
            f"MLflow has no run '{name}'. Give a run's id, as `cier benchmark` prints it, and use "
            "the CIER_HOME or MLFLOW_TRACKING_URI that it ran with."
        ) from error


def _children(tracker: Tracker, parent: str) -> list[LoggedRun]:
    """With the jobs that it reused, titled with its overrides rather than an earlier run's."""
    children: list[LoggedRun] = []
    if logged := _active(tracker, parent):
        tags = (tag for tag in logged.data.tags if tag.startswith(REUSED))
        children += filter(None, (_active(tracker, tag.removeprefix(REUSED)) for tag in tags))
        for job in children:
            job.data.params["overrides"] = logged.data.params["overrides"]
            if "study" in job.data.params:
                job.data.params["study"] = parent
    condition, token = f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{parent}'", None
    while True:
        page = tracker.client.search_runs([tracker.experiment_id], condition, page_token=token)
        children += page
        if not (token := page.token):
            return children


def _active(tracker: Tracker, run_id: str) -> LoggedRun | None:
    try:
        run = tracker.client.get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return run if run.info.lifecycle_stage == "active" else None


def _place(job: LoggedRun, benchmark: LoggedRun) -> tuple[int, ...]:
    """Where the job would have begun, had the benchmark run every job itself, one at a time."""
    asked, own, begun = benchmark.data.params, job.data.params, job.info.start_time
    if "study" in own:
        return benchmark.info.start_time, ROWS.index(own["model"]), _split(job)
    if "datasets" not in asked or "model" not in own:
        return (begun,)
    dataset, model = (asked[f"{key}s"].find(repr(own[key])) for key in ("dataset", "model"))
    model = FLOORS.index(own["model"]) - len(FLOORS) if own["model"] in FLOORS else model
    return benchmark.info.start_time, dataset, _split(job), model, begun


def _is_floor_of(job: LoggedRun, other: LoggedRun) -> bool:
    same_rows = all(
        job.data.params.get(k) == other.data.params.get(k) for k in ("dataset", "split")
    )
    return same_rows and job.data.params.get("model") in FLOORS


def _result(job: LoggedRun) -> Result:
    run_id, parameters, figures = job.info.run_id, job.data.params, job.data.metrics
    if "scored_part" not in parameters:
        parameters = _UNLOGGED_BY_THE_FIRST_RELEASE | parameters
    elif parameters["scored_part"] == "validation":
        figures = {key.removeprefix("validation_"): value for key, value in figures.items()}
    dataset, model, split = (parameters[key] for key in ("dataset", "model", "split"))
    return Result(dataset, model, int(split), run_id, figures, parameters, home("runs") / run_id)


def _fetch_files(tracker: Tracker, result: Result) -> None:
    """The job may have run, or been labelled since, on another machine."""
    logged = {artifact.path for artifact in tracker.client.list_artifacts(result.run_id)}
    for name in logged & {"predictions.parquet", *BESIDE}:
        if name in (LLM_LABELS, HUMAN_LABELS) or not (result.folder / name).exists():
            with staged(result.folder / name) as temporary:
                tracker.client.download_artifacts(result.run_id, name, str(temporary.parent))
    if not (result.folder / "predictions.parquet").exists():
        raise UserError(
            f"The predictions of the run {result.run_id} are neither in {result.folder} nor in "
            "MLflow. Restore them, or delete that run in MLflow."
        )
