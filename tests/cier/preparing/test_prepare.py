import json
import pickle
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cier
from cier.data.sample import synthetic_sample
from cier.data.sources import load_dataset
from cier.errors import UserError
from cier.preparing.cleaning import in_core, numbered
from cier.preparing.splitting import TRAIN, random_parts
from cier_flows.cli import main

RECORDS = synthetic_sample(records=400, users=40, items=30).records


@pytest.fixture
def prepare(tmp_path):
    def prepare(table, out="out", **options):
        table.write_csv(tmp_path / "a.csv")
        return cier.prepare(tmp_path / "a.csv", tmp_path / out, **options)

    return prepare


def straddling(dataset, *key):
    """How many values of the key are in more than one part of a split."""
    rows = dataset.splits.hstack(dataset.records[dataset.splits["row"]])
    return (rows.group_by("split", *key).agg(pl.col("part").n_unique())["part"] > 1).sum()


def test_given_records_are_kept_and_split_five_ways(prepare):
    odd = RECORDS.with_columns(
        pl.format("<b>{}</b> &amp; More", "explanation").alias("explanation")
    )
    prepared = prepare(odd)
    dataset = load_dataset(str(prepared.folder))
    assert dataset.records.equals(odd)
    tests = set()
    for split in range(1, 6):
        train, validation, test = (dataset.part(split, p) for p in ("train", "validation", "test"))
        assert (len(train), len(validation), len(test)) == (320, 40, 40)
        assert (train["user"].n_unique(), train["item"].n_unique()) == (40, 30)
        tests.add(frozenset(test.rows()))
    assert len(tests) == 5
    assert prepared.summary.cores == {}
    assert prepare(odd, "again").dataset.fingerprint == dataset.fingerprint
    assert prepare(odd, "other", seed=1).dataset.fingerprint != dataset.fingerprint


def test_every_dropped_row_is_counted_and_saved(tmp_path):
    good = "".join(f"u{n},i{n % 7},4,The room is great.,5\n" for n in range(200))
    bad = ",i,4,x,1\nu,,4,x,1\nu,i,,x,1\nu,i,good,x,1\nu,i,4,<br>,1\nu,i,4,Wow,1\nmangled\n"
    repeats = "u0,i0,1,The pool is awful.,9\nu0,i0,2,The bed is bad.,2\n"
    (tmp_path / "a.csv").write_text("user,item,rating,text,time\n" + good + bad + repeats)
    prepared = cier.prepare(tmp_path / "a.csv", tmp_path / "out")
    dropped = pl.read_parquet(tmp_path / "out" / "dropped.parquet")
    merged = "merged into a later review of the pair"
    assert dict(dropped["place", "reason"].rows()) == {
        "line 202": "no user",
        "line 203": "no item",
        "line 204": "no rating",
        "line 205": "the rating is not a number",
        "line 206": "no text",
        "line 207": "no sentence about a feature",
        "line 208": "not a row of the table",
        "line 2": merged,
        "line 210": merged,
    }
    assert prepared.summary.dropped == Counter(dropped["reason"])
    records = pl.read_parquet(tmp_path / "out" / "records.parquet")
    assert prepared.summary.rows == len(records) + len(dropped) == 209
    latest = ("u0", "i0", 1, "the pool is awful", "pool", "The pool is awful.", 9)
    assert records.filter(user="u0").rows() == [latest]
    assert ("u", "i") in load_dataset(str(tmp_path / "out")).reviewed.rows()


def with_copies():
    """Each review also stands under a second item, ten steps of time later."""
    timed = RECORDS.with_columns(time=pl.int_range(pl.len()))
    timed = timed.with_columns(text=pl.format("{} ({})", "explanation", "time"))
    copies = timed.with_columns(item=pl.col("item") + "-red", time=pl.col("time") + 10)
    return pl.concat([timed, copies])


def test_copies_of_a_review_stay_in_one_part(prepare):
    prepared = prepare(with_copies())
    assert len(prepared.dataset.records) == 800
    assert 400 <= prepared.summary.copies < 410  # a few users repeat a rare sentence
    assert straddling(prepared.dataset, "text") == 0
    assert {(s["train"], s["test"], s["unseen_items"]) for s in prepared.summary.splits} == {
        (640, 80, 0)
    }


def test_an_edited_copy_stays_with_its_original(prepare):
    own = with_copies().with_columns(explanation="text", text=pl.format("{} {}", "text", "item"))
    assert straddling(prepare(own).dataset, "explanation") == 0


def test_a_split_by_time_holds_out_the_future_without_copies_of_the_past(prepare):
    table = with_copies().sample(fraction=1, shuffle=True, seed=0)
    dataset = prepare(table, split="time").dataset
    times = [
        dataset.part(1, p).join(table, ["user", "item"])["time"]
        for p in ("train", "validation", "test")
    ]
    assert times[0].max() <= times[1].min() <= times[1].max() <= times[2].min()
    assert (dataset.split_numbers, straddling(dataset, "text")) == ([1], 0)
    with pytest.raises(UserError, match="--columns time="):
        prepare(RECORDS, "other", split="time")


def test_sparse_data_keeps_the_ratio_and_says_what_is_unseen(prepare):
    loners = RECORDS.with_columns(user=pl.format("once-{}", pl.int_range(pl.len())))
    table = pl.concat([RECORDS.head(60), loners])
    prepared = prepare(table)
    for split in prepared.summary.splits:
        assert (split["train"], split["validation"], split["test"]) == (368, 46, 46)
        train = prepared.dataset.part(split["split"], "train")
        assert split["unseen_users"] == table["user"].n_unique() - train["user"].n_unique() > 0
    left = prepare(table, "dense", min_core=2)
    assert prepared.summary.cores[2]["records"] == len(left.dataset.records) > 0
    with pytest.raises(UserError, match=r"outside the 9-core: 460.*2 leaves"):
        prepare(table, "none", min_core=9)


pairs = st.lists(
    st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=5, max_size=90, unique=True
)


def frame(listed):
    return pl.DataFrame(listed, ["user", "item"], orient="row")


@given(pairs, st.integers(1, 4))
def test_the_core_is_what_repeated_filtering_leaves(listed, core):
    left = listed
    for _ in listed:
        users, items = (Counter(side) for side in ([u for u, _ in left], [i for _, i in left]))
        left = [(user, item) for user, item in left if min(users[user], items[item]) >= core]
    assert frame(listed).filter(in_core(frame(listed), core)).rows() == left


@settings(max_examples=200)
@given(pairs, st.integers(0, 9))
def test_the_ratio_holds_and_so_does_the_cover_where_there_is_room(listed, seed):
    users, items = (numbered(frame(listed), name) for name in ("user", "item"))
    parts = random_parts(users, items, np.arange(len(listed)), np.random.default_rng(seed))
    share = max(1, round(len(listed) / 10))
    assert np.bincount(parts).tolist() == [len(listed) - 2 * share, share, share]
    if len(set(users)) + len(set(items)) <= len(listed) - 2 * share:
        assert set(users[parts == TRAIN]) == set(users)
        assert set(items[parts == TRAIN]) == set(items)


def test_nothing_of_the_users_is_overwritten_unasked(prepare, tmp_path):
    first = prepare(RECORDS).dataset.fingerprint
    with pytest.raises(UserError, match="--overwrite"):
        prepare(RECORDS.head(50))
    with pytest.raises(UserError, match="usable rows"):
        prepare(RECORDS.head(2), overwrite=True)
    with pytest.raises(UserError, match="holds the source"):
        cier.prepare(tmp_path / "out" / "records.parquet", tmp_path / "out", overwrite=True)
    with pytest.raises(UserError, match="is a file"):
        prepare(RECORDS, "a.csv/out")
    assert load_dataset(str(tmp_path / "out")).fingerprint == first

    prepare(RECORDS.head(50), overwrite=True)
    assert len(load_dataset(str(tmp_path / "out")).records) == 50
    (tmp_path / "out" / "notes.txt").touch()
    with pytest.raises(UserError, match=r"already holds notes\.txt"):
        prepare(RECORDS, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "out"]
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "manifest.json").write_text('{"name": "my app"}')
    with pytest.raises(UserError, match="did not write"):
        prepare(RECORDS, "site", overwrite=True)


def test_the_commands_prepare_and_export_the_same_splits(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RECORDS.with_columns(pl.col("rating") * 2 - 2).rename({"user": "Name, first"}).write_csv(
        "a.csv"
    )
    options = ["--columns", "user=Name, first,item=item", "--scale", "0,8", "--min-core=2"]
    assert main(["prepare", "a.csv", "--out", "ours", *options]) == 0
    assert "ours     40     30     8         400" in capsys.readouterr().out
    assert (
        json.loads((tmp_path / "ours" / "manifest.json").read_text())["preparation"]["rows"] == 400
    )

    assert main(["export", "ours", "--out", "theirs"]) == 0
    assert load_dataset("theirs").fingerprint == load_dataset("ours").fingerprint
    user, item, rating, sentence, feature = RECORDS.row(0)
    assert pickle.loads((tmp_path / "theirs" / "reviews.pickle").read_bytes())[0] == {
        "user": user,
        "item": item,
        "rating": rating,
        "template": (feature, "", sentence, 0),
    }
    assert main(["export", "ours", "--out", "theirs"]) == 1


def test_real_reviews_mostly_yield_records_and_do_not_leak(shared_data, tmp_path):
    raw = shared_data / "raw"
    summary = cier.prepare(raw / "reviews_Musical_Instruments_5.json.gz", tmp_path / "a").summary
    assert summary.sizes["records"] >= 0.8 * summary.rows == 0.8 * 10_261
    beauty = cier.prepare(raw / "All_Beauty_5.json.gz", tmp_path / "b").dataset
    assert straddling(beauty, "user", "item") == straddling(beauty, "user", "text") == 0
    for name, rows in (("amazon2023_software.jsonl", 200), ("amazon_us_gift_card.tsv", 152)):
        assert cier.prepare(raw / name, tmp_path / name).summary.rows == rows
