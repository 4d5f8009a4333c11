"""The one greedy decoder."""

from typing import Protocol

import torch
from torch import Tensor


class DecodingState(Protocol):
    """A batch of sentences being written."""

    logits: Tensor  # [rows, vocabulary], for each row's next token

    def step(self, tokens: Tensor) -> None:
        """Append one token to each row and update `logits`."""

    def keep(self, rows: Tensor) -> None:
        """Go on with only these rows, in this order."""


@torch.inference_mode()
def greedy_decode(state: DecodingState, eos: int, max_tokens: int) -> list[list[int]]:
    """Each row's most likely tokens, up to but not including EOS."""
    sentences: list[list[int]] = [[] for _ in range(len(state.logits))]
    active = sentences
    for position in range(max_tokens):
        tokens = state.logits.argmax(dim=-1)
        chosen = tokens.tolist()
        for sentence, token in zip(active, chosen, strict=True):
            if token != eos:
                sentence.append(token)
        rows = _fill_gaps([token != eos for token in chosen])
        if not rows or position == max_tokens - 1:
            break
        if len(rows) < len(active):
            active = [active[row] for row in rows]
            kept = torch.tensor(rows, device=tokens.device)
            state.keep(kept)
            tokens = tokens[kept]
        state.step(tokens)
    return sentences


def _fill_gaps(unfinished: list[bool]) -> list[int]:
    """The unfinished rows, with the last ones moved into the gaps so that a cache copies few."""
    count = sum(unfinished)
    movers = (row for row in range(count, len(unfinished)) if unfinished[row])
    return [row if unfinished[row] else next(movers) for row in range(count)]
