"""Stages on the workers of a Dask cluster, which share CIER_HOME and the Prefect server."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from operator import call
from typing import Any
from urllib.parse import urlsplit

import psutil
from prefect.settings import get_current_settings

from cier.errors import UserError
from cier.processes.liveness import Owner
from cier.processes.machine import Machine, Slot
from cier.processes.steps import Step
from cier.settings.plan import OnMachine
from cier_flows import addresses

_CONNECT_SECONDS = 10
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_whole_cpu = threading.Lock()  # a stage takes every core, however many threads the worker has


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError as error:
        raise UserError(
            'Dask needs prefect-dask: pip install ".[dask]" in the checkout.'
        ) from error
    with DaskTaskRunner(address=address, client_kwargs={"timeout": _CONNECT_SECONDS}) as runner:
        try:
            workers = runner.client.nthreads()
        except (OSError, ValueError) as error:
            raise UserError(
                f"No Dask scheduler answers at {address}. Start one, or leave out --dask."
            ) from error
        if not workers:
            raise UserError(f"The Dask scheduler at {address} has no worker. Start one first.")
        yield runner


def on_machine(address: str) -> OnMachine:
    """The first worker of this scheduler, or with no address this process."""

    def ask(question: Callable[[], Any]) -> Any:
        with _connected(address) as runner:
            first = min(runner.client.nthreads())
            # Not as a task, which would queue behind other runs' stages.
            return runner.client.run(question, workers=[first])[first]

    return ask if address else call


@contextmanager
def open_cluster(address: str) -> Iterator[Any]:
    """Prefect's task runner for this scheduler."""
    api = get_current_settings().api
    place = urlsplit(address if "://" in address else f"//{address}")
    own = [each.address for card in psutil.net_if_addrs().values() for each in card]
    is_private = place.scheme == "tls" or place.hostname in (*addresses.OWN_NAMES, *own)
    if (api.key or api.auth_string or urlsplit(api.url or "").password) and not is_private:
        raise UserError(
            "Prefect sends its credentials to the Dask workers, and this connection is not "
            "encrypted. Start the scheduler with TLS, and give its tls:// address."
        )
    with _connected(address) as runner:
        # Prefect itself would retry for minutes on each stage.
        if api.url and not all(runner.client.run(addresses.answers, api.url).values()):
            raise UserError(
                f"A Dask worker cannot reach Prefect at {addresses.without_credentials(api.url)}. "
                "Set PREFECT_API_URL to a server that every machine can."
            )
        yield runner


class Cluster:
    """Lets as many jobs begin as there are workers, which may come and go. Dask places them."""

    def __init__(self, client: Any, owner: Owner) -> None:
        self._client, self._owner = client, owner
        self._taken: list[None] = []

    def take(self) -> None:
        self._owner.wait_for(
            lambda: len(self._taken) < sum(self._client.nthreads().values()) or None
        )
        self._taken.append(None)

    def give_back(self, slot: object) -> None:
        self._taken.pop()


@contextmanager
def slot_of_this_worker(step: Step) -> Iterator[Slot]:
    """For one stage, since a Dask worker outlives the run and must not keep its GPU."""
    from distributed import get_worker

    step.require_same_installation()
    environment, runtime = dict(os.environ), step.job.runtime
    if get_worker().nanny:
        # The nanny sets these to 1. What it was started with is what the user set.
        started_with = psutil.Process(os.getppid()).environ()
        for name in set(_THREAD_LIMITS) - set(started_with):
            environment.pop(name, None)
    with (
        _whole_cpu if runtime.device == "cpu" else nullcontext(),
        Machine(runtime, step.owner, environment) as machine,
    ):
        yield machine.take_now()
