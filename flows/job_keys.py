"""What a job's result depends on. Two jobs with the same key need run only once."""

import hashlib
import json
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import cier
from cier.coherence import calibrated
from cier.errors import UserError
from cier.models import model_class, variant
from cier.models.base import ModelConfig
from cier.pretrained import Parts, fetch_config, loaded_revision, pretrained_parts
from cier.training.runtime import Runtime
from deployments.presets import deepspeed_settings
from flows.plan import Plan
from flows.tracking import versions

if TYPE_CHECKING:
    from flows.study_plan import StudyPlan

_SOURCE = Path(cier.__file__).parent
_EVERY_JOB = ("cier.job", "cier.scoring")
_EVERY_STUDY_JOB = ("cier.sentiment.job", "cier.sentiment.recommenders")
_IMPORT = re.compile(r"^\s*from (cier[\w.]*) import \(?([\w\s,]+?)\)?$", re.MULTILINE)
_TOP_IMPORT = re.compile(r"^\s*(?:from|import) (\w+)", re.MULTILINE)


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def job_key(
    plan: Plan,
    dataset: str,
    contents: str,
    split: int,
    model: str,
    files: str,
    config: ModelConfig | None = None,
    role: object = None,
) -> str:
    """`files` is `files_of` the model. A grid gives its own `config`, and the `role` in it."""
    config = config or plan.configs[model]
    weights = weights_key(plan, contents, split, model, files, config)
    return _digest([weights, dataset, model, plan.preset, config.model_dump(), role])


def weights_key(
    plan: Plan, contents: str, split: int, model: str, files: str, config: ModelConfig
) -> str:
    """The same for jobs that differ only in their names and in how they infer."""
    settings = config.model_dump(exclude=config.inference_only), plan.protocol.model_dump()
    job = contents, split, variant(model).model, plan.seed, files, settings
    return _key(job, plan.runtime, _pretrained(plan, config))


def study_files(plan: "StudyPlan", row: str) -> str:
    """As `files_of`, for a row of the sentiment study."""
    return _state_of(filter(None, map(_file_of, _EVERY_STUDY_JOB)), _backbones(plan, row))


def _backbones(plan: "StudyPlan", row: str) -> Parts:
    return pretrained_parts(plan.classifiers[row]) if row in plan.classifiers else []


def study_key(plan: "StudyPlan", row: str, reviews: object, files: str) -> str:
    """`reviews` names the data, the seed and what is measured."""
    configs = plan.protocol, plan.als, plan.classifiers.get(row)
    settings = [config and config.model_dump() for config in configs]
    return _key([reviews, row, plan.preset, settings, files], plan.runtime, _backbones(plan, row))


def _key(job: object, runtime: Runtime, pretrained: Parts) -> str:
    """A hub model has a commit only once its configuration has been fetched."""
    how = runtime.model_dump(exclude={"checkpoint_seconds"}), deepspeed_settings(), versions()
    return _digest([job, how, [loaded_revision(*part) for part in pretrained]])


def has_current_commits(plan: Plan) -> bool:
    """Ask the hub, as a flow does before it makes a key. False if a model cannot be had."""
    try:
        for part in {part for each in plan.configs.values() for part in _pretrained(plan, each)}:
            if not Path(part[0]).is_dir():
                fetch_config(*part)
    except UserError:
        return False
    return True


def installed_code() -> str:
    return _digest([_state_of(_SOURCE.rglob("*.py"), []), versions()])


def files_of(plan: Plan, model: str) -> str:
    """The state of what a user may edit: the code that the job imports, and models in folders."""
    module = model_class(model).__module__
    own = Path(import_module(module.partition(".")[0]).__file__ or module)
    sources = [*filter(None, map(_file_of, (*_EVERY_JOB, module)))]
    if own.parent != _SOURCE:
        # A user's package may import its own parts in any way, so all of it counts.
        sources += own.parent.rglob("*.py") if own.stem == "__init__" else [own]
    return _state_of(sources, _pretrained(plan, plan.configs[model]))


def _state_of(sources: Iterable[Path], pretrained: Parts) -> str:
    code = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in _imported(sources))
    folders = filter(Path.is_dir, (Path(name) for name, _ in pretrained))
    weights = {
        str(path): path.stat() for folder in folders for path in folder.iterdir() if path.is_file()
    }
    return _digest(
        [code, {name: (each.st_size, each.st_mtime_ns) for name, each in weights.items()}]
    )


def _pretrained(plan: Plan, config: ModelConfig) -> Parts:
    parts = pretrained_parts(config) + pretrained_parts(plan.protocol)
    return parts + [(calibrated.MODEL, None)] * plan.protocol.calibrated_judge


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
