"""The runs of a project, for `cier runs`, `cier clean` and the page."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from mlflow.entities import ViewType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from cier.errors import UserError
from cier.metrics.catalogue import METRICS
from cier.models import FLOORS
from cier.report.results import Result
from cier.report.table import Cell, Table, number
from cier_flows.home import home
from cier_flows.tracking.finished import POSITION, children, result_of
from cier_flows.tracking.names import Named, named_models
from cier_flows.tracking.run import Run
from cier_flows.tracking.store import Tracker

SHORT_ID = 8
_HEADLINES = [METRICS[key] for key in ("rmse", "match", "ndcg_at_10")]


@dataclass(frozen=True)
class Listed:
    """A flow's run, with its jobs."""

    run: Run
    jobs: list[Run]
    names: list[Named]

    @property
    def began(self) -> datetime:
        return datetime.fromtimestamp(self.run.info.start_time / 1000, UTC).astimezone()

    @property
    def is_deleted(self) -> bool:
        return bool(self.run.info.lifecycle_stage != "active")

    @property
    def folders(self) -> list[Path]:
        return [*(each.folder for each in (self.run, *self.jobs)), home("reports", self.run.id)]

    def results(self) -> list[Result]:
        """Of its finished jobs, but for those whose files are gone."""
        found = []
        for job in self.jobs:
            with suppress(UserError):
                found.append(result_of(job) if job.info.lifecycle_stage == "active" else None)
        return list(filter(None, found))


def listed_runs(tracker: Tracker, with_deleted: bool = False) -> list[Listed]:
    """The newest first."""
    by_parent: dict[str | None, list[Run]] = defaultdict(list)
    for run in tracker.search(run_view_type=ViewType.ALL if with_deleted else ViewType.ACTIVE_ONLY):
        by_parent[run.tags.get(MLFLOW_PARENT_RUN_ID)].append(run)
    named, found = list(named_models(tracker)), []
    for parent in by_parent[None]:
        jobs = sorted(by_parent[parent.id], key=lambda job: int(job.tags.get(POSITION, 0)))
        if not any(POSITION in job.tags for job in jobs):  # format 1 lists the jobs that it reused
            jobs = list(
                {j.id: j for j in (*jobs, *(job for job, _ in _children(tracker, parent)))}.values()
            )
        ids = {job.id for job in jobs}
        found.append(Listed(parent, jobs, [each for each in named if each.run_id in ids]))
    return found


def files_in(folders: Iterable[Path]) -> Iterator[os.stat_result]:
    for folder in folders:
        for parent, _, names in folder.walk():
            for name in names:
                with suppress(FileNotFoundError):  # a run may be writing there
                    yield (parent / name).lstat()


def size_of(folders: Iterable[Path], freed: bool = False) -> int:
    """Each file counts once. If `freed`, only those that have no other name elsewhere."""
    files = list(files_in(folders))
    names = Counter(each.st_ino for each in files)
    return sum(
        {
            each.st_ino: each.st_size
            for each in files
            if not freed or names[each.st_ino] == each.st_nlink
        }.values()
    )


def megabytes(size: int) -> Cell:
    return number(size / 1e6, 1)


def described(listed: Listed) -> dict[str, Any]:
    """For JSON. A model's figures are means over its splits and seeds."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in listed.results():
        if not result.is_candidate:
            groups[result.dataset, result.model].append(result)
    return {
        "run_id": listed.run.id,
        "name": listed.run.info.run_name,
        "kind": listed.run.tags.get("kind"),
        "date": listed.began.isoformat(timespec="seconds"),
        "status": listed.run.info.status.lower(),
        "bytes": size_of(listed.folders),
        "models": [_of_model(own, listed.names) for own in groups.values()],
    }


def run_table(run: dict[str, Any]) -> Table:
    """Of what `described` gives. The floors are left out where there are other models."""
    status = "" if run["status"] == "finished" else f", {run['status']}"
    date = run["date"][:16].replace("T", " ")
    size = megabytes(run["bytes"]).text
    title = f"{run['run_id'][:SHORT_ID]}  {date}  {run['name']}  ({size} MB{status})"
    models = [each for each in run["models"] if each["model"] not in FLOORS] or run["models"]
    rows: list[list[str | Cell]] = [
        [
            each["model"] + "".join(f" = {name}" for name in each["names"]),
            each["dataset"],
            _first_and_count(*each["run_ids"]),
            *(
                number(each["metrics"][m.key], m.decimals) if m.key in each["metrics"] else ""
                for m in _HEADLINES
            ),
            megabytes(each["bytes"]),
        ]
        for each in models
    ]
    is_final = any(each["final"] for each in models)
    notes = ["Trained on all rows, so it has no test figures."] if is_final else []
    return Table(
        title,
        ["Model", "Data", "Job", *(m.label for m in _HEADLINES), "MB"] if rows else [],
        rows,
        notes,
    )


def _first_and_count(first_id: str, *others: str) -> str:
    return f"{first_id[:SHORT_ID]} +{len(others)}" if others else first_id[:SHORT_ID]


def _of_model(results: Sequence[Result], names: Sequence[Named]) -> dict[str, Any]:
    ids, first = [each.run_id for each in results], results[0]
    keys = (key for key in first.metrics if all(key in each.figures for each in results))
    return {
        "model": first.model,
        "dataset": first.dataset,
        "run_ids": ids,
        "names": [str(each) for each in names if each.run_id in ids],
        "final": first.is_final,
        "metrics": {key: fmean(each.figures[key] for each in results) for key in keys},
        "bytes": size_of(each.folder for each in results),
    }


def _children(tracker: Tracker, parent: Run) -> list[tuple[Run, Result | None]]:
    with suppress(UserError):
        return children(tracker, parent)
    return []
