"""An MLflow artifact store that moves with its CIER_HOME, since MLflow's own paths are absolute.

MLflow imports this module on every start, by an entry point, so it has no side effects.
"""

from pathlib import Path, PurePosixPath
from typing import Any

from cier_flows.home import home

# MLflow adds RUN_ID/artifacts, which stands for the folder runs/RUN_ID.
LOCATION = "cier-runs:/"


def path_in_runs(uri: str) -> PurePosixPath:
    parts = PurePosixPath(uri.removeprefix(LOCATION).lstrip("/")).parts
    return PurePosixPath(*parts[:1], *parts[2:] if parts[1:2] == ("artifacts",) else parts[1:])


def repository(uri: str, tracking_uri: str | None = None, registry_uri: str | None = None) -> Any:
    from mlflow import get_tracking_uri
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    store, path = tracking_uri or get_tracking_uri(), path_in_runs(uri)
    if store.startswith(("http://", "https://")):  # that of `cier up` serves the folder
        return get_artifact_repository(f"mlflow-artifacts:/{path}", store, registry_uri)
    root = home()
    if store.startswith("sqlite:///"):
        root = Path(store.removeprefix("sqlite:///")).resolve().parent.parent
    return get_artifact_repository((root / "runs" / path).as_uri(), store, registry_uri)
