"""What a release stored must open in every later one. Add to tests/released; never rewrite it."""

from pathlib import Path

import polars as pl
import pytest

from cier.data import dataset
from cier.data.sources import load_dataset
from cier.training import saved
from cier.training.runtime import Runtime

RELEASED = Path(__file__).parents[1] / "released"


def test_each_format_version_has_a_sample():
    for kind, module in {"dataset": dataset, "model": saved}.items():
        for version in range(1, module.FORMAT_VERSION + 1):
            assert list(RELEASED.glob(f"{kind}-{version}*"))


def test_a_dataset_of_version_1_opens_whole():
    opened = load_dataset(str(RELEASED / "dataset-1"))
    assert (len(opened.records), opened.split_numbers) == (40, [1, 2, 3, 4, 5])
    assert opened.fingerprint == "f2048536afa52081dd06fa88d4de99697131c01ed247c6bbf43722aea1ff3084"


def test_a_dataset_of_version_2_opens_with_its_times_items_and_ratings():
    opened = load_dataset(str(RELEASED / "dataset-2"))
    assert (len(opened.records), len(opened.ratings), len(opened.titles)) == (36, 4, 8)
    assert opened.records["time"].min().isoformat() == "2020-09-14T12:26:40+00:00"


@pytest.mark.parametrize("folder", sorted(RELEASED.glob("model-*")), ids=lambda path: path.name)
def test_a_saved_model_predicts_what_it_did(folder):
    expected = pl.read_parquet(folder / "predictions.parquet")
    model = saved.TrainedModel.open(folder / "model", Runtime(device="cpu", precision="fp32"))
    ratings, explanations = model.predict(expected["user"], expected["item"])
    assert ratings == pytest.approx(expected["predicted_rating"].to_list(), abs=1e-4)
    assert explanations == expected["explanation"].to_list()
