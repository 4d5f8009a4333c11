"""`cier benchmark` as a user runs it: no server, and a real MLflow store and DeepSpeed engine."""

import json
import re
import shutil
from pathlib import Path

import polars as pl
import pytest

from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.metrics.catalogue import PREDICTION_METRICS
from cier.models import default_models
from cier.models.cier import Cier
from cier.training.saved import TrainedModel
from cier_flows.addresses import free_port
from cier_flows.cli import main
from cier_flows.querying import open_model
from cier_flows.tracking.finished import jobs_of
from cier_flows.tracking.store import Tracker
from tests.flows.runs import stages_run
from tests.llm_server import completion, scripted_server
from tests.support import (
    mlflow_runs,
    run_command,
    served,
    write_published,
)

DATASET = synthetic_sample(records=100, users=20, items=10)
# Single answers are held to a batch's, and in bf16 a CPU rounds by the number of rows.
SMOKE = ["benchmark", "--preset", "smoke", "--set=precision=fp32"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("a user's folder")


@pytest.fixture(scope="module")
def llm():
    with scripted_server(
        lambda asked: completion("yes" if asked["rating"] > 3 else "no")
    ) as server:
        yield server


@pytest.fixture(scope="module")
def finished(folder, llm):
    """With a key in the environment, which is no request to use it."""
    write_published(folder / "hotels", DATASET, splits=(1, 2))
    done = run_command(
        "cier",
        *SMOKE,
        "hotels",
        "--seed=3",
        "--set=lora_rank=2",
        "--json",
        cwd=folder,
        OPENAI_API_KEY="sk-secret",
        OPENAI_BASE_URL=llm.url,
        # Which our own server must not be reached through.
        **dict.fromkeys(["http_proxy", "ws_proxy"], f"http://127.0.0.1:{free_port()}"),
    )
    assert done.returncode == 0, done.stderr
    assert llm.requests == []
    return done


def test_standard_output_is_json_with_every_metric(finished):
    results = json.loads(finished.stdout)
    fields = "dataset", "model", "split", "seed", "run_id", "metrics"
    assert {tuple(each) for each in results} == {fields}
    assert [(each["dataset"], each["model"], each["split"]) for each in results] == [
        ("hotels", model, 1) for model in default_models()
    ]
    metrics = {each["model"]: each["metrics"] for each in results}
    local = set(PREDICTION_METRICS) - {"coherence_llm", "coherence_human", "bertscore"}
    # A model this small may name no feature at all.
    perhaps = {"invented_features"}
    lists = {"ndcg_at_10", "recall_at_10", "coverage_at_10"}
    alone = {"ndcg_at_10_by_rating", "coverage_at_10_by_rating"}
    assert set(metrics["popular"]) == lists
    assert alone < set(metrics["cier-plus"])
    assert not lists & set(metrics["pepler"])
    for name in ("cier", "cier-plus", "nrt"):
        assert set(metrics[name]) - alone | perhaps == local | lists
    assert set(metrics["peter"]) | perhaps == local - {"steerability"} | lists
    assert "invented_features" in metrics["item-sentence"]
    assert set(metrics["biases"]) == {"rmse", "mae"} | lists | alone
    assert not {"rmse", "coherence_bert"} & set(metrics["pepler"])
    assert metrics["cier-m"]["steerability"] == 0
    assert "remaining" in finished.stderr
    assert "Traceback" not in finished.stderr
    assert "ERROR" not in finished.stderr


def test_state_stays_in_cier_home(finished, folder):
    assert sorted(path.name for path in folder.iterdir()) == [".cier", "hotels"]


def of_predictions(result):
    """What can be had without the training rows."""
    keys = set(PREDICTION_METRICS) - {"copied_sentences", "invented_features"}
    return {key: value for key, value in result["metrics"].items() if key in keys}


def by_model(finished):
    return {each["model"]: each for each in json.loads(finished.stdout)}


def test_mlflow_has_a_parent_with_the_report_in_every_format(finished, folder):
    client, (parent, *_) = mlflow_runs(folder / ".cier")
    assert parent.info.status == "FINISHED"

    def names(path=None):
        return {Path(each.path).name for each in client.list_artifacts(parent.info.run_id, path)}

    assert names() >= {"report.html", *(f"results.{end}" for end in ("json", "csv", "md", "tex"))}
    tables = ["1-data", "2-explanations", "3-examples", "4-ratings", "5-coherence", "6-ablations"]
    files = {
        f"{table}.{end}"
        for table in [*tables, "0-knowledge", "9-history", "10-ranking", "cost"]
        for end in ("csv", "json")
    }
    assert names("tables/1-hotels") >= files


def test_children_share_their_parameter_and_metric_names(finished, folder):
    client, (parent, *_) = mlflow_runs(folder / ".cier")
    for result in by_model(finished).values():
        child = client.get_run(result["run_id"])
        assert child.info.status == "FINISHED"
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert child.data.metrics.items() >= result["metrics"].items()
        for cost in ("training_seconds", "inference_rows_per_second", "peak_memory_gb"):
            assert child.data.metrics[cost] > 0
        parameters = child.data.params
        assert parameters.items() >= {"model": result["model"], "seed": "3", "split": "1"}.items()
        assert len(parameters["data_fingerprint"]) == 64
        if result["model"] not in ("biases", "constant", "item-sentence", "popular", "cier-m"):
            shared = {"engine": "deepspeed", "zero_stage": "2", "epochs": "2"}
            assert parameters.items() >= shared.items()
            assert {"train_loss", "validation_loss", "best_epoch"} <= set(child.data.metrics)


def test_cier_logs_its_curves_and_cier_m_reuses_its_weights(finished, folder):
    client, results = mlflow_runs(folder / ".cier")[0], by_model(finished)
    cier, masked = (client.get_run(results[name]["run_id"]) for name in ("cier", "cier-m"))
    parameters = cier.data.params
    assert set(parameters) >= {*Cier.presets["smoke"].model_dump(), "version.torch"}
    assert (parameters["lora_rank"], len(parameters["backbone_revision"])) == ("2", 40)
    steps = {
        name: [point.step for point in client.get_metric_history(cier.info.run_id, name)]
        for name in ("train_loss", "validation_rating_loss")
    }
    assert steps == {"train_loss": [1, 2, 3, 4, 5, 6], "validation_rating_loss": [3, 6]}
    assert masked.data.params["weights_from"] == cier.info.run_id
    assert len(client.get_metric_history(masked.info.run_id, "train_loss")) == 6


def test_runs_are_told_apart_in_mlflows_list(finished, folder):
    parent, *children = mlflow_runs(folder / ".cier")[1][: 1 + len(default_models())]
    assert parent.info.run_name == "benchmark · hotels · smoke · seed 3"
    assert parent.data.params["splits"] == "[1]"
    note = parent.data.tags["mlflow.note.content"]
    assert f"/runs/flow-run/{parent.data.tags['prefect_flow_run_id']})" in note
    assert re.search(r"Table 4.*RMSE.* cier-plus +\d\.\d{3}", note, re.DOTALL)
    assert [run.info.run_name for run in children] == [
        f"{model} · seed 3 · split 1 · hotels" for model in default_models()
    ]
    assert {run.inputs.dataset_inputs[0].dataset.name for run in [parent, *children]} == {"hotels"}


def test_every_model_is_stored_once(finished, folder):
    adapters = list((folder / ".cier").rglob("adapter_model.safetensors"))
    owners = {by_model(finished)[name]["run_id"] for name in ("cier", "cier-m", "cier-plus")}
    assert sorted(path.parents[2].name for path in adapters) == sorted(owners)
    assert len({path.stat().st_ino for path in adapters}) == 2


def test_report_rebuilds_in_another_home_and_adds_anyones_row(cier, finished, folder, tmp_path):
    home, ours = folder / ".cier", by_model(finished)["peter"]
    theirs = pl.read_parquet(home / "runs" / ours["run_id"] / "predictions.parquet")
    theirs.reverse()["user", "item", "predicted_rating", "explanation"].write_csv(
        tmp_path / "a.csv"
    )
    elsewhere = {"CIER_HOME": "other", "MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow/mlflow.db"}
    done = cier("report", "--add", "Mine=a.csv", "--json", cwd=tmp_path, **elsewhere)
    assert done.returncode == 0, done.stderr
    rebuilt = by_model(done)
    assert "invented features are not counted" in done.stderr
    assert rebuilt.pop("Mine")["metrics"] == pytest.approx(of_predictions(ours))
    assert rebuilt == by_model(finished)
    [page] = (tmp_path / "other" / "reports").glob("*/results.md")
    assert "| Mine |" in page.read_text()


def test_invented_features_are_counted_against_the_splits_training_rows(
    cier, finished, folder, tmp_path
):
    home, job = folder / ".cier", by_model(finished)["item-sentence"]
    assert job["metrics"]["invented_features"] == 0
    training = DATASET.part(1, "train")
    rows = pl.read_parquet(home / "runs" / job["run_id"] / "predictions.parquet")
    features = set(training["feature"])
    rows.select("user", "item", explanation=pl.lit(" ".join(features))).write_csv(
        tmp_path / "a.csv"
    )
    known = sum(training.filter(item=item)["feature"].n_unique() for item in rows["item"])
    done = cier("report", "--add", "Mine=a.csv", "--json", cwd=tmp_path, CIER_HOME=str(home))
    share = by_model(done)["Mine"]["metrics"]["invented_features"]
    assert 0 < share == pytest.approx(100 * (1 - known / len(rows) / len(features)))


def test_a_job_named_alone_brings_the_floors(finished, folder, monkeypatch):
    monkeypatch.setenv("CIER_HOME", str(folder / ".cier"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    run_id = by_model(finished)["nrt"]["run_id"]
    for name in (run_id, str(folder / ".cier" / "runs" / run_id / "model")):
        models = [result.model for result in jobs_of(Tracker(), [name]).results]
        assert models == ["biases", "constant", "item-sentence", "popular", "nrt"]
    with pytest.raises(UserError, match="MLflow has no run 'xyz'"):
        jobs_of(Tracker(), ["xyz"])


def test_the_logged_artifacts_reproduce_the_result(finished, folder, tmp_path, capsys):
    result = by_model(finished)["cier"]
    logged = Path(
        mlflow_runs(folder / ".cier")[0].download_artifacts(result["run_id"], "", tmp_path)
    )
    assert json.loads((logged / "validation.json").read_text())["passed"]

    main(["score", str(logged / "predictions.parquet"), "--coherence", "--metrics=match", "--json"])
    assert json.loads(capsys.readouterr().out) == pytest.approx(of_predictions(result))

    table = pl.read_parquet(logged / "predictions.parquet")
    ratings, explanations = TrainedModel.open(logged / "model").predict(
        table["user"], table["item"]
    )
    assert ratings == pytest.approx(table["predicted_rating"].to_list(), abs=1e-4)
    assert explanations == table["explanation"].to_list()


def test_a_runs_id_finds_its_model_also_from_another_home(finished, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CIER_HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/.cier/mlflow/mlflow.db")
    parent = mlflow_runs(folder / ".cier")[1][0].info.run_id
    assert open_model().name == "cier"
    assert open_model(by_model(finished)["svdpp"]["run_id"]).name == "svdpp"
    for name in set(default_models()) - {"cier", "cier-m"}:
        result = by_model(finished)[name]
        row = pl.read_parquet(
            folder / ".cier" / "runs" / result["run_id"] / "predictions.parquet"
        ).row(0, named=True)
        answer = open_model(parent, name).explain(row["user"], row["item"])
        assert (answer.rating, answer.explanation) == (
            pytest.approx(row["predicted_rating"], abs=1e-4),
            row["explanation"],
        )
    with pytest.raises(UserError, match="--model: biases, constant, item-sentence"):
        open_model(parent, "gpt")


def test_the_same_command_again_runs_nothing(finished, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("CIER_HOME", str(folder / ".cier"))
    runs = len(mlflow_runs(folder / ".cier")[1])
    assert main([*SMOKE, "hotels", "--seed=3", "--set=lora_rank=2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(finished.stdout)
    assert len(mlflow_runs(folder / ".cier")[1]) == runs


@pytest.mark.slow
def test_a_registered_model_is_served_over_http(finished, folder, tmp_path):
    home, run_id = folder / ".cier", by_model(finished)["cier"]["run_id"]
    client, uri = mlflow_runs(home)[0], f"sqlite:///{home}/mlflow/mlflow.db"
    client.create_registered_model("hotels")
    client.create_model_version("hotels", f"runs:/{run_id}/model", run_id)
    row = pl.read_parquet(home / "runs" / run_id / "predictions.parquet").row(0, named=True)
    with served("models:/hotels/1", tmp_path, MLFLOW_TRACKING_URI=uri) as ask:
        pairs = [
            {"user": row["user"], "item": row["item"]},
            {"user": "007", "item": row["item"], "at_rating": 1},
        ]
        known, unknown = ask({"dataframe_records": pairs})
        ranked = ask({"dataframe_records": [{"user": row["user"]}], "params": {"top": 2}})
        given = [{"user": "007", "item": row["item"], "given_rating": 5}]
        for_newcomer = ask({"dataframe_records": given})
    assert known["rating"] == pytest.approx(row["predicted_rating"], abs=1e-4)
    assert (known["explanation"], known["at_rating"]) == (row["explanation"], None)
    assert (unknown["user"], unknown["known_user"], unknown["at_rating"]) == ("007", False, 1)
    assert (known["model"], known["run"]) == ("cier", run_id)
    assert row["item"] not in {each["item"] for each in for_newcomer}
    assert [row["item"]] in [each["because"] for each in for_newcomer]
    assert 1 <= len(ranked) <= 2
    assert not {each["item"] for each in ranked} & set(
        DATASET.records.filter(user=row["user"])["item"]
    )


def test_all_three_judges_fill_table_5(cier, finished, folder, llm, tmp_path):
    """After the tests above, since it adds to the finished jobs."""

    def run(*arguments):
        key = {"CIER_HOME": str(folder / ".cier"), "CIER_LLM_API_KEY": "sk-secret"}
        done = cier(*arguments, cwd=tmp_path, **key)
        assert done.returncode == 0, done.stderr
        return done

    judged = run("report", "--llm-judge", f"--llm-url={llm.url}", "--llm-rows=8", "--json")
    assert f"LLM judge: {len(llm.requests)} requests to gpt-4o" in judged.stderr
    client, samples = mlflow_runs(folder / ".cier")[0], set()
    for result in by_model(judged).values():
        assert ("coherence_llm" in result["metrics"]) == ("coherence_bert" in result["metrics"])
        if "coherence_llm" in result["metrics"]:
            logged = client.get_run(result["run_id"]).data
            assert logged.metrics["coherence_llm"] == result["metrics"]["coherence_llm"]
            assert (logged.tags["llm_model"], logged.metrics["llm_rows"]) == ("gpt-4o", 8)
            assert logged.metrics["llm_input_tokens"] > 0
            labels = pl.read_parquet(folder / ".cier" / "runs" / result["run_id"] / "llm.parquet")
            samples.add(tuple(labels["llm"].is_not_null()))
    assert len(samples) == 1
    state = (path for path in (folder / ".cier").rglob("*") if path.is_file())
    assert not any(b"sk-secret" in path.read_bytes() for path in state)

    run("annotate", "export", "--annotators=ann,bo", "--rows=5")
    for name in ("ann", "bo"):
        path = tmp_path / "sheets" / f"{name}.csv"
        pl.read_csv(path).with_columns(coherent=pl.col("rating") > "3.0 of 5").write_csv(path)
    tables = json.loads(run("annotate", "import", "sheets", "--json").stdout)
    table_5, agreement = tables[0]["rows"], tables[-1]["rows"]
    assert [row["Model"] for row in table_5] == [
        "nrt",
        "peter",
        "cer",
        "erra",
        "cier",
        "cier-m",
        "cier-plus",
    ]
    assert all(None not in (row["Coherence"], row["LLM judge"], row["Human"]) for row in table_5)
    kappas = {(row["Labels of"], row["Against"]): row["Cohen's κ"] for row in agreement}
    assert kappas["ann", "bo"] == kappas["LLM judge", "bo"] == 1
    assert {("Sentiment rule", "ann"), ("Calibrated judge", "ann")} <= set(kappas)


def test_another_benchmark_runs_only_what_differs(cier, finished, folder, prefect_server):
    """After the tests above, since it becomes the latest benchmark and deletes the first."""
    options = ["--seed=3", "--set=lora_rank=2", "--set=cier-m.inference_batch_size=5", "--json"]
    done = cier(*SMOKE, "hotels", "--models=cier-m,nrt,cier", *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    before, after = by_model(finished), by_model(done)
    client, runs = mlflow_runs(folder / ".cier")
    assert stages_run(prefect_server, runs[-1]) - {"score cier-m"} == {"infer cier-m"}
    for name, trainer in {"cier-m": "cier", "nrt": "nrt", "cier": "cier"}.items():
        logged = client.get_run(after[name]["run_id"]).data
        assert logged.params["weights_from"] == before[trainer]["run_id"]
        assert len(client.get_metric_history(after[name]["run_id"], "train_loss")) > 1
    assert after["nrt"]["metrics"].items() > before["nrt"]["metrics"].items()
    assert {"coherence_llm", "coherence_human"} < set(after["nrt"]["metrics"])

    for run in runs[: 1 + len(before)]:
        client.delete_run(run.info.run_id)
        shutil.rmtree(folder / ".cier" / "runs" / run.info.run_id)  # as `mlflow gc` does
    rebuilt = by_model(cier("report", "--json", cwd=folder))
    assert list(rebuilt) == [
        "biases",
        "constant",
        "item-sentence",
        "popular",
        "cier-m",
        "nrt",
        "cier",
    ]
    assert rebuilt["cier"] == after["cier"]
    done = cier(*SMOKE, "hotels", "--models=cier", *options[:2], cwd=folder)
    assert "5 of 5 jobs were finished by earlier runs" in done.stderr
