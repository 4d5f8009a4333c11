import io
import os
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest

from deployments.services import temporary_prefect_server
from flows.cli import main
from tests.flows.runs import Benchmark
from tests.support import clean_environment


@pytest.fixture(scope="session")
def prefect_api(tmp_path_factory):
    """One real server for the tests that are not about starting one."""
    home = {"CIER_HOME": str(tmp_path_factory.mktemp("server"))}
    with patch.dict(os.environ, home), temporary_prefect_server() as api:
        return api


@pytest.fixture(scope="session")
def cier(prefect_api):
    """The command in this process, which has already paid the ten seconds of imports."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    def run(*arguments, cwd, **variables):
        with (
            patch.dict(os.environ, clean_environment(**variables), clear=True),
            chdir(cwd),
            temporary_settings({PREFECT_API_URL: prefect_api}),
            redirect_stdout(io.StringIO()) as printed,
            redirect_stderr(io.StringIO()) as said,
        ):
            status = main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, status, printed.getvalue(), said.getvalue())

    return run


@pytest.fixture
def benchmark(tmp_path, backbones, cier):
    made = Benchmark(tmp_path, backbones["sentencepiece"], cier)
    yield made
    for process in made.processes():
        process.kill()
