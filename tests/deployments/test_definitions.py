"""prefect.yaml."""

from pathlib import Path

import yaml

from tests.support import run_command

DEPLOYMENTS = yaml.safe_load((Path(__file__).parents[2] / "prefect.yaml").read_text())[
    "deployments"
]


def test_only_a_deployments_process_collects_garbage_seldom(tmp_path):
    def threshold(**variables):
        code = "import gc, cier_flows.pipelines; print(gc.get_threshold()[0])"
        return int(run_command("python", "-c", code, cwd=tmp_path, **variables).stdout)

    first, *others = (each["work_pool"]["job_variables"]["env"] for each in DEPLOYMENTS)
    assert all(each == first for each in others)
    assert threshold(**first) > 10 * threshold()
