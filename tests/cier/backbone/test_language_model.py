import json
import shutil
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModelForCausalLM

from cier.backbone import attention
from cier.backbone.attention import CachedRows, PackedRows
from cier.backbone.language_model import load_causal_model
from cier.backbone.lora import LoraModel
from cier.errors import UserError


def tiny(model_type, **settings):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = AutoConfig.for_model(
        model_type, vocab_size=64, pad_token_id=0, initializer_range=0.2, **shape, **settings
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()


LLAMA_STYLE = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3", "gemma", "phi3"])
@settings(max_examples=8)
@given(prefix=st.integers(1, 5), lengths=st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_packed_rows_equal_rows_run_alone(family, prefix, lengths):
    plain = tiny(family, **LLAMA_STYLE)
    fast = LoraModel(tiny(family, **LLAMA_STYLE), "attention", 2, 2, 0)
    shared, tokens = torch.randint(1, 64, (prefix,)), torch.randint(1, 64, (len(lengths), 6))
    with patch.object(attention, "_BAND_COST", 20):  # so that some of these go in two bands
        layout = PackedRows(prefix, torch.arange(6) < torch.tensor(lengths)[:, None], fast.device)
    hidden = fast(fast.embed(torch.cat([shared, layout.pack(tokens)]))[None], layout)[0]

    assert len(hidden) == prefix + sum(lengths)
    for row, length in enumerate(lengths):
        alone = plain(torch.cat([shared, tokens[row, :length]])[None]).logits[0, prefix:]
        torch.testing.assert_close(fast.logits(hidden[layout.index[row, :length]]), alone)


@settings(max_examples=20)
@given(st.lists(st.lists(st.integers(0, 99), min_size=1, max_size=6), min_size=1, max_size=4))
@torch.no_grad()
def test_cached_rows_may_be_dropped_moved_and_repeated(choices):
    plain = tiny("llama", **LLAMA_STYLE)
    fast = LoraModel(tiny("llama", **LLAMA_STYLE), "attention", 2, 2, 0)
    written, cache = torch.randint(1, 64, (3, 2)), CachedRows(6, fast.device)
    fast.extend(fast.embed(written), cache)
    for chosen in choices:
        rows, tokens = torch.tensor(chosen) % len(written), torch.randint(1, 64, (len(chosen), 1))
        cache.keep(rows)
        written = torch.cat([written[rows], tokens], dim=1)
        logits = fast.logits(fast.extend(fast.embed(tokens), cache))
        torch.testing.assert_close(logits, plain(written).logits[:, -1])


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bloom", {}),
        ("gemma2", LLAMA_STYLE | {"final_logit_softcapping": 1.0}),
        ("gemma2", LLAMA_STYLE),  # its own caps, 30 and 50
        ("gemma2", LLAMA_STYLE | {"final_logit_softcapping": None}),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_that_would_run_wrongly_is_refused(family, settings, dtype):
    with pytest.raises(UserError, match="Llama-style or GPT-2"):
        LoraModel(tiny(family, **settings).to(dtype), "query_key", 2, 2, 0)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(UserError, match=f"Could not load '{tmp_path}'"):
        load_causal_model(str(tmp_path), torch.float32)


def test_missing_weights_are_not_made_up(backbones, tmp_path):
    folder = shutil.copytree(backbones["sentencepiece"], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"num_hidden_layers": 3}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="lacks weights"):
        load_causal_model(str(folder), torch.float32)
