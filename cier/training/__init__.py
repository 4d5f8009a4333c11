"""The one training loop, its engines, and saved models."""

import os

# Importing DeepSpeed would set this to 1. PyTorch then counts a GPU whose driver is too old for it
# as available, and every Adam step fails, even on the CPU.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "0")
