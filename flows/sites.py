"""Where a run's jobs go: this machine's CPU or GPUs, or a Dask cluster."""

import time
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any, Protocol

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, as_completed
from prefect.task_runners import ThreadPoolTaskRunner

from cier.errors import RunStopped
from cier.training.runtime import Runtime
from flows.display import announce, clock
from flows.errors import Abandoned
from flows.jobs import Done, Order, carry_out
from flows.tasks import release_judges
from flows.tracking import Run, Tracker
from flows.worker import Workers, training_log

Answers = Iterator[tuple[Order, Done]]


class Site(Protocol):
    def run(self, orders: Sequence[Order], tracker: Tracker, parent: Run) -> Answers:
        """Each job as it ends."""

    def close(self) -> None: ...


class ThisMachine:
    def __init__(self, runtime: Runtime, is_wanted: Callable[[], bool] = lambda: True) -> None:
        self._is_wanted, self._is_closing = is_wanted, False
        self._workers = Workers(training_log(), runtime, self.check)
        self._workers.start_one()
        self._is_on_gpu = runtime.device == "cuda"
        self._threads: ThreadPoolTaskRunner[Any] | None = None

    def run(self, orders: Sequence[Order], tracker: Tracker, parent: Run) -> Answers:
        if self._workers.capacity == 1:
            return self._in_turn(orders, tracker)
        if self._threads is None:
            self._threads = ThreadPoolTaskRunner(self._workers.capacity).__enter__()
        return fan_out(self._threads, _on_a_gpu, orders, machine=self, tracker=Tracker(self.check))

    def do(self, orders: Sequence[Order], tracker: Tracker) -> list[Done]:
        # The GPU before the job's lock, or two runs could each hold what the other waits for.
        with self._workers.borrow() as worker:
            return [carry_out(order, tracker, worker, self.check) for order in orders]

    def close(self) -> None:
        self._is_closing = True
        if self._threads:
            self._threads.__exit__(None, None, None)
        if self._is_on_gpu:
            release_judges()
        self._workers.close()

    def check(self) -> None:
        if self._is_closing or not self._is_wanted():
            raise Abandoned("The run that asked for this job has ended.")

    def _in_turn(self, orders: Sequence[Order], tracker: Tracker) -> Answers:
        seconds_per_record: dict[str, list[float]] = {}
        sizes = [(order.job.model, order.parameters["data.records"]) for order in orders]
        for number, order in enumerate(orders):
            message = f"Job {number + 1} of {len(orders)}: {order.label}"
            message += " (synthetic data)." if order.parameters["synthetic_data"] else "."
            if all(model in seconds_per_record for model, _ in sizes[number:]):
                left = sum(fmean(seconds_per_record[model]) * n for model, n in sizes[number:])
                message += f" About {clock(left)} remaining in all."
            announce(message)
            started, (model, records) = time.monotonic(), sizes[number]
            [done] = self.do([order], tracker)
            seconds_per_record.setdefault(model, []).append((time.monotonic() - started) / records)
            yield order, done


@task(task_run_name="job {label}", cache_policy=NO_CACHE)
def _on_a_gpu(
    label: str, orders: Sequence[Order], machine: ThisMachine, tracker: Tracker
) -> list[Done]:
    return machine.do(orders, tracker)


def fan_out(runner: Any, work: Any, orders: Sequence[Order], **shared: Any) -> Answers:
    """Jobs that train alike go together, so that no GPU idles while another trains for it."""
    groups: dict[str, list[Order]] = {}
    for order in orders:
        groups.setdefault(order.weights_key, []).append(order)
    futures: dict[PrefectFuture[list[Done]], list[Order]] = {
        runner.submit(work, {"label": group[0].label, "orders": group, **shared}): group
        for group in groups.values()
    }
    ended = 0
    for future in as_completed(list(futures)):
        group = futures[future]
        try:
            answers = future.result()
        except RunStopped:
            raise
        except Exception as error:  # such as a job that took several Dask workers down with it
            answers = [Done(error=str(error))] * len(group)
        for order, done in zip(group, answers, strict=True):
            ended += 1
            announce(f"Job {ended} of {len(orders)} has ended: {order.label}.")
            yield order, done
