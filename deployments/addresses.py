"""How other commands find the servers that `cier up` runs, or the user's own."""

import os
import socket
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from cier.files import staged
from deployments.home import home

LOOPBACK = "127.0.0.1"
PREFECT_PORT = 4200
MLFLOW_PORT = 5000

# The `prefect` command reads this file in its working folder.
_POINTER = Path("prefect.toml")
_POINTER_HEADER = b"# Written by `cier up`, and removed when it stops.\n"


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


def is_http(uri: str) -> bool:
    return urlsplit(uri).scheme in ("http", "https")


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home('mlflow') / 'mlflow.db'}"


def mlflow_ui() -> str:
    """The tracking server, or else where `cier up` last served the UI or will by default."""
    if is_http(tracking_uri()):
        return without_credentials(tracking_uri())
    remembered = home("mlflow") / "ui-address"
    return remembered.read_text() if remembered.exists() else f"http://{LOOPBACK}:{MLFLOW_PORT}"


def remember_mlflow_ui(url: str) -> None:
    with staged(home("mlflow") / "ui-address") as temporary:
        temporary.write_text(url)


def _pointer_is_ours() -> bool:
    return _POINTER.is_file() and _POINTER.read_bytes().startswith(_POINTER_HEADER)


def remove_stale_pointer() -> None:
    """A `cier up` that was killed leaves a pointer to a server that is gone."""
    if _pointer_is_ours() and not answers(tomllib.loads(_POINTER.read_text())["api"]["url"]):
        _POINTER.unlink(missing_ok=True)


@contextmanager
def pointing_prefect_at(api_url: str) -> Iterator[bool]:
    """Tell `prefect` in this folder of the server. Yields False if the file is already in use."""
    if _POINTER.exists():
        yield False
        return
    with staged(_POINTER) as temporary:
        temporary.write_bytes(_POINTER_HEADER + f'[api]\nurl = "{api_url}"\n'.encode())
    try:
        yield True
    finally:
        if _pointer_is_ours():
            _POINTER.unlink()
