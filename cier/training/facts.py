"""Storing a model's facts: tensors as safetensors, and the rest as JSON."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file, save_file
from torch import Tensor

from cier.errors import UserError
from cier.files import read_text
from cier.models.base import Facts

_TENSORS, _OTHERS = "facts.safetensors", "facts.json"
_CONTAINERS = {"dict": dict, "tuple": tuple, "set": set}


def as_stored(facts: Any) -> Facts:
    """As a saved model will have them, so that it answers as the one that was tested did."""
    if not isinstance(facts, dict) or not all(isinstance(name, str) for name in facts):
        raise UserError("A model's `survey` must return a dictionary whose keys are names.")
    return {
        name: fact
        if isinstance(fact, Tensor) or name.startswith("training_")
        else _decoded(json.dumps(_encoded(fact, name)))
        for name, fact in facts.items()
    }


def save_facts(facts: Facts, folder: Path) -> None:
    kept = {name: fact for name, fact in facts.items() if not name.startswith("training_")}
    if tensors := {name: each for name, each in kept.items() if isinstance(each, Tensor)}:
        # Copies, since safetensors refuses views of one tensor.
        save_file({k: each.contiguous().clone() for k, each in tensors.items()}, folder / _TENSORS)
    if others := {name: each for name, each in kept.items() if name not in tensors}:
        (folder / _OTHERS).write_text(json.dumps(_encoded(others, "")), encoding="utf-8")


def load_facts(folder: Path) -> Facts:
    tensors = load_file(folder / _TENSORS) if (folder / _TENSORS).exists() else {}
    return tensors | (_decoded(read_text(folder / _OTHERS)) if (folder / _OTHERS).exists() else {})


def _encoded(value: Any, name: str) -> Any:
    """Each container but a list is named, since JSON would turn an index into a text key."""
    match value:
        case np.generic():
            return _encoded(value.item(), name)
        case None | str() | int() | float():
            return value
        case list():
            return [_encoded(each, name) for each in value]
        case dict():
            return {"dict": [[_encoded(k, name), _encoded(v, name)] for k, v in value.items()]}
        case tuple() | set():
            return {"set" if isinstance(value, set) else "tuple": _encoded(list(value), name)}
    raise UserError(
        f"The fact '{name}' holds a {type(value).__name__}, which cannot be saved. Give a tensor, "
        "or text and numbers in lists, tuples, sets and dictionaries."
    )


def _decoded(text: str) -> Any:
    def container(named: dict[str, Any]) -> Any:
        [(kind, contents)] = named.items()
        return _CONTAINERS[kind](contents)

    return json.loads(text, object_hook=container)
