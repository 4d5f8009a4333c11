"""How much more than others each user, and each item's reviewers, use each token.

A row's chance of holding a token is taken to be the usual one plus a weighted sum of what its
user's and its item's other sentences and whole reviews say, and of what their neighbours' do, with
weights from least squares.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from cier.layers.copies import originals, without_copies
from cier.layers.neighbours import candidates_among, neighbours_excess
from cier.layers.vocabulary import MOST_IDF
from cier.models.base import SIDES, UNSEEN, Examples, Tensors
from cier.pretrained import first_tokens

_KEPT = 128  # tokens of each user and item: those that say the most
_FITTED_ROWS = 4_000
_ROWS_AT_ONCE = 256
_MOSTLY = 0.95


class _Source(NamedTuple):
    tokens: int  # that are read of each text
    prior_rows: int  # that say nothing, so that an owner of few rows stays near the average


_SOURCES = _Source(32, 6), _Source(256, 3)  # sentences, and whole reviews


def fit_habits(tokenizer: Any, training: Examples) -> Tensors:
    """Habits are kept for `tokens`, those of the training sentences, by their place in it.

    `token_rates` [sources, tokens] are the shares of texts that hold each. If the sentences are in
    lower case, all other text is read so too.
    """
    is_lower_case = np.mean([each == each.lower() for each in training.explanations]) > _MOSTLY
    bags = _bags(tokenizer, training, bool(is_lower_case))
    used = np.setdiff1d(bags[0].indices, tokenizer.all_special_ids).astype(np.int64)
    bags = [bag[:, used] for bag in bags]
    owners = training.pairs.user_idx, training.pairs.item_idx
    reviews, of_item = originals(training)
    distinct = reviews.unique()
    rates = torch.from_numpy(np.stack([bag[distinct.numpy()].mean(0) for bag in bags])).float()
    counted = without_copies(owners[0], reviews), without_copies(owners[1], of_item)
    histories = [_Totals.of(bags, own, int(own.max()) + 1) for own in counted]
    sample, stress = _LeftOut(bags, histories, rates, owners, distinct), idf(rates[0])
    weights = _least_squares(((each.flatten(0, 1), said) for _, each, said in sample), stress)
    facts = {
        "tokens": torch.from_numpy(used),
        "token_rates": rates,
        "is_lower_case": torch.tensor(bool(is_lower_case)),
        "habit_weights": weights.view(len(SIDES), -1),
    }
    for side, totals in enumerate(histories):
        facts |= _kept(facts, side, totals)
        facts[f"{SIDES[side]}_candidates"] = candidates_among(totals.rows[-1])
    # Another item may hold a copy of the row, and would be the nearest of neighbours.
    is_alone = reviews[counted[1] != UNSEEN].bincount() == 1

    def blended(rows: Tensor, sources: Tensor) -> Tensor:
        own = torch.einsum("ab,abrv->arv", facts["habit_weights"], sources)
        columns = torch.cat(
            [_with_neighbours(facts, SIDES[n], owners[n][rows], own[n]) for n in range(len(SIDES))]
        )
        columns[-1] *= is_alone[rows, None]
        return columns

    blend = _least_squares(((blended(rows, each), said) for rows, each, said in sample), stress)
    return facts | {"habit_blend": blend.view(len(SIDES), 2)}


def habits_with_newcomers(facts: Tensors, tokenizer: Any, rows: Examples) -> Tensors:
    """Each side's tables, with its new owners before the last row, which is UNSEEN's."""
    bags = _bags(tokenizer, rows, bool(facts["is_lower_case"]), len(facts["token_rates"]))
    bags = [bag[:, facts["tokens"].numpy()] for bag in bags]
    tables, firsts = {}, originals(rows)
    for side, own in enumerate((rows.pairs.user_idx, rows.pairs.item_idx)):
        known = len(facts[f"{SIDES[side]}_tokens"]) - 1
        new = (own - known).where(without_copies(own, firsts[side]) >= known, UNSEEN)
        totals = _Totals.of(bags, new, max(0, int(own.max()) + 1 - known))
        for name, table in _kept(facts, side, totals).items():
            tables[name] = torch.cat([facts[name][:-1], table])
    return tables


def excess(facts: Tensors, side: str, owners: Tensor) -> Tensor:
    """[owners, tokens]: by how much each makes a token likelier to be in the sentence."""
    tokens, amounts = (facts[f"{side}_{name}"][owners] for name in ("tokens", "excess"))
    own = torch.zeros(len(owners), len(facts["tokens"]))
    own.scatter_add_(1, tokens.long(), amounts.float())
    blend = facts["habit_blend"][SIDES.index(side)]
    return (blend[:, None, None] * _with_neighbours(facts, side, owners, own)).sum(0)


def idf(rates: Tensor) -> Tensor:
    return (-rates.log()).clamp(0, MOST_IDF)  # a rounded share can pass 1


def _bags(tokenizer: Any, rows: Examples, lower: bool, sources: int | None = None) -> list[Any]:
    """For each source, a sparse [rows, vocabulary] table of the tokens that each text holds."""
    sentences = _bag(tokenizer, rows.explanations, _SOURCES[0].tokens)
    reviews = None if rows.table is None else rows.table["text"]
    if reviews is None or reviews.is_null().all():
        return [sentences] * (sources or 1)
    if lower:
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


class _Totals(NamedTuple):
    """Of every user, or of every item."""

    rows: Tensor  # [sources, owners]: those that have such a text
    sums: list[Any]  # for each source, [owners, tokens]: how many of them hold each token

    @classmethod
    def of(cls, bags: Sequence[Any], owners: Tensor, count: int) -> Self:
        """A row whose owner is UNSEEN is left out."""
        rows = (owners != UNSEEN).nonzero()[:, 0]
        ones, places = np.ones(len(rows), np.float32), (owners[rows].numpy(), rows.numpy())
        belonging = sparse.csr_array((ones, places), (count, len(owners)))
        counts = np.stack([belonging @ _has_text(bag) for bag in bags])
        return cls(torch.from_numpy(counts), [belonging @ bag for bag in bags])

    def excess(self, owners: Tensor, rates: Tensor, without: Sequence[Any] = ()) -> Tensor:
        """[sources, owners, tokens]. `without` has each source's bag of a row to leave out.

        A token of a whole review counts as often as such a token gets into the sentence.
        """
        found = []
        for n, (source, rate) in enumerate(zip(_SOURCES, rates, strict=False)):
            sums, rows = self.sums[n][owners.numpy()], self.rows[n, owners, None]
            if without:
                sums = sums - without[n]
                rows = rows - torch.from_numpy(_has_text(without[n]))[:, None]
            above = torch.from_numpy(sums.toarray()) - rows * rate
            found.append(above / (rows + source.prior_rows) * (rates[0] / rate))
        return torch.stack(found)


def _has_text(bag: Any) -> Any:
    return (np.diff(bag.indptr) > 0).astype(np.float32)


def _with_neighbours(facts: Tensors, side: str, owners: Tensor, own: Tensor) -> Tensor:
    """[2, owners, tokens]: their `own` excess, and that of their neighbours."""
    candidates, stress = facts[f"{side}_candidates"], idf(facts["token_rates"][0])
    tokens, amounts = (facts[f"{side}_{name}"][candidates] for name in ("tokens", "excess"))
    borrowed = neighbours_excess(own, owners, candidates, tokens.long(), amounts.float(), stress)
    return torch.stack([own, borrowed])


@dataclass
class _LeftOut:
    """A sample of the training rows, each left out of its own history."""

    bags: Sequence[Any]
    histories: Sequence[_Totals]  # for each side
    rates: Tensor
    owners: Sequence[Tensor]
    rows: Tensor  # to draw from: one for each review

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Some rows' numbers, their excess [sides, sources, rows, tokens], and what they said."""
        sample = self.rows[torch.from_numpy(np.random.default_rng(0).permutation(len(self.rows)))]
        for rows in sample[:_FITTED_ROWS].split(_ROWS_AT_ONCE):
            texts = [bag[rows.numpy()] for bag in self.bags]
            sides = zip(self.histories, self.owners, strict=True)
            sources = [totals.excess(own[rows], self.rates, texts) for totals, own in sides]
            said = torch.from_numpy(texts[0].toarray()) - self.rates[0]
            yield rows, torch.stack(sources), said


def _least_squares(batches: Iterable[tuple[Tensor, Tensor]], stress: Tensor) -> Tensor:
    """The weights, none negative, under which each batch's columns sum to its target."""
    from scipy.optimize import nnls

    tables = (torch.cat([columns, target[None]]).mul_(stress) for columns, target in batches)
    products = torch.stack([each.flatten(1) @ each.flatten(1).T for each in tables])
    gram = products.double().sum(0).numpy()
    # The same least squares, from its normal equations. The ridge settles sources that say nothing.
    root = np.linalg.cholesky(gram + np.eye(len(gram)) * (1 + 1e-6 * gram.trace())).T
    return torch.from_numpy(nnls(root[:, :-1], root[:, -1])[0]).float()


def _kept(facts: Tensors, side: int, totals: _Totals) -> Tensors:
    """Each owner's tokens, and their excess. The last row has none, for an unseen owner."""
    rates, weights = facts["token_rates"], facts["habit_weights"][side]
    owners = torch.arange(totals.rows.shape[1])
    shape = len(owners) + 1, min(_KEPT, rates.shape[1])
    tokens, kept = torch.zeros(shape, dtype=torch.int32), torch.zeros(shape)
    for some in owners.split(_ROWS_AT_ONCE):
        own = (weights[:, None, None] * totals.excess(some, rates)).sum(0)
        places = (own.abs() * idf(rates[0])).topk(shape[1]).indices
        tokens[some], kept[some] = places.int(), own.gather(1, places)
    return {f"{SIDES[side]}_tokens": tokens, f"{SIDES[side]}_excess": kept.half()}
