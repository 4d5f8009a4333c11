"""A saved model that answers in users' own IDs."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import polars as pl
import torch
from safetensors import SafetensorError

from cier.data.dataset import read_titles
from cier.data.sources import load_dataset
from cier.errors import UserError
from cier.files import RESULT, read_text
from cier.inference import batches, predict
from cier.models.base import Pairs
from cier.progress import Listener, Progress, ignore
from cier.querying.answer import DEFAULT_TOP, Answer
from cier.querying.catalogue import Catalogue
from cier.querying.newcomers import NEW_USER, read_ratings, with_item_ids
from cier.ranking import CHOICES, RankedBy
from cier.ranking.choice import ChoiceModel
from cier.ranking.lists import Ranker
from cier.training.fitting import examples
from cier.training.runtime import Runtime
from cier.training.saved import SEEN, KnownIds, TrainedModel

Id = str | int
_ALLOWED = "CIER_LLM_URL"
_REASONS = 2  # of the user's own items, for each that is recommended


def load(
    folder: str | Path, dataset: str | Path | None = None, runtime: Runtime | None = None
) -> Predictor:
    """A saved model's folder, or its job's. `dataset` says anew which items each user has seen."""
    folder = Path(folder).expanduser().resolve()
    if (folder / "model" / "model.json").is_file():
        folder /= "model"
    seen, titles = None, {}
    if dataset is not None:
        given = load_dataset(str(dataset))
        seen, titles = given.reviewed, given.titles
    try:
        titles = read_titles(folder) | titles
        if seen is None and (folder / SEEN).is_file():
            seen = pl.read_parquet(folder / SEEN, glob=False)["user", "item"]
        trained = TrainedModel.open(folder, runtime)
        choices = ChoiceModel.open(folder / CHOICES) if (folder / CHOICES).is_file() else None
        run = _run_of(folder)
    except (
        pl.exceptions.PolarsError,
        SafetensorError,
        ValueError,
        KeyError,
        FileNotFoundError,
    ) as error:
        raise UserError(
            f"The model in {folder} is damaged: {error!r:.200}. Copy it again."
        ) from error
    # A folder from elsewhere must not choose where this user's key is sent.
    if (url := getattr(trained.model.config, "url", None)) and os.environ.get(_ALLOWED) != url:
        raise UserError(f"This model asks the server at {url}. To let it, set {_ALLOWED}={url}")
    trained.model.prepare_inference()
    return Predictor(trained, Catalogue(seen, titles, choices), run)


def _run_of(folder: Path) -> str | None:
    """The job whose folder holds the model; or, for a copy, the job that trained it."""
    results = (
        each / RESULT
        for each in (folder.parent, folder)
        if folder.name == "model" or each == folder
    )
    return next(
        (json.loads(read_text(each)).get("run_id") for each in results if each.is_file()), None
    )


class Predictor:
    def __init__(self, trained: TrainedModel, catalogue: Catalogue, run: str | None) -> None:
        """`prepare_inference` must have been called."""
        self.name, self.run, self.catalogue = trained.label, run, catalogue
        self._trained, self._model, self._ids = trained, trained.model, trained.ids

    @property
    def takes_rating(self) -> bool:
        return self._model.takes_rating

    def with_ratings(self, ratings: Any, user: Id | None = None) -> Predictor:
        """A copy that also knows these ratings: a file, a table, or one user's {item: rating}."""
        given = read_ratings(ratings, None if user is None else str(user))
        known = self._ids.items.keys() | self.catalogue.choices.items.keys()
        given = with_item_ids(given, known, self.catalogue.titles)
        trained = _with_newcomers(self._trained, given, self.catalogue.titles)
        return Predictor(trained, self.catalogue.with_ratings(given), self.run)

    def explain(self, user: Id, item: Id, rating: float | None = None) -> Answer:
        """With `rating`, what the model would say had it predicted that."""
        return self.explain_pairs([user], [item], [rating])[0]

    def recommend(
        self,
        user: Id = NEW_USER,
        top: int = DEFAULT_TOP,
        ratings: Any = None,
        by: RankedBy = "choice",
    ) -> list[Answer]:
        """The user's best items, of those not reviewed. `ratings` are as for `with_ratings`."""
        asked = self if ratings is None else self.with_ratings(ratings, user)
        if user == NEW_USER and (users := asked.catalogue.newcomers):
            return asked.recommend_many(users, top, by=by)
        return asked.recommend_many([user], top, by=by)

    def explain_pairs(
        self,
        users: Iterable[Id],
        items: Iterable[Id],
        ratings: Iterable[float | None] | None = None,
        listener: Listener = ignore,
    ) -> list[Answer]:
        user_ids, item_ids = _as_ids(users), _as_ids(items)
        asked = [None] * len(user_ids) if ratings is None else list(ratings)
        if not len(user_ids) == len(item_ids) == len(asked):
            raise UserError("Give as many items, and ratings if any, as users.")
        self._check(asked)
        answers: dict[int, Answer] = {}
        for is_forced in (False, True):
            rows = [row for row, rating in enumerate(asked) if (rating is not None) == is_forced]
            for some in batches(self._model, len(rows), listener):
                chosen = [(user_ids[row], item_ids[row], asked[row]) for row in rows[some]]
                answers.update(zip(rows[some], self._answer(chosen), strict=True))
        return [answers[row] for row in range(len(asked))]

    def recommend_many(
        self,
        users: Iterable[Id],
        top: int = DEFAULT_TOP,
        candidates: Mapping[str, Sequence[str]] | None = None,
        listener: Listener = ignore,
        by: RankedBy = "choice",
    ) -> list[Answer]:
        """User after user, the best first. `candidates` are each user's items to choose among."""
        if top < 1:
            raise UserError(f"The number of items must be at least 1, not {top}.")
        if by not in get_args(RankedBy):
            raise UserError(f"Rank by one of {', '.join(get_args(RankedBy))}, not by '{by}'.")
        user_ids = list(dict.fromkeys(_as_ids(users)))
        listed = candidates and {str(user): _as_ids(items) for user, items in candidates.items()}
        requests, best, reasons = self.catalogue.requests(user_ids, listed), [], []
        for done, items in enumerate(self._ranker.lists(requests, top, by)):
            listener(Progress("ranking for users", done, len(requests)))
            best += [(requests[done].user, item) for item in items]
            is_personal = by == "choice" and not self._model.ranks_by_popularity
            history = requests[done].history if is_personal else {}
            reasons += self.catalogue.choices.reasons(history, items, _REASONS)
        answers = self.explain_pairs(
            [user for user, _ in best], [item for _, item in best], None, listener
        )
        titles = self.catalogue.titles
        return [
            replace(answer, because=own, because_titles=[titles.get(each, each) for each in own])
            for answer, own in zip(answers, reasons, strict=True)
        ]

    @cached_property
    def _ranker(self) -> Ranker:
        return Ranker(self._trained, self.catalogue.choices)

    def _check(self, ratings: Sequence[float | None]) -> None:
        for rating in ratings:
            if rating is not None and not self._model.takes_rating:
                raise UserError(
                    f"{self.name} does not write from a rating, so it cannot be given one. "
                    "cier, cier-plus and nrt can."
                )
            if rating is not None and not 1 <= rating <= 5:
                raise UserError(f"A rating must be from 1 to 5, not {rating:g}.")

    @torch.inference_mode()
    def _answer(self, asked: list[tuple[str, str, float | None]]) -> Iterable[Answer]:
        users, items, at_ratings = zip(*asked, strict=True)
        pairs: Pairs = self._ids.pairs(users, items)
        forced = None if at_ratings[0] is None else torch.tensor(at_ratings, dtype=torch.float32)
        ratings, explanations = predict(self._model, pairs, forced=forced)
        distributions, keywords = self._model.details(pairs, forced)
        nothing = [None] * len(asked)
        given = (
            ratings or nothing,
            nothing if distributions is None else distributions.tolist(),
            keywords or nothing,
            explanations or nothing,
        )
        return [
            Answer(
                user,
                item,
                rating,
                distribution,
                keyword,
                explanation,
                at_rating,
                known_user=user in self._ids.users,
                known_item=item in self._ids.items,
                note=self._note(user, item),
                title=self.catalogue.titles.get(item),
                model=self.name,
                run=self.run,
            )
            for (user, item, at_rating), rating, distribution, keyword, explanation in zip(
                asked, *given, strict=True
            )
        ]

    def _note(self, user: str, item: str) -> str | None:
        notes = []
        if strangers := self.catalogue.unknown_among_rated(user):
            notes.append(
                f"{len(strangers):,} of the items that '{user}' rated, such as '{strangers[0]}', "
                "are unknown to this model, and lead to no recommendation."
            )
        for kind, given, known in (
            ("user", user, self._ids.users),
            ("item", item, self._ids.items),
        ):
            if given not in known and kind == "user" and given in self.catalogue.newcomers:
                notes.append(
                    f"{self.name} learns a user only by training, so the ratings and sentences for "
                    f"'{given}' are an average user's."
                )
            elif given not in known:
                alike = self._by_loose_spelling.get((kind, _loosely(given)))
                hint = f" Did you mean '{alike}'?" if alike else ""
                notes.append(
                    f"The {kind} '{given}' is unknown to this model, so the answer is for an "
                    f"average {kind}.{hint}"
                )
        return " ".join(notes) or None

    @cached_property
    def _by_loose_spelling(self) -> dict[tuple[str, str], str]:
        kinds = {"user": self._ids.users, "item": self._ids.items}
        return {(kind, _loosely(each)): each for kind, ids in kinds.items() for each in ids}


def _with_newcomers(
    trained: TrainedModel, given: pl.DataFrame, titles: Mapping[str, str]
) -> TrainedModel:
    """Unchanged, if its model learns users and items only by training."""
    ids = KnownIds([*trained.ids.users, *given["user"]], [*trained.ids.items, *given["item"]])
    rows = given.with_columns(pl.col("explanation").fill_null(""), feature=pl.lit(""))
    items = pl.DataFrame({"item": list(ids.items)})
    items = items.with_columns(title=pl.Series(map(titles.get, ids.items), dtype=pl.String))
    model = trained.model.with_newcomers(examples(rows, ids, items))
    return trained if model is None else replace(trained, model=model, ids=ids)


def _as_ids(given: Iterable[Id]) -> list[str]:
    ids = [given] if isinstance(given, str) else list(map(str, given))
    if not all(each.strip() for each in ids):
        raise UserError("A user or item is empty. Give its ID.")
    return ids


def _loosely(name: str) -> str:
    """Spreadsheets drop leading zeros, and people change case."""
    return name.strip().casefold().lstrip("0")
