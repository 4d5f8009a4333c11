"""The sentences of each user and item, as tokens: which token follows which, and what is named."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from cier.backbone.prompt import NO_TOKEN, continuation, encode_targets
from cier.layers.habits import SIDES
from cier.layers.history import History
from cier.models.base import UNSEEN, Examples, Tensors

_SENTENCE_TOKENS = 24
_MOST_SENTENCES = 128  # that are read of one user or item
_PRIOR_FOLLOWERS = 3  # that say nothing, so that a token seen once does not decide what follows


def survey_phrases(tokenizer: Any, rows: Examples) -> Tensors:
    """`feature_endings` has each feature's last two tokens, or NO_TOKEN and its only one."""
    spellings = (
        continuation(tokenizer, f" {feature}") for feature in set(rows.features) if feature
    )
    endings = sorted({(NO_TOKEN, *own)[-2:] for own in spellings if own})
    return _sentences(tokenizer, rows) | {
        "feature_endings": torch.tensor(endings, dtype=torch.long).view(-1, 2)
    }


def phrases_with_newcomers(facts: Tensors, tokenizer: Any, rows: Examples) -> Tensors:
    """A row counts only for its new user or item, so that the others' answers stay as they are."""
    added = _sentences(tokenizer, rows)
    for side in SIDES:
        own = added[f"{side}_idx"]
        added[f"{side}_idx"] = own.where(own >= len(facts[f"{side}_tokens"]) - 1, UNSEEN)
    return {name: torch.cat([facts[name], column]) for name, column in added.items()}


def _sentences(tokenizer: Any, rows: Examples) -> Tensors:
    """Without their ends, which the backbone decides."""
    tokens = encode_targets(tokenizer, rows.explanations, _SENTENCE_TOKENS)
    tokens = tokens.masked_fill(tokens == tokenizer.eos_token_id, NO_TOKEN)
    tokens[[not sentence for sentence in rows.explanations]] = NO_TOKEN
    return {
        "sentences": tokens,
        "user_idx": rows.pairs.user_idx.int(),
        "item_idx": rows.pairs.item_idx.int(),
    }


class Sentences:
    """Those of every user, or of every item."""

    def __init__(self, facts: Tensors, side: str) -> None:
        owners = facts[f"{side}_idx"].long()
        self._rows = (owners != UNSEEN).nonzero()[:, 0]
        self._tokens, self._history = facts["sentences"], History(owners[self._rows])

    def of(self, owners: Tensor) -> Tensor:
        """[owners, sentences, tokens], filled up with NO_TOKEN. An unseen owner has none."""
        rows, counts = self._history.rows(owners, limit=_MOST_SENTENCES)
        sentences = self._tokens[self._rows[rows]].long().split(counts.tolist())
        padded = torch.nn.utils.rnn.pad_sequence(list(sentences), True, NO_TOKEN)
        return padded.masked_fill((owners == UNSEEN)[:, None, None], NO_TOKEN)


def followers(sentences: Tensor, last: Tensor, vocabulary: int) -> Tensor:
    """[rows, vocabulary]: each token's share of those that follow a row's `last` tokens.

    In `last` [rows, context], NO_TOKEN stands for what is before a sentence's beginning.
    """
    before = pad(sentences[:, :, :-1], (last.shape[1], 0), value=NO_TOKEN)
    is_after = (before.unfold(2, last.shape[1], 1) == last[:, None, None]).all(dim=3)
    follows = (is_after & (sentences != NO_TOKEN)).flatten(1).float()
    shares = follows / (follows.sum(1, keepdim=True) + _PRIOR_FOLLOWERS)
    return shares.new_zeros(len(last), vocabulary).scatter_add_(
        1, sentences.flatten(1).clamp(min=0), shares
    )


def hold(sentences: Tensor, endings: Tensor) -> Tensor:
    """[rows, features]: whether any of a row's sentences has that ending of a feature."""

    def number(before: Tensor, token: Tensor) -> Tensor:
        return (before << 32) + token

    before = pad(sentences[:, :, :-1], (1, 0), value=NO_TOKEN)
    written = torch.cat([number(before, sentences), number(torch.tensor(NO_TOKEN), sentences)], 1)
    wanted = number(*endings.T)
    return torch.stack([torch.isin(wanted, row) for row in written])
