import pytest

from tests.flows.runs import Benchmark


@pytest.fixture
def benchmark(tmp_path, backbones):
    made = Benchmark(tmp_path, backbones["sentencepiece"])
    yield made
    for process in made.processes():
        process.kill()
