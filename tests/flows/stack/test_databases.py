import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from cier_flows.databases import opening_database
from tests.flows.runs import wait_until
from tests.support import clean_environment

OPEN = {
    "mlflow": "from cier_flows.tracking.store import Tracker; Tracker()",
    "prefect": """from cier_flows.home import point_prefect_at_home
from cier_flows.stack.prefect_client import temporary_server
point_prefect_at_home()
with temporary_server(): pass""",
}


def tables(path):
    address = f"file:{path}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as opened:
        return opened.execute("select count() from sqlite_master where type='table'").fetchone()[0]
    return 0


@pytest.mark.slow
@pytest.mark.parametrize("library", ["mlflow", "prefect"])
def test_a_database_whose_build_was_killed_is_built_again(library, tmp_path):
    command = [sys.executable, "-c", OPEN[library]]
    place = {"cwd": tmp_path, "env": clean_environment(CIER_HOME=str(tmp_path))}
    path = tmp_path / library / f"{library}.db"
    with subprocess.Popen(command, **place) as building:
        wait_until(lambda: tables(path) > 8, building)
        building.kill()
    assert path.with_name("unfinished").exists()
    subprocess.run(command, check=True, **place)
    assert not path.with_name("unfinished").exists()


def test_only_a_database_that_was_never_ready_is_thrown_away(tmp_path, monkeypatch):
    monkeypatch.setenv("CIER_HOME", str(tmp_path))
    path = tmp_path / "mlflow" / "mlflow.db"
    with suppress(KeyboardInterrupt), opening_database("mlflow"):
        path.write_text("half")
        raise KeyboardInterrupt
    with opening_database("mlflow"):
        assert not path.exists()
        path.write_text("whole")
    with suppress(KeyboardInterrupt), opening_database("mlflow"):
        raise KeyboardInterrupt
    with opening_database("mlflow"):
        assert path.read_text() == "whole"
