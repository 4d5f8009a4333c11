"""A job's `Result`, gathered from the outcomes of its stages."""

from pathlib import Path
from typing import Any

from cier.files import link_files, write_json
from cier.jobs.orders import Order
from cier.jobs.outcome import STAGE_FOLDERS, Outcome, Stage
from cier.report.results import Result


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
        if "model.json" not in outcome.files:  # a table is also at the top, where users look
            for name in outcome.files:
                link_files(self._folder / STAGE_FOLDERS[stage] / name, self._folder / name)

    def save(self) -> Result:
        job, folder = self._job, self._folder
        identity = self.parameters["dataset"], job.model, job.split, folder.name
        result = Result(*identity, self.figures, self.parameters, folder).with_labels()
        result.save()
        return result
