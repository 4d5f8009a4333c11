"""The typed result that each stage leaves in its folder."""

import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, JsonValue

from cier.data.dataset import TITLES
from cier.errors import UserError
from cier.files import RESULT, read_manifest, write_json
from cier.jobs.keys import digest, file_key
from cier.ranking import CHOICES
from cier.training.saved import SEEN

FORMAT_VERSION = 1

Stage = Literal["train", "infer", "score"]
# In a job's folder.
STAGE_FOLDERS: dict[Stage, str] = {"train": "model", "infer": "inference", "score": "scores"}
# An optimizer step, and the losses there.
CurvePoint = tuple[int, dict[str, float]]

# A job puts its own dataset's beside a model, so they are no part of what training made.
_OF_THE_DATASET = (SEEN, TITLES, CHOICES)
_LIBRARIES = "cier torch transformers tokenizers sentencepiece peft deepspeed numpy polars"


@cache
def versions(libraries: str = _LIBRARIES) -> dict[str, JsonValue]:
    found = {f"version.{name}": version(name) for name in libraries.split()}
    return {"version.python": platform.python_version(), **found}


class Outcome(BaseModel):
    measures: dict[str, float] = {}
    # How it was really done, which a job that reuses it reports in place of its own settings.
    parameters: dict[str, JsonValue] = {}
    curves: list[CurvePoint] = []
    run_id: str = ""  # of the job that did the work
    files: dict[str, str] = {}  # a hash of each, by its path in the folder

    @property
    def contents(self) -> str:
        """What the next stage's key takes of this one."""
        return digest(self.files)

    def save(self, folder: Path) -> None:
        """Last of all, since this is what makes the folder count as finished."""
        files = (
            path
            for path in folder.rglob("*")
            if path.is_file() and path.name not in _OF_THE_DATASET
        )
        self.files = {str(path.relative_to(folder)): file_key(path) for path in files}
        write_json(folder / RESULT, {"format_version": FORMAT_VERSION, **self.model_dump()})

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        """None if the folder, or anything that the stage wrote in it, is gone."""
        try:
            outcome = cls.model_validate(read_manifest(folder / RESULT, FORMAT_VERSION))
        except UserError:
            return None
        return outcome if all((folder / name).is_file() for name in outcome.files) else None
