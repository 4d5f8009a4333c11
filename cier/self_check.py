"""The fast path against the plain version, on this machine's device. It needs no network."""

import sys
from contextlib import redirect_stdout
from importlib.metadata import version
from tempfile import TemporaryDirectory

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.hub import loading
from cier.models.base import Dimensions, joint_loss
from cier.models.cier import Cier, CierConfig
from cier.oracle import PlainCier
from cier.training.engines import open_engine
from cier.training.fitting import examples
from cier.training.runtime import Runtime
from cier.training.saved import KnownIds
from cier.training.steps import take_step

_ROWS, _STEPS = 16, 4
# Of the fall in the loss, and of a rating in stars.
_TOLERANCE = {"fp32": 1e-3, "bf16": 0.1}


def check_fast_path(runtime: Runtime) -> str:
    """Train both with AdamW, ours under its real engine, then have both rate."""
    table = synthetic_sample(records=_ROWS).records
    ids = KnownIds(table["user"], table["item"])
    dimensions = Dimensions(users=len(ids.users), items=len(ids.items), max_tokens=12)
    rows, generator = examples(table, ids), torch.Generator().manual_seed(0)
    with TemporaryDirectory() as folder:
        _write_backbone(folder, table["explanation"].to_list())
        config = CierConfig(backbone=folder, id_width=32, lora_dropout=0, lora_learning_rate=1e-3)
        fast = Cier(config, dimensions, {}, runtime.dtype).to(runtime.device).train()
        plain = PlainCier(fast).train()
    batch = fast.training_batch(fast.encode(rows), 1, 2, generator)
    with redirect_stdout(sys.stderr), open_engine(fast, runtime) as engine:
        ours = [joint_loss(take_step(fast, engine, batch, _ROWS)).item() for _ in range(_STEPS)]
    theirs = [plain.step(batch).item() for _ in range(_STEPS)]
    fast.prepare_inference()
    loss_gap = abs(ours[-1] - theirs[-1]) / abs(theirs[0] - theirs[-1])
    rating_gap = float((fast.rate(rows.pairs) - plain.eval().rate(rows.pairs)).abs().max())
    if not all(gap <= _TOLERANCE[runtime.precision] for gap in (loss_gap, rating_gap)):
        raise UserError(
            f"On this {runtime.device} in {runtime.precision}, CIER's loss went to {ours[-1]:.3f} "
            f"where the plain version's went to {theirs[-1]:.3f}, and their ratings differ by "
            f"{rating_gap:.3f}. Install the versions in constraints.txt, or try precision=fp32."
        )
    return (
        f"under DeepSpeed {version('deepspeed')} at ZeRO stage {runtime.zero_stage}, CIER learnt "
        f"and rated as the plain version did, within {rating_gap:.0e} stars"
    )


def _write_backbone(folder: str, sentences: list[str]) -> None:
    """A tiny random Llama, with heads as wide as a real one's so that the same kernels run."""
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(sentences, show_progress=False, special_tokens=["</s>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="</s>")
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=256,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.05,
    )
    torch.manual_seed(0)
    with loading(folder):
        tokenizer.save_pretrained(folder)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
