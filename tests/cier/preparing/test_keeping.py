"""Times, facts about items, and the ratings that make no record."""

import json
import pickle
from datetime import UTC, datetime

import polars as pl
import pytest

import cier
from cier.data.reviews import read_reviews
from cier.data.sources import load_dataset
from cier.errors import UserError
from cier_checks.validate import validate

ROW = pl.int_range(pl.len())
REVIEWS = pl.select(number=pl.int_range(240)).select(
    user=pl.format("u{}", ROW % 40),
    item=pl.format("i{}", ROW % 23),
    rating=1 + ROW % 5,
    text=pl.format("The strap is great after {} weeks.", ROW),
    timestamp=1_600_000_000 + 86_400 * ROW,
)
TITLES = {f"i{n}": f"Maker's R&D model {n}" for n in range(23)}
TITLE = pl.col("item").replace_strict(TITLES)


@pytest.fixture
def prepare(tmp_path):
    def prepare(table=REVIEWS, **options):
        cier.prepare(table, tmp_path / "out", overwrite=True, **options)
        return load_dataset(str(tmp_path / "out"))

    return prepare


def test_times_and_titles_are_kept_change_no_record_and_outlast_an_export(prepare, tmp_path):
    bare = prepare(REVIEWS.drop("timestamp"))
    dataset = prepare(REVIEWS.with_columns(title=TITLE))
    assert dataset.fingerprint == bare.fingerprint
    assert dataset.contents != bare.contents
    assert dataset.records["time"][1] == datetime(2020, 9, 14, 12, 26, 40, tzinfo=UTC)
    cier.export(tmp_path / "out", tmp_path / "exported")
    anew = (cier.prepare(tmp_path / n, tmp_path / f"{n} 2").dataset for n in ("out", "exported"))
    for each in (dataset, load_dataset(str(tmp_path / "exported")), *anew):
        assert each.titles == TITLES
        assert each.records["time"].equals(dataset.records["time"])


def test_unclear_dates_cost_only_the_times(tmp_path):
    dates = REVIEWS.with_columns(timestamp=pl.format("0{}/02/2024", 1 + ROW % 9))
    prepared = cier.prepare(dates, tmp_path / "out")
    assert (len(prepared.dataset.records), "time" in prepared.dataset.records) == (240, False)
    assert "The times were not kept" in prepared.summary.notes[0]


def test_a_column_is_a_fact_only_if_reviewers_of_one_item_show_it():
    columns = {"title": TITLE, "Brand": pl.col("item").str.slice(-1), "votes": ROW % 7}
    columns |= {"shop": pl.lit("US"), "stars_y": pl.mean("rating").over("item")}
    reviews = read_reviews(REVIEWS.with_columns(**columns))
    assert reviews.facts.row(0, named=True) == {"item": "i0", "title": TITLES["i0"], "Brand": "0"}
    assert (reviews.columns["item_title"], reviews.table["headline"].count()) == ("title", 0)
    assert "headline" not in reviews.columns

    sparse = REVIEWS.with_columns(item=pl.format("i{}", ROW), title=pl.format("Nice {}", ROW))
    copied = pl.concat([sparse, sparse.head(9).with_columns(user=pl.lit("Anonymous"))])
    for table in (
        sparse,
        copied,
        pl.concat([sparse, sparse]),
        REVIEWS.with_columns(title=pl.lit("Nice")),
    ):
        reviews = read_reviews(table)
        assert (reviews.facts.columns, reviews.columns["headline"]) == (["item"], "title")
    assert read_reviews(sparse.rename({"title": "product_title"})).facts.columns == [
        "item",
        "title",
    ]
    named = read_reviews(REVIEWS.with_columns(title=TITLE), {"headline": "title"})
    assert named.columns["headline"] == "title"


def listed(write, key, title, **more):
    rows = [{key: item, title: text.replace("&", "&amp;"), **more} for item, text in TITLES.items()]
    return "\n".join(map(write, [*rows, rows[0] | {title: "again"}, rows[0] | {key: "unrated"}]))


ITEM_FILES = {
    "2014.json": listed(repr, "asin", "title", categories=[["Gear", "Straps"]], related={"a": []}),
    "2018.json": listed(json.dumps, "asin", "title", categories=["Gear", "Straps"], also_buy=["x"]),
    "2023.jsonl": listed(
        json.dumps, "parent_asin", "title", categories=["Gear; Straps"], average_rating=4.1
    ),
    "yelp.json": listed(
        json.dumps, "business_id", "name", categories="Gear; Straps", stars=4, hours={}
    ),
    "any.csv": "Our items\n\nID;Name;categories\n"
    + "".join(f'{item};{title};"Gear; Straps"\n' for item, title in TITLES.items()),
}


@pytest.mark.parametrize("name", ITEM_FILES)
def test_every_kind_of_items_file_gives_the_same_facts(prepare, tmp_path, name):
    (tmp_path / name).write_text(ITEM_FILES[name])
    items = prepare(items=tmp_path / name).items
    assert items.columns == ["item", "title", "categories"]
    assert items.rows() == [(item, title, "Gear; Straps") for item, title in TITLES.items()]


def test_an_items_file_runs_no_code_and_must_fit_the_reviews(prepare, tmp_path):
    code = f"{{'asin': 'i1', 'title': open({str(tmp_path / 'ran')!r}, 'w')}}"
    (tmp_path / "a.json").write_text("{'asin': 'i0', 'title': 'A'}\n" + code)
    prepared = cier.prepare(REVIEWS, tmp_path / "b", items=tmp_path / "a.json")
    assert prepared.dataset.titles == {"i0": "A"}
    assert "1 lines of --items are no rows, such as line 2" in prepared.summary.notes[0]
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UserError, match="none of the reviews' items, such as 'i0'"):
        prepare(items=pl.DataFrame({"item": ["x"], "title": ["y"]}))
    with pytest.raises(UserError, match="no column of item IDs"):
        prepare(items=pl.DataFrame({"title": ["y"]}))
    own = pl.DataFrame({"item": ["i0"], "title": ["Renamed"]})
    assert prepare(REVIEWS.with_columns(title=TITLE), items=own).titles == TITLES | {
        "i0": "Renamed"
    }


def test_ratings_without_a_sentence_are_kept_apart_and_never_for_a_records_pair(prepare):
    silent = pl.DataFrame(
        [
            ("new", "i0", 2, "Wow", 1_600_000_009),
            ("new", "i0", 1, None, 1_600_000_001),
            ("u2", "i0", 3, None, 1_600_000_010),
            ("u0", "i0", 5, "Wow", 1_700_000_000),
            ("unrated", "i0", None, "Wow", 1_600_000_000),
        ],
        REVIEWS.schema,
        orient="row",
    )
    table = pl.concat([REVIEWS, silent])
    dataset = prepare(table)
    assert dataset.fingerprint == prepare().fingerprint
    assert dataset.ratings["user", "item", "rating"].rows() == [("new", "i0", 2), ("u2", "i0", 3)]
    assert dataset.ratings["time"].dt.epoch("s").to_list() == [1_600_000_009, 1_600_000_010]
    assert prepare(table, min_core=2).ratings["user"].to_list() == ["u2"]


def test_a_few_ratings_off_the_scale_are_dropped_and_more_are_refused(tmp_path):
    def with_zeros(count):
        return REVIEWS.with_columns(rating=pl.when(count > ROW).then(0).otherwise("rating"))

    prepared = cier.prepare(with_zeros(2), tmp_path / "a")
    assert prepared.summary.dropped == {"the rating is off the scale": 2}
    assert prepared.dataset.records["rating"].to_list() == REVIEWS["rating"][2:].to_list()
    with pytest.raises(UserError, match="--scale=0,5"):
        cier.prepare(with_zeros(3), tmp_path / "b")


def test_one_rating_throughout_is_a_finding(tmp_path):
    prepared = cier.prepare(REVIEWS.with_columns(rating=5), tmp_path / "a")
    assert "every rating is the same" in prepared.summary.notes[0]
    validation = validate(prepared.dataset)
    assert not validation.failures
    assert "'the ratings are not all the same' does not hold" in validation.describe()


def test_the_sentences_of_sentires_are_kept_and_the_rest_extracted(prepare, tmp_path):
    reviews = REVIEWS.drop("timestamp").to_dicts()
    for review in reviews[::2]:
        review["sentence"] = [("Fit", "snug", "its Fit is snug", 1), ("a", "b", "c", -1)]
    (tmp_path / "reviews.pickle").write_bytes(pickle.dumps(reviews))
    records = prepare(tmp_path / "reviews.pickle").records["explanation", "feature"]
    assert set(records[::2].rows()) == {("its Fit is snug", "Fit")}
    assert records[1::2].equals(prepare().records["explanation", "feature"][1::2])


@pytest.mark.parametrize(
    ("column", "items"),
    [
        ("listing_id", {"listing_id": "i0", "name": "A", "num_reviews": 7, "content_rating": "PG"}),
        ("asin", {"parent_asin": "p", "asin": "i0", "title": "A", "content_rating": "PG"}),
        (
            "item",
            {
                "id": "i0",
                "product": None,
                "product_name": None,
                "title": "A",
                "content_rating": "PG",
            },
        ),
    ],
)
def test_the_items_are_joined_by_the_reviews_own_id(prepare, column, items):
    reviews = REVIEWS.rename({"item": column})
    dataset = prepare(reviews, items=pl.DataFrame([items]), columns={"item": column})
    facts = dataset.items.drop("parent_asin", strict=False).drop_nulls("title")
    assert facts.to_dicts() == [{"item": "i0", "title": "A", "content_rating": "PG"}]
