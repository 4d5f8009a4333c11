"""Jobs on the workers of a Dask cluster, which share CIER_HOME and the two servers."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from mlflow.exceptions import MlflowException
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.settings import get_current_settings

from cier.errors import RunStopped, UserError
from deployments import addresses
from deployments.home import home
from flows.job_keys import files_of, installed_code
from flows.jobs import Done, Order
from flows.owners import is_alive
from flows.sites import Answers, ThisMachine, fan_out
from flows.tracking import Run, Tracker

_T = TypeVar("_T")
_CONNECT_SECONDS = 10
# As this process imported it. A worker lasts, and would go on scoring with code since edited.
_INSTALLED = installed_code()
_whole_cpu = threading.Lock()  # a job takes every core, however many threads the worker has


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
        api, place = (
            get_current_settings().api,
            urlsplit(address if "://" in address else f"//{address}"),
        )
        is_private = place.scheme == "tls" or place.hostname in (addresses.LOOPBACK, "localhost")
        if (api.key or api.auth_string or urlsplit(api.url or "").password) and not is_private:
            raise UserError(
                "Prefect sends its credentials to the Dask workers, and this connection is not "
                "encrypted. Start the scheduler with TLS, and give its tls:// address."
            )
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
        origin = _Origin(home(), parent.id, parent.owner, _INSTALLED)
        return fan_out(self._runner, _on_a_dask_worker, orders, origin=origin)

    def close(self) -> None:
        self._open.close()


@dataclass(frozen=True)
class _Origin:
    """The run that a job belongs to."""

    home: Path
    run_id: str
    owner: str
    installed: str


def _refusal(problem: str) -> RunStopped:
    return RunStopped(f"The Dask worker on {os.uname().nodename} {problem}")


@task(task_run_name="job {label}", cache_policy=NO_CACHE)
def _on_a_dask_worker(label: str, orders: Sequence[Order], origin: _Origin) -> list[Done]:
    """Dask runs this again elsewhere if the worker dies, and it goes on from its checkpoint."""
    return _work(orders, origin)  # a task travels by value, with the globals that it names


def _work(orders: Sequence[Order], origin: _Origin) -> list[Done]:
    job, plan = orders[0].job, orders[0].plan
    if not job.dataset.exists():
        raise _refusal(f"cannot see {origin.home}. Put CIER_HOME on a disk that all share.")
    if origin.installed != _INSTALLED or files_of(plan, job.model) != orders[0].files:
        raise _refusal(
            "has other libraries or code than this run. Install the same, and start it again."
        )
    os.environ["CIER_HOME"] = str(origin.home)
    with (
        _whole_cpu if job.runtime.device == "cpu" else nullcontext(),
        closing(ThisMachine(job.runtime, lambda: is_alive(origin.owner))) as machine,
    ):
        tracker = Tracker(machine.check)
        try:
            tracker.client.get_run(origin.run_id)
        except MlflowException as error:
            raise _refusal(
                "uses another MLflow store. Give it this MLFLOW_TRACKING_URI."
            ) from error
        return machine.do(orders, tracker)
