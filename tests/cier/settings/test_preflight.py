"""What is known before training, and `cier doctor`."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from cier.backbone.language_model import load_causal_model
from cier.errors import UserError
from cier.hub import fetch_config
from cier.pretrained import load_tokenizer
from cier.processes.steps import make_room
from cier.settings.plan import make_plan
from cier.settings.preflight import refusals
from cier_flows.addresses import free_port
from tests.support import run_command


class Hub(BaseHTTPRequestHandler):
    """Refuses as Hugging Face does."""

    def do_HEAD(self):
        status, code = (401, "GatedRepo") if "/gated/" in self.path else (404, "RepoNotFound")
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.end_headers()


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("a/gated", "hf auth login"),
        ("a/missing", "Give a Hugging Face model's name"),
        ("a/offline", "Check the name and the network"),
    ],
)
def test_a_backbone_that_cannot_be_had_names_the_fix(name, fix, monkeypatch, tmp_path):
    from huggingface_hub import constants

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{free_port() if 'offline' in name else hub.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("time.sleep", lambda _: None)  # between its retries
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        with pytest.raises(UserError, match=f"Could not load '{name}'.*{fix}"):
            fetch_config(name, None)
        hub.shutdown()


def test_a_backbone_too_large_for_the_machine_is_refused_before_its_download(tmp_path):
    shape = {"hidden_size": 2**16, "intermediate_size": 2**18, "num_hidden_layers": 999}
    (tmp_path / "config.json").write_text(json.dumps(shape))
    plan = make_plan(["cier", "cier-plus", "nrt"], "small", 0, {"backbone": str(tmp_path)})
    refused = refusals(plan.configs, plan.runtime)
    assert list(refused) == ["cier", "cier-plus"]
    assert all("Choose --preset small or a smaller backbone" in each for each in refused.values())


def test_loading_a_backbone_runs_none_of_its_code(backbones, tmp_path):
    folder = shutil.copytree(backbones["sentencepiece"], tmp_path / "backbone")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = dict.fromkeys(["AutoConfig", "AutoModelForCausalLM"], "own.Own")
    for name, changes in {
        "config.json": {"auto_map": classes, "model_type": "own"},
        "tokenizer_config.json": {
            "auto_map": {"AutoTokenizer": ["own.Own", None]},
            "tokenizer_class": "Own",
        },
    }.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    for load in (load_tokenizer, lambda name: load_causal_model(name, torch.float32)):
        with pytest.raises(UserError, match="Could not load"):
            load(str(folder))
    assert not (tmp_path / "ran").exists()


def test_checkpoints_that_nobody_came_back_for_are_pruned(tmp_path):
    for name in (old := "a" * 32, recent := "b" * 32, "theirs"):
        (tmp_path / "checkpoints" / name).mkdir(parents=True)
    os.utime(tmp_path / "checkpoints" / old, (0, 0))
    os.utime(tmp_path / "checkpoints" / "theirs", (0, 0))
    make_room(tmp_path)
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {recent, "theirs"}


@pytest.mark.slow
def test_the_doctor_fails_a_machine_with_no_models_and_no_network(tmp_path):
    offline = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = run_command("cier", "doctor", "--json", cwd=tmp_path, **offline)
    states = {each["check"]: each["state"] for each in json.loads(done.stdout)}
    for check in ("Device", "Precision", "DeepSpeed", "Disk for CIER_HOME"):
        assert states[check] == "ok"
    assert states["Model HuggingFaceTB/SmolLM2-135M"] == "failed"
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
