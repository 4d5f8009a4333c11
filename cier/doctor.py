"""`cier doctor`: whether this machine can run a benchmark, and with what."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
import torch

from cier.coherence import calibrated
from cier.errors import UserError
from cier.files import FEWEST_FREE_BYTES, free_bytes
from cier.hub import fetch_config
from cier.pretrained import pretrained_parts
from cier.self_check import check_fast_path
from cier.settings.plan import Plan, make_plan
from cier.training.runtime import Runtime


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "warning", "failed"]  # failed: the default benchmark cannot run
    detail: str


def examine(home: Path) -> Iterator[Finding]:
    plan = make_plan([], "auto", 0, {})
    runtime = plan.runtime
    yield Finding("Device", "ok", f"{runtime.device}: {_hardware(runtime)}")
    if runtime.device == "cpu" and (driver := _driver()):
        yield Finding("GPU", "warning", driver)
    why = "has" if runtime.precision == "bf16" else "lacks"
    yield Finding("Precision", "ok", f"{runtime.precision}: the device {why} bf16 instructions")
    yield Finding("Preset", "ok", f"auto is {plan.preset}: {plan.preset_reason}")
    yield _attempt("DeepSpeed", lambda: check_fast_path(runtime))
    needed = _pretrained(plan)
    for part in needed | _pretrained(make_plan([], "paper", 0, {})):
        finding = _attempt(f"Model {part[0]}", lambda: _reach(*part))  # noqa: B023
        if finding.state == "failed" and part not in needed:
            finding = Finding(finding.check, "warning", f"Only `paper` needs it. {finding.detail}")
        yield finding
    from huggingface_hub.constants import HF_HUB_CACHE

    for purpose, folder in {"CIER_HOME": home, "downloads": Path(HF_HUB_CACHE)}.items():
        free = free_bytes(folder)
        state: Literal["ok", "failed"] = "ok" if free >= FEWEST_FREE_BYTES else "failed"
        yield Finding(f"Disk for {purpose}", state, f"{free / 1e9:,.1f} GB free at {folder}")


def _attempt(check: str, work: Callable[[], str]) -> Finding:
    try:
        return Finding(check, "ok", work())
    except UserError as error:
        return Finding(check, "failed", str(error))
    except Exception as error:
        return Finding(check, "failed", f"{error!r}. --set engine=torch does without it.")


def _hardware(runtime: Runtime) -> str:
    memory = psutil.virtual_memory().total / 1e9
    parts = [f"{len(os.sched_getaffinity(0))} cores and {memory:.0f} GB"]
    for number in range(torch.cuda.device_count() if runtime.device == "cuda" else 0):
        gpu = torch.cuda.get_device_properties(number)
        parts.append(f"{gpu.name} with {gpu.total_memory / 1e9:.0f} GB")
    return f"{', '.join(parts)}; PyTorch {torch.__version__}"


def _driver() -> str | None:
    """Why a GPU that NVIDIA's driver lists is not in use."""
    if not torch.cuda.device_count():
        return None
    return (
        f"PyTorch {torch.__version__} needs a driver for CUDA {torch.version.cuda}, and cannot use "
        "this one. Update the driver, or install PyTorch's build for an older CUDA."
    )


def _pretrained(plan: Plan) -> dict[tuple[str, str | None], None]:
    settings = plan.protocol, *plan.configs.values()
    parts = [part for each in settings for part in pretrained_parts(each)]
    return dict.fromkeys([*parts, (calibrated.MODEL, None)])


def _reach(name: str, revision: str | None) -> str:
    from huggingface_hub import try_to_load_from_cache

    fetch_config(name, revision)
    files = [
        f"{stem}{end}"
        for stem in ("model.safetensors", "pytorch_model.bin")
        for end in ("", ".index.json")
    ]
    is_here = any(isinstance(try_to_load_from_cache(name, file), str) for file in files)
    return "downloaded" if is_here else "not downloaded yet; its first use needs the network"
