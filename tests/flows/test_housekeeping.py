"""Finding, naming, retraining and cleaning, on one project whose tests run in order."""

import json

import polars as pl
import pytest

from cier.data.sample import synthetic_sample
from tests.support import mlflow_runs

DATASET = synthetic_sample(records=100, users=12, items=20)
SVDPP = ["benchmark", "hotels", "--preset=smoke", "--models=svdpp", "--set=max_training_rows=none"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    DATASET.save((folder := tmp_path_factory.mktemp("shop")) / "hotels")
    return folder


@pytest.fixture(scope="module")
def run(cier, folder):
    def command(*arguments, status=0):
        done = cier(*arguments, cwd=folder)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done

    return command


@pytest.fixture(scope="module")
def first(run):
    """The id of its SVD++ job, from the hint that it prints."""
    return run(*SVDPP, "--set=epochs=3").stderr.split("cier recommend ")[1].split()[0]


def asked(run, *name):
    return run("recommend", *name, "--user=guest-1", "--json")[0]["run"]


def test_nothing_is_listed_or_left_behind_where_nothing_ran(cier, tmp_path):
    assert json.loads(cier("runs", "--json", cwd=tmp_path).stdout) == []
    assert cier("clean", cwd=tmp_path).returncode == 1
    assert list(tmp_path.iterdir()) == []


def test_models_lists_each_and_prints_its_settings(run):
    listed = {each["name"]: each["description"] for each in run("models", "--json")}
    assert listed["cier-m"] == "cier with mask_rating=True"
    assert all(listed.values())
    assert run("models", "CIER-M", "--preset=paper", "--json")["mask_rating"] is True
    assert "lora_rank 8" in " ".join(run("models", "cier", "--preset=small").stdout.split())


def test_a_named_model_keeps_answering_after_a_later_experiment(run, first):
    run("name", "shop", first)
    [later] = run(*SVDPP, "--set=epochs=1", "--json")
    assert asked(run) == asked(run, "shop") == asked(run, first)
    assert asked(run).startswith(first)
    assert asked(run, "--model=svdpp") == later["run_id"]
    assert "cannot be a name" in run("name", "a/b", status=1).stderr


def test_runs_are_listed_with_their_figures_and_names(run, first):
    older, newer = run("runs", "--json")
    assert older["date"] <= newer["date"]
    svdpp = older["models"][-1]
    assert (svdpp["model"], svdpp["names"]) == ("svdpp", ["shop:1"])
    assert {"rmse", "ndcg_at_10"} < svdpp["metrics"].keys()
    assert 0 < svdpp["bytes"] < older["bytes"]
    assert f"svdpp = shop:1 hotels {first} " in " ".join(run("runs").stdout.split())


def test_a_start_that_several_ids_share_is_refused(run, first, folder):
    client, runs = mlflow_runs(folder / ".cier")
    experiment, starts = runs[0].info.experiment_id, [each.info.run_id[0] for each in runs]
    while len(starts) == len(set(starts)):
        starts.append(
            client.create_run(experiment, tags={"mlflow.parentRunId": "x"}).info.run_id[0]
        )
    said = run("explain", max(starts, key=starts.count), "--user=a", "--item=b", status=1).stderr
    assert "Several runs' ids start with" in said


def test_a_final_model_trains_on_every_row_for_the_chosen_epochs(run, first, folder):
    final = run("retrain", first, "--name=shop", "--json")
    chosen, own = (
        json.loads(next((folder / ".cier" / "runs").glob(f"{start}*/result.json")).read_text())
        for start in (first, final["run_id"])
    )
    assert own["figures"]["training_rows"] == 100
    assert own["figures"]["epochs_run"] == chosen["figures"]["best_epoch"]
    assert not {"rmse", "test_rows"} & own["figures"].keys()
    assert (asked(run, "shop"), asked(run, "shop:1")) == (final["run_id"], chosen["run_id"])
    assert "no test figures" in run("recommend", "--user=guest-1").stderr
    assert "no test figures" in run("runs").stdout
    assert [each["model"] for each in run("report", "--json")][-1] == "svdpp"


def test_clean_removes_only_when_told_and_spares_what_is_named_or_labelled(run, first, folder):
    def files():
        kept = [folder / ".cier" / name for name in ("runs", "reports", "datasets")]
        return {
            p.stat().st_ino: p.stat().st_size
            for each in kept
            for p in each.rglob("*")
            if p.is_file()
        }

    named, later, final, report = run("runs", "--json")
    labels = folder / ".cier" / "runs" / later["models"][-1]["run_ids"][0] / "human.parquet"
    pl.DataFrame({"human": [1.0]}).write_parquet(labels)
    assert run("clean", "--json")["runs"] == []
    assert run("clean", "--older-than=0", "--json")["runs"] == [report["run_id"]]
    assert "has human labels" in run("clean", later["run_id"][:8]).stderr

    assert "not the start of exactly one" in run("clean", "", "--yes", status=1).stderr

    labels.unlink()
    for theirs in ("datasets/my-beer", "checkpoints/my-llama"):
        (folder / ".cier" / theirs).mkdir(parents=True)
    before, planned = files(), run("clean", "--older-than=0", "--json")
    assert files() == before
    assert run("clean", "--older-than=0", "--yes", "--json") == planned | {"removed": True}
    assert sum(before.values()) - sum(files().values()) == planned["bytes"] > 0
    assert [each["run_id"] for each in run("runs", "--json")] == [named["run_id"], final["run_id"]]
    assert asked(run, "shop:1").startswith(first)
    assert len(list((folder / ".cier").glob("*/my-*"))) == 2
    assert len(run("report", named["run_id"], "--json")) == 5
