"""A backbone of OpenLLaMA 7B's shape, with random weights and no network."""

import json
from functools import cache

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, LlamaConfig

from cier import oracle
from cier.backbone import prompt
from cier.models import adapted
from tests.support import write_sentencepiece

SHAPE = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}


def write_backbone(folder, dataset, layers):
    """Its configuration, and a tokenizer trained on the dataset and the prompt, so that words are
    mostly single tokens, as they are in the real one.
    """
    words = f'{prompt._INSTRUCTION} for the is 1 2 3 4 5 explanation " keyword "'
    sentences = [*dataset.records["explanation"].head(50_000), *[words] * 100]
    write_sentencepiece(folder, sentences, vocab_size=8000, hard_vocab_limit=False)
    LlamaConfig(num_hidden_layers=layers, **SHAPE).save_pretrained(folder)


def write_weights(folder):
    """In bf16, a file for each tensor, so that they are never all in memory."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(LlamaConfig.from_pretrained(folder))
    torch.manual_seed(0)
    drawn = cache(lambda shape: (0.02 * torch.randn(shape) + (len(shape) == 1)).bfloat16())
    files = {name: f"{name}.safetensors" for name in model.state_dict()}
    for name, weight in model.state_dict().items():
        save_file({name: drawn(weight.shape)}, folder / files[name])
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def use_random_weights(device):
    """From now on in this process, both versions of CIER draw the same weights and load none."""

    def draw(name, dtype, *_):
        torch.manual_seed(0)
        with torch.device(device):
            return AutoModelForCausalLM.from_config(LlamaConfig.from_pretrained(name), dtype=dtype)

    adapted.load_causal_model = oracle.load_causal_model = draw
