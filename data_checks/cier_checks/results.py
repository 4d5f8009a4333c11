"""The outcome of the data checks, as plain data and as text."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Check:
    suite: str
    name: str
    expectation: str  # Great Expectations' name for it
    stops_run: bool
    passed: bool
    detail: str
    examples: list[dict[str, Any]]

    def describe(self) -> str:
        kind = "Failed" if self.stops_run else "Finding"
        lines = [f"{kind}: {self.suite}: '{self.name}' does not hold {self.detail}"]
        for example in self.examples:
            lines.append(
                "    " + ", ".join(f"{key}={value!r:.70}" for key, value in example.items())
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class Validation:
    dataset: str
    checks: list[Check]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.stops_run and not check.passed]

    @property
    def findings(self) -> list[Check]:
        return [check for check in self.checks if not check.stops_run and not check.passed]

    def describe(self) -> str:
        passed = sum(check.passed for check in self.checks)
        verdict = "is not fit to train on" if self.failures else "is fit to train on"
        lines = [
            f"{self.dataset} {verdict}. Checks passed: {passed}, failed: {len(self.failures)}, "
            f"findings that do not stop a run: {len(self.findings)}.",
            *(check.describe() for check in self.failures + self.findings),
        ]
        if self.failures:
            lines.append("Correct the failed rows, which are counted from 0, and run again.")
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        return {"passed": not self.failures, **asdict(self)}
