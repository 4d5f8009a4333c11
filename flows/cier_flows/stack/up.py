"""`cier up`: the Prefect server, a worker, the deployments, the MLflow UI and our page."""

import os
import secrets
import shutil
import signal
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker

from cier.errors import UserError
from cier.processes.service import Service
from cier_flows import addresses
from cier_flows.databases import opening_database
from cier_flows.home import home, writable_home
from cier_flows.stack.prefect_client import talking_to
from cier_flows.tracking.flow_runs import close_dead_runs, crash_in_prefect
from cier_flows.tracking.store import Tracker

_WORK_POOL = "cier"  # as in prefect.yaml
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def serve(
    users_api: str | None, prefect_port: int | None, mlflow_port: int | None, page_port: int | None
) -> None:
    """Run until interrupted. A server that the user has named is used rather than started."""
    # A handler also undoes, for our children, the ignored SIGINT of a background job.
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, _interrupt_once)
    with suppress(KeyboardInterrupt), _Stack() as stack:
        try:
            stack.enter_context(FileLock(writable_home() / "up.lock", blocking=False))
        except Timeout as error:
            raise UserError(f"`cier up` is already running for {home()}. Use that one.") from error
        print("Starting. The first start builds the databases, and takes longer.", flush=True)
        with opening_database("prefect"):
            api = users_api or stack.start_prefect(prefect_port)
            tracker = Tracker()
            if not addresses.is_http(addresses.tracking_uri()):
                stack.start_mlflow(mlflow_port)
            stack.wait_for_servers()
        needs_login = list(stack.servers)
        page = stack.start_page(page_port)
        _end_runs(tracker, is_own_server=not users_api)
        stack.callback(_end_runs, tracker, is_own_server=not users_api)
        stack.start_worker()
        stack.wait_for_servers()

        shown = addresses.without_credentials(api)
        print(f"\nTry models  {page}")
        print(f"MLflow UI   {addresses.mlflow_page(tracker.experiment_id)}")
        print(f"Prefect API {shown}" if users_api else f"Prefect UI  {api.removesuffix('/api')}")
        print(f"Logs        {home('logs')}\n")
        if needs_login:
            user, _, password = stack.login.partition(":")
            print("To get in, with a password that is new at each start:")
            notes = {
                "MLflow UI": f"user {user}, password {password}",
                "Prefect server": stack.login,
            }
            for server in needs_login:
                print(f"    {server.name.split()[0]:8}{notes[server.name]}")
        print("\nStart a run from the UI, or in this folder with:")
        if not (users_api or stack.enter_context(addresses.pointing_prefect_at(api, stack.login))):
            print("    # Your prefect.toml was left as it is.")
            print(f"    export PREFECT_API_URL={api} PREFECT_API_AUTH_STRING={stack.login}")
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


def _end_runs(tracker: Tracker, is_own_server: bool) -> None:
    """While our worker is not running, so that none of its runs is left Running with no process."""
    with suppress(Exception):  # a server that has died must not hide why
        close_dead_runs(tracker)
        if is_own_server:  # another's may have more workers
            crash_in_prefect(deployment_id={"is_null_": False})


class _Stack(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.login = addresses.new_login()
        self.services: list[Service] = []
        self.servers: dict[Service, str] = {}  # each with an address that will answer
        self._environment = os.environ | {"PWD": str(Path.cwd())}  # read by prefect.yaml

    def start_prefect(self, port: int | None) -> str:
        origin, port = _origin("prefect", port)
        variables = {"PREFECT_API_URL": f"{origin}/api", "PREFECT_API_AUTH_STRING": self.login}
        self._environment |= variables
        self.enter_context(talking_to(variables))
        server = self._start(
            "Prefect server",
            ["cier_flows.stack.prefect_server", str(port)],
            PREFECT_SERVER_API_AUTH_STRING=self.login,
            # Relative, so that the UI also works as localhost and through a forwarded port.
            PREFECT_SERVER_UI_API_URL="/api",
            PREFECT_SERVER_UI_STATIC_DIRECTORY=str(home("prefect", "ui")),
            PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        )
        self.servers[server] = f"{origin}/api/health"
        return f"{origin}/api"

    def start_mlflow(self, port: int | None) -> None:
        origin, port = _origin("mlflow", port)
        # MLflow keeps its users in a database, and reads the first one's password only once.
        users = home("mlflow", "login")
        shutil.rmtree(users, ignore_errors=True)
        users.mkdir(0o700)
        self.callback(shutil.rmtree, users, ignore_errors=True)
        (users / "auth.ini").write_text(
            "[mlflow]\ndefault_permission = NO_PERMISSIONS\nauth_cache_ttl_seconds = 3600\n"
            f"database_uri = sqlite:///{str(users).replace('%', '%%')}/users.db\n"
        )
        user, _, password = self.login.partition(":")
        options = [f"--host={addresses.LOOPBACK}", f"--port={port}", "--workers=1"]
        server = self._start(
            "MLflow UI",
            ["mlflow", "server", "--app-name=basic-auth", *options],
            # Not as arguments, which every user of the machine could read.
            MLFLOW_AUTH_ADMIN_USERNAME=user,
            MLFLOW_AUTH_ADMIN_PASSWORD=password,
            MLFLOW_AUTH_CONFIG_PATH=str(users / "auth.ini"),
            MLFLOW_BASIC_AUTH_FAIL_CLOSED="true",
            MLFLOW_FLASK_SERVER_SECRET_KEY=secrets.token_hex(),
            MLFLOW_BACKEND_STORE_URI=addresses.tracking_uri(),
            MLFLOW_ARTIFACTS_DESTINATION=str(home("runs")),
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        )
        self.servers[server] = f"{origin}/health"

    def start_page(self, port: int | None) -> str:
        """Its address, with a key of its own, since a browser's history will hold that."""
        (origin, port), key = _origin("page", port), secrets.token_hex(24)
        server = self._start("page", ["cier_flows.page", str(port)], **{addresses.PAGE_KEY: key})
        self.servers[server] = f"{origin}/_stcore/health"
        return f"{origin}/?key={key}"

    def wait_for_servers(self) -> None:
        for server, url in self.servers.items():
            server.wait_until(partial(addresses.answers, url))

    def start_worker(self) -> None:
        """After the deployments, which in a moved project still name its old folder."""
        template = ProcessWorker.get_default_base_job_template()
        pool = WorkPoolCreate(name=_WORK_POOL, type="process", base_job_template=template)
        with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
            client.create_work_pool(pool)
        self._environment |= {"PREFECT_CLI_PROMPT": "false"}
        self._environment.setdefault("PREFECT_WORKER_QUERY_SECONDS", "2")
        definitions = str(Path(__file__).with_name("prefect.yaml"))
        deploy = self._start(
            "deployment step", ["prefect", "deploy", "--all", "--prefect-file", definitions]
        )
        deploy.wait_until(lambda: deploy.process.poll() == 0)
        self.services.remove(deploy)
        # One run at a time: each takes every core, or the GPUs.
        self._start("Prefect worker", ["prefect", "worker", "start", "-p", _WORK_POOL, "--limit=1"])

    def _start(self, name: str, arguments: list[str], **variables: str) -> Service:
        service = Service(name, arguments, self._environment | variables, home("logs"))
        self.callback(service.stop)
        self.services.append(service)
        return service


def _origin(server: str, chosen: int | None) -> tuple[str, int]:
    """At the user's choice of port, or else the usual one if it is free, or else any."""
    for wanted in (addresses.USUAL_PORTS[server], 0) if chosen is None else (chosen,):
        with suppress(OSError, OverflowError):
            port = addresses.free_port(wanted)
            addresses.remember_ui(server, f"http://{addresses.LOOPBACK}:{port}")
            return addresses.ui_address(server), port
    raise UserError(f"Port {chosen} is in use or not allowed. Choose another with --{server}-port.")
