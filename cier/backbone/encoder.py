"""A BERT or RoBERTa encoder, run without padding and only as far as its one output needs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from cier.backbone.language_model import keep_first_layers
from cier.backbone.matmul import with_fast_matmul
from cier.devices import send
from cier.errors import UserError
from cier.hub import loading

_FAMILY = ("bert", "roberta", "xlm-roberta")


def load_encoder(name: str, revision: str | None, layers: int | None, masked: bool) -> Any:
    """With its pretrained head for masked words, or else a new one for five classes."""
    from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification

    with loading(name):
        config = keep_first_layers(name, layers, revision)
        if config.model_type not in _FAMILY:
            raise UserError(f"'{name}' is a {config.model_type} model. Choose a BERT or RoBERTa.")
        config.num_labels = 5
        kind = AutoModelForMaskedLM if masked else AutoModelForSequenceClassification
        model, report = kind.from_pretrained(
            name,
            revision=revision,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            ignore_mismatched_sizes=not masked,
            output_loading_info=True,
        )
    if masked and report["missing_keys"]:
        raise UserError(f"'{name}' has no head for masked words. Choose a pretrained base model.")
    return with_fast_matmul(model)


class PackedTexts:
    """Texts end to end. Only inside attention are they laid side by side."""

    def __init__(self, lengths: Tensor, device: torch.device) -> None:
        real = torch.arange(int(lengths.max())) < lengths[:, None]
        self.starts = send(lengths.cumsum(0) - lengths, device)
        self.positions = send(real.nonzero()[:, 1], device)
        self._real = send(real.flatten().nonzero().squeeze(1), device)
        # A gap points at the token before it, and is masked.
        self._spread = send(real.flatten().cumsum(0) - 1, device)
        self._mask = send(real[:, None, None], device)

    def embed(self, encoder: Any, tokens: Tensor) -> Tensor:
        # RoBERTa counts positions from after its padding token.
        first = getattr(encoder.embeddings, "padding_idx", -1) + 1
        states: Tensor = encoder.embeddings(
            tokens[None],
            position_ids=self.positions[None] + first,
            token_type_ids=torch.zeros_like(tokens)[None],
        )
        return states[0]

    def run(self, layer: Any, states: Tensor, only: Tensor | None = None) -> Tensor:
        """One layer on [tokens, width]. With `only`, just one token of each text comes out."""
        attention, texts = layer.attention.self, len(self.starts)
        asking = states if only is None else states.index_select(0, only)

        def heads(vectors: Tensor, spread: bool = True) -> Tensor:
            vectors = vectors.index_select(0, self._spread) if spread else vectors
            shape = (texts, -1, attention.num_attention_heads, attention.attention_head_size)
            return vectors.view(shape).transpose(1, 2)

        attended = scaled_dot_product_attention(
            heads(attention.query(asking), spread=only is None),
            heads(attention.key(states)),
            heads(attention.value(states)),
            attn_mask=self._mask,
            dropout_p=attention.dropout.p * layer.training,
        )
        attended = attended.transpose(1, 2).reshape(-1, states.shape[1])
        if only is None:
            attended = attended.index_select(0, self._real)
        mixed = layer.attention.output(attended, asking)
        output: Tensor = layer.output(layer.intermediate(mixed), mixed)
        return output
