"""One CIER job under ZeRO across machines, with no Prefect or MLflow. See docs/scaling.md."""

import os
import sys
from pathlib import Path

from cier.jobs.orders import planned_job
from cier.settings.plan import make_plan
from cier.training import ranks

dataset, split, out, preset = [*sys.argv[1:], "paper"][:4]
slurm = {name.removeprefix("SLURM_"): value for name, value in os.environ.items()}
plan = make_plan(["cier"], preset, 0, {"zero_stage": 3, "processes": slurm["NTASKS"]})
Path(out).mkdir(parents=True, exist_ok=True)
rendezvous = Path(out, f"ranks-{slurm['JOB_ID']}-{slurm['STEP_ID']}")
rank, size, on_machine = (int(slurm[name]) for name in ("PROCID", "NTASKS", "LOCALID"))
ranks.join(plan.runtime.device, rendezvous, rank, size, on_machine)
job = planned_job(plan, Path(dataset), int(split), "cier")
job.folder, job.checkpoints = Path(out), Path(out, "checkpoints")
if not job.folder_of("train").exists():
    job.train()
job.infer()
