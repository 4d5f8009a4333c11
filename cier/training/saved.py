"""A trained model with the IDs that it knows, and the folder that stores it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from cier.errors import UserError
from cier.files import read_manifest, read_text, staged, write_json
from cier.inference import predict
from cier.models import model_class
from cier.models.base import UNSEEN, Dimensions, ModelConfig, Pairs, Recommender
from cier.progress import Listener, ignore
from cier.training.runtime import Runtime

FORMAT_VERSION = 1
_FACTS = "facts.safetensors"
# Every pair of the dataset, so that a recommendation is of something new. The model never reads it.
SEEN = "seen.parquet"


class KnownIds:
    """From a user's or item's ID to its index among those with a training row."""

    def __init__(self, user_ids: Iterable[str], item_ids: Iterable[str]) -> None:
        self.users = {user_id: idx for idx, user_id in enumerate(dict.fromkeys(user_ids))}
        self.items = {item_id: idx for idx, item_id in enumerate(dict.fromkeys(item_ids))}

    def pairs(self, user_ids: Iterable[str], item_ids: Iterable[str]) -> Pairs:
        def indices(known: dict[str, int], ids: Iterable[str]) -> Tensor:
            return torch.tensor([known.get(each, UNSEEN) for each in ids], dtype=torch.long)

        return Pairs(indices(self.users, user_ids), indices(self.items, item_ids))


@dataclass(frozen=True)
class TrainedModel:
    name: str
    model: Recommender
    ids: KnownIds
    precision: str = "auto"  # that it was trained in, where that is known

    def predict(
        self, user_ids: Iterable[str], item_ids: Iterable[str], listener: Listener = ignore
    ) -> tuple[list[float], list[str]]:
        """Each pair's rating and explanation; an empty list for what the model does not give.

        Save first: this merges CIER's adapter for good.
        """
        self.model.prepare_inference()
        return predict(self.model, self.ids.pairs(user_ids, item_ids), listener)

    def save(self, folder: Path) -> None:
        """Only what was learnt; a frozen backbone is loaded again by its name."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "model": self.name,
            "precision": self.precision,
            "config": self.model.config.model_dump() | self.model.provenance(),
            "dimensions": self.model.dimensions.model_dump(),
        }
        ids = {"users": list(self.ids.users), "items": list(self.ids.items)}
        facts = {
            name: fact.contiguous()
            for name, fact in self.model.facts.items()
            if not name.startswith("training_")
        }
        with staged(folder) as temporary:
            write_json(temporary / "model.json", manifest)
            write_json(temporary / "ids.json", ids)
            if facts:
                save_file(facts, temporary / _FACTS)
            self.model.save_weights(temporary)

    @classmethod
    def open(
        cls, folder: Path | str, runtime: Runtime | None = None, like: ModelConfig | None = None
    ) -> "TrainedModel":
        """`like` gives the settings that leave the weights alone, in place of the saved ones."""
        folder, runtime = Path(folder), runtime or Runtime()
        if not (folder / "model.json").is_file():
            raise UserError(f"{folder} is not a saved model: it has no model.json.")
        manifest = read_manifest(folder / "model.json", FORMAT_VERSION)
        precision = manifest.get("precision", "auto")
        if runtime.precision == "auto" and precision == "fp32":
            # In bf16 it would word a third of its sentences otherwise than its run did.
            runtime = runtime.model_copy(update={"precision": precision})
        runtime, kind = runtime.resolved(), model_class(manifest["model"])
        changes = like.model_dump(include=like.inference_only) if like else {}
        config = type(kind.presets["paper"]).model_validate(manifest["config"] | changes)
        dimensions = Dimensions.model_validate(manifest["dimensions"])
        facts = load_file(folder / _FACTS) if (folder / _FACTS).exists() else {}
        model = kind(config, dimensions, facts, runtime.dtype)
        model.load_weights(folder)
        ids = json.loads(read_text(folder / "ids.json"))
        return cls(
            manifest["model"],
            model.to(runtime.device),
            KnownIds(ids["users"], ids["items"]),
            precision,
        )
