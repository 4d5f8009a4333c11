"""A job's child run. It is told the same whether a stage ran or came from the cache."""

import threading
from pathlib import Path

from cier.data.predictions import PREDICTIONS
from cier.files import UNFINISHED, link_files
from cier.jobs.orders import Order
from cier.jobs.outcome import Outcome, Stage, versions
from cier.jobs.record import Record
from cier.report.results import LABELS, Result
from cier_flows.messages import announce
from cier_flows.tracking.finished import PREDICTIONS_KEY, with_predictions
from cier_flows.tracking.flow_runs import Parent
from cier_flows.tracking.mlflow_model import write_mlflow_files
from cier_flows.tracking.run import Run

_packaging = threading.Lock()


class JobRun(Record):
    def __init__(self, run: Run, order: Order, parent: Parent) -> None:
        super().__init__(order, run.folder)
        self._run, self._label, self._parent = run, order.label, parent
        self.parameters |= versions("prefect mlflow great-expectations")
        run.log_parameters(self.parameters)
        run.log_dataset(self.parameters["dataset"], self.parameters["data_fingerprint"])

    def add(self, stage: Stage, outcome: Outcome) -> None:
        super().add(stage, outcome)
        self._run.log_parameters(self.parameters)
        self._run.log_curves(outcome.curves)
        if "model.json" in outcome.files:
            files = self._parent.run.folder / f"{UNFINISHED}code"  # one copy for all of its jobs
            with _packaging:
                if not files.exists():
                    write_mlflow_files(files)
            link_files(files, self._run.folder / "model")
        if PREDICTIONS in outcome.files:
            self._add_predictions(outcome.contents)
        if (step := outcome.measures.get("resumed_at_step")) and outcome.run_id == self._run.id:
            announce(f"{self._label}: went on from the checkpoint of step {step:,.0f}.")
        if unseen := outcome.measures.get("unseen_test_rows"):
            announce(f"{self._label}: {unseen:,.0f} test rows have a user or item not trained on.")

    def finish(self) -> Result:
        """A grid's figures of validation rows are kept apart from those of test rows."""
        result = self.save()
        apart = result.metrics if result.is_candidate else {}
        figures = result.figures.items()
        self._run.log_metrics({f"validation_{k}" if k in apart else k: v for k, v in figures})
        return result

    def _add_predictions(self, key: str) -> None:
        run = self._run
        run.write_tables({"predictions.json": self.preview()})
        # Labels belong to the predictions, whichever job they were given for.
        run.set_tags({PREDICTIONS_KEY: key})
        jobs = list(with_predictions(self._parent.tracker, key))
        for name in LABELS:
            if labels := next(filter(Path.exists, (job.fetched(name) for job in jobs)), None):
                link_files(labels, run.folder / name)
