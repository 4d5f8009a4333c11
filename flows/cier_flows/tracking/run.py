"""One MLflow run, and its folder in CIER_HOME."""

import json
import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.entities import Run as LoggedRun
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT, MLFLOW_LOGGED_ARTIFACTS
from mlflow.utils.validation import MAX_TAG_VAL_LENGTH

from cier.files import link_files, staged
from cier.report.results import LABELS
from cier_flows import addresses
from cier_flows.home import home


class Run:
    def __init__(self, client: MlflowClient, logged: LoggedRun) -> None:
        """`info`, `tags` and `logged` are as they were when MLflow was asked."""
        self._client, self.logged = client, logged
        self.info, self.tags = logged.info, logged.data.tags
        self.id: str = logged.info.run_id
        self.folder = home("runs", self.id)
        self._logged: set[Any] = set()

    def url(self, page: str = "") -> str:
        return addresses.mlflow_page(self.info.experiment_id, f"/{self.id}{page}")

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Those that are not logged yet."""
        if new := parameters.keys() - self._logged:
            self._client.log_batch(self.id, params=[Param(k, str(parameters[k])) for k in new])
            self._logged |= new

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        now = int(time.time() * 1000)
        self._client.log_batch(self.id, [Metric(*each, now, 0) for each in metrics.items()])

    def log_curves(self, curves: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        """Those points that are not logged yet."""
        points = {(step, name): loss for step, losses in curves for name, loss in losses.items()}
        now, new = int(time.time() * 1000), points.keys() - self._logged
        if new:
            self._client.log_batch(self.id, [Metric(n, points[s, n], now, s) for s, n in new])
            self._logged |= new

    def log_dataset(self, name: str, fingerprint: str) -> None:
        dataset = Dataset(name, fingerprint[:8], "local", json.dumps({"uri": name}))
        context = InputTag(MLFLOW_DATASET_CONTEXT, "training")
        self._client.log_inputs(self.id, [DatasetInput(dataset, [context])])

    def write_tables(self, tables: Mapping[str, pl.DataFrame]) -> None:
        """As `log_table` does, which fails once the tag that lists them is full."""
        listed: list[dict[str, str]] = []
        for name, table in tables.items():
            with staged(self.folder / name) as temporary:
                table.to_pandas().to_json(temporary, orient="split", index=False)
            longer = [*listed, {"path": name, "type": "table"}]
            listed = longer if len(json.dumps(longer)) <= MAX_TAG_VAL_LENGTH else listed
        self.set_tags({MLFLOW_LOGGED_ARTIFACTS: json.dumps(listed)})

    def publish(self, *names: str) -> None:
        """Make these files of the folder, or all of it, the run's artifacts."""
        if self._local_artifacts:
            for name in names or [""]:
                link_files(self.folder / name, self._local_artifacts / name)
        elif names:
            for name in names:
                self._client.log_artifact(self.id, str(self.folder / name))
        else:
            self._client.log_artifacts(self.id, str(self.folder))

    def fetched(self, name: str) -> Path:
        """An artifact's place in the folder. Labels are fetched again, since they can change."""
        path = self.folder / name
        is_wanted = self._local_artifacts != self.folder and (name in LABELS or not path.exists())
        if is_wanted and name in {each.path for each in self._client.list_artifacts(self.id)}:
            with staged(path) as temporary:
                self._client.download_artifacts(self.id, name, str(temporary.parent))
        return path

    @cached_property
    def _local_artifacts(self) -> Path | None:
        """With the embedded store this is the run's own folder, so nothing is stored twice."""
        store = get_artifact_repository(self.info.artifact_uri, addresses.tracking_uri())
        return Path(store.artifact_dir) if hasattr(store, "artifact_dir") else None
