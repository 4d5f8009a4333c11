"""The failure of a run that still has results."""

from typing import Any

from cier.errors import UserError


class JobsFailed(UserError):
    def __init__(self, message: str, report: Any = None) -> None:
        """`report` is that of the jobs that finished."""
        super().__init__(message)
        self.report = report
