"""The `cier` experiment, in the embedded store or in the user's own."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, cast

from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from cier.errors import Abandoned, UserError
from cier.files import remove_unfinished
from cier_flows import addresses, artifacts
from cier_flows.databases import opening_database
from cier_flows.home import home
from cier_flows.tracking.outages import PatientClient, is_away
from cier_flows.tracking.run import Run
from cier_flows.tracking.version_1 import migrate_home

_EXPERIMENT = "cier"


def has_store() -> bool:
    """False in a folder where nothing has run, so that a look there leaves no database behind."""
    return (
        not addresses.is_embedded(addresses.tracking_uri()) or home("mlflow", "mlflow.db").exists()
    )


class Tracker:
    def __init__(self) -> None:
        uri = addresses.tracking_uri()
        if is_away(uri):  # MLflow itself would retry for minutes
            raise UserError(
                f"No MLflow server answers at {addresses.without_credentials(uri)}. Start it, or "
                "unset MLFLOW_TRACKING_URI to use the embedded store."
            )
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        # It would print the traceback of each database error that it also raises.
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
        os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
        database = home("mlflow", "mlflow.db")
        is_read_only = database.exists() and not os.access(database.parent, os.W_OK)
        try:
            with nullcontext() if is_read_only else opening_database("mlflow"):
                self.patient = PatientClient(uri)
                self.client = cast(MlflowClient, self.patient)
                self.experiment_id, location = self._experiment(uri)
                if addresses.is_embedded(uri) and location.startswith("file:") and not is_read_only:
                    migrate_home(database, location, list(self.search(run_view_type=ViewType.ALL)))
        except MlflowException as error:
            fix = "Check MLFLOW_TRACKING_URI, and its user name and password."
            if "Invalid Host header" in error.message:
                fix = "Start its server with this host name in --allowed-hosts."
            raise UserError(f"MLflow could not open its store. {fix} {error.message}") from error

    def get(self, run_id: str) -> Run | None:
        try:
            return Run(self.client, self.client.get_run(run_id))
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            return None

    def search(self, condition: str = "", **options: Any) -> Iterator[Run]:
        """The newest first."""
        while True:
            page = self.client.search_runs([self.experiment_id], condition, **options)
            yield from (Run(self.client, logged) for logged in page)
            if not page.token:
                return
            options["page_token"] = page.token

    @contextmanager
    def new_run(self, name: str, tags: Mapping[str, str]) -> Iterator[Run]:
        """When it ends, its folder is published and its status set."""
        logged = self.client.create_run(self.experiment_id, tags=dict(tags), run_name=name)
        run = Run(self.client, logged)
        try:
            run.folder.mkdir(parents=True, exist_ok=True)
            try:
                yield run
            finally:
                remove_unfinished(run.folder)
            run.publish()
            self.client.set_terminated(run.id, "FINISHED")
        except BaseException as error:
            # The store may be what failed. The next run then closes this one.
            if not is_away(addresses.tracking_uri()):
                with suppress(MlflowException, OSError):
                    if isinstance(error, Abandoned) or not isinstance(error, Exception):
                        self.client.set_terminated(run.id, "KILLED")
                    else:
                        run.set_tags({"error": str(error)[-2000:]})
                        self.client.set_terminated(run.id, "FAILED")
                        run.publish()
            raise

    def _experiment(self, uri: str) -> tuple[str, str]:
        """Its id, and where its artifacts are."""
        if not (found := self.client.get_experiment_by_name(_EXPERIMENT)):
            # A database that lies outside the project can only name a place in it absolutely.
            location = None if addresses.is_http(uri) else home("mlflow", "artifacts").as_uri()
            location = artifacts.LOCATION if addresses.is_embedded(uri) else location
            kind = {"mlflow.experimentKind": "custom_model_development"}  # opens the UI on runs
            return self.client.create_experiment(_EXPERIMENT, location, kind), location or ""
        if found.lifecycle_stage != "active":
            raise UserError(
                f"The MLflow experiment '{_EXPERIMENT}' was deleted. Bring it back with `mlflow "
                f"experiments restore --experiment-id {found.experiment_id}`."
            )
        return found.experiment_id, found.artifact_location
