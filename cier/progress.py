"""What long work tells its caller as it goes."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int
    total: int
    # Points of the loss curves, at the optimizer step `step`.
    curves: dict[str, float] = field(default_factory=dict)
    step: int = 0


Listener = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The listener of a caller that shows nothing."""


# Whom a model's `survey` can tell of its progress.
survey_listener: ContextVar[Listener] = ContextVar("survey_listener", default=ignore)
