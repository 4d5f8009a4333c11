"""The decoders: greedy for the published models, and a beam search for cier-plus."""

import math
from typing import Protocol

import torch
from torch import Tensor


class DecodingState(Protocol):
    """A batch of sentences being written."""

    logits: Tensor  # [rows, vocabulary], for each row's next token

    def step(self, tokens: Tensor) -> None:
        """Append one token to each row and update `logits`."""

    def keep(self, rows: Tensor) -> None:
        """Go on with only these rows, in this order. In a beam search, one may recur."""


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
        rows = [row for row, token in enumerate(chosen) if token != eos]
        rows = [rows[place] for place in _least_moving(rows)]
        if not rows or position == max_tokens - 1:
            break
        if len(rows) < len(active):
            active = [active[row] for row in rows]
            kept = torch.tensor(rows, device=tokens.device)
            state.keep(kept)
            tokens = tokens[kept]
        state.step(tokens)
    return sentences


@torch.inference_mode()
def beam_decode(
    state: DecodingState, eos: int, max_tokens: int, width: int, hopeless: float = math.inf
) -> list[list[int]]:
    """For each row, the sentence found whose logits, with that of its EOS, have the highest sum.

    Every draft may end at every step, so none is cut short, and none is empty. A draft is dropped
    once it is `hopeless` behind its row's best sentence.
    """
    count, device = len(state.logits), state.logits.device
    best = torch.full((count,), -math.inf)
    sentences: list[list[int]] = [[] for _ in range(count)]
    # For each draft: its row, its rank in that row, its score and its tokens.
    rows, ranks = torch.arange(count), torch.zeros(count, dtype=torch.long)
    scores, drafts = torch.zeros(count), torch.empty(count, 0, dtype=torch.long)
    for length in range(max_tokens + 1):
        logits, numbers = state.logits.float(), torch.arange(len(rows))
        places = torch.full((count, width), -1).index_put_((rows, ranks), numbers)
        if length:
            ended, rank = _by_row(scores + logits[:, eos].cpu(), places).max(dim=1)
            for row in (ended > best).nonzero()[:, 0].tolist():
                sentences[row] = drafts[places[row, rank[row]]].tolist()
            best = best.maximum(ended)
        logits[:, eos] = -math.inf
        gains, followers = (each.cpu() for each in logits.topk(min(width, logits.shape[1])))
        options = _by_row(scores[:, None] + gains, places).flatten(1)
        reached, chosen = options.topk(width)
        rows, ranks = (reached > best[:, None] - hopeless).nonzero().unbind(1)
        if not len(rows) or length == max_tokens:
            break
        parents = places.gather(1, chosen // gains.shape[1])
        order = _least_moving(parents[rows, ranks].tolist())
        rows, ranks = rows[order], ranks[order]
        parents, scores = parents[rows, ranks], reached[rows, ranks]
        tokens = followers[parents, chosen[rows, ranks] % gains.shape[1]]
        drafts = torch.cat([drafts[parents], tokens[:, None]], dim=1)
        state.keep(parents.to(device))
        state.step(tokens.to(device))
    return sentences


def _by_row(scores: Tensor, places: Tensor) -> Tensor:
    """From [drafts, ...] to [rows, width, ...]. The place -1 is empty, and scores the least."""
    return torch.cat([scores, torch.full_like(scores[:1], -math.inf)])[places]


def _least_moving(rows: list[int]) -> list[int]:
    """An order of these rows in which most keep their number, so that a cache copies few."""
    staying = {row: place for place, row in enumerate(rows) if row < len(rows)}
    movers = (place for place, row in enumerate(rows) if staying.get(row) != place)
    return [staying[row] if row in staying else next(movers) for row in range(len(rows))]
