import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from cier.data.sample import synthetic_sample
from cier.hub import LONGEST_TIMEOUT
from cier.processes.collector import collect_seldom
from cier_flows.home import switch_off_telemetry
from tests.support import SMOLLM2, write_sentencepiece

switch_off_telemetry()
collect_seldom()
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# Prefect reads these when it is imported.
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="cier-tests-")
os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)

# For the tests that reach the hub without cier's client.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > LONGEST_TIMEOUT:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(LONGEST_TIMEOUT)

# No test may find a real key or server.
for variable in [name for name in os.environ if name.startswith(("OPENAI_", "CIER_LLM_"))]:
    del os.environ[variable]


def pytest_collection_modifyitems(items):
    """The flows' tests are the longest, and go first so that pytest's processes end together."""
    flows = Path(__file__).with_name("flows")
    items.sort(key=lambda item: flows not in item.path.parents)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real reviews in ../shared/data are not distributed with the project")
    return folder


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """Folders of tiny random models, each with a real tokenizer."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    shape = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    llama = {"model_type": "llama", "intermediate_size": 96}
    no_dropout = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
    kinds = {
        "smollm2": (SMOLLM2, llama | {"num_key_value_heads": 2, "tie_word_embeddings": True}),
        "gpt2": ("openai-community/gpt2", {"model_type": "gpt2"} | no_dropout),
        "sentencepiece": (None, llama),
        # Its head is its word table, as SmolLM2's is, and its few words make it quick to train.
        "tied": (None, llama | {"tie_word_embeddings": True}),
    }
    folders = {}
    for kind, (source, settings_) in kinds.items():
        folder = tmp_path_factory.mktemp(kind)
        if source:
            AutoTokenizer.from_pretrained(source).save_pretrained(folder)
        else:
            sentences = [
                *synthetic_sample().records["explanation"],
                *['explanation 1 2 3 4 5 "'] * 20,
            ]
            write_sentencepiece(folder, sentences, vocab_size=560)
        vocabulary = len(AutoTokenizer.from_pretrained(folder))
        # Wide weights, so that a frozen random head can still give confident logits.
        config = AutoConfig.for_model(
            vocab_size=vocabulary, initializer_range=0.15, **shape, **settings_
        )
        torch.manual_seed(0)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        folders[kind] = str(folder)
    return folders


@pytest.fixture(params=["smollm2", "gpt2", "sentencepiece"])
def backbone(request, backbones):
    return backbones[request.param]


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """Folders of a tiny random BERT and RoBERTa, each with its real tokenizer."""
    import torch
    from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3}
    sources = {"bert": "google-bert/bert-base-cased", "roberta": "FacebookAI/roberta-base"}
    folders = {}
    for kind, source in sources.items():
        folders[kind] = str(tmp_path_factory.mktemp(kind))
        AutoTokenizer.from_pretrained(source).save_pretrained(folders[kind])
        config = AutoConfig.from_pretrained(
            source, num_attention_heads=2, initializer_range=0.15, **shape
        )
        torch.manual_seed(0)
        AutoModelForMaskedLM.from_config(config).save_pretrained(folders[kind])
    return folders
