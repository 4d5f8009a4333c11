"""What reads every training row, at Yelp's size. The rows are the dataset's, with new IDs."""

import resource

import numpy as np
import polars as pl
import torch

from cier.models.base import Dimensions
from cier.models.cier import Cier
from cier.models.cier_plus import CierPlus
from cier.ranking.choice import ChoiceModel
from cier.ranking.lists import Ranker, Request
from cier.report.published import DATASETS
from cier.training.facts import save_facts
from cier.training.fitting import examples
from cier.training.saved import KnownIds, TrainedModel
from tests.benchmarks.timing import timed

USERS, ITEMS, RECORDS, _ = DATASETS["Yelp"]


def many_rows(options, items=ITEMS, users=USERS, records=RECORDS):
    """Every item has a row, and a few have many. A sentence is halves of two, so few repeat."""
    random = np.random.default_rng(0)
    rows = options.dataset.records.sample(records, with_replacement=True, seed=0)
    chosen = np.concatenate([np.arange(items), items * random.random(records - items) ** 3])
    words = pl.col("explanation").str.split(" ")
    half = words.list.len() // 2
    halves = words.list.head(half), words.list.slice(half).shuffle(seed=0)
    return rows.drop("text", strict=False).with_columns(
        user=pl.Series(users * random.random(records) ** 2).cast(int).cast(str),
        item=pl.Series(chosen).cast(int).cast(str),
        explanation=pl.concat_list(halves).list.join(" "),
    )


def _peak():
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB"


def history(options):
    rows = many_rows(options)
    training = examples(rows, KnownIds(rows["user"], rows["item"]))
    facts, seconds = timed(CierPlus.survey, CierPlus.presets["small"], None, training, "cpu")
    save_facts(facts, options.scratch)
    size = (options.scratch / "facts.safetensors").stat().st_size / 1e6
    print(f"cier-plus's history of {len(rows):,} rows: {seconds:.0f} s, {size:.0f} MB, {_peak()}")


def lists(options):
    """With CIER's ratings of the shortlist, and without its sentences."""
    config = Cier.presets["small"].model_copy(update={"id_width": 8})
    for items in (ITEMS, 10 * ITEMS):
        rows = many_rows(options, items)["user", "item", "rating"]
        ids = KnownIds(rows["user"], rows["item"])
        choices, fitting = timed(ChoiceModel.fit, rows)
        dimensions = Dimensions(users=len(ids.users), items=items, max_tokens=20)
        model = Cier(config, dimensions, {}, options.runtime.dtype).to(options.runtime.device)
        model.prepare_inference()
        ranker = Ranker(TrainedModel("cier", model, ids), choices)
        asked = (ranker.lists([Request(u, choices.ratings_of(u))], 10, "choice") for u in "12")
        with torch.inference_mode():
            first, later = (timed(list, each)[1] for each in asked)
        print(
            f"{items:,} items: the choice model takes {fitting:.0f} s and "
            f"{len(choices.to_bytes()) / 1e6:.0f} MB; a user's list {first:.2f} s at first, then "
            f"{later:.2f} s; {_peak()}",
            flush=True,
        )
