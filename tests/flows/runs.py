"""A short benchmark to be disturbed, and what must hold afterwards."""

import json
import subprocess
import time
from contextlib import contextmanager, suppress
from uuid import uuid4

import httpx
import psutil

from cier.data.sample import synthetic_sample
from tests.support import BIN, clean_environment, mlflow_runs, still_running


class Benchmark:
    """CIER with dropout on a tiny backbone, for about 150 steps with frequent checkpoints."""

    def __init__(self, folder, backbone, cier=None):
        self._cier = cier
        self.folder, self.home, self.prefix = folder, folder / "state" / "home", []
        self.home.parent.mkdir(parents=True)
        synthetic_sample(records=100, users=12, items=10).save(folder / "hotels")
        settings = f"""epochs=50 patience=none max_tokens=6 calibrated_judge=false precision=fp32
        checkpoint_seconds=0.2 backbone={backbone}"""
        self.arguments = ["benchmark", "hotels", "--preset=smoke", "--models=cier", "--json"]
        self.arguments += [f"--set={setting}" for setting in settings.split()]
        # Every process inherits the mark, so that orphans can be found too.
        self._mark = uuid4().hex
        self.environment = clean_environment(
            CIER_HOME=str(self.home), STARTED_BY_TEST=self._mark, OMP_NUM_THREADS="1"
        )

    @contextmanager
    def started(self, *options, **variables):
        with subprocess.Popen(
            [*self.prefix, BIN / "cier", *self.arguments, *options],
            cwd=self.folder,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as command:
            try:
                yield command
            finally:
                command.kill()

    def run(self, *options):
        done = self._cier(*self.arguments, *options, cwd=self.folder, **self.environment)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def processes(self, word=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.environ().get("STARTED_BY_TEST") == self._mark
                if is_ours and word in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def wait_for_checkpoint(self, command, home=None):
        """One that was not there before."""
        folder = (home or self.home) / "checkpoints"
        before = set(folder.glob("*/*.pt"))
        wait_until(lambda: set(folder.glob("*/*.pt")) - before, command)

    def assert_no_process_is_left(self):
        assert still_running(self.processes()) == []

    def jobs(self):
        """The runs of CIER, once nothing is unfinished."""
        runs = mlflow_runs(self.home)[1]
        assert [run.info.run_name for run in runs if run.info.status == "RUNNING"] == []
        assert list(self.home.glob("checkpoints/*")) == []
        return [run for run in runs if run.data.params.get("model") == "cier"]


def wait_until(condition, command=None):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert command is None or command.poll() is None, command.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def results_of(command):
    printed, said = command.communicate(timeout=400)
    assert command.returncode == 0, said
    assert "Traceback" not in said
    return json.loads(printed)


def listening_addresses(processes):
    return {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"}


def stages_run(prefect_server, mlflow_run):
    """The stages of that run's flow that Prefect did not take from its cache, as "stage model"."""
    flow_run = {"id": {"any_": [mlflow_run.data.tags["prefect_flow_run_id"]]}}

    def tasks():
        found = httpx.post(
            f"{prefect_server['PREFECT_API_URL']}/task_runs/filter",
            json={"flow_runs": flow_run},
            auth=tuple(prefect_server["PREFECT_API_AUTH_STRING"].split(":")),
        ).json()
        # The server records them a little later.
        has_ended = all(task["state_type"] == "COMPLETED" for task in found)
        return found if has_ended and "report" in (task["name"] for task in found) else None

    return {
        task["name"].partition(" · ")[0]
        for task in wait_until(tasks)
        if task["state_name"] != "Cached" and task["name"].startswith(("train", "infer", "score"))
    }
