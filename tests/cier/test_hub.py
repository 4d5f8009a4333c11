import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
import torch
from huggingface_hub import close_session, constants

from cier import pretrained
from cier.backbone.language_model import load_causal_model
from cier.coherence.sentiment import DEFAULT_JUDGE, SentimentJudge
from cier.errors import UserError
from cier.hub import fetch_config
from cier.pretrained import load_tokenizer, loaded_revision
from tests.support import SMOLLM2

LOADS = {
    "config": lambda name: fetch_config(name, None),
    "tokenizer": load_tokenizer,
    "weights": lambda name: load_causal_model(name, torch.bfloat16, layers=1),
}


class Refuser(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.refused += 1
        if self.server.status:
            self.send_error(self.server.status)


@pytest.fixture(scope="module", autouse=True)
def downloaded():
    if pretrained.LOCAL in map(loaded_revision, (SMOLLM2, DEFAULT_JUDGE)):
        LOADS["weights"](SMOLLM2), load_tokenizer(SMOLLM2), SentimentJudge()


@pytest.fixture(params=[403, 407])
def proxy(request, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        server.status, server.refused = request.param, 0
        server.address = f"127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@{server.address}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(pretrained, "_tokenizers", {})
        close_session()  # a client reads the environment when it is made
        yield server
        close_session()
        server.shutdown()


def test_a_timeout_that_means_never_is_usable(proxy):
    from huggingface_hub import get_session

    fetch_config(SMOLLM2, None)  # which installs our client
    assert get_session().head(f"http://{proxy.address}", timeout=1.5e9).status_code == 501


def test_downloaded_models_load_behind_a_proxy_that_refuses(proxy):
    assert fetch_config(SMOLLM2, None)["model_type"] == "llama"
    assert load_tokenizer(SMOLLM2).tokenize("hotel") == ["hot", "el"]
    for revision in (None, loaded_revision(SMOLLM2)):
        assert len(load_causal_model(SMOLLM2, torch.bfloat16, 1, revision).model.layers) == 1
    assert SentimentJudge().model.config.num_labels == 5
    assert proxy.refused


@pytest.mark.parametrize("proxy", [None], indirect=True)
def test_a_downloaded_tokenizer_loads_behind_a_proxy_that_hangs_up(proxy, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the hub's retries
    assert load_tokenizer(SMOLLM2).tokenize("hotel") == ["hot", "el"]
    assert proxy.refused


@pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
def test_a_model_that_is_not_downloaded_names_the_proxy(proxy, load, tmp_path):
    with pytest.raises(UserError, match=f"proxy {proxy.address} refuses.*{proxy.status}") as error:
        load("a/model")
    assert "hunter2" not in str(error.value)
    with pytest.raises(UserError, match="Give a Hugging Face model"):  # not the proxy's fault
        load(str(tmp_path))


@pytest.mark.parametrize("part", ["tokenizer", "weights"])
def test_a_model_with_only_its_config_names_the_proxy(proxy, part, tmp_path, monkeypatch):
    repo, commit = Path("models--" + SMOLLM2.replace("/", "--")), loaded_revision(SMOLLM2)
    for file in (repo / "refs/main", repo / "snapshots" / commit / "config.json"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_bytes((constants.HF_HUB_CACHE / file).read_bytes())
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=f"proxy {proxy.address} refuses"):
        LOADS[part](SMOLLM2)
