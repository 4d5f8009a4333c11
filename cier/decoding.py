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


class Guided:
    """A state whose logits are pushed away from those of another, which writes the same tokens."""

    def __init__(self, state: DecodingState, other: DecodingState, weight: float) -> None:
        self._states, self._weight = (state, other), weight
        self._guide()

    def step(self, tokens: Tensor) -> None:
        for state in self._states:
            state.step(tokens)
        self._guide()

    def keep(self, rows: Tensor) -> None:
        for state in self._states:
            state.keep(rows)

    def _guide(self) -> None:
        own, other = (state.logits.float() for state in self._states)
        self.unguided = own
        self.logits = own + self._weight * (own - other)


class Penalised:
    """A state whose logits are lower for the tokens that a row has used."""

    def __init__(self, state: DecodingState, penalty: float) -> None:
        self._state, self._penalty = state, penalty
        self._used = state.logits.new_empty(len(state.logits), 0, dtype=torch.long)
        self._penalise()

    def step(self, tokens: Tensor) -> None:
        self._used = torch.cat([self._used, tokens[:, None]], dim=1)
        self._state.step(tokens)
        self._penalise()

    def keep(self, rows: Tensor) -> None:
        self._used = self._used[rows]
        self._state.keep(rows)

    def _penalise(self) -> None:
        logits = self._state.logits.float()
        self.logits = logits.scatter(1, self._used, logits.gather(1, self._used) - self._penalty)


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
