"""Runs in MLflow."""

import logging
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import polars as pl
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from cier.errors import UserError
from cier.files import remove_unfinished
from cier.progress import Progress
from deployments import addresses
from deployments.databases import opening_database
from deployments.home import home
from flows.errors import Abandoned
from flows.outages import PatientClient, is_away
from flows.owners import dead_owners, forget, new_owner

_EXPERIMENT = "cier"
_OWNER = "owner"
_LIBRARIES = """cier torch transformers tokenizers sentencepiece peft deepspeed numpy polars prefect
mlflow great-expectations"""
_SECONDS_BETWEEN_WRITES = 10


@cache
def versions() -> dict[str, str]:
    libraries = {f"version.{name}": version(name) for name in _LIBRARIES.split()}
    return {"version.python": platform.python_version(), **libraries}


class Tracker:
    def __init__(self, check: Callable[[], None] | None = None) -> None:
        """With a `check`, which raises to give up, this waits for a server that is away."""
        uri = addresses.tracking_uri()
        if check is None and is_away(uri):
            # MLflow itself would retry for minutes.
            raise UserError(
                f"No MLflow server answers at {addresses.without_credentials(uri)}. Start it, or "
                "unset MLFLOW_TRACKING_URI to use the embedded store."
            )
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        # It would print the traceback of each database error that it also raises.
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
        # It would print each run's address to standard output.
        os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
        with opening_database("mlflow"):
            try:
                self.client = cast(MlflowClient, PatientClient(uri, check))
                self.experiment_id = self._experiment(serves_artifacts=addresses.is_http(uri))
            except MlflowException as error:
                raise UserError(
                    f"MLflow could not open its store. Check MLFLOW_TRACKING_URI. {error.message}"
                ) from error
        # Not by its address, which another machine may spell otherwise.
        self._store = str(self.client.get_experiment(self.experiment_id).creation_time)
        self.close_abandoned_runs()

    def close_abandoned_runs(self) -> None:
        """Those whose process was killed, or could not reach the store at its end."""
        for owner in dead_owners(self._store):
            condition = f"tags.{_OWNER} = '{owner}' and status = 'RUNNING'"
            for run in self.client.search_runs([self.experiment_id], condition):
                self.client.set_terminated(run.info.run_id, "KILLED")
                remove_unfinished(home("runs") / run.info.run_id)
            forget(owner)

    def parent_of(self, run_id: str) -> str | None:
        parent: str | None = self.client.get_run(run_id).data.tags.get(MLFLOW_PARENT_RUN_ID)
        return parent

    def _experiment(self, serves_artifacts: bool) -> str:
        found = self.client.get_experiment_by_name(_EXPERIMENT)
        if found is None:
            artifacts = None if serves_artifacts else (home("mlflow") / "artifacts").as_uri()
            kind = {"mlflow.experimentKind": "custom_model_development"}  # opens the UI on runs
            return str(self.client.create_experiment(_EXPERIMENT, artifacts, kind))
        if found.lifecycle_stage != "active":
            raise UserError(
                f"The MLflow experiment '{_EXPERIMENT}' was deleted. Bring it back with `mlflow "
                f"experiments restore --experiment-id {found.experiment_id}`."
            )
        return str(found.experiment_id)

    @contextmanager
    def run(self, name: str, tags: Mapping[str, str], parent: str | None = None) -> Iterator["Run"]:
        with new_owner(self._store) as owner:
            tags = {**tags, _OWNER: owner, **({MLFLOW_PARENT_RUN_ID: parent} if parent else {})}
            created = self.client.create_run(self.experiment_id, tags=tags, run_name=name)
            run = Run(self.client, self.experiment_id, created.info.run_id, owner)
            try:
                yield run
                self._end(run, "FINISHED")
            except BaseException as error:
                # The store may be what failed. The next command then closes the run.
                if not is_away(addresses.tracking_uri()):
                    with suppress(MlflowException):
                        failed = isinstance(error, Exception) and not isinstance(error, Abandoned)
                        if failed:
                            run.set_tags({"error": str(error)[-2000:]})
                        self._end(run, "FAILED" if failed else "KILLED")
                raise

    def _end(self, run: "Run", status: str) -> None:
        run.flush()
        self.client.set_terminated(run.id, status)
        forget(run.owner)

    def reopen(self, run_id: str) -> "Run":
        """A finished run, to add to."""
        return Run(self.client, self.experiment_id, run_id)


class Run:
    def __init__(
        self, client: MlflowClient, experiment_id: str, run_id: str, owner: str = ""
    ) -> None:
        self.id, self.owner = run_id, owner
        page = f"{addresses.mlflow_ui()}/#/experiments/{experiment_id}/runs/{run_id}"
        self.url = f"{page}?workflowType=machine_learning"  # or the UI opens its GenAI pages
        self._client = client
        self._unwritten: list[Metric] = []
        self._written_at = time.monotonic()

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        self._client.log_batch(self.id, params=[Param(k, str(v)) for k, v in parameters.items()])

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        self._hold(metrics, step=0)
        self.flush()

    def log_curves(self, progress: Progress) -> None:
        """Written in batches, since a write can take longer than a training step.

        They are held while the server is away, so that training goes on.
        """
        self._hold(progress.curves, progress.step)
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            if not is_away(addresses.tracking_uri()):
                self.flush()
            self._written_at = time.monotonic()

    def flush(self) -> None:
        if self._unwritten:
            self._client.log_batch(self.id, metrics=self._unwritten)
        self._unwritten, self._written_at = [], time.monotonic()

    def log_contents(self, folder: Path) -> None:
        self._client.log_artifacts(self.id, str(folder))

    def log_path(self, path: Path, name: str = "") -> None:
        """A file or a folder, under its own name unless a folder is given another."""
        if path.is_dir():
            self._client.log_artifacts(self.id, str(path), name or path.name)
        else:
            self._client.log_artifact(self.id, str(path))

    def log_json(self, name: str, content: dict[str, Any]) -> None:
        self._client.log_dict(self.id, content, name)

    def log_table(self, name: str, table: pl.DataFrame) -> None:
        self._client.log_table(self.id, table.to_pandas(), name)

    def _hold(self, metrics: Mapping[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        self._unwritten += [Metric(name, value, now, step) for name, value in metrics.items()]
