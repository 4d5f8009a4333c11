"""Loading a backbone, and running it under an attention pattern."""

from typing import Any

import torch
from torch import Tensor, nn

from cier.backbone.attention import IMPLEMENTATION, CachedRows, Pattern, attend_by_pattern
from cier.backbone.matmul import with_fast_matmul
from cier.errors import UserError
from cier.hub import loading

_SOFT_CAPS = ("attn_logit_softcapping", "final_logit_softcapping")


def keep_first_layers(name: str, layers: int | None, revision: str | None = None) -> Any:
    """A pretrained model's configuration, cut to its first `layers` if given."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    if layers is not None:
        config.num_hidden_layers = min(layers, config.num_hidden_layers)
    return config


def load_causal_model(
    name: str, dtype: torch.dtype, layers: int | None = None, revision: str | None = None
) -> Any:
    """The pretrained model with its usual attention, cut to its first `layers` if given."""
    from transformers import AutoModelForCausalLM

    # cuDNN's attention plans anew for each shape, and decoding has over a thousand.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with loading(name):
        model, report = AutoModelForCausalLM.from_pretrained(
            name,
            revision=revision,
            config=keep_first_layers(name, layers, revision),
            dtype=dtype,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if report["missing_keys"]:
        raise UserError(
            f"'{name}' lacks weights that a causal language model needs, such as "
            f"{min(report['missing_keys'])}. Choose a Llama-style or GPT-2 model as the backbone."
        )
    return with_fast_matmul(model)


class LanguageModel(nn.Module):
    # So that a few packed lengths recur: a CPU prepares and keeps a oneDNN kernel for each.
    length_step = 16

    def __init__(self, model: Any) -> None:
        from transformers import AttentionInterface

        super().__init__()
        AttentionInterface.register(IMPLEMENTATION, attend_by_pattern)
        self.model = model
        self._switch_attention()

    @property
    def width(self) -> int:
        return int(self.model.get_input_embeddings().embedding_dim)

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    def embed(self, tokens: Tensor) -> Tensor:
        embeddings: Tensor = self.model.get_input_embeddings()(tokens)
        return embeddings

    def forward(self, inputs: Tensor, pattern: Pattern) -> Tensor:
        """The last hidden states for input embeddings [rows, tokens, width]."""
        hidden: Tensor = self.model.base_model(
            inputs_embeds=inputs.to(self.model.dtype),
            position_ids=pattern.positions,
            pattern=pattern,
            use_cache=False,
        ).last_hidden_state
        return hidden

    def extend(self, inputs: Tensor, cache: CachedRows) -> Tensor:
        """Append inputs to the cached rows; the hidden state [rows, width] at their end."""
        cache.grow(inputs.shape[1])
        return self.forward(inputs, cache)[:, -1]

    def logits(self, hidden: Tensor) -> Tensor:
        if self.model.config.model_type == "gpt2":
            # Its logits lie far below zero, where bf16's steps are wide enough to tie words.
            return self.logits_of(hidden, slice(None))
        logits: Tensor = self.model.get_output_embeddings()(hidden)
        return logits

    def logits_of(self, hidden: Tensor, tokens: Tensor | slice) -> Tensor:
        """The logits of these tokens only, in fp32: bf16 would make ratings visibly coarse."""
        return nn.functional.linear(hidden.float(), *self.head_of(tokens))

    def head_of(self, tokens: Tensor | slice) -> tuple[Tensor, Tensor | None]:
        """The output layer's weights and biases for these tokens, in fp32."""
        head = self.model.get_output_embeddings()
        return head.weight[tokens].float(), None if head.bias is None else head.bias[tokens].float()

    @torch.no_grad()
    def _switch_attention(self) -> None:
        """Take over attention, and refuse a model whose logits that would change."""
        # On a few tokens, soft caps change the logits too little to be seen below.
        if any(getattr(self.model.config, cap, None) for cap in _SOFT_CAPS):
            raise self._unsupported()
        tokens = torch.arange(10, 16, device=self.device)[None]
        expected = self.model.eval()(input_ids=tokens, use_cache=False).logits[0, -1].float()
        self.model.set_attn_implementation(IMPLEMENTATION)
        cache = CachedRows(tokens.shape[1], self.device)
        try:
            for part in self.embed(tokens).chunk(2, dim=1):
                hidden = self.extend(part, cache)
        except (TypeError, AttributeError, ValueError) as error:
            raise self._unsupported() from error
        tolerance = 1e-3 if self.model.dtype == torch.float32 else 0.1
        if not (self.logits(hidden)[0] - expected).norm() <= tolerance * expected.norm():
            raise self._unsupported()

    def _unsupported(self) -> UserError:
        return UserError(
            f"'{self.model.name_or_path}' is a {self.model.config.model_type} model, whose layers "
            "CIER cannot run. Choose a Llama-style or GPT-2 model as the backbone."
        )
