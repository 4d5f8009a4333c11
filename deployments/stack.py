"""`cier up`: the Prefect server, a worker, the deployments and the MLflow UI."""

import os
import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cier.errors import UserError
from deployments import addresses
from deployments.addresses import LOOPBACK, answers
from deployments.databases import opening_database
from deployments.home import home
from deployments.services import Service

_WORK_POOL = "cier"  # as in prefect.yaml
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def serve(own_prefect_api: str | None, prefect_port: int | None, mlflow_port: int | None) -> None:
    """Run until interrupted. A server that the user has named is used rather than started."""
    # A handler also undoes, for our children, the ignored SIGINT of a background job.
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, _interrupt_once)
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        try:
            cleanup.enter_context(FileLock(home() / "up.lock", blocking=False))
        except Timeout as error:
            raise UserError(f"`cier up` is already running for {home()}. Use that one.") from error
        stack = _Stack(cleanup)
        print("Starting. The first start builds the databases, and takes longer.", flush=True)
        with opening_database("prefect"), opening_database("mlflow"):
            mlflow_ui = stack.start_mlflow(mlflow_port)
            api = own_prefect_api or stack.start_prefect(prefect_port)
            stack.wait_for_servers()
        stack.start_worker(api)
        print(f"\nMLflow UI   {mlflow_ui}")
        if own_prefect_api:
            print(f"Prefect API {addresses.without_credentials(api)}")
        else:
            print(f"Prefect UI  {api.removesuffix('/api')}")
        print(f"Logs        {home('logs')}\n\nStart a run from the UI, or in this folder with:")
        if not own_prefect_api and not cleanup.enter_context(addresses.pointing_prefect_at(api)):
            print(f"    export PREFECT_API_URL={api}  # your prefect.toml was left as it is")
        print("    prefect deployment run cier/full-benchmark --watch")
        print("\nReady. Ctrl-C stops everything.", flush=True)
        while True:
            for service in stack.services:
                service.check_running()
            time.sleep(0.5)


def _interrupt_once(*_: object) -> None:
    # A second Ctrl-C must not abandon the servers half stopped.
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    raise KeyboardInterrupt


class _Stack:
    def __init__(self, cleanup: ExitStack) -> None:
        self.services: list[Service] = []
        self._cleanup = cleanup
        self._starting: dict[Service, str] = {}  # servers, with the address that will answer
        self._environment = os.environ | {"PWD": str(Path.cwd())}  # read by prefect.yaml

    def start_mlflow(self, port: int | None) -> str:
        store = addresses.tracking_uri()
        if not addresses.is_http(store):
            port = self._free_port(port, addresses.MLFLOW_PORT, "--mlflow-port")
            service = self._start(
                "MLflow UI",
                ["mlflow", "server", "--host", LOOPBACK, "--port", str(port), "--workers", "1"],
                # Not an argument, which every user of the machine could read with its password.
                MLFLOW_BACKEND_STORE_URI=store,
                MLFLOW_ARTIFACTS_DESTINATION=str(home("mlflow") / "artifacts"),
                MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
            )
            self._starting[service] = f"http://{LOOPBACK}:{port}"
            addresses.remember_mlflow_ui(self._starting[service])
        return addresses.mlflow_ui()

    def start_prefect(self, port: int | None) -> str:
        port = self._free_port(port, addresses.PREFECT_PORT, "--prefect-port")
        origin = f"http://{LOOPBACK}:{port}"
        service = self._start(
            "Prefect server",
            ["deployments.prefect_server", str(port)],
            PREFECT_API_URL=f"{origin}/api",
            # Relative, so that the UI also works as localhost and through a forwarded port.
            PREFECT_SERVER_UI_API_URL="/api",
            PREFECT_SERVER_UI_STATIC_DIRECTORY=str(home("prefect") / "ui"),
            PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        )
        self._starting[service] = f"{origin}/api/health"
        return f"{origin}/api"

    def wait_for_servers(self) -> None:
        for server, url in self._starting.items():
            server.wait_until(lambda url=url: answers(url))  # type: ignore[misc]

    def start_worker(self, api: str) -> None:
        self._environment |= {"PREFECT_API_URL": api, "PREFECT_CLI_PROMPT": "false"}
        self._environment.setdefault("PREFECT_WORKER_QUERY_SECONDS", "2")
        # One run at a time: each takes every core, or the GPU.
        worker = ["worker", "start", "--pool", _WORK_POOL, "--type", "process", "--limit", "1"]
        self._start("Prefect worker", ["prefect", *worker]).wait_until(lambda: _pool_exists(api))
        definitions = str(Path(__file__).with_name("prefect.yaml"))
        deploy = self._start(
            "deployment step", ["prefect", "deploy", "--all", "--prefect-file", definitions]
        )
        deploy.wait_until(lambda: deploy.process.poll() == 0)
        self.services.remove(deploy)

    def _start(self, name: str, arguments: list[str], **variables: str) -> Service:
        service = Service(name, arguments, self._environment | variables)
        self._cleanup.callback(service.stop)
        self.services.append(service)
        return service

    @staticmethod
    def _free_port(chosen: int | None, usual: int, option: str) -> int:
        """The user's choice, or else the usual port if it is free, or else any."""
        for port in (usual, 0) if chosen is None else (chosen,):
            with suppress(OSError, OverflowError):
                return addresses.free_port(port)
        raise UserError(f"Port {chosen} is in use or not allowed. Choose another with {option}.")


def _pool_exists(api: str) -> bool:
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: api}), get_client(sync_client=True) as client:
        return any(pool.name == _WORK_POOL for pool in client.read_work_pools())
