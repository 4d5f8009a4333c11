"""A job's lists of recommended items, and the choice model of its split."""

import random
from functools import lru_cache
from itertools import chain
from pathlib import Path

import polars as pl

from cier.data.dataset import Dataset
from cier.jobs.keys import code_key, rows_key
from cier.jobs.rows import part_rows
from cier.metrics.top_ten import LISTED, TOP
from cier.progress import Listener, Progress
from cier.protocol import Protocol
from cier.ranking import RankedBy
from cier.ranking.choice import ChoiceModel
from cier.ranking.lists import Ranker, Request
from cier.training import ranks
from cier.training.saved import TrainedModel

_PAIR = ["user", "item"]


def learnt_ratings(dataset: Dataset, split: int, protocol: Protocol) -> pl.DataFrame:
    """The training rows, and the ratings that made no record. No pair that the split holds out."""
    training = part_rows(dataset, split, "train", protocol)[*_PAIR, "rating"]
    if dataset.ratings is None:
        return training
    further = dataset.ratings[*_PAIR, "rating"].drop_nulls().cast(training.schema)
    further = further.join(dataset.records, _PAIR, "anti", maintain_order="left")
    if protocol.max_training_rows is not None:
        further = further.head(max(0, protocol.max_training_rows - len(training)))
    return pl.concat([training, further])


@lru_cache(maxsize=1)  # a split's jobs come one after another, and a stored dataset never changes
def choice_model(dataset: Path, split: int, protocol: Protocol) -> ChoiceModel:
    return ChoiceModel.fit(learnt_ratings(Dataset.open(dataset), split, protocol))


def ranking_key(dataset: Path, split: int, protocol: Protocol) -> list[object]:
    """All that `ranked_lists` depends on, but for the model and the test rows."""
    unused = ["cier.data.dataset", "cier.jobs.keys", "cier.training.saved", "cier.protocol"]
    settings = [protocol.ranked_users, protocol.rank_every_item]
    return [code_key(__name__, without=unused), settings, _ratings_key(dataset, split, protocol)]


@lru_cache(maxsize=256)
def _ratings_key(dataset: Path, split: int, protocol: Protocol) -> list[str]:
    opened = Dataset.open(dataset)
    return [rows_key(of(opened, split, protocol)) for of in (learnt_ratings, _rated_pairs)]


def ranked_lists(
    trained: TrainedModel, dataset: Path, split: int, protocol: Protocol, listener: Listener
) -> pl.DataFrame:
    """For each test user: what they went on to like, and their best items by each ranking."""
    opened, choices = Dataset.open(dataset), choice_model(dataset, split, protocol)
    table = _test_users(opened, split, protocol)
    rated = _rated_pairs(opened, split, protocol).join(table, "user", "semi")
    seen = dict(rated.group_by("user").agg("item").iter_rows())
    users = [table["user"][row] for row in ranks.share_of(len(table))]
    requests = [Request(user, choices.ratings_of(user), seen.get(user, ())) for user in users]

    ranker, model = Ranker(trained, choices), trained.model
    rankings: list[RankedBy] = ["choice"]
    if (model.rating_cost == "low" or protocol.rank_every_item) and not model.ranks_by_popularity:
        rankings.append("rating")
    for by in rankings:
        found: list[list[str]] = []
        for each in ranker.lists(requests, TOP, by):
            found.append(each)
            listener(Progress(f"ranking by {by}", len(found), len(requests)))
        lists = list(chain(*ranks.gathered(found)))
        table = table.with_columns(pl.Series(by, lists, pl.List(pl.String)))
    return table.with_columns(pl.lit(len(trained.ids.items)).alias(LISTED))


def _test_users(dataset: Dataset, split: int, protocol: Protocol) -> pl.DataFrame:
    """Each with their `relevant` items. A sample is the same for every model and seed."""
    mean = part_rows(dataset, split, "train", protocol)["rating"].mean()
    liked = part_rows(dataset, split, "test", protocol).filter(pl.col("rating") >= mean)
    relevant = pl.col("item").unique(maintain_order=True)
    users = liked.group_by("user", maintain_order=True).agg(relevant=relevant)
    count = min(len(users), protocol.ranked_users)
    return users[sorted(random.Random(split).sample(range(len(users)), count))]


def _rated_pairs(dataset: Dataset, split: int, protocol: Protocol) -> pl.DataFrame:
    """What no list may hold: all but the test rows, whatever the caps."""
    uncapped = protocol.model_copy(update={"max_training_rows": None})
    parts = learnt_ratings(dataset, split, uncapped), dataset.part(split, "validation")
    return pl.concat(each.select(_PAIR) for each in parts)
