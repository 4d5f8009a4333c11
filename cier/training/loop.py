"""The one training loop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cier.errors import UserError
from cier.models.base import Examples, Loss, Recommender, Rows, joint_loss
from cier.progress import Listener, Progress, ignore
from cier.training.engines import Engine

# Reading a loss waits for the device, so a long run reads only this many.
_MOST_CURVE_POINTS = 2_000


@dataclass(frozen=True)
class Fit:
    epochs_run: int
    best_epoch: int
    best_validation_loss: float


def fit(
    model: Recommender,
    engine: Engine,
    training: Examples,
    validation: Examples,
    seed: int,
    listener: Listener = ignore,
) -> Fit:
    """Train `model`, and leave it with the weights of its best epoch by validation loss."""
    config = model.config
    training_rows, validation_rows = model.encode(training), model.encode(validation)
    steps = config.epochs * math.ceil(len(training.pairs) / config.batch_size)
    curve_interval = math.ceil(steps / _MOST_CURVE_POINTS)
    generator = torch.Generator().manual_seed(seed)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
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
            engine.backward(joint_loss(losses))
            engine.step()
            step += 1
            curves = _read("train", losses, step) if step % curve_interval == 0 else {}
            listener(Progress("train", step, steps, curves, step))

        curves = _read("validation", validation_losses(model, validation_rows, listener), step)
        listener(Progress("train", step, steps, curves, step))
        if curves["validation_loss"] < best_loss:
            best_loss, best_epoch = curves["validation_loss"], epoch
            best_weights = [weight.detach().to("cpu", copy=True) for weight in trained]
        else:
            setbacks += 1
            if setbacks == config.patience:
                break

    with torch.no_grad():
        for weight, best in zip(trained, best_weights, strict=True):
            weight.copy_(best)
    return Fit(epoch, best_epoch, best_loss)


@torch.no_grad()
def validation_losses(
    model: Recommender, rows: Rows, listener: Listener = ignore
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


def _batches(rows: Rows, order: Tensor, size: int) -> Iterator[Rows]:
    for start in range(0, len(order), size):
        chosen = order[start : start + size]
        yield {name: column[chosen] for name, column in rows.items()}


@torch.no_grad()
def _read(part: str, losses: dict[str, Loss], step: int) -> dict[str, float]:
    """The losses as points of the curves."""
    joint = joint_loss(losses).item()
    if not math.isfinite(joint):
        raise UserError(f"The {part} loss became {joint} at step {step}. Lower the learning rates.")
    named = {f"{part}_{name}_loss": loss.total.item() / loss.size for name, loss in losses.items()}
    return {f"{part}_loss": joint, **named}
