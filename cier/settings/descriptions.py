"""The models and their settings, as `cier models` prints them."""

import sys
from typing import Any

from cier.errors import UserError
from cier.models import label_of, model_class, model_names, spelt, variant
from cier.report.table import Table
from cier.settings.overrides import described
from cier.settings.plan import make_plan


def listed_models() -> tuple[Table, list[dict[str, str]]]:
    """The table, and the same for JSON."""
    rows = [[name, _summary(name)] for name in model_names()]
    note = "For one's settings: cier models NAME"
    content = [{"name": name, "description": summary} for name, summary in rows]
    return Table("Models", ["Name", "What it is"], rows, [note]), content


def settings_table(typed: str, preset: str) -> tuple[Table, dict[str, Any]]:
    name = spelt(typed)
    model_class(name)  # a group of models is not one
    plan = make_plan([name], preset, 0, {})
    settings = plan.configs[name].model_dump(mode="json")
    rows = [[key, _typed(value)] for key, value in settings.items()]
    note = f"To change one: --set {label_of(name)}.KEY=VALUE. For another preset: --preset NAME"
    title = f"Settings of {label_of(name)}, preset {plan.preset}"
    return Table(title, ["Key", "Value"], rows, [note]), settings


def _summary(name: str) -> str:
    model, settings = variant(name)
    if settings:
        return f"{model} with {described(settings)}"
    try:
        kind = model_class(name)
    except UserError as error:
        return str(error)
    text = vars(kind).get("__doc__") or sys.modules[kind.__module__].__doc__ or ""
    return text.strip().partition("\n")[0]


def _typed(value: object) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
