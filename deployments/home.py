"""Where state lives, and the environment that points the libraries at it."""

import os
from pathlib import Path

from cier.errors import UserError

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
    set_defaults(_TELEMETRY_OFF)


def set_defaults(variables: dict[str, str]) -> None:
    """Set those environment variables that the user has not."""
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def home_path() -> Path:
    return Path(os.environ.get("CIER_HOME") or ".cier").expanduser().resolve()


def home(folder: str = "") -> Path:
    """CIER_HOME or a folder in it, created if need be."""
    path = home_path() / folder
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Could not create {path}: {error.strerror}. Set CIER_HOME to a folder that you can "
            "write to."
        ) from error
    return path


def point_prefect_at_home() -> None:
    """Must come before Prefect is imported, which is when it reads its settings."""
    os.environ["CIER_HOME"] = str(home())
    set_defaults(
        {
            "PREFECT_HOME": str(home("prefect")),
            # The default lets any web page call the server.
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
        }
    )
