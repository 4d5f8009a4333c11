"""Builders that several test files share."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import torch

from cier.data.dataset import PARTS
from cier.jobs.job import Job
from cier.models.base import Dimensions, Examples, Pairs
from cier.models.cier import Cier, CierConfig
from cier.processes.liveness import Owner
from cier.protocol import Protocol
from cier.training.runtime import Runtime
from cier_flows.addresses import free_port

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
BIN = Path(sys.executable).parent
# `make test-gpu` sets it. A process has one device for good, since DeepSpeed does.
DEVICE = os.environ.get("TEST_DEVICE", "cpu")

EXAMPLES = Examples(
    Pairs(torch.tensor([0, 1, 2, 0, 3, 1]), torch.tensor([2, 0, 1, 1, 0, 2])),
    torch.tensor([5.0, 1.0, 3.0, 4.5, 2.0, 4.0]),
    [
        "the room was clean",
        "bad",
        "the pool was fine " * 9,
        "café naïve 🙂 isn't </s> <|endoftext|>",
        "the staff was slow and let us down",
        "12345",
    ],
    ["room", "breakfast", "pool", "swimming pool", "staff", "keyword"],
)


def tiny_config(backbone, **settings):
    return CierConfig(**{"backbone": backbone, "id_width": 16, "lora_dropout": 0} | settings)


def tiny_cier(backbone, dtype=torch.float32, **settings):
    """With an adapter that already matters: a new one adds exactly nothing."""
    torch.manual_seed(0)
    config, dimensions = (
        tiny_config(backbone, **settings),
        Dimensions(users=4, items=3, max_tokens=20),
    )
    model = Cier(config, dimensions, Cier.survey(config, dimensions, EXAMPLES, "cpu"), dtype)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    return model.to(DEVICE)


def make_job(folder, dataset, config, engine="torch", seed=0, model="cier", **protocol):
    dataset.save(folder / "dataset")
    return Job(
        dataset=folder / "dataset",
        split=1,
        model=model,
        config=config,
        protocol=Protocol(reference_tokenizer=SMOLLM2, **protocol),
        runtime=Runtime(engine=engine, device=DEVICE, precision="fp32"),
        seed=seed,
        folder=folder / "job",
        # Or ZeRO 3 would keep weights this small whole.
        deepspeed_settings={"zero_optimization": {"stage3_param_persistence_threshold": 0}},
    )


def inferred(job):
    """The path of the job's predictions, once it has made them."""
    job.infer()
    return job.folder / "inference" / "predictions.parquet"


@contextmanager
def living_owner(home):
    owner = Owner(home, "test")
    owner.marker.parent.mkdir(parents=True, exist_ok=True)
    owner.marker.touch()
    life = owner.try_lock("test")
    try:
        yield owner
    finally:
        life.release()


def write_sentencepiece(folder, sentences, **size):
    """A tokenizer.model with Llama's settings and no tokenizer.json, as OpenLLaMA ships."""
    import sentencepiece

    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=file,
            model_type="bpe",
            byte_fallback=True,
            split_digits=True,
            normalization_rule_name="identity",
            minloglevel=2,
            **size,
        )
    tokenizer = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))


def write_published(folder, dataset, splits=(1,)):
    folder.mkdir(parents=True)
    reviews = [
        {"user": user, "item": item, "rating": rating, "template": (feature, "good", sentence, 1)}
        for user, item, rating, sentence, feature in dataset.records.iter_rows()
    ]
    (folder / "reviews.pickle").write_bytes(pickle.dumps(reviews))
    for split in splits:
        (folder / str(split)).mkdir()
        for part in PARTS:
            rows = dataset.splits.filter(split=split, part=part)["row"]
            (folder / str(split) / f"{part}.index").write_text(" ".join(map(str, rows)))
    return folder


def clean_environment(**variables):
    """A new terminal's: nothing in it points at a server or a home."""
    ours = ("CIER_", "PREFECT_", "MLFLOW_")
    return {k: v for k, v in os.environ.items() if not k.startswith(ours)} | variables


def run_command(program, *arguments, cwd, timeout=600, **variables):
    return subprocess.run(
        [BIN / program, *map(str, arguments)],
        cwd=cwd,
        env=clean_environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
    )


@contextmanager
def served(model, cwd, **variables):
    """`mlflow models serve` on a free port, and a function that asks it for predictions."""
    port = free_port()
    arguments = ["models", "serve", "-m", model, "--env-manager=local", f"--port={port}"]
    environment = clean_environment(PATH=f"{BIN}:{os.environ['PATH']}", **variables)
    with subprocess.Popen(
        [BIN / "mlflow", *arguments], cwd=cwd, env=environment, start_new_session=True
    ) as server:

        def ask(request):
            while True:
                assert server.poll() is None
                try:
                    reply = httpx.post(
                        f"http://127.0.0.1:{port}/invocations", json=request, timeout=120
                    )
                except httpx.ConnectError:
                    time.sleep(0.2)
                    continue
                assert reply.is_success, reply.text
                return reply.json()["predictions"]

        try:
            yield ask
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def mlflow_runs(home):
    """The client, and the runs in the order that they began."""
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{home}/mlflow/mlflow.db")
    experiment = client.get_experiment_by_name("cier").experiment_id
    return client, client.search_runs([experiment], order_by=["start_time ASC"])


def still_running(processes):
    _, alive = psutil.wait_procs(processes, timeout=10)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


class Interrupted(Exception):
    pass


def stopping_at(step):
    """A listener that ends training after that step, before its checkpoint."""

    def listen(progress):
        if progress.stage == "train" and progress.step == step:
            raise Interrupted

    return listen
