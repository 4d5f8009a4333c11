"""How much more than others each user, and each item's reviewers, use each token.

A row's chance of holding a token is taken to be the usual one plus a weighted sum of what its
user's and its item's other sentences and whole reviews say, with weights from least squares.
"""

from collections.abc import Iterable, Sequence
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from cier.layers.vocabulary import MOST_IDF
from cier.models.base import Examples, Tensors
from cier.pretrained import first_tokens

SIDES = ("user", "item")
_KEPT = 128  # tokens of each user and item: those that say the most
_FITTED_ROWS = 4_000
_ROWS_AT_ONCE = 256


class _Source(NamedTuple):
    tokens: int  # that are read of each text
    prior_rows: int  # that say nothing, so that an owner of few rows stays near the average


_SOURCES = _Source(32, 6), _Source(256, 3)  # sentences, and whole reviews


def fit_habits(tokenizer: Any, training: Examples) -> Tensors:
    """`token_rates` [sources, vocabulary] are the shares of texts that hold each token."""
    bags = _bags(tokenizer, training)
    rates = np.stack([bag.mean(0) for bag in bags]).astype(np.float32)
    owners = training.pairs.user_idx.numpy(), training.pairs.item_idx.numpy()
    weights = _fit_weights(bags, rates, owners)
    facts = {"token_rates": torch.from_numpy(rates), "habit_weights": torch.from_numpy(weights)}
    for side, own in enumerate(owners):
        facts |= _kept(facts, side, bags, own, int(own.max()) + 1)
    return facts


def habits_with_newcomers(facts: Tensors, tokenizer: Any, rows: Examples) -> Tensors:
    """Each side's tables, with its new owners before the last row, which is UNSEEN's."""
    bags, tables = _bags(tokenizer, rows, len(facts["token_rates"])), {}
    has_text = np.flatnonzero(bags[-1].sum(1))
    for side, own in enumerate((rows.pairs.user_idx.numpy(), rows.pairs.item_idx.numpy())):
        known = len(facts[f"{SIDES[side]}_tokens"]) - 1
        new, count = has_text[own[has_text] >= known], max(0, int(own.max()) + 1 - known)
        for name, table in _kept(
            facts, side, [bag[new] for bag in bags], own[new] - known, count
        ).items():
            tables[name] = torch.cat([facts[name][:-1], table])
    return tables


def excess(facts: Tensors, side: str, owners: Tensor) -> Tensor:
    """[owners, vocabulary]: by how much each makes a token likelier to be in the sentence."""
    tokens, amounts = (facts[f"{side}_{name}"][owners] for name in ("tokens", "excess"))
    table = torch.zeros(len(owners), facts["token_rates"].shape[1])
    return table.scatter_add_(1, tokens.long(), amounts.float())


def idf(rates: Tensor) -> Tensor:
    return (-rates.log()).clamp(max=MOST_IDF)


def _bags(tokenizer: Any, rows: Examples, sources: int | None = None) -> list[Any]:
    """For each source, a sparse [rows, vocabulary] table of the tokens that each text holds."""
    sentences = _bag(tokenizer, rows.explanations, _SOURCES[0].tokens)
    reviews = None if rows.table is None else rows.table["text"]
    if reviews is None or reviews.is_null().all():
        return [sentences] * (sources or 1)
    if all(each == each.lower() for each in rows.explanations[:_FITTED_ROWS]):
        reviews = reviews.str.to_lowercase()
    whole = _bag(tokenizer, reviews.fill_null(""), _SOURCES[1].tokens).maximum(sentences)
    return [sentences, whole][-(sources or 2) :]


def _bag(tokenizer: Any, texts: Iterable[str], limit: int) -> Any:
    parts = []
    for some in batched(texts, 20_000, strict=False):
        spelt = [f" {text}" if text else "" for text in some]
        distinct = [set(tokens) for tokens in first_tokens(tokenizer, spelt, limit)]
        tokens = np.fromiter(chain.from_iterable(distinct), np.int32)
        ends = np.cumsum([0, *map(len, distinct)], dtype=np.int32)
        parts.append(
            sparse.csr_array(
                (np.ones(len(tokens), np.float32), tokens, ends), (len(some), len(tokenizer))
            )
        )
    return sparse.vstack(parts, format="csr")


def _sums(bag: Any, owners: Any, count: int) -> Any:
    """[owners, vocabulary]: how many of each one's texts hold each token."""
    ones = np.ones(len(owners), np.float32)
    return sparse.csr_array((ones, (owners, np.arange(len(owners)))), (count, len(owners))) @ bag


def _excess(sums: Any, rows: Any, rates: Any, source: int) -> Any:
    """A token of a whole review counts as often as such a token gets into the sentence."""
    shares = (sums - rows[:, None] * rates[source]) / (rows[:, None] + _SOURCES[source].prior_rows)
    return (shares * (rates[0] / rates[source])).astype(np.float32)


def _fit_weights(bags: Sequence[Any], rates: Any, owners: Sequence[Any]) -> Any:
    """[sides, sources], from a sample of the rows. A row is left out of its own history."""
    from scipy.optimize import nnls

    used = np.flatnonzero(rates[0])
    bags, rates = [bag[:, used] for bag in bags], rates[:, used]
    stress = idf(torch.from_numpy(rates[0])).numpy()
    sums = [[_sums(bag, own, int(own.max()) + 1) for bag in bags] for own in owners]
    counts, size = list(map(np.bincount, owners)), len(owners) * len(bags)
    products = np.zeros((size + 1, size + 1))
    sample = np.random.default_rng(0).permutation(len(owners[0]))[:_FITTED_ROWS]
    for rows in np.array_split(sample, 1 + len(sample) // _ROWS_AT_ONCE):
        columns = [
            _excess(
                (sums[side][source][own[rows]] - bag[rows]).toarray(),
                counts[side][own[rows]] - 1,
                rates,
                source,
            )
            for side, own in enumerate(owners)
            for source, bag in enumerate(bags)
        ]
        flat = (np.stack([*columns, bags[0][rows].toarray() - rates[0]]) * stress).reshape(
            size + 1, -1
        )
        products += flat @ flat.T
    # The same least squares, from its normal equations. The ridge settles sources that say nothing.
    root = np.linalg.cholesky(products + np.eye(size + 1) * (1 + 1e-6 * products.trace())).T
    return nnls(root[:, :-1], root[:, -1])[0].reshape(len(owners), len(bags)).astype(np.float32)


def _kept(facts: Tensors, side: int, bags: Sequence[Any], owners: Any, count: int) -> Tensors:
    """Each owner's tokens, and their excess. The last row has none, for an unseen owner."""
    used = facts["token_rates"][0].nonzero()[:, 0]
    rates, weights = facts["token_rates"][:, used], facts["habit_weights"][side].tolist()
    sums = [_sums(bag, owners, count)[:, used.numpy()] for bag in bags]
    rows, width = np.bincount(owners, minlength=count), min(_KEPT, len(used))
    tokens, kept = torch.zeros(count + 1, width, dtype=torch.int32), torch.zeros(count + 1, width)
    for start in range(0, count, _ROWS_AT_ONCE):
        some = slice(start, min(start + _ROWS_AT_ONCE, count))
        parts = (
            _excess(own[some].toarray(), rows[some], rates.numpy(), n) for n, own in enumerate(sums)
        )
        own = torch.from_numpy(sum(map(np.multiply, parts, weights, strict=True)))
        places = (own.abs() * idf(rates[0])).topk(width).indices
        tokens[some], kept[some] = used[places].int(), own.gather(1, places)
    return {f"{SIDES[side]}_tokens": tokens, f"{SIDES[side]}_excess": kept.half()}
