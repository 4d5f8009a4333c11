"""Failures that can be known before any job trains."""

from collections.abc import Mapping, Sequence
from typing import Any

import psutil
import torch
from pydantic import BaseModel

from cier.errors import UserError
from cier.hub import fetch_config
from cier.jobs.judging import judges_of
from cier.models.adapted import AdaptedConfig
from cier.pretrained import load_tokenizer, pretrained_parts
from cier.protocol import Protocol
from cier.training.runtime import Runtime


def refusals(configs: Mapping[str, BaseModel], runtime: Runtime | None) -> dict[str, str]:
    """Why each model that cannot run cannot. `runtime` is None if it runs on another machine.

    This also brings the hub's current commit, which a job's key needs, into the cache.
    """
    found: dict[str, str] = {}
    shapes: dict[tuple[str, str | None], dict[str, Any]] = {}
    for model, config in configs.items():
        try:
            for part in pretrained_parts(config):
                shapes[part] = shapes.get(part) or fetch_config(*part)
                if runtime and isinstance(config, AdaptedConfig):
                    _check_memory(part[0], shapes[part], config.backbone_layers, runtime)
        except UserError as error:
            found[model] = str(error)
    return found


def fetch_judges(protocol: Protocol, metrics: Sequence[str] = ()) -> None:
    """The same for what every model is scored with. Raises if any of it cannot be had."""
    try:
        fetch_config(protocol.reference_tokenizer, None)
    except UserError:  # a tokenizer needs no model beside it
        load_tokenizer(protocol.reference_tokenizer)
    for judge in judges_of(protocol, metrics):
        fetch_config(judge, None)


def _check_memory(
    name: str, shape: Mapping[str, Any], layers: int | None, runtime: Runtime
) -> None:
    """By a lower bound of a Llama-style model's weights alone, so nothing that fits is refused."""
    keys = "hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size"
    width, inner, depth, words = (int(shape.get(key) or 0) for key in keys)
    weights = min(depth, layers or depth) * width * (2 * width + 3 * inner) + words * width
    needed, place, total = (
        weights * runtime.dtype.itemsize,
        "machine",
        psutil.virtual_memory().total,
    )
    if runtime.device == "cuda":
        place, total = "GPU", torch.cuda.get_device_properties(0).total_memory
    if needed > total:
        raise UserError(
            f"The weights of '{name}' need over {needed / 1e9:.0f} GB in {runtime.precision}, and "
            f"this {place} has {total / 1e9:.0f} GB. Choose --preset small or a smaller backbone"
            f"{', or --set precision=bf16' if runtime.precision == 'fp32' else ''}."
        )
