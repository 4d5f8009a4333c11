"""The models, by name. Each is imported only when it is asked for."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from cier import user_code
from cier.errors import UserError

if TYPE_CHECKING:
    from cier.models.base import ModelConfig, Recommender

ENTRY_POINTS = "cier.models"
PRESETS = ("paper", "small", "smoke")

# In the order of the paper's tables, after the floors.
_OURS = {
    "biases": "cier.models.biases:Biases",
    "constant": "cier.models.constant:Constant",
    "item-sentence": "cier.models.item_sentence:ItemSentence",
    "popular": "cier.models.popular:Popular",
    "svdpp": "cier.models.svdpp:Svdpp",
    "deepconn": "cier.models.deepconn:DeepConn",
    "narre": "cier.models.narre:Narre",
    "nrt": "cier.models.nrt:Nrt",
    "att2seq": "cier.models.att2seq:Att2Seq",
    "peter": "cier.models.peter:Peter",
    "cer": "cier.models.cer:Cer",
    "pepler": "cier.models.pepler:Pepler",
    "erra": "cier.models.erra:Erra",
    "prompted": "cier.models.prompted:Prompted",
    "cier": "cier.models.cier:Cier",
    "cier-plus": "cier.models.cier_plus:CierPlus",
}

# Every benchmark runs these, so that no table lacks them. Each with what it answers.
FLOORS = {
    "biases": "the mean rating with a bias for the user and one for the item",
    "constant": "one training sentence for every row",
    "item-sentence": "the item's most typical training sentence",
    "popular": "the most rated items, for every user",
}


class Variant(NamedTuple):
    """A model with some of its settings fixed, under a name of its own."""

    model: str
    settings: Mapping[str, Any]


VARIANTS = {
    "pepler-prompt": Variant("pepler", {"variant": "prompt"}),
    "pepler-mlp": Variant("pepler", {"variant": "mlp"}),
    "cier-m": Variant("cier", {"mask_rating": True}),
    "cier-two-stage": Variant("cier", {"schedule": "two_stage"}),
    "cier-vanilla": Variant("cier", {"schedule": "vanilla"}),
    "cier-no-rs": Variant("cier", {"smoothing_probability": 0.0}),
    "cier-no-sr2we": Variant("cier", {"rating_slot": "linear"}),
    "cier-no-ra": Variant("cier", {"rating_slot": "absent"}),
}


def variant(name: str) -> Variant:
    return VARIANTS.get(name, Variant(name, {}))


def is_address(name: str) -> bool:
    """Whether it is FILE.py:CLASS or MODULE:CLASS, rather than a registered name."""
    return ":" in name


def spelt(name: str) -> str:
    """A typed name or address, in the one form that every process understands."""
    return user_code.anchored(name.strip()) if is_address(name) else name.strip().lower()


def label_of(name: str) -> str:
    """What tables and settings call the model."""
    return name.rpartition(":")[2].lower()


def package_of(name: str) -> str | None:
    """The installed package that registers this model, unless it is ours."""
    points = entry_points(group=ENTRY_POINTS)
    return next(
        (each.dist.name for each in points if each.name.lower() == name and each.dist), None
    )


def reads_tables(name: str) -> bool:
    return variant(name).model not in _OURS or model_class(name).reads_tables


def model_names() -> list[str]:
    """Every name, each model followed by its variants."""
    names = [*_OURS, *VARIANTS]
    return [name for model in _OURS for name in names if variant(name).model == model] + sorted(
        set(_installed()) - set(names)
    )


def default_models() -> list[str]:
    """CIER-M is among them, since it costs no training."""
    return [name for name in all_models() if name not in VARIANTS or name == "cier-m"]


def all_models() -> list[str]:
    """But for `prompted`, which is slow or costs money, and so runs only when it is named."""
    return [name for name in model_names() if name != "prompted"]


def ablations() -> list[str]:
    return [name for name in model_names() if variant(name).model == "cier"]


def expanded(typed: Iterable[str]) -> list[str]:
    """The models that these names and groups stand for. None stands for the default ones."""
    groups = {"all": all_models, "ablations": ablations}
    found = (groups[name]() if name in groups else [name] for name in map(spelt, typed))
    return list(dict.fromkeys(name for group in found for name in group)) or default_models()


def model_class(name: str) -> type[Recommender]:
    from cier.models.base import Recommender

    model, installed = variant(name).model, _installed().get(name, [])
    if len(installed) + (model in _OURS) > 1:
        raise UserError(
            f"More than one model is named '{name}'. Rename the entry point of {installed[-1]}."
        )
    if model in _OURS:
        ours: type[Recommender] = resolve_name(_OURS[model])
        return ours
    if is_address(name):
        theirs, _ = user_code.load(name)
    elif not installed:
        raise UserError(
            f"There is no model named '{name}'. Choose from: {', '.join(model_names())}; or give "
            "FILE.py:CLASS for one of your own."
        )
    else:
        try:
            theirs = resolve_name(installed[0])
        except Exception as error:
            raise UserError(
                f"The model '{name}' could not be imported from {installed[0]}: {error!r}. Mend or "
                "uninstall its package, or choose other models."
            ) from error
    is_model = isinstance(theirs, type) and issubclass(theirs, Recommender)
    if not is_model or not set(PRESETS) <= set(theirs.presets):
        raise UserError(
            f"{next(iter(installed), name)} must be a subclass of cier.models.base.Recommender "
            f"whose `presets` has {', '.join(PRESETS)}."
        )
    checked: type[Recommender] = theirs
    return checked


def preset_of(name: str, preset: str) -> ModelConfig:
    """Only a model with a backbone to enlarge has a `medium` of its own."""
    presets = model_class(name).presets
    return presets.get(preset, presets["small"])


@cache
def _installed() -> dict[str, list[str]]:
    """What other packages have registered."""
    found: dict[str, list[str]] = {}
    for point in entry_points(group=ENTRY_POINTS):
        found.setdefault(point.name.lower(), []).append(point.value)
    return found
