"""What a job's result depends on. Two jobs with the same key need run only once."""

import hashlib
import json
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

import cier
from cier.coherence import calibrated
from cier.models import model_class
from cier.pretrained import loaded_revision, pretrained_names
from deployments.presets import deepspeed_settings
from flows.plan import Plan
from flows.tracking import versions

_SOURCE = Path(cier.__file__).parent
_EVERY_JOB = ("cier.job", "cier.scoring")
_IMPORT = re.compile(r"^\s*from (cier[\w.]*) import \(?([\w\s,]+?)\)?$", re.MULTILINE)
_TOP_IMPORT = re.compile(r"^\s*(?:from|import) (\w+)", re.MULTILINE)


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def job_key(plan: Plan, dataset: str, contents: str, split: int, model: str, files: str) -> str:
    """`files` is `files_of` the model. A hub model has a commit only once it has been loaded."""
    config = plan.configs[model]
    return _digest(
        {
            "job": [dataset, contents, split, model, plan.preset, plan.seed, files],
            "settings": [each.model_dump() for each in (config, plan.protocol, plan.runtime)],
            "commits": list(map(loaded_revision, _pretrained(plan, model))),
            "engine": deepspeed_settings(),
            "libraries": versions(),
        }
    )


def files_of(plan: Plan, model: str) -> str:
    """The state of what a user may edit: the code that the job imports, and models in folders."""
    module = model_class(model).__module__
    own = Path(import_module(module.partition(".")[0]).__file__ or module)
    sources = [*filter(None, map(_file_of, (*_EVERY_JOB, module)))]
    if own.parent != _SOURCE:
        # A user's package may import its own parts in any way, so all of it counts.
        sources += own.parent.rglob("*.py") if own.stem == "__init__" else [own]
    code = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in _imported(sources))
    folders = filter(Path.is_dir, map(Path, _pretrained(plan, model)))
    weights = {
        str(path): path.stat() for folder in folders for path in folder.iterdir() if path.is_file()
    }
    return _digest(
        [code, {name: (each.st_size, each.st_mtime_ns) for name, each in weights.items()}]
    )


def _pretrained(plan: Plan, model: str) -> list[str]:
    names = [*pretrained_names(plan.configs[model]), *pretrained_names(plan.protocol)]
    return names + [calibrated.MODEL] * plan.protocol.calibrated_judge


def _imported(files: Iterable[Path]) -> set[Path]:
    """These files and those of ours that they import, however indirectly."""
    found, waiting = set(), list(files)
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            source = path.read_text(encoding="utf-8", errors="replace")
            siblings = (path.with_name(f"{name}.py") for name in _TOP_IMPORT.findall(source))
            waiting += filter(Path.is_file, siblings) if _SOURCE not in path.parents else []
            for module, names in _IMPORT.findall(source):
                parts = (f"{module}.{name}" for name in re.findall(r"\w+", names))
                waiting += filter(None, map(_file_of, (module, *parts)))
    return found


def _file_of(module: str) -> Path | None:
    # The two lists of names: a new model or command changes no other's results.
    if module in ("cier", "cier.models") or not module.startswith("cier."):
        return None
    path = _SOURCE.joinpath(*module.split(".")[1:])
    return next(
        (each for each in (path.with_suffix(".py"), path / "__init__.py") if each.is_file()), None
    )
