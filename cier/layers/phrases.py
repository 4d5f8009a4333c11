"""The sentences of each user and item, as tokens: which token follows which, and what is named."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from cier.backbone.prompt import NO_TOKEN, continuation, encode_targets
from cier.layers.copies import originals, without_copies
from cier.layers.history import History
from cier.models.base import SIDES, UNSEEN, Examples, Pairs, Tensors

_NO_ROW = -1
_SENTENCE_TOKENS = 24
_MOST_SENTENCES = 128  # that are read of one user or item
# The tokens that must match before a phrase goes on. With one, a sentence hops from phrase to
# phrase at every "the", and its grammar breaks.
_CONTEXT = 2
_LONGEST_BORROWED = 6  # tokens in a row, after which a sentence is followed no further
_COMMONPLACE_WRITERS = 3  # of one sentence, which is then nobody's own
_PRIOR_FOLLOWERS = 3  # that say nothing, so that a token seen once does not decide what follows


def survey_phrases(tokenizer: Any, rows: Examples) -> Tensors:
    """`feature_endings` has each feature's last two tokens, or NO_TOKEN and its only one."""
    spellings = (
        continuation(tokenizer, f" {feature}") for feature in set(rows.features) if feature
    )
    endings = sorted({(NO_TOKEN, *own)[-2:] for own in spellings if own})
    facts = _sentences(tokenizer, rows)
    writers = _writers(facts["sentences"], facts["user_idx"] != UNSEEN)
    return facts | {
        "is_commonplace": writers >= _COMMONPLACE_WRITERS,
        "feature_endings": torch.tensor(endings, dtype=torch.long).view(-1, 2),
    }


def phrases_with_newcomers(facts: Tensors, tokenizer: Any, rows: Examples) -> Tensors:
    """A row counts only for its new user or item, so that the others' answers stay as they are."""
    added = _sentences(tokenizer, rows)
    added["is_commonplace"] = torch.zeros(len(rows.pairs), dtype=torch.bool)
    for side in SIDES:
        own = added[f"{side}_idx"]
        added[f"{side}_idx"] = own.where(own >= len(facts[f"{side}_tokens"]) - 1, UNSEEN)
    return {name: torch.cat([facts[name], column]) for name, column in added.items()}


def _sentences(tokenizer: Any, rows: Examples) -> Tensors:
    """Without their ends, which the backbone decides."""
    tokens = encode_targets(tokenizer, rows.explanations, _SENTENCE_TOKENS)
    tokens = tokens.masked_fill(tokens == tokenizer.eos_token_id, NO_TOKEN)
    tokens[[not sentence for sentence in rows.explanations]] = NO_TOKEN
    of_user, of_item = originals(rows)
    return {
        "sentences": tokens,
        "user_idx": without_copies(rows.pairs.user_idx, of_user).int(),
        "item_idx": without_copies(rows.pairs.item_idx, of_item).int(),
    }


class Sentences:
    """Those of every user and of every item."""

    def __init__(self, facts: Tensors) -> None:
        self._tokens, self._is_commonplace = facts["sentences"], facts["is_commonplace"]
        self._histories = [History(facts[f"{side}_idx"].long()) for side in SIDES]

    def of(self, pairs: Pairs) -> tuple[list[Tensor], Tensor]:
        """The user's and the item's, [pairs, sentences, tokens] each, filled up with NO_TOKEN.

        Also which of the two, end to end, several people wrote alike. An unseen owner has none.
        """
        sentences, marks = [], []
        for history, owners in zip(self._histories, (pairs.user_idx, pairs.item_idx), strict=True):
            rows, counts = history.rows(owners, limit=_MOST_SENTENCES)
            padded = pad_sequence(list(rows.split(counts.tolist())), True, _NO_ROW)
            is_absent = (padded == _NO_ROW) | (owners == UNSEEN)[:, None]
            sentences.append(
                self._tokens[padded].long().masked_fill(is_absent[..., None], NO_TOKEN)
            )
            marks.append(self._is_commonplace[padded])
        return sentences, torch.cat(marks, dim=1)


def _writers(sentences: Tensor, counted: Tensor) -> Tensor:
    """For each sentence, how many of the `counted` rows have it."""
    # By a hash, since `unique` takes far longer over whole rows.
    weights = torch.randint(2**40, (_SENTENCE_TOKENS,), generator=torch.Generator().manual_seed(0))
    distinct, numbers = (sentences * weights).sum(1).unique(return_inverse=True)
    writers: Tensor = numbers[counted].bincount(minlength=len(distinct))[numbers]
    return writers


def followers(sentences: Tensor, written: Tensor, vocabulary: int) -> Tensor:
    """[rows, vocabulary]: each token's share of those that follow the end of what a row wrote."""
    is_after = _stands_after(sentences, written, _CONTEXT)
    if written.shape[1] >= _LONGEST_BORROWED:
        is_after &= ~_stands_after(sentences, written, _LONGEST_BORROWED)
    follows = (is_after & (sentences != NO_TOKEN)).flatten(1).float()
    shares = follows / (follows.sum(1, keepdim=True) + _PRIOR_FOLLOWERS)
    return shares.new_zeros(len(written), vocabulary).scatter_add_(
        1, sentences.flatten(1).clamp(min=0), shares
    )


def has_whole(sentences: Tensor, written: Tensor) -> Tensor:
    """[rows]: whether what a row wrote is one of its sentences, from beginning to end."""
    ended = pad(written, (0, 1), value=NO_TOKEN)[:, None, :_SENTENCE_TOKENS]
    is_same = (sentences[:, :, : ended.shape[2]] == ended).all(dim=2)
    return (is_same & (sentences[:, :, 0] != NO_TOKEN)).any(dim=1)


def _stands_after(sentences: Tensor, written: Tensor, length: int) -> Tensor:
    """Which tokens of the sentences follow the last `length` that were written, or as few."""
    last = pad(written, (length, 0), value=NO_TOKEN)[:, None, None, -length:]
    before = pad(sentences[:, :, :-1], (length, 0), value=NO_TOKEN)
    return (before.unfold(2, length, 1) == last).all(dim=3)


def hold(sentences: Tensor, endings: Tensor) -> Tensor:
    """[rows, features]: whether any of a row's sentences has that ending of a feature."""

    def number(before: Tensor, token: Tensor) -> Tensor:
        return (before << 32) + token

    before = pad(sentences[:, :, :-1], (1, 0), value=NO_TOKEN)
    written = torch.cat([number(before, sentences), number(torch.tensor(NO_TOKEN), sentences)], 1)
    wanted = number(*endings.T)
    return torch.stack([torch.isin(wanted, row) for row in written])
