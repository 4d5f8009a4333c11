"""Jobs on the workers of a Dask cluster, which share CIER_HOME and the two servers."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from mlflow.exceptions import MlflowException
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.settings import get_current_settings

from cier.errors import RunStopped, UserError
from deployments import addresses
from deployments.home import home
from flows.job_keys import files_of
from flows.jobs import Done, Order
from flows.owners import is_alive
from flows.sites import Answers, ThisMachine, fan_out
from flows.tracking import Run, Tracker, versions

_T = TypeVar("_T")
_CONNECT_SECONDS = 10


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError as error:
        raise UserError(
            '--dask needs prefect-dask: pip install ".[dask]" in the checkout.'
        ) from error
    with DaskTaskRunner(address=address, client_kwargs={"timeout": _CONNECT_SECONDS}) as runner:
        try:
            runner.client  # noqa: B018 (connects)
        except (OSError, ValueError) as error:
            raise UserError(
                f"No Dask scheduler answers at {address}. Start one, or leave out --dask."
            ) from error
        yield runner


def ask_a_worker(address: str, question: Callable[[], _T]) -> _T:
    """For what depends on the machine: the one that starts a run often has no GPU."""
    with _connected(address) as runner:
        if not (workers := list(runner.client.nthreads())):
            raise UserError(f"The Dask scheduler at {address} has no worker. Start one first.")
        # Not as a task, which would queue behind other runs' jobs.
        answer: _T = runner.client.run(question, workers=workers[:1])[workers[0]]
        return answer


class Cluster:
    def __init__(self, address: str) -> None:
        self._open = ExitStack()
        self._runner = self._open.enter_context(_connected(address))

    def run(self, orders: Sequence[Order], tracker: Tracker, parent: Run) -> Answers:
        # Prefect itself would retry for minutes on each job.
        api = get_current_settings().api.url
        if api and not all(self._runner.client.run(addresses.answers, api).values()):
            raise UserError(
                f"A Dask worker cannot reach Prefect at {addresses.without_credentials(api)}. Set "
                "PREFECT_API_URL to a server that every machine can."
            )
        origin = _Origin(home(), parent.id, parent.owner, versions())
        return fan_out(self._runner, _on_a_dask_worker, orders, origin=origin)

    def close(self) -> None:
        self._open.close()


class _Origin:
    """The run that a job belongs to. No credential travels: each worker has its own."""

    def __init__(self, folder: Path, run_id: str, owner: str, libraries: dict[str, str]) -> None:
        self.folder, self.run_id, self.owner, self.libraries = folder, run_id, owner, libraries

    def enter(self, order: Order) -> Tracker:
        """A worker that is set up otherwise would give results that their key does not describe."""

        def refusal(problem: str) -> RunStopped:
            return RunStopped(f"The Dask worker on {os.uname().nodename} {problem}")

        if not order.job.dataset.exists():
            raise refusal(f"cannot see {self.folder}. Put CIER_HOME on a disk that all share.")
        os.environ["CIER_HOME"] = str(self.folder)
        if versions() != self.libraries or files_of(order.plan, order.job.model) != order.files:
            raise refusal("has other libraries or code than this run began with. Install the same.")
        tracker = Tracker()
        try:
            tracker.client.get_run(self.run_id)
        except MlflowException as error:
            raise refusal("uses another MLflow store. Give it this MLFLOW_TRACKING_URI.") from error
        return tracker


@task(task_run_name="job {label}", cache_policy=NO_CACHE)
def _on_a_dask_worker(label: str, orders: Sequence[Order], origin: _Origin) -> list[Done]:
    """Dask runs this again elsewhere if the worker dies, and it goes on from its checkpoint."""
    tracker = origin.enter(orders[0])
    with closing(ThisMachine(orders[0].job.runtime, lambda: is_alive(origin.owner))) as machine:
        return machine.do(orders, tracker)
