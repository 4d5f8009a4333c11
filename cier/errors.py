"""The errors that are shown without a traceback."""

from collections.abc import Sequence
from typing import Any, Self


class UserError(Exception):
    """Something that the user can fix. The message names the cause and the fix."""


class RunStopped(UserError):
    """Ends a whole run, since every later job would meet it too."""


class DiskFull(RunStopped):
    """Raised when the disk or quota has no room for what is being written."""


class Abandoned(RunStopped):
    """Raised in a job, in any thread or on any machine, once its run is cancelled or dead."""


class JobsFailed(UserError):
    """Raised at the end of a run in which some jobs failed, with the `report` of the others."""

    report: Any = None

    @classmethod
    def of(cls, failures: Sequence[tuple[str, str]], report: Any) -> Self:
        count, (name, cause) = len(failures), failures[0]
        error = cls(
            f"{count} {'job' if count == 1 else 'jobs'} failed; the others are in the report and "
            f"in MLflow. The first was {name}: {cause.splitlines()[0]}"
        )
        error.report = report
        return error


class Busy(UserError):
    """Raised where a stage may not wait for a GPU that another run has."""
