import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import polars as pl
import pytest

from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.report.build import build_report
from cier.sentiment import ROWS
from cier.settings.study import make_filler, make_study_plan
from cier_flows.tracking.finished import jobs_of
from cier_flows.tracking.store import Tracker
from tests.support import mlflow_runs


@pytest.mark.slow
def test_the_study_runs_and_mlflow_has_its_tables(cier, encoders, tmp_path, monkeypatch):
    synthetic_sample(records=300, users=20).records.rename({"explanation": "text"}).write_csv(
        tmp_path / "a.csv"
    )
    settings = [
        f"sent-bert.backbone={encoders['bert']}",
        f"sent-prompt-roberta.backbone={encoders['roberta']}",
        "seeds=2",
        "als.iterations=3",
    ]
    models = "--models=sparse,sent-bert,sent-prompt-roberta"
    options = [models, "--preset=smoke", "--published", "--json", *(f"--set={s}" for s in settings)]
    done = cier("sentiment-cf", "a.csv", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Columns: user=user, item=item, rating=rating, text=text" in done.stderr
    results = {(each["model"], each["split"]): each for each in json.loads(done.stdout)}
    assert list(results) == [
        (m, n) for m in ("sparse", "sent-bert", "sent-prompt-roberta") for n in (1, 2)
    ]
    assert "accuracy" not in results["sparse", 1]["metrics"]

    client, (parent, *_) = mlflow_runs(tmp_path / ".cier")
    result = results["sent-prompt-roberta", 2]
    child = client.get_run(result["run_id"]).data
    assert {"accuracy", "f1", "map", "ndcg_at_30", "precision_at_30", "published_map"} < set(
        result["metrics"]
    )
    assert child.metrics.items() >= result["metrics"].items()
    assert (
        child.params.items() >= {"engine": "deepspeed", "seed": "1", "paradigm": "prompt"}.items()
    )
    logged = Path(client.download_artifacts(parent.info.run_id, "tables/1-a", tmp_path))
    assert {path.stem for path in logged.glob("*.json")} == {
        *("1-classifiers", "2-recommenders", "3-sentiment"),
        *("published-1-classifiers", "published-2-recommenders"),
    }
    table = pl.read_csv(logged / "2-recommenders.csv")
    assert table["Model"].to_list() == [
        row for row in ROWS if row not in ("sent-roberta", "sent-prompt-bert")
    ]
    first, second = (results["sent-bert", n]["metrics"]["map"] for n in (1, 2))
    assert table["MAP"][1] == pytest.approx((first + second) / 2)
    # Student's t for one degree of freedom, and a test part a quarter the size of the rest.
    interval = 12.7062 * (1 / 2 + 1 / 4) ** 0.5 * abs(first - second) / 2**0.5
    assert table["MAP interval"][1] == pytest.approx(interval, rel=1e-4)

    monkeypatch.setenv("CIER_HOME", str(tmp_path / ".cier"))
    rebuilt = build_report(jobs_of(Tracker(), [parent.info.run_id]).results)
    assert rebuilt.brief_tables[1].as_frame()["MAP"].to_list() == pytest.approx(
        table["MAP"].to_list()
    )

    # Again, from a URL with a password: every job is reused, and the password is stored nowhere.
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:hunter2@127.0.0.1:{server.server_port}/a.csv"
        again = cier("sentiment-cf", url, *options, cwd=tmp_path)
        server.shutdown()
    assert "14 of 14 jobs were finished by earlier runs" in again.stderr
    assert [each["metrics"] for each in json.loads(again.stdout)] == [
        each["metrics"] for each in results.values()
    ]
    state = filter(Path.is_file, (tmp_path / ".cier").rglob("*"))
    assert not any(b"hunter2" in path.read_bytes() for path in state)


def test_settings_reach_the_study_as_typed():
    typed = {"als.rank": "50", "als.regularisation": "0.1, 1", "epochs": "4", "sent-bert.epochs": 1}
    typed |= {"label_words": "very bad,bad,fair,good,very good", "template": "A [MASK] film."}
    plan = make_study_plan([], "paper", 0, typed)
    assert (plan.als.rank, plan.als.regularisation, plan.als.published) == (
        (50,),
        (0.1, 1),
        (50, 0.01),
    )
    assert [config.epochs for config in plan.classifiers.values()] == [1, 4, 4, 4]
    assert plan.classifiers["sent-prompt-bert"].label_words[0] == "very bad"
    assert make_filler("Sent-Bert", "small", {"epochs": 7}).config.epochs == 7

    page = (Path(__file__).parents[2] / "docs" / "sentiment-cf.md").read_text()
    keys = [
        *dict(plan.protocol),
        *(f"als.{key}" for key in dict(plan.als)),
        *dict(plan.classifiers["sent-bert"]),
    ]
    assert [key for key in keys if f"`{key}`" not in page] == ["paradigm"]


@pytest.mark.parametrize(
    ("models", "overrides", "message"),
    [
        (["bert"], {}, "Choose from: sparse, sent-bert"),
        ([], {"als.rnk": 1}, "Did you mean 'als.rank'"),
        ([], {"als.rank": "0"}, "Invalid setting of als"),
        ([], {"template": "No slot"}, r"\[x\] once"),
        ([], {"label_words": "bad,good"}, "at least 5"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(models, overrides, message):
    with pytest.raises(UserError, match=message):
        make_study_plan(models, "small", 0, overrides)
