"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cier.errors import UserError
from cier.models.base import Examples, Loss, Tensors, Trainable, joint_loss
from cier.progress import Listener, Progress, ignore
from cier.training.engines import Engine

# Reading a loss waits for the device, so a long run reads only this many.
_MOST_CURVE_POINTS = 2_000


@dataclass(frozen=True)
class Fit:
    epochs_run: int
    best_epoch: int
    best_validation_loss: float


def fit_stages(
    model: Trainable,
    open_engine: Callable[[], AbstractContextManager[Engine]],
    training: Examples,
    validation: Examples,
    seed: int,
    listener: Listener = ignore,
) -> Fit:
    """`fit` for each of the model's stages. Epochs and the curves' steps count on across them."""
    result = Fit(0, 0, math.inf)
    steps_before = 0

    def listen(progress: Progress) -> None:
        listener(replace(progress, step=steps_before + progress.step))

    for stage in range(1, model.stages + 1):
        model.begin_stage(stage)
        with open_engine() as engine:
            last = fit(model, engine, training, validation, seed + stage - 1, listen)
        before = result.epochs_run
        result = Fit(before + last.epochs_run, before + last.best_epoch, last.best_validation_loss)
        steps_before = result.epochs_run * math.ceil(len(training.pairs) / model.config.batch_size)
    return result


def fit(
    model: Trainable,
    engine: Engine,
    training: Examples,
    validation: Examples,
    seed: int,
    listener: Listener = ignore,
) -> Fit:
    """Train `model`, and leave it with the weights of its best epoch by validation loss."""
    config = model.config
    training_rows, validation_rows = model.encode(training), model.encode(validation)
    training_rows["row"] = torch.arange(len(training.pairs))
    steps = config.epochs * math.ceil(len(training.pairs) / config.batch_size)
    curve_interval = math.ceil(steps / _MOST_CURVE_POINTS)
    generator = torch.Generator().manual_seed(seed)
    trained: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
    trained += model.buffers()
    best_loss, best_epoch, best_weights = math.inf, 0, []
    learning_rates = [group["lr"] for group in engine.optimizer.param_groups]
    decay_steps = max(1.0, config.decay_share * steps)
    step = setbacks = 0

    listener(Progress("train", 0, steps))
    for epoch in range(1, config.epochs + 1):
        model.train()
        order = torch.randperm(len(training.pairs), generator=generator)
        for rows in _batches(training_rows, order, config.batch_size):
            for group, rate in zip(engine.optimizer.param_groups, learning_rates, strict=True):
                group["lr"] = rate * min(1.0, (steps - step) / decay_steps)
            losses = engine(model.training_batch(rows, step, steps, generator))
            loss = joint_loss(losses)
            engine.backward(loss)
            engine.step()
            step += 1
            curves = _read("train", loss, losses, step) if step % curve_interval == 0 else {}
            listener(Progress("train", step, steps, curves, step))

        losses = validation_losses(model, validation_rows, listener)
        curves = _read("validation", model.validation_loss(losses), losses, step)
        listener(Progress("train", step, steps, curves, step))
        if curves["validation_loss"] < best_loss or config.patience is None:
            best_loss, best_epoch = curves["validation_loss"], epoch
            best_weights = [weight.detach().to("cpu", copy=True) for weight in trained]
        else:
            setbacks += 1
            if setbacks == config.patience:
                break
            learning_rates = [rate * config.setback_decay for rate in learning_rates]

    with torch.no_grad():
        for weight, best in zip(trained, best_weights, strict=True):
            weight.copy_(best)
    return Fit(epoch, best_epoch, best_loss)


@torch.no_grad()
def validation_losses(
    model: Trainable, rows: Tensors, listener: Listener = ignore
) -> dict[str, Loss]:
    model.eval()
    count = len(next(iter(rows.values())))
    size = model.config.batch_size
    sums: dict[str, Loss] = {}
    listener(Progress("validation loss", 0, count))
    for number, batch in enumerate(_batches(rows, torch.arange(count), size), start=1):
        for name, loss in model.forward(model.validation_batch(batch)).items():
            before = sums.get(name, Loss(torch.tensor(0.0), 0))
            sums[name] = Loss(
                before.total + loss.total.double(), before.size + loss.size, loss.weight
            )
        listener(Progress("validation loss", min(number * size, count), count))
    return sums


def _batches(rows: Tensors, order: Tensor, size: int) -> Iterator[Tensors]:
    for start in range(0, len(order), size):
        chosen = order[start : start + size]
        yield {name: column[chosen] for name, column in rows.items()}


@torch.no_grad()
def _read(part: str, whole: Tensor, losses: dict[str, Loss], step: int) -> dict[str, float]:
    """The losses as points of the curves."""
    joint = whole.item()
    if not math.isfinite(joint):
        raise UserError(f"The {part} loss became {joint} at step {step}. Lower the learning rates.")
    named = {f"{part}_{name}_loss": loss.mean.item() for name, loss in losses.items()}
    return {f"{part}_loss": joint, **named}
