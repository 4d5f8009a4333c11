"""What a saved model keeps of its dataset: who has reviewed what, and the items' titles."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Self

import polars as pl

from cier.errors import UserError
from cier.ranking.choice import ChoiceModel
from cier.ranking.lists import Request

_LIKED = 4.0  # what a review counts as, where its rating was not kept


class Catalogue:
    def __init__(
        self,
        seen: pl.DataFrame | None,
        titles: Mapping[str, str],
        choices: ChoiceModel | None,
    ) -> None:
        self._seen, self._choices = seen, choices
        self.titles = titles
        # The ratings that were given after training, by user and item.
        self.newcomers: Mapping[str, Mapping[str, float]] = {}
        self.has_true_ratings = choices is not None

    @property
    def choices(self) -> ChoiceModel:
        """A model of format 1 has none stored, so it learns one from the reviewed pairs."""
        if self._choices is None:
            self._choices = ChoiceModel.fit(self._reviewed.with_columns(rating=_LIKED))
        return self._choices

    def with_ratings(self, given: pl.DataFrame) -> Self:
        newcomers = {user: dict(own) for user, own in self.newcomers.items()}
        for user, item, rating in given["user", "item", "rating"].iter_rows():
            newcomers.setdefault(user, {})[item] = rating
        for user in given["user"].unique(maintain_order=True):
            if (
                user not in self.choices.users
                and not newcomers[user].keys() & self.choices.items.keys()
            ):
                raise UserError(
                    f"The model knows none of the items that '{user}' rated, such as "
                    f"'{next(iter(newcomers[user]))}'. Give each one's ID or its whole title."
                )
        extended = copy(self)
        extended.newcomers = newcomers
        return extended

    def history(self, user: str) -> dict[str, float]:
        """The ratings that the user's recommendations are made from."""
        return self.choices.ratings_of(user) | dict(self.newcomers.get(user, {}))

    def unknown_among_rated(self, user: str) -> list[str]:
        return [item for item in self.newcomers.get(user, ()) if item not in self.choices.items]

    def requests(
        self, users: Sequence[str], candidates: Mapping[str, Sequence[str]] | None
    ) -> list[Request]:
        """For each user's `candidates`, or else for all that they have not reviewed."""
        if candidates is not None:
            return [Request(u, self.history(u), among=candidates.get(u, [])) for u in users]
        pairs = self._reviewed.filter(pl.col("user").is_in(users)).group_by("user").agg("item")
        seen = dict(pairs.iter_rows())
        return [
            Request(user, self.history(user), [*seen.get(user, ()), *self.newcomers.get(user, ())])
            for user in users
        ]

    @property
    def _reviewed(self) -> pl.DataFrame:
        if self._seen is None:
            raise UserError(
                "This model was saved without the items that each user has reviewed. Give the "
                "dataset that it was trained on: --dataset DIR."
            )
        return self._seen
