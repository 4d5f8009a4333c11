"""CIER's prompt and verbalizer, in any tokenizer's tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cier.errors import UserError
from cier.pretrained import first_tokens

# With SmolLM2's tokenizer the prompt has 35 positions, 26 of them before the user; the
# authors' has 37 and 24. Speed ratios depend on those lengths, and saved models on the words.
_INSTRUCTION = (
    "Predict the rating that the user gives the item, then write an explanation or a keyword for "
    "it. The rating given by the user"
)
# The item stands where a noun would, which a pretrained model already tends to name again.
_BEFORE_ITEM = " for the"
_BEFORE_RATING = " is"
_BEFORE_TARGET = ' {task} "'

NO_TOKEN = -1
_MOST_REMEMBERED_TEXTS = 3_000_000


@dataclass(frozen=True)
class Prompt:
    """instruction, [user], before_item, [item], before_rating, [rating], a task, [target]."""

    instruction: list[int]
    before_item: list[int]
    before_rating: list[int]
    keyword_task: list[int]
    explanation_task: list[int]
    verbalizer: list[int]  # the tokens of the ratings 1 to 5


def end_of_text(tokenizer: Any) -> int:
    if tokenizer.eos_token_id is None:
        raise UserError(
            f"The tokenizer of '{tokenizer.name_or_path}' has no end-of-text token. Choose a "
            "Llama-style or GPT-2 model as the backbone."
        )
    return int(tokenizer.eos_token_id)


def opening(tokenizer: Any, text: str) -> list[int]:
    """The first tokens of a sequence, after BOS where the tokenizer has one."""
    starts_with_bos = tokenizer.encode("the")[0] == tokenizer.bos_token_id
    words = tokenizer.encode(text, add_special_tokens=False)
    return [tokenizer.bos_token_id, *words] if starts_with_bos else list(words)


def continuation(tokenizer: Any, text: str) -> list[int]:
    """Encoded alone, a piece of a sentence can gain SentencePiece's start-of-text space."""
    before, whole = tokenizer(["the", "the" + text], add_special_tokens=False)["input_ids"]
    return list(whole[len(before) :])


def build_prompt(tokenizer: Any) -> Prompt:
    # The space before a digit is a token of its own in some tokenizers and part of the digit's in
    # others. What the five spellings share is prompt; the rest is the verbalizer.
    spellings = [continuation(tokenizer, f"{_BEFORE_RATING} {rating}") for rating in range(1, 6)]
    shared = len(list(takewhile(lambda ids: len(set(ids)) == 1, zip(*spellings, strict=False))))
    digits = [spelling[shared:] for spelling in spellings]
    if any(len(digit) != 1 for digit in digits) or len({digit[0] for digit in digits}) != 5:
        raise UserError(
            f"The tokenizer of '{tokenizer.name_or_path}' has no single token for each of the "
            "ratings 1 to 5. Choose another backbone."
        )
    return Prompt(
        instruction=opening(tokenizer, _INSTRUCTION),
        before_item=continuation(tokenizer, _BEFORE_ITEM),
        before_rating=spellings[0][:shared],
        keyword_task=continuation(tokenizer, _BEFORE_TARGET.format(task="keyword")),
        explanation_task=continuation(tokenizer, _BEFORE_TARGET.format(task="explanation")),
        verbalizer=[digit[0] for digit in digits],
    )


class _Targets:
    """The tokens of every text so far, so that a dataset's splits and models tokenise it once."""

    def __init__(self, tokenizer: Any, max_tokens: int) -> None:
        self._tokenizer, self._max_tokens = tokenizer, max_tokens
        # A word should be the same token as a keyword and inside a sentence. SentencePiece sees to
        # that with its own leading space; without one, SmolLM2 spells "guitar" in three tokens.
        alone, spaced = tokenizer(["the", " the"], add_special_tokens=False)["input_ids"]
        self._space = " " if spaced != alone and len(spaced) == 1 else ""
        self._row_of: dict[str, int] = {}
        self._rows = np.empty((0, max_tokens), dtype=np.int32)

    def of(self, texts: Sequence[str]) -> Tensor:
        if len(self._rows) > _MOST_REMEMBERED_TEXTS:
            self._row_of, self._rows = {}, self._rows[:0].copy()
        if new := [text for text in dict.fromkeys(texts) if text not in self._row_of]:
            rows = np.full((len(new), self._max_tokens + 1), NO_TOKEN, dtype=np.int32)
            spelt, eos = [self._space + text for text in new], self._tokenizer.eos_token_id
            for row, ids in enumerate(first_tokens(self._tokenizer, spelt, self._max_tokens)):
                rows[row, : len(ids) + 1] = [*ids, eos]
            self._row_of.update(zip(new, count(len(self._rows))))
            self._rows = np.concatenate([self._rows, rows[:, :-1]])
        return torch.from_numpy(self._rows[[self._row_of[text] for text in texts]])


# A benchmark has up to three tokenizers (the reference, CIER's and PEPLER's), and cier-plus
# has a second length.
_targets = lru_cache(maxsize=4)(_Targets)


def encode_targets(tokenizer: Any, texts: Sequence[str], max_tokens: int) -> Tensor:
    """[texts, max_tokens], filled up with NO_TOKEN. EOS follows a text only where it fits."""
    return _targets(tokenizer, max_tokens).of(texts)


def decode_targets(tokenizer: Any, sentences: list[list[int]]) -> list[str]:
    texts = tokenizer.batch_decode(
        sentences, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    return [text.strip() for text in texts]
