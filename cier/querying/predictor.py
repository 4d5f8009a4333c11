"""A saved model that answers in users' own IDs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import polars as pl
import torch
from safetensors import SafetensorError

from cier.data.dataset import read_titles
from cier.data.sources import load_dataset
from cier.errors import UserError
from cier.inference import batches, predict, rate
from cier.models.base import Pairs
from cier.progress import Listener, Progress, ignore
from cier.querying.answer import DEFAULT_TOP, Answer
from cier.training.runtime import Runtime
from cier.training.saved import SEEN, TrainedModel

Id = str | int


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
    return Predictor(trained, seen, titles)


class Predictor:
    def __init__(
        self, trained: TrainedModel, seen: pl.DataFrame | None, titles: Mapping[str, str]
    ) -> None:
        self.name, self._model, self._ids = trained.name, trained.model, trained.ids
        self._seen, self._titles = seen, titles
        self._model.prepare_inference()

    def explain(self, user: Id, item: Id, rating: float | None = None) -> Answer:
        """With `rating`, what the model would say had it predicted that."""
        return self.explain_pairs([user], [item], [rating])[0]

    def recommend(self, user: Id, top: int = DEFAULT_TOP) -> list[Answer]:
        """The items with the highest predicted ratings that the user has not reviewed."""
        return self.recommend_many([user], top)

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
    ) -> list[Answer]:
        """User after user, the best first. `candidates` are each user's items to choose among."""
        if top < 1:
            raise UserError(f"The number of items must be at least 1, not {top}.")
        user_ids = list(dict.fromkeys(_as_ids(users)))
        listed = {str(user): _as_ids(items) for user, items in (candidates or {}).items()}
        unseen = self._unseen(user_ids) if candidates is None else map(listed.get, user_ids)
        best: list[tuple[str, str]] = []
        for done, (user, items) in enumerate(zip(user_ids, unseen, strict=True)):
            listener(Progress("ranking for users", done, len(user_ids)))
            if items := list(dict.fromkeys(items or [])):
                ratings = rate(self._model, self._ids.pairs([user] * len(items), items))
                if ratings is None:
                    raise UserError(f"{self.name} predicts no ratings, so it cannot rank items.")
                order = ratings.argsort(descending=True, stable=True)[:top]
                best += [(user, items[number]) for number in order.tolist()]
        return self.explain_pairs(
            [user for user, _ in best], [item for _, item in best], None, listener
        )

    def _unseen(self, users: list[str]) -> Iterable[list[str]]:
        if self._seen is None:
            raise UserError(
                "This model was saved without the items that each user has reviewed. Give the "
                "dataset that it was trained on: --dataset DIR."
            )
        pairs = self._seen.filter(pl.col("user").is_in(users)).group_by("user").agg("item")
        seen = dict(pairs.iter_rows())
        for user in users:
            reviewed = set(seen.get(user, ()))
            yield [item for item in self._ids.items if item not in reviewed]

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
                title=self._titles.get(item),
            )
            for (user, item, at_rating), rating, distribution, keyword, explanation in zip(
                asked, *given, strict=True
            )
        ]

    def _note(self, user: str, item: str) -> str | None:
        notes = []
        for kind, given, known in (
            ("user", user, self._ids.users),
            ("item", item, self._ids.items),
        ):
            if given not in known:
                alike = self._by_loose_spelling.get((kind, _loosely(given)))
                notes.append(
                    f"The {kind} '{given}' is unknown to this model, so the answer is for an "
                    f"average {kind}." + f" Did you mean '{alike}'?" * bool(alike)
                )
        return " ".join(notes) or None

    @cached_property
    def _by_loose_spelling(self) -> dict[tuple[str, str], str]:
        kinds = {"user": self._ids.users, "item": self._ids.items}
        return {(kind, _loosely(each)): each for kind, ids in kinds.items() for each in ids}


def _as_ids(given: Iterable[Id]) -> list[str]:
    ids = [given] if isinstance(given, str) else list(map(str, given))
    if not all(each.strip() for each in ids):
        raise UserError("A user or item is empty. Give its ID.")
    return ids


def _loosely(name: str) -> str:
    """Spreadsheets drop leading zeros, and people change case."""
    return name.strip().casefold().lstrip("0")
