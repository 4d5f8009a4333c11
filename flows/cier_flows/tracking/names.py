"""Models that have been given a name, in MLflow's registry."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mlflow.exceptions import MlflowException

from cier.errors import UserError
from cier_flows.tracking.run import Run
from cier_flows.tracking.store import Tracker

_NAME = re.compile(r"\w[\w.-]{0,99}")
_RUN_IN_SOURCE = re.compile(r"runs:/+([0-9a-f]{32})/")


class Named(NamedTuple):
    name: str
    version: int
    run_id: str

    def __str__(self) -> str:
        return f"{self.name}:{self.version}"


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise UserError(f"'{name}' cannot be a name. Use letters, digits, '-', '_' and '.'.")


def give_name(tracker: Tracker, name: str, job: Run) -> Named:
    """The name then means this job's model. What it meant before stays, as an earlier version."""
    check_name(name)
    if (latest := find_named(tracker, name)) and latest.run_id == job.id:
        return latest
    try:
        tracker.client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    made = tracker.client.create_model_version(name, f"{job.info.artifact_uri}/model", job.id)
    return Named(name, int(made.version), job.id)


def named_models(tracker: Tracker) -> Iterator[Named]:
    """Every version of every name, the newest first."""
    options: dict[str, Any] = {"order_by": ["creation_timestamp DESC"], "max_results": 1000}
    while True:
        page = tracker.client.search_model_versions(**options)
        for each in page:
            in_source = _RUN_IN_SOURCE.search(each.source or "")
            if run_id := each.run_id or (in_source and in_source[1]):
                yield Named(each.name, int(each.version), run_id)
        if not page.token:
            return
        options["page_token"] = page.token


def find_named(tracker: Tracker, typed: str) -> Named | None:
    """NAME is its latest version, and NAME:2 its second."""
    return next((each for each in named_models(tracker) if typed in (each.name, str(each))), None)
