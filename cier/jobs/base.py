"""What the jobs of a benchmark and of the sentiment study have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from cier.config import Config
from cier.jobs.keys import digest, library_key
from cier.jobs.outcome import STAGE_FOLDERS, Stage, versions
from cier.pretrained import Parts
from cier.training.runtime import Runtime


def unpinned(config: Config) -> dict[str, JsonValue]:
    """The settings without revisions, since training reports those that it really loaded."""
    settings = config.model_dump(mode="json")
    return {key: value for key, value in settings.items() if not key.endswith("_revision")}


@dataclass(kw_only=True)
class BaseJob(ABC):
    """Each of its `stages` is a method, which takes a listener and returns an `Outcome`.

    A stage finds the files of the stages before it in `folder`, and writes a folder there.
    """

    dataset: Path
    split: int
    model: str
    runtime: Runtime
    seed: int
    folder: Path = Path()
    deepspeed_settings: dict[str, Any] = field(default_factory=dict)
    checkpoints: Path | None = field(default=None, compare=False)  # for this training alone
    memo: Path | None = field(default=None, compare=False)  # of the judges, shared by all jobs

    @property
    def stages(self) -> tuple[Stage, ...]:
        return tuple(STAGE_FOLDERS)

    @abstractmethod
    def key(self, stage: Stage) -> str:
        """A hash of all that the stage's result depends on, except the stages before it."""

    @abstractmethod
    def parameters(self) -> dict[str, JsonValue]:
        """The settings that are known before it runs. Each stage's `Outcome` adds to them."""

    @abstractmethod
    def pretrained(self) -> Parts:
        """The pretrained models that its keys cover."""

    def adopt(self, stage: Stage) -> None:  # noqa: B027
        """Make this job's own the stage in its folder, which another job did."""

    def folder_of(self, stage: Stage) -> Path:
        return self.folder / STAGE_FOLDERS[stage]

    def checkpoint_key(self) -> str:
        """The training's key, and what decides how the optimizer's state is laid out."""
        layout = self.runtime.model_dump(exclude={"accumulation_steps", "checkpoint_seconds"})
        return digest(self.key("train"), layout, library_key(("deepspeed",)))

    def _training_key(self) -> list[object]:
        """How a batch is divided, and among which devices, changes no result but by rounding."""
        return [self.seed, self.runtime.engine, self.runtime.precision, library_key()]

    def _training_parameters(self) -> dict[str, Any]:
        return self.runtime.as_parameters() | versions()
