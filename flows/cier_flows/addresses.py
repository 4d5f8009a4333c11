"""How other commands find the servers that `cier up` runs, or the user's own."""

import json
import os
import secrets
import socket
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from cier.files import staged
from cier_flows.home import home

LOOPBACK = "127.0.0.1"
OWN_NAMES = (LOOPBACK, "localhost")
USUAL_PORTS = {"prefect": 4200, "mlflow": 5000, "page": 8501}
# Names the variable that holds the key without which our page shows nothing.
PAGE_KEY = "CIER_PAGE_KEY"

# The `prefect` command reads this file in its working folder.
_POINTER = Path("prefect.toml")
_POINTER_HEADER = "# Written by `cier up`, and removed when it stops.\n"


def answers(url: str) -> bool:
    """Whether a server is there, whatever it says; not just a proxy that has lost it."""
    try:
        reply = httpx.get(url, timeout=10, trust_env=urlsplit(url).hostname != LOOPBACK)
    except httpx.TransportError as error:
        return "CERTIFICATE_VERIFY_FAILED" in str(error)  # its own client may know the authority
    return reply.status_code not in (502, 503, 504)


def free_port(port: int = 0) -> int:
    """`port`, or any if that is 0. Raises if it cannot be had."""
    with socket.create_server((LOOPBACK, port)) as probe:
        return int(probe.getsockname()[1])


def new_login() -> str:
    """USER:PASSWORD for a server, since every account on the machine can reach loopback."""
    return f"cier:{secrets.token_hex(24)}"


def is_http(uri: str) -> bool:
    return urlsplit(uri).scheme in ("http", "https")


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home('mlflow', 'mlflow.db')}"


def is_embedded(uri: str) -> bool:
    return Path(uri.removeprefix("sqlite:///")).resolve() == home("mlflow", "mlflow.db")


def ui_address(server: str) -> str:
    """Where `cier up` last served this UI, or will by default."""
    if (remembered := home(server, "ui-address")).exists():
        return remembered.read_text()
    return f"http://{LOOPBACK}:{USUAL_PORTS[server]}"


def remember_ui(server: str, url: str) -> None:
    with staged(home(server, "ui-address")) as temporary:
        temporary.write_text(url)


def mlflow_page(experiment_id: str, page: str = "") -> str:
    """The list of runs, or a page below it. Without the query, the UI opens on GenAI traces."""
    ui = without_credentials(tracking_uri()) if is_http(tracking_uri()) else ui_address("mlflow")
    return f"{ui}/#/experiments/{experiment_id}/runs{page}?workflowType=machine_learning"


def prefect_page(flow_run_id: str) -> str:
    from prefect.settings import get_current_settings

    return f"{without_credentials(get_current_settings().ui_url or '')}/runs/flow-run/{flow_run_id}"


def _own_pointer() -> str | None:
    text = _POINTER.read_text(errors="replace") if _POINTER.is_file() else ""
    return text if text.startswith(_POINTER_HEADER) else None


def _folder_line() -> str:
    return f"# For {json.dumps(str(Path.cwd()))}\n"


def remove_stale_pointer() -> None:
    """One left by a `cier up` that was killed, or copied here from another project's folder."""
    with suppress(PermissionError):  # another account's
        text = _own_pointer()
        if text and not (_folder_line() in text and answers(tomllib.loads(text)["api"]["url"])):
            _POINTER.unlink(missing_ok=True)


@contextmanager
def pointing_prefect_at(api_url: str, login: str) -> Iterator[bool]:
    """Tell `prefect` in this folder of the server. Yields False if the file is already in use."""
    if _POINTER.exists():
        yield False
        return
    with staged(_POINTER) as temporary:
        temporary.touch(0o600)
        settings = f'[api]\nurl = "{api_url}"\nauth_string = "{login}"\n'
        temporary.write_text(_POINTER_HEADER + _folder_line() + settings)
    try:
        yield True
    finally:
        if _own_pointer():
            _POINTER.unlink()
