"""A row of the study's second table: fill the hidden ratings in, fit ALS, and rank."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Annotated

import polars as pl
import torch
from pydantic import BeforeValidator, Field, PositiveInt

from cier.config import Config, listed
from cier.errors import UserError
from cier.preparing.cleaning import numbered
from cier.progress import Listener, Progress, ignore
from cier.ranking.choice import ChoiceModel
from cier.sentiment import BASELINE, CHOICE, CLASSIFIERS, POPULAR, TRUE_RATINGS
from cier.sentiment.als import Factors, Ratings, Solver, fit_als
from cier.sentiment.interactions import Role
from cier.sentiment.ranking import as_sets, evaluate, evaluate_choices, popularity
from cier.sentiment.spark import spark_session, spark_solver

Setting = tuple[int, float]  # the rank and the regularisation
_PUBLISHED: Setting = 150, 0.01

_Several = BeforeValidator(listed), Field(min_length=1, max_length=20)
_Rank = Annotated[int, Field(ge=1, le=1000)]
# Below this, single precision cannot solve the systems.
_Regularisation = Annotated[float, Field(ge=1e-4, le=100)]


class AlsConfig(Config):
    """The validation rows choose among the ranks and regularisations."""

    rank: Annotated[tuple[_Rank, ...], *_Several] = (10, 50, 150)
    regularisation: Annotated[tuple[_Regularisation, ...], *_Several] = (0.01, 0.1, 0.3, 1.0)
    iterations: PositiveInt = 15
    master: str | None = None  # of Spark, which then fits in place of this process

    @property
    def published(self) -> Setting:
        """The paper's, but for a setting that has only one value."""
        rank = self.rank[0] if len(self.rank) == 1 else _PUBLISHED[0]
        return rank, self.regularisation[0] if len(self.regularisation) == 1 else _PUBLISHED[1]


@contextmanager
def open_solver(config: AlsConfig) -> Iterator[Solver]:
    if config.master is None:
        yield fit_als
    else:
        with spark_session(config.master) as session:
            yield spark_solver(session)


@dataclass(frozen=True, eq=False)
class Trial:
    """One seed's rows. Every recommender has the same users to serve and items to leave out."""

    rows: pl.DataFrame  # user and item as numbers, rating, role
    shape: tuple[int, int]
    seed: int

    @classmethod
    def of(cls, dealt: pl.DataFrame, seed: int) -> Trial:
        users, items = numbered(dealt, "user"), numbered(dealt, "item")
        rows = dealt["rating", "role"].with_columns(user=users, item=items)
        trial = cls(rows, (int(users.max()) + 1, int(items.max()) + 1), seed)
        if trial.held_out(Role.TEST).is_empty():
            raise UserError("No user with a test row has another review. Give denser data.")
        return trial

    def known(self, held_out: Role) -> pl.DataFrame:
        return self.rows.filter(~pl.col("role").is_in([held_out, Role.TEST]))

    def held_out(self, role: Role) -> pl.DataFrame:
        return self.rows.filter(role=role).join(self.known(role), "user", "semi")

    def filled(self, name: str, predictions: pl.DataFrame | None) -> Trial:
        """With `given`: the rating that this row of the table trains on, or null for none."""
        rating, is_hidden = pl.col("rating"), pl.col("role") == Role.HIDDEN
        guesses = pl.Series([None] * len(self.rows), dtype=pl.Float64)
        if predictions is not None:
            guesses = guesses.scatter(predictions["row"], predictions["predicted_rating"])
        # A review without text leaves a classifier with the mean too.
        fill = pl.lit(guesses).fill_null(rating.filter(role=Role.KEPT).mean())
        hidden = {BASELINE: pl.lit(None), TRUE_RATINGS: rating}.get(name, fill)
        given = pl.when(is_hidden).then(hidden).when(pl.col("role") != Role.TEST).then(rating)
        return Trial(self.rows.with_columns(given=given), self.shape, self.seed)

    def shuffled(self) -> Trial:
        """The same filled ratings, dealt to the hidden rows at random."""
        given = pl.col("given")
        dealt = pl.when(pl.col("role") == Role.HIDDEN).then(given.shuffle(self.seed).over("role"))
        return Trial(self.rows.with_columns(dealt.otherwise(given)), self.shape, self.seed)

    def training(self, held_out: Role) -> Ratings:
        return _ratings(self.known(held_out).drop_nulls("given"), "given")

    def score(self, factors: Factors, role: Role) -> dict[str, float]:
        truth, seen = (
            as_sets(_ratings(rows), self.shape) for rows in (self.held_out(role), self.known(role))
        )
        return evaluate(factors, truth, seen)

    def rmse(self, factors: Factors, role: Role) -> float:
        """A pair that the factors lack gets the mean."""
        users, items, truth = _ratings(self.held_out(role))
        left, right = factors.users[users], factors.items[items]
        mean = self.training(role).values.mean()
        predicted = (left * right).sum(1).clamp(1, 5).where(left.any(1) & right.any(1), mean)
        return float((predicted - truth).square().mean().sqrt())


def recommend(
    name: str,
    trial: Trial,
    predictions: pl.DataFrame | None,
    config: AlsConfig,
    solver: Solver,
    published: bool = False,
    listener: Listener = ignore,
) -> dict[str, float]:
    """The test metrics, and the settings that the validation rows chose."""
    trial = trial.filled(name, predictions)
    if name == CHOICE:
        return _by_choice_model(trial, published)
    figures = _fit_and_score(name, trial, config, solver, published, listener)
    if name in (*CLASSIFIERS, TRUE_RATINGS):
        control = _fit_and_score(name, trial.shuffled(), config, solver, False, listener)
        figures |= {f"shuffled_{key}": control[key] for key in ("ndcg_at_30", "rmse")}
    return figures


def _by_choice_model(trial: Trial, published: bool) -> dict[str, float]:
    """The ranker of `cier recommend`, with no rating model. A hidden rating counts as the mean."""
    known = trial.known(Role.TEST)
    choices = ChoiceModel.fit(known.select(pl.col("user", "item").cast(pl.String), rating="given"))

    def metrics(truth: pl.DataFrame, leaves_out_seen: bool) -> dict[str, float]:
        named = truth.select(pl.col("user", "item").cast(pl.String))
        wanted = named.group_by("user", maintain_order=True).agg("item")
        return evaluate_choices(choices, dict(wanted.iter_rows()), leaves_out_seen)

    test = trial.held_out(Role.TEST)
    figures = metrics(test, leaves_out_seen=True) | {"ranked_users": test["user"].n_unique()}
    own_rows = metrics(known, leaves_out_seen=False) if published else {}
    return figures | {f"published_{key}": value for key, value in own_rows.items()}


def _fit_and_score(
    name: str, trial: Trial, config: AlsConfig, solver: Solver, published: bool, listener: Listener
) -> dict[str, float]:
    training = trial.training(Role.TEST)
    figures: dict[str, float] = {"ranked_users": trial.held_out(Role.TEST)["user"].n_unique()}

    def fit(ratings: Ratings, setting: Setting) -> Factors:
        return solver(ratings, trial.shape, *setting, config.iterations, trial.seed)

    @cache
    def final(setting: Setting) -> Factors:
        return popularity(training, trial.shape) if name == POPULAR else fit(training, setting)

    settings = list(product(config.rank, config.regularisation))
    to_rank = to_rate = settings[0]
    if name != POPULAR and len(settings) > 1:
        if trial.held_out(Role.VALIDATION).is_empty():
            raise UserError("No validation row can be scored. Set als.rank and als.regularisation.")
        ndcgs, errors = {}, {}
        for done, setting in enumerate(settings):
            listener(Progress("ALS settings", done, len(settings)))
            factors = fit(trial.training(Role.VALIDATION), setting)
            ndcgs[setting] = trial.score(factors, Role.VALIDATION)["ndcg_at_30"]
            errors[setting] = trial.rmse(factors, Role.VALIDATION)
        to_rank = max(settings, key=lambda setting: (ndcgs[setting], -errors[setting]))
        to_rate = min(settings, key=errors.__getitem__)
    figures |= trial.score(final(to_rank), Role.TEST)
    if name == POPULAR:
        # It predicts no rating, so its cell shows the floor: the mean for every pair.
        figures["rmse"] = trial.rmse(Factors(*map(torch.zeros_like, final(to_rank))), Role.TEST)
    else:
        figures["rmse"] = trial.rmse(final(to_rate), Role.TEST)
        figures["als_rank"], figures["als_regularisation"] = to_rank
        figures["als_rank_for_rmse"], figures["als_regularisation_for_rmse"] = to_rate
    if published:
        own_rows = evaluate(final(config.published), as_sets(training, trial.shape), seen=None)
        figures |= {f"published_{key}": value for key, value in own_rows.items()}
    return figures


def _ratings(rows: pl.DataFrame, values: str = "rating") -> Ratings:
    columns = rows["user"], rows["item"], rows[values].cast(pl.Float32)
    return Ratings(*(torch.tensor(column.to_numpy()) for column in columns))
