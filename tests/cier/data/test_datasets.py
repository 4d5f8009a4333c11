import pickle
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cier import files
from cier.data.dataset import PARTS
from cier.data.sample import SAMPLE_NAME, synthetic_sample
from cier.data.sources import find_datasets, load_dataset, name_sources
from cier.errors import UserError
from tests.support import write_published

SMALL = synthetic_sample(records=40, users=10, items=8)


@pytest.fixture
def folder(tmp_path):
    return write_published(tmp_path / "hotels [2]", SMALL, splits=range(1, 6))


def test_the_published_layout_and_our_folder_hold_the_same(folder, tmp_path):
    published = load_dataset(str(folder))
    published.save(tmp_path / "ours [2]")
    for dataset in (published, load_dataset(str(tmp_path / "ours [2]"))):
        assert_frame_equal(dataset.records, SMALL.records)
        assert_frame_equal(dataset.splits, SMALL.splits)
        assert (dataset.name, dataset.fingerprint) == ("hotels [2]", SMALL.fingerprint)


def test_the_fingerprint_follows_records_and_splits():
    other_rating = replace(SMALL, records=SMALL.records.with_columns(rating=pl.lit(3.0)))
    other_splits = replace(SMALL, splits=SMALL.splits.with_columns(pl.col("row").reverse()))
    assert len({each.fingerprint for each in (SMALL, other_rating, other_splits)}) == 3


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_can_run_no_code(folder, tmp_path, protocol):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (folder / "reviews.pickle").write_bytes(pickle.dumps([{"user": Payload()}], protocol))
    with pytest.raises(UserError, match=r"plain data.*open"):
        load_dataset(str(folder))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "plain data"),
        (b"<html>Not found</html>", "plain data"),
        (pickle.dumps([{"user": "a"}] * 3)[:-4], "plain data"),
        (pickle.dumps({"user": []}), "list of reviews"),
        (pickle.dumps([{}, "text"]), "Row 1"),
        (pickle.dumps([{"user": "\ud800"}]), "Unicode"),
    ],
)
def test_a_broken_pickle_is_explained(folder, content, message):
    (folder / "reviews.pickle").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_dataset(str(folder))


def test_odd_values_become_nulls_for_the_checks_to_show(folder):
    reviews = [
        {"user": 7, "item": "007", "rating": 4, "template": ["a", "b", "c", 1], "predicted": "x"},
        {"user": None, "item": [], "rating": float("nan"), "template": "abcd"},
    ]
    (folder / "reviews.pickle").write_bytes(pickle.dumps(reviews))
    assert load_dataset(str(folder)).records.rows() == [("7", "007", 4.0, "c", "a"), (None,) * 5]


@pytest.mark.parametrize("text", ["3 1 2\n", "3\r\n1\r\n\r\n2", "\ufeff3, 1, 2", "3\t1\t2 "])
def test_an_index_as_people_save_it(folder, text):
    (folder / "1" / "test.index").write_text(text, encoding="utf-8")
    assert load_dataset(str(folder)).splits.filter(split=1, part="test")["row"].to_list() == [
        3,
        1,
        2,
    ]


@pytest.mark.parametrize("stray", ["x", "1.5", "9" * 19])
def test_an_index_that_is_not_a_row_number_is_shown(folder, stray):
    (folder / "1" / "test.index").write_text(f"3 {stray} 2")
    with pytest.raises(UserError, match=rf"test.index holds '{stray}'"):
        load_dataset(str(folder))


def test_missing_and_oversized_files_are_named(folder, monkeypatch):
    with pytest.raises(UserError, match=r"It contains these datasets: .*hotels"):
        load_dataset(str(folder.parent))
    with monkeypatch.context() as patch, pytest.raises(UserError, match="over the limit"):
        patch.setattr(files, "MAX_FILE_BYTES", 500)
        load_dataset(str(folder))
    (folder / "2" / "validation.index").unlink()
    with pytest.raises(UserError, match=r"validation\.index does not exist"):
        load_dataset(str(folder))


def test_datasets_are_found_and_told_apart(tmp_path):
    for name in ("Amazon/Movies", "Other/Movies", "Yelp"):
        write_published(tmp_path / name, SMALL)
    (tmp_path / "a web app").mkdir()
    (tmp_path / "a web app" / "manifest.json").write_text("{}")
    found = find_datasets(tmp_path)
    named = name_sources([*found, str(tmp_path / "Yelp" / "reviews.pickle"), SAMPLE_NAME])
    assert list(named) == ["Amazon/Movies", "Other/Movies", "Yelp", SAMPLE_NAME]
    assert find_datasets(Path(tmp_path / "absent")) == []


def test_the_sample_is_seeded_labelled_and_split_as_published():
    sample = load_dataset(SAMPLE_NAME)
    assert sample.synthetic
    assert sample.fingerprint == synthetic_sample().fingerprint
    assert sample.split_numbers == [1, 2, 3, 4, 5]
    assert [len(sample.part(3, part)) for part in PARTS] == [1200, 150, 150]


def test_the_real_dataset(shared_data):
    dataset = load_dataset(str(shared_data / "instruments"))
    records = dataset.records
    assert (len(records), records["user"].n_unique(), records["item"].n_unique()) == (
        6199,
        1397,
        897,
    )
    assert len(dataset.part(1, "test")) == 619
