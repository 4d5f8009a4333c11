"""What `cier clean` would remove, and removing it."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from cier.data.predictions import HUMAN_LABELS
from cier.errors import UserError
from cier.files import RESULT
from cier.jobs.judging import MEMO
from cier.processes.liveness import Owner
from cier.processes.steps import checkpoint_folders
from cier.report.results import Result
from cier_flows.home import home
from cier_flows.listing import Listed, listed_runs
from cier_flows.tracking.store import Tracker

_COPY = re.compile("[0-9a-f]{16}(-[0-9a-f]+)*")


@dataclass(frozen=True)
class Cleaning:
    runs: list[Listed]
    spared: list[tuple[Listed, str]]  # asked for but kept, each with the reason
    others: dict[str, list[Path]]  # what only those runs need, by its kind
    kept_jobs: set[str]  # a run of format 1 lists jobs of the runs before it

    def folders_of(self, listed: Listed) -> list[Path]:
        return [each for each in listed.folders if each.name not in self.kept_jobs]

    @property
    def folders(self) -> list[Path]:
        of_runs = (folder for each in self.runs for folder in self.folders_of(each))
        return list(dict.fromkeys([*of_runs, *(p for own in self.others.values() for p in own)]))


def plan_cleaning(tracker: Tracker, asked: Sequence[str], older_than: float | None) -> Cleaning:
    """The runs asked for; or else those that were deleted in MLflow or that finished nothing."""
    # Of a shared server's runs, only those that were made here.
    everything = [each for each in listed_runs(tracker, True) if each.run.folder.is_dir()]
    ids = {_whole_id(name, everything) for name in asked}

    def is_unwanted(listed: Listed) -> bool:
        if not asked and older_than is None:
            return listed.is_deleted or _finished_nothing(listed)
        age = (datetime.now(UTC) - listed.began) / timedelta(days=1)
        return listed.run.id in ids or (older_than is not None and age > older_than)

    keys = list(home("annotations").glob("*.parquet"))
    exported = set(pl.read_parquet(keys, glob=False)["run_id"]) if keys else set()
    reasons = [(each, _reason_to_keep(each, exported)) for each in filter(is_unwanted, everything)]
    runs = [each for each, reason in reasons if not reason]
    gone = {each.run.id for each in runs}
    kept = [each for each in everything if each.run.id not in gone]
    return Cleaning(
        runs,
        [(each, reason) for each, reason in reasons if reason],
        {kind: own for kind, own in _unneeded(kept, runs).items() if own},
        {job.id for each in kept for job in each.jobs},
    )


def clean(tracker: Tracker, cleaning: Cleaning) -> None:
    """MLflow first, so that an interruption leaves deleted runs, which the next cleaning takes."""
    if any(Owner(home(), marker.name).is_alive() for marker in home("running").glob("*")):
        raise UserError(
            "A run is going on, and may be reusing these files. Clean when it has ended."
        )
    for listed in cleaning.runs:
        for run in (listed.run, *listed.jobs):
            if run.info.lifecycle_stage == "active" and run.id not in cleaning.kept_jobs:
                tracker.client.delete_run(run.id)
    # A run's own folder goes last, since it is what lists the run here.
    for folder in reversed(cleaning.folders):
        if folder.exists():
            shutil.rmtree(folder)


def _whole_id(start: str, runs: Sequence[Listed]) -> str:
    found = [each.run.id for each in runs if each.run.id.startswith(start.strip().lower())]
    if len(found) != 1 or not start.strip():
        raise UserError(
            f"'{start}' is not the start of exactly one run's id in {home()}. Give the id of a "
            "whole run, not of one job, as `cier runs` lists it."
        )
    return found[0]


def _finished_nothing(listed: Listed) -> bool:
    """One that was cut off stays while there are checkpoints, which it may go on from."""
    if listed.run.info.status == "KILLED" and checkpoint_folders(home()):
        return False
    statuses = [each.info.status for each in (listed.run, *listed.jobs)]
    return "FINISHED" not in statuses and statuses[0] != "RUNNING"


def _reason_to_keep(listed: Listed, exported: set[str]) -> str | None:
    if listed.names:
        return f"it has the named model {listed.names[0]}"
    if any((job.folder / HUMAN_LABELS).exists() for job in listed.jobs):
        return "it has human labels"
    if any(job.id in exported for job in listed.jobs):
        return "sheets of its explanations were exported for people to label"
    return None


def _unneeded(kept: Sequence[Listed], removed: Sequence[Listed]) -> dict[str, list[Path]]:
    """Only folders with names of our own making, since CIER_HOME may hold the user's too."""
    used = {job.logged.data.params.get("data_fingerprint", "") for run in kept for job in run.jobs}
    # Jobs of another tracking store are known here by their folders alone.
    gone = {folder for run in removed for folder in run.folders}
    for path in home("runs").glob(f"*/{RESULT}"):
        if path.parent not in gone:
            used.add(Result.open(path.parent).parameters.get("data_fingerprint", ""))
    starts = {fingerprint[:16] for fingerprint in used}
    copies = (each for each in home("datasets").glob("*/") if _COPY.fullmatch(each.name))
    is_any_unfinished = any(each.run.info.status != "FINISHED" for each in kept)
    return {
        "Copies of datasets that no kept run used": [
            c for c in copies if c.name[:16] not in starts
        ],
        "Checkpoints": [] if is_any_unfinished else checkpoint_folders(home()),
        "The judges' verdicts on single texts": [] if kept else list(home(MEMO).glob("*/")),
    }
