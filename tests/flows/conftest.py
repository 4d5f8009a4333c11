import io
import os
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest

from cier_flows.cli import main
from cier_flows.stack.prefect_client import talking_to, temporary_server
from tests.flows.runs import Benchmark
from tests.support import clean_environment


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The variables that lead to one real server, for tests that are not about starting one."""
    home = {"CIER_HOME": str(tmp_path_factory.mktemp("server"))}
    with patch.dict(os.environ, home), temporary_server() as variables:
        return variables


@pytest.fixture(scope="session")
def cier(prefect_server):
    """The command in this process, which has already paid the ten seconds of imports."""

    def run(*arguments, cwd, **variables):
        with (
            patch.dict(os.environ, clean_environment(**variables), clear=True),
            chdir(cwd),
            talking_to(prefect_server),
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
