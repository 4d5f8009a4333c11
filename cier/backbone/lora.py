"""A frozen language model with a peft LoRA adapter."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from cier.backbone.language_model import LanguageModel

LoraTargets = Literal["query_key", "attention", "all_linear"]

# GPT-2 and Phi-3 fuse their query, key and value projections into one.
_QUERY_KEY = "q_proj|k_proj|c_attn|qkv_proj"
_DOWN = (".down_proj", ".mlp.c_proj")
_LORA_MODULES: dict[LoraTargets, str] = {
    "query_key": rf".*\.({_QUERY_KEY})",
    "attention": rf".*\.({_QUERY_KEY}|v_proj|o_proj|attn\.c_proj)",
    "all_linear": "all-linear",
}


class LoraModel(LanguageModel):
    def __init__(self, model: Any, targets: LoraTargets, rank: int, alpha: float, dropout: float):
        from peft import LoraConfig, get_peft_model

        super().__init__(model)
        lora = LoraConfig(
            r=rank,
            lora_alpha=alpha,
            lora_dropout=dropout,
            target_modules=_LORA_MODULES[targets],
            fan_in_fan_out=model.config.model_type == "gpt2",
        )
        # peft changes `model` in place. Its wrapper is kept out of the module tree, or every
        # weight would be listed twice.
        self._adapter: Any
        try:
            self.__dict__["_adapter"] = get_peft_model(model, lora)
        except ValueError as error:
            raise self._unsupported() from error
        if model.dtype != torch.float32:
            for layer in self._adapted_layers():
                _narrow_products(layer)

    def first_feed_forward_output(self) -> Any:
        """That linear layer of the first block, if LoRA reaches it."""
        layers = (each for name, each in self.model.named_modules() if name.endswith(_DOWN))
        return next((each for each in layers if hasattr(each, "lora_A")), None)

    def save_adapter(self, folder: Path) -> None:
        # The word table is frozen; left to decide, peft asks the hub whether it changed.
        self._adapter.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # peft's blank model card

    def load_adapter(self, folder: Path) -> None:
        from peft import set_peft_model_state_dict
        from safetensors.torch import load_file

        set_peft_model_state_dict(self._adapter, load_file(folder / "adapter_model.safetensors"))

    def freeze_adapter(self) -> None:
        """Make LoRA cheap for inference. The model can no longer be trained or saved."""
        if self._adapter is None:
            return
        # Merged into bf16 weights, much of what LoRA learnt would be rounded away.
        if self.model.dtype == torch.float32:
            self._adapter.merge_and_unload()
        else:
            for layer in self._adapted_layers():
                down = layer.lora_A["default"].weight
                up = layer.lora_B["default"].weight * layer.scaling["default"]
                narrow = (weight.detach().T.to(self.model.dtype) for weight in (down, up))
                layer.forward = partial(_adapted_product, layer.base_layer, *narrow)
        self._adapter = None

    def _adapted_layers(self) -> list[Any]:
        return [each for each in self.model.modules() if hasattr(each, "lora_A")]


def _narrow_products(layer: Any) -> None:
    """Multiply in the backbone's precision, as under autocast. The weights stay in fp32.

    peft would widen every input, which makes LoRA cost half as much as the frozen layers do.
    """

    def product(part: Any, scale: float, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, (part.weight * scale).to(inputs.dtype))

    down, up = layer.lora_A["default"], layer.lora_B["default"]
    # Each part is still called as a module, since that is when ZeRO 3 gathers its weight.
    down.forward = partial(product, down, 1.0)
    up.forward = partial(product, up, layer.scaling["default"])
    layer.forward = lambda inputs: (
        layer.base_layer(inputs) + up(down(layer.lora_dropout["default"](inputs)))
    )


def _adapted_product(frozen: nn.Module, down: Tensor, up: Tensor, inputs: Tensor) -> Tensor:
    outputs: Tensor = frozen(inputs)
    outputs.view(-1, outputs.shape[-1]).addmm_(inputs.flatten(0, -2) @ down, up)
    return outputs
