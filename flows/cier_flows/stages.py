"""Train, infer and score as Prefect tasks, each cached by a key of its own.

A task writes a folder into its job's, and gives that job's run id, which is all that Prefect keeps.
"""

from contextlib import nullcontext
from typing import Any

from filelock import BaseFileLock
from prefect import get_run_logger, task
from prefect.cache_policies import CachePolicy
from prefect.client.schemas.objects import TaskRunResult
from prefect.locking.protocol import LockManager
from prefect.transactions import get_transaction

from cier.display import showing_progress
from cier.errors import Busy
from cier.jobs.outcome import STAGE_FOLDERS
from cier.processes.liveness import Owner
from cier.processes.machine import Slot
from cier.processes.steps import Step
from cier_flows.cluster import slot_of_this_worker
from cier_flows.messages import hide_tracebacks_of_mistakes

_SECONDS_BETWEEN_TRIES = 30


def _run(step: Step, slot: Slot | None) -> str:
    """On Dask there is no `slot` until a worker has the task."""
    hide_tracebacks_of_mistakes()
    with (
        nullcontext(slot) if slot else slot_of_this_worker(step) as slot,
        showing_progress(step.label, get_run_logger().info) as listener,
    ):
        if not step.run(slot, listener) and (transaction := get_transaction()):
            transaction.write_on_commit = False
    return step.job.folder.name


_TASKS = {
    stage: task(name=stage, task_run_name=f"{stage} {{step.label}}", persist_result=True)(_run)
    for stage in STAGE_FOLDERS
}


class _FileLocks(LockManager):
    """Two runs never do one stage at once. Prefect's own locks would outlive a killed process."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._held: dict[str, BaseFileLock] = {}

    def acquire_lock(self, key: str, *_: Any, **__: Any) -> bool:
        notice = "Waiting for another run, which is doing the same work."
        self._held[key] = self._owner.wait_for(lambda: self._owner.try_lock(key), notice)
        return True

    def release_lock(self, key: str, holder: str) -> None:
        if key in self._held:
            self._held.pop(key).release()


def submit(step: Step, slot: Slot | None, task_runner: Any, refresh: bool, after: Any) -> Any:
    """A future of the id of the run that did the stage. `refresh` passes the cache by.

    `after` is the finished future of the stage before, if any, for Prefect's graph.
    """
    policy = CachePolicy.from_cache_key_fn(lambda _, inputs: str(inputs["step"].key))
    locks = _FileLocks(step.owner)  # type: ignore[abstract]  # a task needs only these methods
    cached = _TASKS[step.stage].with_options(
        cache_policy=policy.configure(isolation_level="SERIALIZABLE", lock_manager=locks),
        result_storage=step.cache_entry.parent,
        result_serializer="json",
        refresh_cache=refresh,
        # A retry lets go of the stage's lock, which the run that has the GPU may be waiting for.
        retries=0 if slot else 10**6,
        retry_delay_seconds=_SECONDS_BETWEEN_TRIES,
        retry_condition_fn=lambda *run: isinstance(run[-1].result(raise_on_failure=False), Busy),
    )
    edges = {"step": {TaskRunResult(id=after.task_run_id)}} if after else None
    return task_runner.submit(cached, {"step": step, "slot": slot}, dependencies=edges)
