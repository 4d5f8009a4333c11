"""Users' best items, by the choice model, a trained model's ratings, or both."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from cier.errors import UserError
from cier.inference import rate
from cier.models.base import UNSEEN
from cier.ranking import RankedBy
from cier.ranking.choice import ChoiceModel
from cier.ranking.signals import Floats, Indices
from cier.training.saved import TrainedModel

# The model rates only this many times as many items as it is to list.
_SHORTLIST, _SHORTEST = 2, 20
_USERS_AT_ONCE = 64


class Request(NamedTuple):
    user: str
    history: Mapping[str, float]  # their ratings, by item
    left_out: Collection[str] = ()
    among: Sequence[str] | None = None  # every item that the model knows, if none


@dataclass(frozen=True, eq=False)
class Ranker:
    trained: TrainedModel
    choices: ChoiceModel

    def lists(self, requests: Sequence[Request], top: int, by: RankedBy) -> Iterator[list[str]]:
        """For each request, the best item first."""
        if by == "choice" and self.trained.model.ranks_by_popularity:
            by = "popularity"
        size = 1 if by == "rating" else _USERS_AT_ONCE  # so that memory grows with the items alone
        for start in range(0, len(requests), size):
            some = requests[start : start + size]
            shortlists = list(self._shortlists(some, top, by))
            is_rated = by == "rating" or (
                by == "choice" and self.trained.model.rating_cost != "high"
            )
            ratings = self._ratings(some, shortlists) if is_rated else None
            if ratings is None and by == "rating":
                raise UserError(f"{self.trained.label} predicts no ratings to rank items by.")
            for number, (items, scores, quality) in enumerate(shortlists):
                if ratings is not None:
                    # The model's own rating takes the place of the item's usual one.
                    own = self.choices.star * (ratings[number] - quality)
                    scores = ratings[number] if by == "rating" else scores + own
                yield [items[place] for place in np.argsort(-scores, kind="stable")[:top]]

    def _shortlists(
        self, requests: Sequence[Request], top: int, by: RankedBy
    ) -> Iterator[tuple[list[str], Floats, Floats]]:
        """Each one's items, their scores, and the stars of rating that those scores count."""
        signals = self.choices.signals
        scores = [signals.counts] * len(requests)
        if by == "choice":
            scores = list(self.choices.scores([each.history for each in requests]))
        # An item that nobody has rated comes last in each, where UNSEEN indexes.
        stars = np.pad(signals.quality * signals.spread, (0, 1))
        for request, own in zip(requests, scores, strict=True):
            names, places = self._candidates(request)
            own = np.pad(own, (0, 1))[places]
            kept = np.arange(len(own))
            if by != "rating":
                kept = np.argsort(-own, kind="stable")[: max(_SHORTEST, _SHORTLIST * top)]
            yield names[kept].tolist(), own[kept], stars[places[kept]]

    def _candidates(self, request: Request) -> tuple[np.ndarray, Indices]:
        if request.among is not None:
            return self._placed(list(dict.fromkeys(request.among)))
        known, count = self.trained.ids.items, len(self._every_item[0])
        left_out = [known[item] for item in request.left_out if known.get(item, count) < count]
        names, places = (np.delete(each, left_out) for each in self._every_item)
        return names, places

    @cached_property
    def _every_item(self) -> tuple[np.ndarray, Indices]:
        """Newcomers' items come last among the model's, and have no ratings to be chosen by."""
        return self._placed(list(self.trained.ids.items)[: self.trained.model.dimensions.items])

    def _placed(self, items: list[str]) -> tuple[np.ndarray, Indices]:
        places = [self.choices.items.get(item, UNSEEN) for item in items]
        return np.array(items, dtype=object), np.array(places, dtype=int)

    def _ratings(
        self, requests: Sequence[Request], shortlists: list[tuple[list[str], Floats, Floats]]
    ) -> list[Floats] | None:
        counts = [len(items) for items, *_ in shortlists]
        if not sum(counts):
            return [np.empty(0, np.float32)] * len(counts)
        items = (item for own, *_ in shortlists for item in own)
        users = chain(*map(repeat, (each.user for each in requests), counts, strict=True))
        ratings = rate(self.trained.model, self.trained.ids.pairs(users, items))
        return (
            None
            if ratings is None
            else [each.numpy() for each in ratings.float().cpu().split(counts)]
        )
