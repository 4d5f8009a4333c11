"""The models, by name. Each is imported only when it is asked for."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from cier.errors import UserError

if TYPE_CHECKING:
    from cier.models.base import Recommender

_MODELS = {"cier": "cier.models.cier:Cier"}


def model_names() -> list[str]:
    return list(_MODELS)


def model_class(name: str) -> "type[Recommender]":
    if name not in _MODELS:
        raise UserError(f"There is no model named '{name}'. Choose from: {', '.join(_MODELS)}.")
    model: type[Recommender] = resolve_name(_MODELS[name])
    return model
