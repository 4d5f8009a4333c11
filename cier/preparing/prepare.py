"""`prepare` and `export`, as Python calls."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from cier.data.dataset import DROPPED, FILLED, ITEMS, MANIFEST, RATINGS, RECORDS, SPLITS, Dataset
from cier.data.fetch import is_url, public_name
from cier.data.published import write_published
from cier.data.reviews import Reviews, Scale, read_reviews
from cier.data.sources import load_dataset
from cier.data.times import parse_times
from cier.errors import UserError
from cier.files import checked
from cier.preparing.cleaning import Sieve, copy_groups, in_core, numbered
from cier.preparing.destination import check_destination, replacing
from cier.preparing.extraction import extract
from cier.preparing.keeping import add_times, facts_in_use, further_ratings, item_facts
from cier.preparing.markup import strip_markup
from cier.preparing.splitting import TRAIN, as_splits, describe_splits, random_parts, time_parts
from cier.preparing.summary import Prepared, Summary
from cier.progress import Listener, ignore
from cier.sentiment.texts import classifier_texts

if TYPE_CHECKING:
    from cier.sentiment.filling import Filler

Split = Literal["random", "time"]

_RANDOM_SPLITS = 5
_SUGGESTED_CORES = (2, 3, 5)
_FEWEST_RECORDS = 3


def prepare(
    source: Any,
    out: str | Path,
    *,
    items: Any = None,
    columns: Mapping[str, str] | None = None,
    scale: Scale | None = None,
    encoding: str | None = None,
    min_core: int | None = None,
    split: Split = "random",
    seed: int = 0,
    overwrite: bool = False,
    fill_ratings: str | Filler | None = None,
    listener: Listener = ignore,
) -> Prepared:
    """Make the dataset folder `out` from reviews. See docs/preparing.md.

    `source` and `items` are each a path, a URL, or a polars or pandas table.
    """
    out = Path(out).expanduser().resolve()
    paths = [str(each) for each in (source, items) if isinstance(each, str | Path)]
    if isinstance(items, str | Path) and "://" not in str(items):
        checked(Path(items).expanduser())  # now, since the reviews may take minutes
    if split not in ("random", "time"):
        raise UserError(f"There is no split '{split}'. Choose random or time.")
    if seed < 0 or (min_core is not None and min_core < 1):
        raise UserError("The seed must be at least 0, and --min-core at least 1.")
    ours = (MANIFEST, RECORDS, SPLITS, DROPPED, ITEMS, RATINGS)
    check_destination(out, paths, overwrite, ours)
    filler = fill_ratings
    if isinstance(filler, str):
        from cier.sentiment.filling import Filler  # it imports PyTorch

        filler = Filler.named(filler)

    reviews = read_reviews(
        source, columns, scale, encoding, needs_headline=bool(filler), listener=listener
    )
    all_facts, notes = item_facts(reviews, source, items, listener)
    if split == "time" and "time" not in reviews.columns:
        raise UserError("A split by time needs times. Name their column: --columns time=NAME.")
    sieve = Sieve.of(reviews)
    sieve.notes += notes
    sieve.drop_unrated(classifier_texts(sieve.rows, filler.reads).is_not_null() if filler else None)
    if not filler and (unrated := sieve.reasons.get("no rating")):
        sieve.notes.append(f"--fill-ratings can rate the {unrated:,} unrated from their text.")
    if split == "time":
        sieve.require(_FEWEST_RECORDS, "Check --columns.")
        sieve.rows = sieve.rows.with_columns(moment=parse_times(sieve.rows["time"]))
        sieve.drop("no time", pl.col("moment").is_null())
    add_times(sieve)
    every_review = sieve.rows
    _explain(sieve, reviews, listener)
    unexplained = every_review.join(sieve.rows, ["user", "item"], "anti", maintain_order="left")
    sieve.merge_pairs()
    sieve.require(_FEWEST_RECORDS, "Check --columns. Features are found in English text only.")
    if min_core:
        before = sieve.rows
        sieve.keep_core(min_core)
        if len(sieve.rows) < _FEWEST_RECORDS:
            left = ", ".join(
                f"{core} leaves {size['records']:,}" for core, size in _cores(before, 1).items()
            )
            sieve.require(_FEWEST_RECORDS, f"Lower --min-core, or leave it out: {left}.")

    groups = copy_groups(sieve.rows, pl.coalesce("words", "explanation"))
    splits = _by_time(sieve, groups) if split == "time" else _at_random(sieve, groups, seed)
    if filler:
        _fill(sieve, every_review, splits, filler, seed, listener)
    records = sieve.rows.select(
        "user", "item", rating="stars", explanation="explanation", feature="feature"
    )
    if "text" in reviews.columns:
        records = records.with_columns(text=sieve.rows["words"])
    if sieve.rows["filled"].any():
        records = records.with_columns(sieve.rows["filled"].alias(FILLED))
    if "kept_time" in sieve.rows:
        records = records.with_columns(time=sieve.rows["kept_time"])
    ratings = further_ratings(unexplained, records, source, within_records=(min_core or 1) > 1)
    facts = facts_in_use(all_facts, records, ratings)
    dataset = Dataset(
        out.name, records, as_splits(splits), dropped=sieve.dropped, items=facts, ratings=ratings
    )
    if records["rating"].n_unique() == 1:
        sieve.notes.append("Finding: every rating is the same, so there is none to predict.")
    parts = describe_splits(dataset)
    has_unseen = any(each["unseen_users"] or each["unseen_items"] for each in parts)
    summary = Summary(
        source=_name_of(source),
        options={"scale": scale, "min_core": min_core, "split": split, "seed": seed}
        | ({"filler": filler.settings()} if filler else {}),
        columns=reviews.columns,
        rows=len(reviews.table) + len(reviews.broken),
        dropped=sieve.reasons,
        sizes=dataset.sizes,
        copies=0 if split == "time" else len(groups) - int(groups.max()) - 1,
        splits=parts,
        cores=_cores(records, min_core or 1) if has_unseen else {},
        notes=sieve.notes,
        further_ratings=0 if ratings is None else len(ratings),
        facts={} if facts is None else {each.name: each.count() for each in facts.drop("item")},
    )
    check_destination(out, paths, overwrite, ours)  # reading may have taken minutes
    with replacing(out) as temporary:
        dataset.save(temporary, {"preparation": summary.as_json()})
    return Prepared(out, dataset, summary)


def export(dataset: str | Path, out: str | Path) -> None:
    """Write a dataset in the published layout, with the same rows and splits."""
    out = Path(out).expanduser().resolve()
    check_destination(out, [str(dataset)])
    write_published(load_dataset(str(dataset)), out)


def _name_of(source: Any) -> str:
    if not isinstance(source, str | Path):
        return "the table"
    if is_url(str(source)):
        return public_name(str(source))
    return Path(source).expanduser().resolve().name


def _explain(sieve: Sieve, reviews: Reviews, listener: Listener) -> None:
    """Leave only rows with an explanation and a feature. Given columns stay as they are."""
    sieve.rows = sieve.rows.with_columns(words=strip_markup(sieve.rows["text"]))
    given = reviews.columns
    if reviews.is_partly_explained:
        own = pl.all_horizontal(pl.col("explanation", "feature").is_not_null())
        sieve.drop("no text", pl.col("words").is_null() & ~own)
        # From every text, since the features are those that all reviews speak of.
        found = extract(sieve.rows["words"], listener=listener)
        kept = (pl.when(own).then(each.name).otherwise(each).alias(each.name) for each in found)
        sieve.rows = sieve.rows.with_columns(kept)
        sieve.drop("no sentence about a feature", pl.col("feature").is_null())
        return
    if "explanation" in given:
        sieve.drop("no explanation", pl.col("explanation").is_null())
    else:
        sieve.drop("no text", pl.col("words").is_null())
    if "feature" in given:
        sieve.drop("no feature", pl.col("feature").is_null())
    if "explanation" in given and "feature" in given:
        return
    rows = sieve.rows
    if "explanation" in given:
        found = extract(rows["explanation"], whole=True, listener=listener)
    else:
        found = extract(
            rows["words"], rows["feature"] if "feature" in given else None, listener=listener
        )
    sieve.drop("no sentence about a feature", found["feature"].is_null())
    sieve.rows = sieve.rows.with_columns(found.drop_nulls())


def _at_random(sieve: Sieve, groups: np.ndarray, seed: int) -> list[np.ndarray]:
    users, items = numbered(sieve.rows, "user"), numbered(sieve.rows, "item")
    filled = sieve.rows["filled"].to_numpy()
    chances = np.random.default_rng(seed).spawn(_RANDOM_SPLITS)
    return [random_parts(users, items, groups, chance, filled) for chance in chances]


def _by_time(sieve: Sieve, groups: np.ndarray) -> list[np.ndarray]:
    filled = sieve.rows["filled"].to_numpy()
    parts = time_parts(sieve.rows["moment"].to_numpy(), counted=~filled)
    untrue = filled & (parts != TRAIN)
    sieve.drop("unrated, and later than the training part", pl.Series(untrue))
    parts, groups = parts[~untrue], groups[~untrue]
    first = np.full(groups.max() + 1, parts.max())
    np.minimum.at(first, groups, parts)
    # Moving a late copy back to its original would put the future into training.
    late = parts > first[groups]
    sieve.drop("a copy of a review in an earlier part", pl.Series(late))
    return [parts[~late]]


def _fill(
    sieve: Sieve,
    reviews: pl.DataFrame,
    splits: list[np.ndarray],
    filler: Filler,
    seed: int,
    listener: Listener,
) -> None:
    """The classifier learns from no review that any split holds out, nor from a copy of one."""
    stars = sieve.rows["stars"]
    if not stars.has_nulls():
        sieve.notes.append("No record lacks a rating, so none was filled in.")
        return
    held_out = sieve.rows.filter(np.any([parts != TRAIN for parts in splits], axis=0))
    groups = copy_groups(reviews, pl.coalesce(strip_markup(reviews["text"]), "explanation"))
    pair = pl.struct("user", "item")
    leaks = pair.is_in(held_out.select(pair).to_series().implode()).any().over("group")
    rated = reviews.with_columns(group=groups).filter(~leaks, ~pl.col("filled"))
    if "moment" in held_out:
        rated = rated.filter(pl.col("moment") < held_out["moment"].min())
    ratings, note = filler.ratings(sieve.rows.filter(stars.is_null()), rated, seed, listener)
    sieve.rows = sieve.rows.with_columns(stars.clone().scatter(stars.is_null().arg_true(), ratings))
    sieve.notes.append(note)


def _cores(rows: pl.DataFrame, above: int) -> dict[int, dict[str, int]]:
    """What each of some larger cores would leave."""
    cores, rows = {}, rows["user", "item"]
    for core in (core for core in _SUGGESTED_CORES if core > above):
        rows = rows.filter(in_core(rows, core))
        users, items = rows["user"].n_unique(), rows["item"].n_unique()
        cores[core] = {"users": users, "items": items, "records": len(rows)}
    return cores
