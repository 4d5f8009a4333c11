import json

import polars as pl
import pytest
from prefect import flow, get_client
from prefect.runtime import flow_run
from prefect.states import Running

from cier.errors import UserError
from cier_flows import messages
from cier_flows.stack.prefect_client import talking_to
from cier_flows.tracking.flow_runs import parent_run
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


def test_a_dead_run_is_closed_by_the_next_but_not_by_its_own_retry(
    prefect_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("CIER_HOME", str(tmp_path))
    (tmp_path / "running").mkdir()
    (tmp_path / "running" / ".DS_Store").touch()
    states = []

    @flow(retries=1)
    def retried():
        with parent_run("benchmark", "a"):
            states.append(client.read_flow_run(flow_run.id).state_name)
            assert len(states) == 2

    with talking_to(prefect_server), get_client(sync_client=True) as client:
        dead = client.create_flow_run(retried, state=Running())
        tracker = Tracker()
        left_open = tracker.client.create_run("1", tags={"prefect_flow_run_id": str(dead.id)})
        (tmp_path / "running" / str(dead.id)).touch()
        retried()
        assert states == ["Running", "Running"]
        assert client.read_flow_run(dead.id).state_name == "Crashed"
    assert tracker.get(left_open.info.run_id).info.status == "KILLED"
