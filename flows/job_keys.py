"""What a job's result depends on. Two jobs with the same key need run only once."""

import hashlib
import json
import re
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path

import cier
from cier.coherence import calibrated
from cier.models import model_class
from cier.pretrained import pretrained_names, version_of
from flows.plan import Plan
from flows.tracking import versions

_SOURCE = Path(cier.__file__).parent
_EVERY_JOB = ("cier.job", "cier.scoring")
_IMPORT = re.compile(r"^\s*from (cier[\w.]*) import \(?([\w\s,]+?)\)?$", re.MULTILINE)


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def job_key(plan: Plan, dataset: str, contents: str, split: int, model: str) -> str:
    """Pretrained models count as they are on this machine, so ask again once they have loaded."""
    config = plan.configs[model]
    pretrained = [*pretrained_names(config), *pretrained_names(plan.protocol)]
    pretrained += [calibrated.MODEL] * plan.protocol.calibrated_judge
    return digest(
        {
            "job": [dataset, contents, split, model, plan.preset, plan.seed],
            "settings": [each.model_dump() for each in (config, plan.protocol, plan.runtime)],
            "pretrained": {name: version_of(name) for name in pretrained},
            "code": _code_of(model),
            "libraries": versions(),
        }
    )


@cache
def _code_of(model: str) -> str:
    module = model_class(model).__module__
    own = Path(import_module(module.partition(".")[0]).__file__ or module)
    # A user's package may import its own parts in any way, so all of it counts.
    theirs = (
        []
        if own.parent == _SOURCE
        else [own]
        if own.stem != "__init__"
        else own.parent.rglob("*.py")
    )
    files = _imported([*theirs, *filter(None, map(_file_of, (*_EVERY_JOB, module)))])
    return digest(sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files))


def _imported(files: Iterable[Path]) -> set[Path]:
    """These files and those of ours that they import, however indirectly."""
    found, waiting = set(), list(files)
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            for module, names in _IMPORT.findall(
                path.read_text(encoding="utf-8", errors="replace")
            ):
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
