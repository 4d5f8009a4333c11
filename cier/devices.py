"""Moving a batch's tensors to the model's device."""

import torch
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A plain `.to` would make the host wait until the GPU has finished all that is queued."""
    return tensor.to(device, non_blocking=device.type != "cpu")
