"""Dealing records to training, validation and test, 8:1:1."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from cier.data.dataset import PARTS, Dataset, split_part
from cier.errors import UserError

TRAIN, VALIDATION, TEST = range(3)


def random_parts(
    users: np.ndarray,
    items: np.ndarray,
    groups: np.ndarray,
    chance: np.random.Generator,
    training_only: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's part. A group stays whole, and the ratio comes before seen users and items.

    Rows that are `training_only` come on top of the ratio.
    """
    sizes = np.bincount(groups)
    place = chance.permutation(len(sizes))
    by_place = np.argsort(place[groups], kind="stable")
    barred = np.zeros(len(sizes), dtype=bool)
    if training_only is not None:
        barred[groups[training_only]] = True
    # One group for each user and item stays in training. The rarer kind's also serve the other.
    anchored = barred.copy()
    for ids in sorted((users, items), key=np.max):
        covered = np.zeros(ids.max() + 1, dtype=bool)
        # In steps, since mypy's time multiplies with each level of nested indexing.
        is_anchored, ids_by_place = anchored[groups], ids[by_place]
        covered[ids[is_anchored]] = True
        is_open = ~covered[ids_by_place]
        _, firsts = np.unique(ids_by_place[is_open], return_index=True)
        anchors = by_place[is_open][firsts]
        anchored[groups[anchors]] = True

    # From the other end, since the first places went to anchors.
    candidates = np.lexsort((-place, anchored))
    share = max(1, round(np.count_nonzero(~barred[groups]) / 10))
    allowed = candidates[~barred[candidates]]
    held_out = chance.permutation(fill(allowed, sizes, 2 * share))
    test = fill(held_out, sizes, (int(sizes[held_out].sum()) + 1) // 2)
    parts = np.full(len(sizes), TRAIN)
    parts[held_out], parts[test] = VALIDATION, TEST
    return _whole(parts[groups])


def fill(candidates: Iterable[int], sizes: np.ndarray, room: int) -> np.ndarray:
    """The first candidates that fit."""
    taken = []
    for group in candidates:
        if (size := int(sizes[group])) <= room:
            taken.append(group)
            if (room := room - size) == 0:
                break
    return np.array(taken, dtype=np.int64)


def time_parts(times: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The last tenth of the `counted` rows is the test part, and the one before validation."""
    share = max(1, round(counted.sum() / 10))
    latest_first, parts = np.argsort(times, kind="stable")[::-1], np.full(len(times), TRAIN)
    later = counted[latest_first].cumsum() - counted[latest_first]
    parts[latest_first[later < 2 * share]] = VALIDATION
    parts[latest_first[later < share]] = TEST
    return parts


def as_splits(splits: Iterable[np.ndarray]) -> pl.DataFrame:
    return pl.concat(
        split_part(split, part, pl.Series(np.flatnonzero(_whole(parts) == number)))
        for split, parts in enumerate(splits, start=1)
        for number, part in enumerate(PARTS)
    )


def _whole(parts: np.ndarray) -> np.ndarray:
    if np.count_nonzero(np.bincount(parts)) < len(PARTS):
        raise UserError(
            "There are too few distinct, rated reviews to fill training, validation and test parts."
        )
    return parts


def describe_splits(dataset: Dataset) -> list[dict[str, int]]:
    """Each split's sizes, and how many of its held-out users and items have no training row."""
    described = []
    for split in dataset.split_numbers:
        listed = dataset.splits.filter(split=split)
        rows = dataset.records["user", "item"][listed["row"]]
        trained, held_out = (
            rows.filter(listed["part"] == "train"),
            rows.filter(listed["part"] != "train"),
        )
        counts = {"split": split} | {part: int((listed["part"] == part).sum()) for part in PARTS}
        for name in ("user", "item"):
            ids = held_out.select(name).unique()
            counts[f"held_out_{name}s"] = len(ids)
            counts[f"unseen_{name}s"] = len(ids.join(trained.select(name), name, "anti"))
        described.append(counts)
    return described
