"""Runs of format 1, whose results only MLflow held, and whose artifacts had absolute paths."""

import shutil
import sqlite3
from ast import literal_eval
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cier.files import RESULT, keep_one
from cier.models import FLOORS
from cier.report.results import Result
from cier.sentiment import ROWS
from cier_flows.artifacts import LOCATION, path_in_runs
from cier_flows.home import home
from cier_flows.tracking.run import Run

# Begins a benchmark's tag for each job that it took from an earlier one.
REUSED = "reused."
_ALWAYS_TEXT = ("dataset", "model", "study", "weights_from", "overrides", "tuned", "version.")
_ADDRESS_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def migrate_home(database: Path, location: str, runs: list[Run]) -> None:
    """Each step can be repeated, and the last is one transaction, so a kill loses nothing."""
    copies = home("mlflow", "artifacts")  # not `location`, which is another's if this was copied
    # Other folders there belong to the runs of a database of the user's own.
    for folder in [copies / "models", *(copies / run.id for run in runs)]:
        for copy in [path for path in folder.rglob("*") if path.is_file()]:
            keep_one(copy, home("runs") / path_in_runs(copy.relative_to(copies).as_posix()))
        shutil.rmtree(folder, ignore_errors=True)
    for name in ("finished", "running"):
        shutil.rmtree(home(name), ignore_errors=True)
    for run in runs:
        is_job = run.info.status == "FINISHED" and "model" in run.logged.data.params
        if is_job and not (run.folder / RESULT).exists():
            result_of(run).save()
    with closing(sqlite3.connect(database)) as connection, connection:
        for table, columns in _ADDRESS_COLUMNS.items():
            for column in columns:
                connection.execute(
                    f"update {table} set {column} = :new || ltrim(substr({column}, :size + 1), '/')"
                    f" where substr({column}, 1, :size) = :old",
                    {"old": location, "size": len(location), "new": LOCATION},
                )
        connection.execute("update runs set status = 'KILLED' where status = 'RUNNING'")


def result_of(job: Run) -> Result:
    logged = job.logged.data
    parameters = {key: _typed(key, text) for key, text in logged.params.items()}
    parameters = {key: value for key, value in parameters.items() if not key.endswith("_key")}
    figures = dict(logged.metrics)
    if parameters.get("scored_part") == "validation":
        figures |= {key.removeprefix("validation_"): value for key, value in figures.items()}
    dataset, model, split = (parameters[key] for key in ("dataset", "model", "split"))
    return Result(dataset, model, split, job.id, figures, parameters, job.folder)


def as_job_of(benchmark: Run, result: Result | None) -> Result | None:
    """A reused job is titled by the benchmark that shows it, not by the one that ran it."""
    if not result:
        return None
    own = {"overrides": benchmark.logged.data.params["overrides"]}
    own |= {"study": benchmark.id} if result.is_of_study else {}
    return replace(result, parameters={**result.parameters, **own})


def position_of(job: Run, benchmark: Run) -> tuple[int, ...]:
    """Where the job would have begun, had the benchmark run every job itself, one at a time."""
    asked, own = benchmark.logged.data.params, job.logged.data.params
    if "study" in own:
        return ROWS.index(own["model"]), int(own["split"])
    if "model" not in own:
        return ()
    dataset, model = (asked[f"{key}s"].find(repr(own[key])) for key in ("dataset", "model"))
    model = [*FLOORS].index(own["model"]) - len(FLOORS) if own["model"] in FLOORS else model
    return dataset, int(own["split"]), model, job.info.start_time


def _typed(key: str, text: str) -> Any:
    if not key.startswith(_ALWAYS_TEXT) and not key.endswith(("_revision", "_fingerprint")):
        with suppress(ValueError, SyntaxError):
            value = literal_eval(text)
            return list(value) if isinstance(value, tuple) else value
    return text
