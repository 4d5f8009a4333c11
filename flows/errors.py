"""The failures of runs and jobs."""

from collections.abc import Sequence
from typing import Any

from cier.errors import RunStopped, UserError

LESS_MEMORY = (
    "Raise accumulation_steps, which keeps the batch but runs finished jobs again; lower this "
    "model's batch_size or inference_batch_size; or choose a smaller preset."
)


class Abandoned(RunStopped):
    """What Ctrl-C and Cancel are to a job in another thread or on another machine."""


class JobsFailed(UserError):
    """Of a run that still has results."""

    def __init__(self, message: str, report: Any = None) -> None:
        """`report` is that of the jobs that finished."""
        super().__init__(message)
        self.report = report

    @classmethod
    def of(cls, failures: Sequence[str], report: Any) -> "JobsFailed":
        count, first_line = len(failures), failures[0].partition("\n")[0]
        return cls(
            f"{count} job{'s' * (count > 1)} failed; the others are in the report and in "
            f"MLflow. The first was {first_line}",
            report,
        )
