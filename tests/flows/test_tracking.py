import json

import polars as pl
import pytest

from cier.errors import UserError
from cier_flows import messages
from cier_flows.tracking.store import Tracker


def test_more_tables_than_mlflow_can_list_are_all_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("CIER_HOME", str(tmp_path))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    tracker, table = Tracker(), pl.DataFrame({"Model": ["nrt"], "RMSE": [0.5]})
    names = [f"tables/{number}-a-dataset/2-explanations.json" for number in range(300)]
    with tracker.new_run("many", {}) as run:
        run.write_tables(dict.fromkeys(names, table))
    listed = json.loads(tracker.get(run.id).tags["mlflow.loggedArtifacts"])
    assert 50 < len(listed) < len(tracker.client.list_artifacts(run.id, "tables")) == 300
    loaded = tracker.client.load_table(tracker.experiment_id, names[0], [run.id])
    assert loaded.to_dict("records") == table.to_dicts()


@pytest.mark.parametrize(
    ("said", "in_the_form"),
    [
        ("Lower --min-core, or add --overwrite.", "Lower `min_core`, or add `overwrite`."),
        ("--preset and --set are", "`preset` and `overrides` are"),
        ("with --llm-url.", "with `llm_judge.url`."),
        ("--columns user=NAME,item=NAME.", '`columns` as {"user": "NAME", "item": "NAME"}.'),
        ("rating: --scale=0.5,10", "rating: `scale` as [0.5,10]"),
        ("`cier report a --llm-judge` in a--b/--c", "`cier report a --llm-judge` in a--b/--c"),
    ],
)
def test_a_deployments_advice_names_parameters(said, in_the_form, monkeypatch):
    @messages.for_the_form
    def fail():
        raise UserError(said)

    for deployment, expected in ((None, said), ("an id", in_the_form)):
        monkeypatch.setattr(messages.deployment, "id", deployment, raising=False)
        with pytest.raises(UserError) as raised:
            fail()
        assert str(raised.value) == expected
