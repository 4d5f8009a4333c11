"""One stage of one job, from its key to its finished folder."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from cier.errors import DiskFull, RunStopped, UserError
from cier.files import (
    FEWEST_FREE_BYTES,
    RESULT,
    explaining_full_disk,
    free_bytes,
    link_files,
    remove_unfinished,
)
from cier.hub import fetch_config
from cier.jobs.base import BaseJob
from cier.jobs.keys import digest
from cier.jobs.outcome import STAGE_FOLDERS, CurvePoint, Outcome, Stage
from cier.processes.liveness import Owner
from cier.processes.machine import Slot
from cier.progress import Listener, Progress

_CHECKPOINT_DAYS = 30


@dataclass(frozen=True)
class Step:
    """All that another thread or machine needs for a stage. A job's folder is named by its id."""

    label: str
    job: BaseJob
    stage: Stage
    own_key: str  # `job.key(stage)` when the run began
    inputs: str  # the `contents` of the stage before
    owner: Owner
    fresh: bool = False

    @property
    def key(self) -> str:
        return digest(self.own_key, self.inputs)

    @property
    def cache_entry(self) -> Path:
        return self.owner.home / "cache" / self.stage / self.key

    def is_current(self) -> bool:
        """False if the code or a pretrained model has changed since the run began."""
        return self.job.key(self.stage) == self.own_key

    def require_same_installation(self) -> None:
        """On a machine other than the one that made the key."""
        if not self.is_current():
            for part in self.job.pretrained():  # its own cache may only lack their commits
                with suppress(UserError):
                    fetch_config(*part)
        if not self.is_current():
            raise RunStopped(
                f"The worker on {os.uname().nodename} has other code, libraries or pretrained "
                "models than this run. Install the same, and start it again."
            )

    def run(self, slot: Slot, listener: Listener) -> bool:
        """Write the stage's folder. False if, after an edit, nobody knows which version ran."""
        job, folder, was_current = self.job, self.job.folder_of(self.stage), self.is_current()
        shutil.rmtree(folder, ignore_errors=True)  # of an attempt whose machine died
        self.cache_entry.unlink(missing_ok=True)  # if this is cut off, the next run goes on with it
        if not was_current:
            job = replace(job, checkpoints=None)
        if self.stage == "train" and job.checkpoints:
            if self.fresh and not self._live_curves.exists():
                shutil.rmtree(job.checkpoints, ignore_errors=True)
            remove_unfinished(job.checkpoints)
        curves: list[CurvePoint] = []
        with explaining_full_disk(folder), self._live_curves.open("a", buffering=1) as lines:

            def listen(progress: Progress) -> None:
                listener(progress)
                if progress.curves:
                    curves.append((progress.step, progress.curves))
                    print(json.dumps(curves[-1]), file=lines)

            worker = slot.scorer if self.stage == "score" else slot.trainer
            outcome = worker.run(job, self.stage, listen)
        outcome.curves, outcome.run_id = curves, job.folder.name
        outcome.save(folder)
        if was_current and self.is_current():
            return True
        for worker in slot:
            worker.close()  # it would keep the edited code, even if the edit were undone
        return False

    def curves_so_far(self) -> Iterator[CurvePoint]:
        """While it runs, for any process that sees the job's folder."""
        with suppress(FileNotFoundError, ValueError):  # a line may be half written
            yield from map(json.loads, self._live_curves.read_text().splitlines())

    def collect(self, run_id: str) -> Outcome | None:
        """Bring the stage that this run did into the job's folder. None if it is gone.

        If that run was deleted, any job that reused the stage still has it.
        """
        self._live_curves.unlink(missing_ok=True)
        runs, name = self.job.folder.parent, STAGE_FOLDERS[self.stage]
        for folder in chain([runs / run_id / name], runs.glob(f"*/{name}")):
            if (outcome := Outcome.open(folder)) and outcome.run_id == run_id:
                if run_id != self.job.folder.name:
                    # Not the whole folder, to which that run may still be adding files of its own.
                    for file in (*outcome.files, RESULT):
                        link_files(folder / file, self.job.folder_of(self.stage) / file)
                    self.job.adopt(self.stage)
                if self.stage == "train" and self.job.checkpoints:
                    shutil.rmtree(self.job.checkpoints, ignore_errors=True)
                return outcome
        return None

    @property
    def _live_curves(self) -> Path:
        return self.job.folder / "curves.jsonl"


def checkpoint_folders(home: Path) -> list[Path]:
    """Those that are named by a key, since a user may keep checkpoints of their own there."""
    return list((home / "checkpoints").glob("[0-9a-f]" * 32))


def make_room(home: Path) -> None:
    """Before a run. The checkpoints of settings or code since changed are never asked for again."""
    for folder in checkpoint_folders(home):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _CHECKPOINT_DAYS * 86_400:
                shutil.rmtree(folder)
    if (free := free_bytes(home)) < FEWEST_FREE_BYTES:
        raise DiskFull(
            f"The disk of {home} has only {free >> 20} MiB free. Free some space, or set "
            "CIER_HOME to a folder on another disk."
        )
