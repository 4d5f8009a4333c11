"""A review as an encoder's tokens, alone or before a template with one mask; and the verbalizer."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cier.backbone.prompt import NO_TOKEN
from cier.errors import UserError
from cier.pretrained import first_tokens

# The paper writes [x]; the others are what users of transformers will type.
SLOT = re.compile(r"\[x\]|\[mask\]|<mask>", re.IGNORECASE)


def _encode(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False))


def encode_reviews(
    tokenizer: Any, texts: Sequence[str], template: str | None, limit: int
) -> dict[str, Tensor]:
    """`tokens` [texts, limit], and the place to `read` in each. Only the review is cut."""
    ending, from_end = [tokenizer.sep_token_id], None
    if template is not None:
        before, after = SLOT.split(template)
        lead = _encode(tokenizer, f" {before.strip()}") if before.strip() else []
        ending = [tokenizer.mask_token_id, *_encode(tokenizer, after), *ending]
        from_end, ending = len(ending), lead + ending
    if (room := limit - 1 - len(ending)) < 1:
        raise UserError(f"The template leaves the review none of {limit} tokens. Raise max_tokens.")
    rows = [[tokenizer.cls_token_id, *ids, *ending] for ids in first_tokens(tokenizer, texts, room)]
    return {
        "tokens": torch.tensor(
            [row + [NO_TOKEN] * (limit - len(row)) for row in rows], dtype=torch.int32
        ),
        "read": torch.tensor([len(row) - from_end if from_end else 0 for row in rows]),
    }


class Verbalizer(nn.Module):
    """In place of the output layer: a rating's logit is the mean of its label word's tokens'.

    With the first token alone, "very good" and "very bad" would be one word.
    """

    tokens: Tensor
    shares: Tensor

    def __init__(self, output: nn.Linear, tokenizer: Any, template: str, words: Sequence[str]):
        super().__init__()
        before = SLOT.split(template)[0]
        space = " " if not before or before[-1].isspace() else ""
        spelt = [_encode(tokenizer, space + word) for word in words]
        alike = len({tuple(sorted(ids)) for ids in spelt}) < len(words)
        if alike or any(not ids or tokenizer.unk_token_id in ids for ids in spelt):
            raise UserError(
                f"The tokenizer of '{tokenizer.name_or_path}' cannot spell the label words "
                f"{', '.join(words)}, or tell them apart. Choose others."
            )
        self.output = output
        shares = torch.block_diag(*(torch.full((len(ids), 1), 1 / len(ids)) for ids in spelt))
        self.register_buffer("tokens", torch.tensor([token for ids in spelt for token in ids]))
        self.register_buffer("shares", shares)

    def forward(self, hidden: Tensor) -> Tensor:
        weight, bias = self.output.weight[self.tokens], self.output.bias[self.tokens]
        return nn.functional.linear(hidden, weight, bias) @ self.shares
