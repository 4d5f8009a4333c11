import os
import subprocess
import sys

import pytest

from cier.backbone import attention
from cier.errors import UserError
from cier.self_check import check_fast_path
from cier.training.runtime import Runtime


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_kernel_with_wrong_gradients_is_caught(monkeypatch, precision):
    runtime, kernel = Runtime(device="cpu", precision=precision), attention.attention_kernel
    assert "as the plain version did" in check_fast_path(runtime)
    monkeypatch.setattr(attention, "attention_kernel", lambda *a, **k: kernel(*a, **k).detach())
    with pytest.raises(UserError, match="where the plain version's went to"):
        check_fast_path(runtime)


@pytest.mark.slow
def test_deepspeed_does_not_make_pytorch_believe_in_a_gpu_with_an_old_driver():
    script = """
import torch
from cier.training.engines import Runtime, import_engine
torch.cuda._device_count_nvml = lambda: 1
torch._C._cuda_getDeviceCount = lambda: 0
import_engine(Runtime(device="cpu"))
assert not torch.cuda.is_available()
"""
    environment = {name: value for name, value in os.environ.items() if "NVML" not in name}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
