"""Where state lives, and the environment that points the libraries at it."""

import os
from contextlib import suppress
from pathlib import Path

from cier.errors import UserError
from cier.files import home as home

_TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def switch_off_telemetry() -> None:
    """Must come before the libraries are imported. A user's own setting stands."""
    os.environ.update(_TELEMETRY_OFF | os.environ)


def writable_home(*parts: str) -> Path:
    """A folder in CIER_HOME, created if need be."""
    path = home(*parts)
    with suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    if not (path.is_dir() and os.access(path, os.W_OK)):
        raise UserError(f"Cannot write to {path}. Set CIER_HOME to a folder where you can.")
    return path


def point_prefect_at_home() -> None:
    """Must come before Prefect is imported, which is when it reads its settings."""
    os.environ["CIER_HOME"] = str(home())
    os.environ.setdefault("PREFECT_HOME", str(writable_home("prefect")))
    # Or the calls to our own servers would go to a proxy, password and all.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if direct != "*":
        os.environ["no_proxy"] = f"127.0.0.1,localhost,{direct}"
