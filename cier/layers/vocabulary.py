"""A tokenizer narrowed to some of its tokens."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cier.backbone.prompt import NO_TOKEN, decode_targets, encode_targets


def training_tokens(tokenizer: Any, texts: Sequence[str], max_tokens: int) -> Tensor:
    """The tokenizer's ids of the tokens that these texts use."""
    used = encode_targets(tokenizer, texts, max_tokens)
    return used[used != NO_TOKEN].bincount().nonzero().squeeze(1)


_STEM_LENGTH = 5  # with the mark of a space that begins a word
_SHORT_PLURAL = re.compile(r"^(.\w\w[^\Ws])s$")  # whose s would fall within the stem
MOST_IDF = 5.0  # or a misspelling would outweigh its sentence


class Vocabulary:
    """Numbers the tokens from 0, which is EOS."""

    EOS = 0

    def __init__(self, tokenizer: Any, tokens: Tensor) -> None:
        eos = tokenizer.eos_token_id
        self.tokenizer = tokenizer
        self.tokens = torch.cat([torch.tensor([eos]), tokens[tokens != eos]])
        # One longer, so that NO_TOKEN, as an index, finds itself.
        self._numbers = torch.full((len(tokenizer) + 1,), NO_TOKEN, dtype=torch.int32)
        self._numbers[self.tokens] = torch.arange(len(self.tokens), dtype=torch.int32)

    def __len__(self) -> int:
        return len(self.tokens)

    def numbers(self, tokens: Tensor) -> Tensor:
        """From the tokenizer's ids. Those outside the vocabulary become NO_TOKEN."""
        return self._numbers[tokens]

    def stems(self) -> Tensor:
        """A number for each token, shared by those that begin alike, as malt and malty do."""
        spellings = self.tokenizer.convert_ids_to_tokens(self.tokens.tolist())
        stems = [
            _SHORT_PLURAL.sub(r"\1", spelling.lower())[:_STEM_LENGTH] for spelling in spellings
        ]
        return torch.from_numpy(np.unique(stems, return_inverse=True)[1])

    def begins_word(self) -> Tensor:
        """Whether each token is written after a space."""
        twice = self.texts([[number, number] for number in range(len(self))])
        return torch.tensor([" " in text for text in twice])

    def encode(self, texts: Sequence[str], max_tokens: int) -> Tensor:
        """[texts, max_tokens], filled up with NO_TOKEN.

        Tokens outside the vocabulary are left out. As targets they could never be learnt, and
        their growing loss would stop training early.
        """
        numbers = self.numbers(encode_targets(self.tokenizer, texts, max_tokens))
        numbers = numbers.gather(1, (numbers == NO_TOKEN).argsort(dim=1, stable=True))
        numbers[:, 0].clamp_(min=self.EOS)
        return numbers

    def texts(self, sentences: list[list[int]]) -> list[str]:
        return decode_targets(self.tokenizer, [self.tokens[each].tolist() for each in sentences])
