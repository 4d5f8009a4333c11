"""Fitting a backbone's training into memory, by activation checkpointing.

A layer whose activations are not kept runs again in the backward pass, with the same dropout. So
unlike accumulation, this leaves the result exactly as it is, whatever memory a machine has free.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cier.backbone.language_model import LanguageModel
from cier.devices import free_memory, without_heap_gaps
from cier.models.base import Examples, Trainable, joint_loss
from cier.training import ranks
from cier.training.runtime import Runtime

# Of the free memory. The rest is for the logits, the layer at work and the allocator's gaps.
_ACTIVATIONS_SHARE = 0.4
# Of each trained weight: its gradient, Adam's two moments, and ZeRO's copies.
_COPIES = 6
_MEASURED_ROWS = 4


class _Checkpointing:
    """Before each pass, marks as few layers to run again as that pass's length allows."""

    def __init__(self, backbone: Any) -> None:
        from transformers.modeling_layers import GradientCheckpointingLayer

        self.kept_tokens = math.inf  # whose activations fit in memory, through every layer
        self.tokens = 0  # of the last pass
        self._layers = [
            each for each in backbone.modules() if isinstance(each, GradientCheckpointingLayer)
        ]
        backbone.activation_checkpointing_enable({"use_reentrant": False})
        backbone.disable_input_require_grads()  # which only the reentrant kind needs

    def __call__(self, backbone: Any, arguments: Any, options: dict[str, Any]) -> None:
        self.tokens = options["inputs_embeds"].shape[:2].numel()
        kept = len(self._layers) * self.kept_tokens / self.tokens
        for number, layer in enumerate(reversed(self._layers), start=1):
            layer.gradient_checkpointing = number > kept


@contextmanager
def fitted_to_memory(
    model: Trainable, training: Examples, runtime: Runtime
) -> Iterator[dict[str, float]]:
    """For a model on its device, before an engine opens. It gives what it found, as measures."""
    language_model = next((m for m in model.modules() if isinstance(m, LanguageModel)), None)
    if language_model is None:
        yield {}
        return
    backbone, device = language_model.model.base_model, language_model.device
    checkpointing = _Checkpointing(backbone)
    longest = _longest_batches(model, training)
    rows = math.ceil(model.config.batch_size / ranks.count() / runtime.accumulation_steps)
    with ExitStack() as stack:
        stack.enter_context(backbone.register_forward_pre_hook(checkpointing, with_kwargs=True))
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            needed = _activation_bytes(model.train(), longest(_MEASURED_ROWS))
            trained = sum(each.nbytes for each in model.parameters() if each.requires_grad)
            budget = _ACTIVATIONS_SHARE * max(0, free_memory(device) - _COPIES * trained)
            share = budget / (needed * rows / _MEASURED_ROWS)
            checkpointing.kept_tokens = budget / needed * checkpointing.tokens
            if device.type == "cuda":  # a CPU's lack of memory cannot be caught
                share *= _rehearse(model, longest(rows), checkpointing, _COPIES * trained)
        if ranks.count() > 1 or runtime.zero_stage == 3:
            # ZeRO expects every rank, at every step, to run the layers in one order.
            share = float(min(ranks.gathered(share)) >= 1)
            checkpointing.kept_tokens = math.inf if share else 0
        if share < 1 and device.type == "cpu":
            stack.enter_context(without_heap_gaps())
        yield {"recomputed_share": 1 - share} if share < 1 else {}


def _longest_batches(model: Trainable, training: Examples) -> Callable[[int], Any]:
    """Batches that hold nothing but the longest sentence, as the curriculum's last ones might."""
    row = max(range(len(training.pairs)), key=lambda n: len(training.explanations[n]))
    one = slice(row, row + 1)
    columns = model.encode(
        replace(
            training,
            pairs=training.pairs[one],
            ratings=training.ratings[one],
            explanations=training.explanations[one],
            features=training.features[one],
            table=None if training.table is None else training.table[one],
        )
    )
    return lambda rows: model.validation_batch(
        {name: column[[0] * rows] for name, column in columns.items()}
    )


def _activation_bytes(model: Trainable, batch: Any) -> int:
    """What a forward pass keeps for the backward pass, besides the weights."""
    storages = {}

    def note(saved: Tensor) -> None:
        storages[saved.untyped_storage().data_ptr()] = saved.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        model(batch)
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    return sum(own.nbytes() for address, own in storages.items() if address not in weights)


def _rehearse(model: Trainable, batch: Any, checkpointing: _Checkpointing, reserved: int) -> float:
    """Run out of memory now, if ever. Gives the share of the activations' budget that did fit."""
    budget, device = checkpointing.kept_tokens, next(model.parameters()).device
    optimizer_room = torch.empty(reserved, dtype=torch.uint8, device=device)  # noqa: F841
    for share in (1, 0.5, 0):
        checkpointing.kept_tokens = share * budget
        try:
            torch.autograd.backward(joint_loss(model(batch)))
            break
        except torch.OutOfMemoryError:
            if not share:
                raise
        finally:
            model.zero_grad()
    return share
