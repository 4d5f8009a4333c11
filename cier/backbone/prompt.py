"""CIER's prompt and verbalizer, in any tokenizer's tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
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


@dataclass(frozen=True)
class Prompt:
    """instruction, [user], before_item, [item], before_rating, [rating], a task, [target]."""

    instruction: list[int]
    before_item: list[int]
    before_rating: list[int]
    keyword_task: list[int]
    explanation_task: list[int]
    verbalizer: list[int]  # the tokens of the ratings 1 to 5
    eos: int


def build_prompt(tokenizer: Any) -> Prompt:
    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False))

    def continuation(text: str) -> list[int]:
        # Encoded alone, a piece of a sentence can gain SentencePiece's start-of-text space.
        return encode("the" + text)[len(encode("the")) :]

    # The space before a digit is a token of its own in some tokenizers and part of the digit's in
    # others. What the five spellings share is prompt; the rest is the verbalizer.
    spellings = [continuation(f"{_BEFORE_RATING} {rating}") for rating in range(1, 6)]
    shared = len(list(takewhile(lambda ids: len(set(ids)) == 1, zip(*spellings, strict=False))))
    digits = [spelling[shared:] for spelling in spellings]
    if any(len(digit) != 1 for digit in digits) or len({digit[0] for digit in digits}) != 5:
        raise UserError(
            f"The tokenizer of '{tokenizer.name_or_path}' has no single token for each of the "
            "ratings 1 to 5. Choose another backbone."
        )
    if tokenizer.eos_token_id is None:
        raise UserError(
            f"The tokenizer of '{tokenizer.name_or_path}' has no end-of-text token. Choose a "
            "Llama-style or GPT-2 model as the backbone."
        )
    starts_with_bos = tokenizer.encode("the")[0] == tokenizer.bos_token_id
    return Prompt(
        instruction=[tokenizer.bos_token_id] * starts_with_bos + encode(_INSTRUCTION),
        before_item=continuation(_BEFORE_ITEM),
        before_rating=spellings[0][:shared],
        keyword_task=continuation(_BEFORE_TARGET.format(task="keyword")),
        explanation_task=continuation(_BEFORE_TARGET.format(task="explanation")),
        verbalizer=[digit[0] for digit in digits],
        eos=tokenizer.eos_token_id,
    )


def encode_targets(tokenizer: Any, texts: Sequence[str], max_tokens: int) -> Tensor:
    """[texts, max_tokens], filled up with NO_TOKEN. EOS follows a text only where it fits."""
    row_of = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    distinct = np.full((len(row_of), max_tokens + 1), NO_TOKEN, dtype=np.int32)
    eos = tokenizer.eos_token_id
    # A word should be the same token as a keyword and inside a sentence. SentencePiece sees to that
    # with a leading space of its own; without one, SmolLM2 spells "guitar" in three tokens.
    alone, spaced = tokenizer(["the", " the"], add_special_tokens=False)["input_ids"]
    space = " " if spaced != alone and len(spaced) == 1 else ""
    spelt = [space + text for text in row_of]
    for row, ids in enumerate(first_tokens(tokenizer, spelt, max_tokens)):
        distinct[row, : len(ids) + 1] = [*ids, eos]
    return torch.from_numpy(distinct[[row_of[text] for text in texts], :max_tokens])


def decode_targets(tokenizer: Any, sentences: list[list[int]]) -> list[str]:
    texts = tokenizer.batch_decode(
        sentences, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    return [text.strip() for text in texts]
