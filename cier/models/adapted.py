"""What CIER and cier-plus share: a frozen backbone with LoRA."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from cier.backbone.language_model import load_causal_model
from cier.backbone.lora import LoraModel, LoraTargets
from cier.backbone.prompt import continuation, decode_targets, end_of_text
from cier.devices import send
from cier.models.base import Dimensions, Dropout, Tensors, TrainingConfig, Writer
from cier.pretrained import PretrainedName, load_tokenizer, loaded_revision


class AdaptedConfig(TrainingConfig):
    """The defaults are CIER's published settings."""

    backbone: PretrainedName = "openlm-research/open_llama_7b_v2"
    backbone_revision: str | None = None  # the hub's latest, unless given
    backbone_layers: PositiveInt | None = None  # keep only the first layers
    lora_targets: LoraTargets = "query_key"
    lora_rank: PositiveInt = 4
    lora_alpha: PositiveInt = 32
    lora_dropout: Dropout = 0.05
    lora_learning_rate: NonNegativeFloat = 1e-4
    weight_decay: NonNegativeFloat = 0.01
    epochs: PositiveInt = 3
    patience: PositiveInt | None = 1
    batch_size: PositiveInt = 64
    inference_batch_size: PositiveInt = 64
    max_gradient_norm: PositiveFloat | None = 1.0


_SMALL_BACKBONE = "HuggingFaceTB/SmolLM2-135M"
# Tuned on validation rows; docs/settings.md gives the reasons.
SMALL: dict[str, Any] = {
    "backbone": _SMALL_BACKBONE,
    "lora_targets": "all_linear",
    "lora_rank": 8,
    "lora_dropout": 0,
    "lora_learning_rate": 1e-3,
    "decay_share": 0.5,
    "batch_size": 32,
    "inference_batch_size": 256,
}
# A step of LoRA moves a layer's output in proportion to its width, which is 3.6 times as large.
MEDIUM: dict[str, Any] = {"backbone": "HuggingFaceTB/SmolLM2-1.7B", "lora_learning_rate": 3e-4}
SMOKE: dict[str, Any] = {
    "backbone": _SMALL_BACKBONE,
    "backbone_layers": 2,
    "epochs": 2,
    "batch_size": 16,
}


class Adapted(Writer):
    config: AdaptedConfig

    def __init__(
        self, config: AdaptedConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self.tokenizer = load_tokenizer(config.backbone, config.backbone_revision)
        self.eos = end_of_text(self.tokenizer)
        self.language_model = LoraModel(
            load_causal_model(
                config.backbone, dtype, config.backbone_layers, config.backbone_revision
            ),
            config.lora_targets,
            config.lora_rank,
            config.lora_alpha,
            config.lora_dropout,
        )

    def optimizer(self) -> torch.optim.Optimizer:
        decay = self.config.weight_decay
        return torch.optim.AdamW(self._parameter_groups(), weight_decay=decay, fused=True)

    @torch.no_grad()
    def prepare_inference(self) -> None:
        super().prepare_inference()
        self.language_model.freeze_adapter()

    def texts(self, sentences: list[list[int]]) -> list[str]:
        return decode_targets(self.tokenizer, sentences)

    def save_weights(self, folder: Path) -> None:
        self.language_model.save_adapter(folder / "adapter")

    def load_weights(self, folder: Path) -> None:
        self.language_model.load_adapter(folder / "adapter")

    def provenance(self) -> dict[str, str]:
        revision = self.config.backbone_revision or loaded_revision(self.config.backbone)
        return {"backbone_revision": revision}

    def _parameter_groups(self) -> list[dict[str, Any]]:
        lora = [weight for weight in self.language_model.parameters() if weight.requires_grad]
        return [{"params": lora, "lr": self.config.lora_learning_rate}]

    def _word_vectors(self, words: Iterable[str]) -> Tensor:
        """[words, width]: the mean of each one's tokens."""
        spelt = (continuation(self.tokenizer, word) for word in words)
        return torch.stack([self._words(tokens).mean(0) for tokens in spelt])

    def _words(self, tokens: list[int] | Tensor) -> Tensor:
        return self.language_model.embed(
            send(torch.as_tensor(tokens), self.language_model.device)
        ).float()
