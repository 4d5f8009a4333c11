"""A trained model with the IDs that it knows, and the folder that stores it."""

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cier.errors import UserError
from cier.files import read_manifest, read_text, staged, write_json
from cier.inference import predict
from cier.models import label_of, model_class, model_names, package_of
from cier.models.base import UNSEEN, Dimensions, ModelConfig, Pairs, Recommender
from cier.pretrained import pretrained_parts
from cier.progress import Listener, ignore
from cier.training.facts import load_facts, save_facts
from cier.training.runtime import Runtime

# Version 1 has only tensors for facts, and another cier-plus.
FORMAT_VERSION = 2
_OF_VERSION_1 = {"cier-plus": "cier.models.cier_plus_1:CierPlus1"}
# Every pair of the dataset, so that a recommendation is of something new. The model never reads it.
SEEN = "seen.parquet"


class KnownIds:
    """From a user's or item's ID to its index among those with a training row."""

    def __init__(self, user_ids: Iterable[str], item_ids: Iterable[str]) -> None:
        self.users = {user_id: idx for idx, user_id in enumerate(dict.fromkeys(user_ids))}
        self.items = {item_id: idx for idx, item_id in enumerate(dict.fromkeys(item_ids))}

    def pairs(self, user_ids: Iterable[str], item_ids: Iterable[str]) -> Pairs:
        def indices(known: dict[str, int], ids: Iterable[str]) -> Tensor:
            return torch.from_numpy(np.fromiter(map(known.get, ids, repeat(UNSEEN)), np.int64))

        return Pairs(indices(self.users, user_ids), indices(self.items, item_ids))


@dataclass(frozen=True)
class TrainedModel:
    name: str
    model: Recommender
    ids: KnownIds
    precision: str = "auto"  # that it was trained in, where that is known

    @property
    def label(self) -> str:
        return label_of(self.name)

    def predict(
        self, user_ids: Iterable[str], item_ids: Iterable[str], listener: Listener = ignore
    ) -> tuple[list[float], list[str]]:
        """Each pair's rating and explanation; an empty list for what the model does not give.

        Save first: this freezes CIER's adapter for good.
        """
        self.model.prepare_inference()
        return predict(self.model, self.ids.pairs(user_ids, item_ids), listener)

    def save(self, folder: Path, final_place: Path | None = None) -> None:
        """Only what was learnt; a frozen backbone is loaded again by its name.

        `final_place` is what the folder will be renamed to, if it will.
        """
        manifest = {
            "format_version": FORMAT_VERSION,
            "model": self.name,
            "package": package_of(self.name),
            "precision": self.precision,
            "config": self.model.config.model_dump() | self.model.provenance(),
            "dimensions": self.model.dimensions.model_dump(),
            **_relative_paths(
                self.model.config, self.model.dimensions.tokenizer, final_place or folder
            ),
        }
        ids = {"users": list(self.ids.users), "items": list(self.ids.items)}
        with staged(folder) as temporary:
            write_json(temporary / "model.json", manifest)
            write_json(temporary / "ids.json", ids)
            save_facts(self.model.facts, temporary)
            self.model.save_weights(temporary)

    @classmethod
    def open(
        cls, folder: Path | str, runtime: Runtime | None = None, name: str | None = None
    ) -> TrainedModel:
        """`name` is the model's name or address, where the caller knows it."""
        folder, runtime = Path(folder), runtime or Runtime()
        if not (folder / "model.json").is_file():
            raise UserError(f"{folder} is not a saved model: it has no model.json.")
        manifest = read_manifest(folder / "model.json", FORMAT_VERSION)
        precision = manifest.get("precision", "auto")
        if runtime.precision == "auto" and precision == "fp32":
            # In bf16 it would word a third of its sentences otherwise than its run did.
            runtime = runtime.model_copy(update={"precision": precision})
        kind = _retired_class(folder) or model_class(name or _findable_name(manifest))
        runtime, config = runtime.resolved(), _config(kind, manifest, folder)
        dimensions = Dimensions.model_validate(_found(manifest, "dimensions", folder))
        model = kind(config, dimensions, load_facts(folder), runtime.dtype)
        model.load_weights(folder)
        ids = json.loads(read_text(folder / "ids.json"))
        return cls(
            manifest["model"],
            model.to(runtime.device),
            KnownIds(ids["users"], ids["items"]),
            precision,
        )


def saved_settings(folder: Path) -> tuple[str, ModelConfig]:
    """The name by which this release knows a saved model, and its settings."""
    manifest = read_manifest(folder / "model.json", FORMAT_VERSION)
    if _retired_class(folder):
        raise UserError(f"This {manifest['model']} is of an earlier design. Benchmark it again.")
    name = _findable_name(manifest)
    return name, _config(model_class(name), manifest, folder)


def _config(kind: type[Recommender], manifest: dict[str, Any], folder: Path) -> ModelConfig:
    return type(kind.presets["paper"]).model_validate(_found(manifest, "config", folder))


def _retired_class(folder: Path) -> type[Recommender] | None:
    manifest = json.loads(read_text(folder / "model.json"))
    address = manifest["format_version"] == 1 and _OF_VERSION_1.get(manifest["model"])
    return resolve_name(address) if address else None


def _findable_name(manifest: dict[str, Any]) -> str:
    """A folder from elsewhere must not choose code to run, so a file is sought as an import is."""
    name: str = manifest["model"]
    source, _, attribute = name.rpartition(":")
    fix = (
        f"Install {f'the package {each}' if (each := manifest.get('package')) else 'its package'}."
    )
    if source.endswith(".py"):
        file = Path(source)
        places = [Path(folder, file.name) for folder in [".", *sys.path]]
        if file.resolve() == file and file.is_relative_to(Path.cwd()):
            places.insert(0, file)
        if found := next(filter(Path.is_file, places), None):
            return f"{found.resolve()}:{attribute}"
        fix = f"It was {attribute} in {file}. Put that file in this folder, or on PYTHONPATH."
    elif source or name in model_names():
        return name
    raise UserError(f"The class of the saved model '{label_of(name)}' is missing. {fix}")


def rename_saved(folder: Path, name: str, config: ModelConfig, tokenizer: str) -> None:
    """Give a saved model another name, and other settings that leave its weights as they are."""
    manifest = json.loads(read_text(folder / "model.json"))
    pinned = {key: value for key, value in manifest["config"].items() if key.endswith("_revision")}
    manifest["dimensions"]["tokenizer"] = tokenizer
    manifest |= {"model": name, "config": config.model_dump() | pinned}
    write_json(folder / "model.json", manifest | _relative_paths(config, tokenizer, folder))


def _relative_paths(config: ModelConfig, tokenizer: str, folder: Path) -> dict[str, Any]:
    """For when a project that holds both a model and its backbone has been moved."""
    local = filter(os.path.isabs, [tokenizer, *(name for name, _ in pretrained_parts(config))])
    return {"relative_paths": {path: os.path.relpath(path, folder) for path in local}}


def _found(manifest: dict[str, Any], section: str, folder: Path) -> dict[str, Any]:
    """The section's settings, with each pretrained model's folder where it is now."""
    moved = {
        path: str((folder / relative).resolve())
        for path, relative in manifest.get("relative_paths", {}).items()
        if not Path(path).exists() and (folder / relative).is_dir()
    }
    return {
        key: moved.get(value, value) if isinstance(value, str) else value
        for key, value in manifest[section].items()
    }
