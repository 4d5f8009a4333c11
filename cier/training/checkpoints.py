"""The files from which an interrupted training goes on."""

import pickle
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from cier.files import staged
from cier.models.base import Facts
from cier.training import ranks

# The one before the latest is for when the latest turns out to be damaged.
_KEPT = 2
_LONG_SURVEY_SECONDS = 30


def _read(path: Path) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    with suppress(OSError, RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError):
        # PyTorch writes checksums, but does not read them.
        with zipfile.ZipFile(path) as archive:
            is_whole = archive.testzip() is None
        if is_whole:
            return dict(torch.load(path, "cpu", weights_only=True))
    return None


class Checkpoints:
    """A folder that belongs to one training: the same data, settings and code. Or none."""

    def __init__(self, folder: Path | None, interval_seconds: float) -> None:
        self._folder, self._interval = folder, interval_seconds
        self._started = self._saved_at = time.monotonic()
        self._earlier_steps, self._earlier_seconds = 0, 0.0

    def cost(self, seconds: float) -> dict[str, float]:
        """A job's measures, when `seconds` were spent on top of any resumed checkpoint's."""
        resumed = {"resumed_at_step": self._earlier_steps} if self._earlier_steps else {}
        return {"training_seconds": self._earlier_seconds + seconds, **resumed}

    def surveyed(self, survey: Callable[[], Facts]) -> Facts:
        """A model's facts. If they are tensors and took long, they are kept for a resumed run."""
        path = self._folder and self._folder / "survey"
        if path and (kept := _read(path)):
            torch.set_rng_state(kept["random"])
            self._earlier_seconds = kept["seconds"]
            return dict(kept["facts"])
        facts = survey()
        seconds = time.monotonic() - self._started
        are_tensors = all(isinstance(fact, torch.Tensor) for fact in facts.values())
        if path and are_tensors and seconds >= _LONG_SURVEY_SECONDS and ranks.rank() == 0:
            with staged(path) as temporary:
                content = {"facts": facts, "random": torch.get_rng_state(), "seconds": seconds}
                torch.save(content, temporary)
        return facts

    def latest(self) -> dict[str, Any] | None:
        for path in self._newest_first():
            if content := _read(path):
                self._earlier_steps, self._earlier_seconds = int(path.stem), content["seconds"]
                return content
        return None

    def is_due(self) -> bool:
        """By the first rank's clock, so that all agree."""
        has_passed = time.monotonic() - self._saved_at >= self._interval
        return self._folder is not None and ranks.gathered(has_passed)[0]

    def save(self, step: int, content: dict[str, Any]) -> None:
        if self._folder and ranks.rank() == 0:
            seconds = self._earlier_seconds + time.monotonic() - self._started
            path = self._folder / f"{step:012}.pt"
            with staged(path) as temporary:
                torch.save(content | {"seconds": seconds}, temporary)
            # A later step than this can only be a damaged file's.
            kept = [each for each in self._newest_first() if each <= path][:_KEPT]
            for other in set(self._newest_first()).difference(kept):
                other.unlink()
        self._saved_at = time.monotonic()

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("*.pt"), reverse=True) if self._folder else []
