"""An instruction-tuned model on this machine, whose replies are begun for it."""

from collections.abc import Sequence
from itertools import batched

import torch
from torch import Tensor, nn

from cier.backbone.language_model import load_causal_model
from cier.errors import UserError
from cier.layers.ratings import expected_rating
from cier.pretrained import load_tokenizer

_QUESTIONS_AT_ONCE = 16
_PLACE = "<question>"


class LocalChat(nn.Module):
    def __init__(
        self, name: str, revision: str | None, dtype: torch.dtype, layers: int | None = None
    ) -> None:
        super().__init__()
        self.tokenizer = load_tokenizer(name, revision)
        if not self.tokenizer.chat_template:
            raise UserError(f"'{name}' has no chat template. Choose an instruction-tuned model.")
        self.model = load_causal_model(name, dtype, layers, revision).eval()

    @torch.inference_mode()
    def rated_replies(
        self, instruction: str, questions: Sequence[str], openings: tuple[str, str], tokens: int
    ) -> tuple[list[float], list[str]]:
        """The expected digit after the first opening; then the text after its likeliest one and
        the second opening. A small model would not keep to such a form unaided.
        """
        from transformers import DynamicCache

        before, after = self._template(instruction)
        digits = torch.tensor([self._tokens(f"{openings[0]}{n}")[-1] for n in range(1, 6)])
        opening, between = self._tokens(f"{openings[0]}1")[:-1], self._tokens(f"1{openings[1]}")
        between = between[len(self._tokens("1")) :]
        ratings: list[float] = []
        texts: list[str] = []
        for some in batched(questions, _QUESTIONS_AT_ONCE, strict=False):
            inputs, mask = self._padded(
                [[*before, *self._tokens(q), *after, *opening] for q in some]
            )
            positions, cache = (mask.cumsum(1) - 1).clamp(min=0), DynamicCache()
            logits = self.model(inputs, mask, positions, cache, logits_to_keep=1).logits[:, -1]
            shares = logits[:, digits].float().softmax(-1).cpu()
            ratings += expected_rating(shares).tolist()
            begun = torch.tensor([[digit, *between] for digit in digits[shares.argmax(1)].tolist()])
            inputs = torch.cat([inputs, begun.to(inputs)], dim=1)
            written = self.model.generate(
                inputs,
                attention_mask=nn.functional.pad(mask, (0, begun.shape[1]), value=1),
                cache=cache,
                do_sample=False,
                max_new_tokens=tokens,
                pad_token_id=self.tokenizer.eos_token_id,
            )
            texts += self.tokenizer.batch_decode(
                written[:, inputs.shape[1] :], skip_special_tokens=True
            )
        return ratings, texts

    def _template(self, instruction: str) -> list[list[int]]:
        """The tokens on either side of a question. Only here are special ones read as such."""
        messages = [{"role": "user", "content": f"{instruction}\n\n{_PLACE}"}]
        text = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        return [self._tokens(part, split_special_tokens=False) for part in text.split(_PLACE)]

    def _tokens(self, text: str, split_special_tokens: bool = True) -> list[int]:
        return list(
            self.tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=split_special_tokens
            )
        )

    def _padded(self, rows: list[list[int]]) -> tuple[Tensor, Tensor]:
        tensors = [torch.tensor(row, device=self.model.device) for row in rows]
        padded = nn.utils.rnn.pad_sequence(tensors, True, -1, padding_side="left")
        return padded.clamp(min=0), (padded >= 0).long()
