"""A job's `Result`, gathered from the outcomes of its stages."""

from pathlib import Path
from typing import Any

import polars as pl

from cier.data.dataset import TITLES, read_titles
from cier.data.predictions import PREDICTIONS
from cier.files import link_files, write_json
from cier.jobs.orders import Order
from cier.jobs.outcome import STAGE_FOLDERS, Outcome, Stage
from cier.report.results import Result

_PREVIEW_ROWS = 1_000  # MLflow's UI loads a table whole


class Record:
    def __init__(self, order: Order, folder: Path) -> None:
        """`folder` is named by the job's id."""
        self._job, self._folder = order.job, folder
        self.figures: dict[str, float] = {}
        self.parameters: dict[str, Any] = dict(order.parameters)
        write_json(folder / "validation.json", order.validation)

    def add(self, stage: Stage, outcome: Outcome) -> None:
        """Once the stage's folder is in the job's."""
        for key, value in outcome.measures.items():  # two stages measure the peak memory
            self.figures[key] = max(value, self.figures.get(key, value))
        self.parameters = outcome.parameters | self.parameters
        if stage == "train" and outcome.run_id != self._folder.name:
            self.parameters["weights_from"] = outcome.run_id
        # A table is also at the top, where users and reports look.
        for name in [TITLES] if "model.json" in outcome.files else outcome.files:
            if (path := self._folder / STAGE_FOLDERS[stage] / name).exists():
                link_files(path, self._folder / name)

    def preview(self) -> pl.DataFrame:
        """The first predictions, each with its item's title."""
        rows = pl.read_parquet(self._folder / PREDICTIONS, n_rows=_PREVIEW_ROWS, glob=False)
        if titles := read_titles(self._folder):
            rows.insert_column(2, rows["item"].replace_strict(titles, default=None).alias("title"))
        return rows

    def save(self) -> Result:
        folder, parameters = self._folder, self.parameters
        identity = parameters["dataset"], parameters["model"], self._job.split, folder.name
        result = Result(*identity, self.figures, self.parameters, folder).with_labels()
        result.save()
        return result
