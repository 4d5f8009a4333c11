"""A backbone of OpenLLaMA 7B's shape, with random weights and no network."""

import torch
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


def use_random_weights(device):
    """From now on in this process, both versions of CIER draw the same weights and load none."""

    def draw(name, dtype, *_):
        torch.manual_seed(0)
        with torch.device(device):
            return AutoModelForCausalLM.from_config(LlamaConfig.from_pretrained(name), dtype=dtype)

    adapted.load_causal_model = oracle.load_causal_model = draw
