"""One CIER job under ZeRO across machines. The backbone must still fit on one GPU.

    srun --nodes 2 --ntasks-per-node 4 --gpus-per-node 4 \\
        python -m deployments.examples.many_nodes DATASET SPLIT OUT [PRESET]
    cier score OUT/predictions.parquet --coherence

DATASET is a folder from `cier prepare`. OUT is on a shared disk, and belongs to this one job: the
same command goes on from the checkpoints in it. Nothing is logged to Prefect or MLflow.
Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to the cluster's private interface.
"""

import os
import sys
from pathlib import Path

from cier.job import Job
from cier.models.cier import Cier
from cier.training import ranks
from cier.training.runtime import Runtime
from deployments.presets import PROTOCOLS, deepspeed_settings


def main(dataset: str, split: str, out: str, preset: str = "paper") -> None:
    rank, size, on_machine, job_id, step = (
        int(os.environ[f"SLURM_{name}"])
        for name in ("PROCID", "NTASKS", "LOCALID", "JOB_ID", "STEP_ID")
    )
    folder, runtime = Path(out), Runtime(zero_stage=3, processes=size).resolved()
    folder.mkdir(parents=True, exist_ok=True)
    ranks.join(runtime.device, folder / f"ranks-{job_id}-{step}", rank, size, on_machine)
    settings = Cier.presets[preset], PROTOCOLS[preset], runtime
    job = Job(Path(dataset), int(split), "cier", *settings, 0, folder, deepspeed_settings())
    job.checkpoints = folder / "checkpoints"
    if not (folder / "model").exists():
        job.train()
    job.infer()


if __name__ == "__main__":
    main(*sys.argv[1:])
