"""Runs the jobs of a benchmark, grid or study: submits each stage, and tells MLflow of it."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from dataclasses import replace
from typing import Any

from mlflow.exceptions import MlflowException
from prefect.task_runners import ThreadPoolTaskRunner

from cier.errors import Abandoned, JobsFailed, RunStopped, UserError
from cier.files import explaining_full_disk
from cier.jobs.judging import MEMO
from cier.jobs.orders import Order
from cier.jobs.outcome import Outcome
from cier.processes.liveness import POLL_SECONDS
from cier.processes.machine import Machine
from cier.processes.steps import Step, make_room
from cier.report.build import Report
from cier.report.results import Result
from cier.training.runtime import Runtime
from cier_flows import stages
from cier_flows.cluster import Cluster, open_cluster
from cier_flows.home import home
from cier_flows.messages import announce
from cier_flows.reporting import publish
from cier_flows.tracking.finished import Jobs, mark_as_latest
from cier_flows.tracking.flow_runs import Parent
from cier_flows.tracking.job_run import JobRun
from cier_flows.tracking.run import Run

_MOST_JOBS_AT_ONCE = 1024
_SECONDS_BETWEEN_CURVES = 5


@contextmanager
def open_runner(parent: Parent, runtime: Runtime, dask: str, fresh: bool) -> Iterator[Runner]:
    make_room(home())
    with ExitStack() as stack:
        if dask:
            task_runner = stack.enter_context(open_cluster(dask))
            yield Runner(parent, task_runner, Cluster(task_runner.client, parent.owner), fresh)
        else:
            machine = stack.enter_context(Machine(runtime, parent.owner))
            machine.warm_up()
            task_runner = stack.enter_context(ThreadPoolTaskRunner(machine.capacity))
            yield Runner(parent, task_runner, machine, fresh)


class Runner:
    def __init__(self, parent: Parent, task_runner: Any, slots: Machine | Cluster, fresh: bool):
        self.parent, self._task_runner, self._slots, self._fresh = parent, task_runner, slots, fresh
        self._refusals: dict[str, str] = {}
        self._failures: list[tuple[str, str]] = []
        self._results: list[Result | None] = []  # by each job's position in the run
        self._refreshed: set[str] = set()
        self._stopped_by: RunStopped | None = None

    @property
    def results(self) -> list[Result]:
        return list(filter(None, self._results))

    def run(self, orders: Sequence[Order]) -> list[Result | None]:
        """Each job's result, or None if it failed: the other jobs go on."""
        first = len(self._results)
        self._results += [None] * len(orders)
        # Jobs that train alike share a slot, or one would idle while another trained for it.
        groups: dict[object, dict[int, Order]] = {}
        for position, order in enumerate(orders, first):
            groups.setdefault(order.keys.get("train", position), {})[position] = order
        with ThreadPoolExecutor(_MOST_JOBS_AT_ONCE) as threads:
            try:
                followed = [
                    threads.submit(copy_context().run, self._follow, group, self._slots.take())
                    for group in groups.values()
                ]
                while wait(followed, POLL_SECONDS).not_done:
                    pass  # polars makes an endless wait deaf to Ctrl-C
                if reused := sum(each.result() for each in followed):
                    announce(f"{reused} of {len(orders)} jobs were finished by earlier runs.")
            except BaseException as error:
                self.parent.life.release()
                raise (self._stopped_by or error) from None
        return self._results[first:]

    def refuse(self, reasons: Mapping[str, str]) -> None:
        """These models' jobs will fail, which is said before any trains."""
        for model, reason in reasons.items():
            self._refusals[model] = reason
            announce(f"{model} cannot run; the other models will. {reason}", is_error=True)

    def fail(self, name: str, cause: str) -> None:
        self._failures.append((name, cause))
        announce(f"FAILED {name}: {cause}", is_error=True)

    def report(self) -> Report:
        """Of the jobs that finished. If any failed, the report comes inside `JobsFailed`."""
        report = publish(Jobs(self.results, self._failures, origins=[]), self.parent)
        if any(result.is_tested for result in self.results):
            mark_as_latest(self.parent.run)
        if self._failures:
            raise JobsFailed.of(self._failures, report)
        return report

    def _follow(self, group: dict[int, Order], slot: Any) -> int:
        """See these jobs through, one after another. Gives how many needed no work."""
        reused = 0
        for position, order in group.items():
            announce(f"Job {position + 1} of {len(self._results)}: {order.label}.")
            try:
                with explaining_full_disk(home()):
                    reused += self._run_job(position, order, slot)
            except RunStopped as error:
                if not isinstance(error, Abandoned) or self.parent.life.is_locked:
                    self._stopped_by = error
                self.parent.life.release()
                raise
            except Exception as error:
                self.fail(order.label, str(error) or repr(error))
        self._slots.give_back(slot)
        return reused

    def _run_job(self, position: int, order: Order, slot: Any) -> bool:
        with self.parent.child(order.label, position) as run:
            told, inputs, future, is_reused = JobRun(run, order, self.parent), "", None, True
            if refusal := self._refusals.get(order.job.model):
                raise UserError(refusal)
            checkpoints = home("checkpoints", order.checkpoint_key)
            memo = None if self._fresh else home(MEMO)
            job = replace(order.job, folder=run.folder, checkpoints=checkpoints, memo=memo)
            for stage, key in order.keys.items():
                step = Step(order.label, job, stage, key, inputs, self.parent.owner, self._fresh)
                outcome, future = self._run_step(step, slot, run, after=future)
                told.add(stage, outcome)
                inputs, is_reused = outcome.contents, is_reused and outcome.run_id != run.id
            result = told.finish()
        self._results[position] = result
        return is_reused

    def _run_step(self, step: Step, slot: Any, run: Run, after: Any) -> tuple[Outcome, Any]:
        """A cached stage whose folder is gone is submitted again, past the cache."""
        is_fresh = self._fresh and step.key not in self._refreshed
        for refresh in (is_fresh, True):
            future = stages.submit(step, slot, self._task_runner, refresh, after)
            while not future.wrapped_future.done():
                with suppress(MlflowException):  # the stage's end logs what is left
                    run.log_curves(step.curves_so_far())
                future.wait(_SECONDS_BETWEEN_CURVES)
                step.owner.check()
            if outcome := step.collect(future.result()):
                self._refreshed.add(step.key)
                return outcome, future
        raise UserError(f"{step.job.folder_of(step.stage)} was removed while the job ran.")
