"""From the ids of runs to their jobs' results. MLflow says which jobs a run has, and no more."""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from mlflow.entities import ViewType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from cier.data.predictions import PREDICTIONS
from cier.errors import UserError
from cier.files import RESULT
from cier.models import FLOORS
from cier.report.about import Origin
from cier.report.results import REPORTED, Result
from cier_flows.home import home
from cier_flows.tracking import version_1
from cier_flows.tracking.run import Run
from cier_flows.tracking.store import Tracker

# Tags of a job: its number in its run, and a hash of its predictions.
POSITION, PREDICTIONS_KEY = "position", "predictions"
# Tags of a parent: the command that repeats it, and the version of cier that ran it.
COMMAND, VERSION = "command", "version"
_ASKED_AT = "asked_at"
_ID_START = re.compile("[0-9a-f]{1,31}")


class Jobs(NamedTuple):
    results: list[Result]
    failures: list[tuple[str, str]]  # each unfinished job's name, and the cause
    origins: list[Origin]


def jobs_of(tracker: Tracker, names: Sequence[str]) -> Jobs:
    """The jobs of these runs, or of the latest benchmark, with the files that a report reads.

    A job that is named alone brings its benchmark's floors for the same dataset and split.
    """
    found: dict[str, tuple[Run, Result | None]] = {}
    origins: dict[Origin, None] = {}
    runs = [named_run(tracker, name) for name in names or [""]]
    for run in sorted(runs, key=lambda run: run.info.start_time):
        parent = named_run(tracker, run.tags.get(MLFLOW_PARENT_RUN_ID, run.id))
        origins[origin_of(parent)] = None
        if parent.id != run.id:
            own, siblings = result_of(run), children(tracker, parent)
            jobs = [*(job for job in siblings if _is_floor_of(job[1], own)), (run, own)]
        elif not (jobs := children(tracker, run)):
            raise UserError(f"The run {run.id} has no jobs. Give a benchmark's id, or a job's.")
        found |= {job.id: (job, result) for job, result in jobs}
    for job, result in found.values():
        if result and result.is_tested:
            for name in REPORTED:
                job.fetched(name)
            _require(job, PREDICTIONS)
    results = [result for _, result in found.values() if result]
    finished = {job.info.run_name for job, result in found.values() if result}
    failed = [job for job, _ in found.values() if job.info.run_name not in finished]
    failures = [(job.info.run_name, job.tags.get("error", job.info.status)) for job in failed]
    return Jobs(results, failures, list(origins))


def origin_of(parent: Run) -> Origin:
    began = datetime.fromtimestamp(parent.info.start_time / 1000, UTC)
    version = parent.tags.get(VERSION) or parent.logged.data.params.get("version.cier", "0.1.0")
    command = parent.tags.get(COMMAND, "Not recorded; see its parameters in MLflow")
    return Origin(parent.id, f"{began:%Y-%m-%d %H:%M} UTC", version, command)


def children(tracker: Tracker, parent: Run) -> list[tuple[Run, Result | None]]:
    """A run's jobs in the order that it asked for them, each with its result if it finished."""
    jobs = list(tracker.search(f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{parent.id}'"))
    if jobs and POSITION in jobs[0].tags:
        return [(job, result_of(job)) for job in sorted(jobs, key=lambda j: int(j.tags[POSITION]))]
    reused = (tag.removeprefix(version_1.REUSED) for tag in parent.tags if version_1.REUSED in tag)
    jobs += filter(None, map(tracker.get, reused))
    jobs.sort(key=lambda job: version_1.position_of(job, parent))
    return [(job, version_1.as_job_of(parent, result_of(job))) for job in jobs]


def result_of(job: Run) -> Result | None:
    if job.info.status != "FINISHED":
        return None
    if POSITION not in job.tags and not job.fetched(RESULT).exists():
        return version_1.result_of(job)  # in a store that is shared or read-only, so not migrated
    _require(job, RESULT)
    return Result.open(job.folder)


def with_predictions(tracker: Tracker, key: str) -> Iterator[Run]:
    """The jobs that share these predictions and so their labels, deleted ones too."""
    return tracker.search(f"tags.{PREDICTIONS_KEY} = '{key}'", run_view_type=ViewType.ALL)


def named_run(tracker: Tracker, name: str | None) -> Run:
    """By the start of its id, or by its folder in CIER_HOME. None is the latest benchmark."""
    name = name or _latest_benchmark(tracker)
    run_id, path = name.strip().lower(), Path(name).expanduser().resolve()
    if path.is_dir() and (path.parent == home("runs") or not _ID_START.fullmatch(run_id)):
        run_id = path.parent.name if (path / "model.json").exists() else path.name
    if run := tracker.get(run_id):
        return run
    starting = (
        list(tracker.search(f"attributes.run_id LIKE '{run_id}%'"))
        if _ID_START.fullmatch(run_id)
        else []
    )
    if len(starting) > 1:
        listed = ", ".join(each.id for each in starting[:3])
        raise UserError(
            f"Several runs' ids start with '{name}', such as {listed}. Give more of it."
        )
    if starting:
        return starting[0]
    raise UserError(
        f"MLflow has no run '{name}'. Give an id that `cier runs` lists, and use the CIER_HOME or "
        "MLFLOW_TRACKING_URI that it ran with."
    )


def mark_as_latest(benchmark: Run) -> None:
    benchmark.set_tags({_ASKED_AT: str(time.time_ns() // 1_000_000)})


def _latest_benchmark(tracker: Tracker) -> str:
    """That of the newest tested job, since it may have been cut off; or one asked for since."""
    tested = tracker.search("metrics.test_rows > 0 and status = 'FINISHED'", max_results=1)
    order = [f"tags.{_ASKED_AT} DESC"]
    asked = next(tracker.search(f"tags.{_ASKED_AT} != ''", order_by=order, max_results=1), None)
    job = next(tested, None)
    if asked and (not job or int(asked.tags[_ASKED_AT]) > job.info.start_time):
        return asked.id
    if job:
        return str(job.tags[MLFLOW_PARENT_RUN_ID])
    raise UserError(
        f"MLflow has no finished job under {home()}. Run `cier benchmark` first, or set CIER_HOME."
    )


def _is_floor_of(result: Result | None, other: Result | None) -> bool:
    if not (result and other and result.model in FLOORS):
        return False
    return (result.dataset, result.split) == (other.dataset, other.split)


def _require(job: Run, name: str) -> None:
    if not job.fetched(name).exists():
        raise UserError(
            f"{job.folder / name} is gone, and MLflow has no copy. Restore it, run the benchmark "
            f"again, or delete the run {job.id} in MLflow."
        )
