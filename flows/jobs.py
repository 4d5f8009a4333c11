"""One job from start to end, wherever it runs: reuse what is finished, resume what is not."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from cier.errors import RunStopped, UserError
from cier.files import explaining_full_disk, remove_unfinished
from cier.job import Job
from deployments.home import home
from flows import tasks
from flows.display import say
from flows.job_keys import files_of
from flows.plan import Plan
from flows.reuse import finished_job, finished_training
from flows.tracking import Run, Tracker
from flows.worker import POLL_SECONDS, Worker


@dataclass(frozen=True)
class Order:
    """All that another thread or machine needs to run a job."""

    label: str
    job: Job  # its folders are chosen when it starts
    plan: Plan
    parameters: Mapping[str, Any]
    validation: dict[str, Any]
    files: str  # `files_of` the model when the run began, which both keys include
    key: str
    weights_key: str  # shared by the jobs that train alike
    parent: str
    fresh: bool  # reuse only what this parent did
    refusal: str | None  # why it cannot run, if that is known

    @property
    def within(self) -> str | None:
        return self.parent if self.fresh else None


class Done(NamedTuple):
    run_id: str = ""
    metrics: Mapping[str, float] = {}
    error: str | None = None


def carry_out(order: Order, tracker: Tracker, worker: Worker, check: Callable[[], None]) -> Done:
    """A job's own failure is in the answer. One that would end every job is raised."""
    try:
        with explaining_full_disk(home()), sole_training(order.weights_key, check) as checkpoints:
            # Another benchmark may have finished it meanwhile.
            if earlier := finished_job(tracker, order.key, order.within):
                return Done(earlier.run_id, earlier.metrics)
            with tracker.run(order.label, {}, order.parent) as run:
                run.log_parameters(order.parameters)
                if order.refusal:
                    raise UserError(order.refusal)
                run.log_json("validation.json", order.validation)
                return Done(run.id, _run_stages(order, tracker, worker, run, checkpoints))
    except RunStopped:
        raise
    except Exception as error:
        return Done(error=str(error))


def _run_stages(
    order: Order, tracker: Tracker, worker: Worker, run: Run, checkpoints: Path
) -> dict[str, float]:
    def is_unedited() -> bool:
        """After an edit in mid-run, nobody knows which version ran."""
        return files_of(order.plan, order.job.model) == order.files

    earlier = finished_training(tracker, order.weights_key, order.within)
    job = replace(
        order.job,
        folder=home("runs") / run.id,
        checkpoints=checkpoints if is_unedited() else None,
        weights_from=earlier.outcome.path if earlier else None,
    )
    if earlier:
        run.log_parameters({"weights_from": earlier.run_id})
    training = tasks.train(order.label, job, worker, run, earlier.outcome if earlier else None)
    if not earlier and is_unedited():
        run.log_parameters({"weights_key": order.weights_key})
    shutil.rmtree(checkpoints, ignore_errors=True)
    predictions = tasks.infer(order.label, job, worker, run, training)
    metrics = tasks.score(order.label, predictions, job, worker.device, run)
    if is_unedited():
        run.log_parameters({"job_key": order.key})
    return metrics


@contextmanager
def sole_training(key: str, check: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """The folder of a training's checkpoints, once no other run is doing that training."""
    lock, has_said = FileLock(home("locks") / key), False
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(POLL_SECONDS)
            break
        check()
        if not has_said:
            say("Waiting for another run, which is doing the same job.")
            has_said = True
    try:
        folder = home("checkpoints") / key
        remove_unfinished(folder)
        yield folder
    finally:
        lock.release()
