"""A rating from a review's words: an encoder fine-tuned with a head, or as a cloze prompt."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, cast
from uuid import uuid4

import torch
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)
from torch import Tensor
from torch.nn.functional import cross_entropy

from cier.backbone.encoder import PackedTexts, load_encoder
from cier.backbone.prompt import NO_TOKEN
from cier.config import listed
from cier.inference import batches
from cier.layers.ratings import rating_distribution
from cier.models.base import Dimensions, Examples, Loss, Pairs, Tensors, Trainable, TrainingConfig
from cier.pretrained import LOCAL, PretrainedName, load_tokenizer, loaded_revision
from cier.progress import Listener, ignore
from cier.sentiment.cloze import SLOT, Verbalizer, encode_reviews
from cier.training.checkpoints import Checkpoints
from cier.training.engines import open_engine
from cier.training.loop import Fit
from cier.training.runtime import Runtime
from cier.training.stages import fit_stages

_MOST_REMEMBERED_BYTES = 2**30


def _with_one_slot(template: str) -> str:
    if len(SLOT.findall(template)) != 1:
        raise ValueError("it must hold [x] once, where the label word goes")
    return template


class ClassifierConfig(TrainingConfig):
    """The defaults are the published settings of a head."""

    backbone: PretrainedName
    backbone_revision: str | None = None
    backbone_layers: PositiveInt | None = None  # keep only the first layers
    trained_layers: PositiveInt | None = None  # the last ones; None trains the embeddings too
    paradigm: Literal["head", "prompt"] = "head"
    template: Annotated[str, AfterValidator(_with_one_slot)] = "Overall, it was a [x] product."
    label_words: Annotated[
        tuple[str, ...], BeforeValidator(listed), Field(min_length=5, max_length=5)
    ] = ("awful", "bad", "fair", "good", "wonderful")
    max_tokens: int = Field(default=32, ge=3, le=512)
    learning_rate: PositiveFloat = 5e-5
    weight_decay: NonNegativeFloat = 0.01
    epochs: PositiveInt = 3
    batch_size: PositiveInt = 64
    max_gradient_norm: PositiveFloat | None = 1.0


def classifier_preset(name: str, preset: str) -> ClassifierConfig:
    backbone = (
        "FacebookAI/roberta-base" if name.endswith("roberta") else "google-bert/bert-base-cased"
    )
    is_prompt = "prompt" in name
    settings: dict[str, dict[str, Any]] = {
        "paper": {"epochs": 10 if is_prompt else 3},
        # docs/sentiment-cf.md says how these were chosen.
        "small": {"trained_layers": 2, "epochs": 2, "learning_rate": 2e-4, "decay_share": 1.0},
        "smoke": {"backbone_layers": 1, "trained_layers": 1, "epochs": 1},
    }
    return ClassifierConfig(
        backbone=backbone, paradigm="prompt" if is_prompt else "head", **settings[preset]
    )


class _Remembered(dict[bytes, Tensor]):
    """What the frozen layers make of each text, which no epoch or seed changes."""

    size = 0


@lru_cache(maxsize=1)
def _remembered(*encoder_and_prompt: object) -> _Remembered:
    return _Remembered()


class RatingClassifier(Trainable):
    config: ClassifierConfig

    def __init__(self, config: ClassifierConfig) -> None:
        dimensions = Dimensions(users=1, items=1, max_tokens=config.max_tokens)  # it sees no IDs
        super().__init__(config, dimensions, {}, torch.float32)
        source = config.backbone, config.backbone_revision
        self.tokenizer = load_tokenizer(*source)
        self.template = config.template if config.paradigm == "prompt" else None
        self.model = load_encoder(*source, config.backbone_layers, self.template is not None)
        self.is_bert = self.model.config.model_type == "bert"
        encoder = self.model.base_model
        layers = len(encoder.encoder.layer)
        self.first_trained = max(0, layers - (config.trained_layers or layers))
        if config.trained_layers:
            encoder.embeddings.requires_grad_(False)
            encoder.encoder.layer[: self.first_trained].requires_grad_(False)
        if self.template is not None:
            head = self.model.cls.predictions if self.is_bert else self.model.lm_head
            head.decoder = Verbalizer(
                head.decoder, self.tokenizer, self.template, config.label_words
            )
        # A folder can be written again, and has no revision to tell by.
        revision = self.provenance()["backbone_revision"]
        version = uuid4() if revision == LOCAL else revision
        self._frozen_part = config.backbone, version, self.first_trained, self.template

    def learn(
        self,
        training: tuple[Sequence[str], Sequence[float]],
        validation: tuple[Sequence[str], Sequence[float]],
        runtime: Runtime,
        seed: int,
        deepspeed_settings: dict[str, Any] | None = None,
        listener: Listener = ignore,
        checkpoints: Checkpoints | None = None,
    ) -> Fit:
        """From texts and their ratings. The validation rows choose the epoch."""

        def examples(texts: Sequence[str], ratings: Sequence[float]) -> Examples:
            nobody = torch.zeros(len(texts), dtype=torch.long)
            return Examples(
                Pairs(nobody, nobody), torch.tensor(ratings, dtype=torch.float32), texts, ()
            )

        self.to(runtime.resolved().device)
        engine = partial(open_engine, self, runtime, deepspeed_settings)
        rows = examples(*training), examples(*validation)
        return fit_stages(
            self, engine, *rows, seed, listener, runtime.accumulation_steps, checkpoints
        )

    @torch.no_grad()
    def classify(self, texts: Sequence[str], listener: Listener = ignore) -> list[int]:
        """Each text's likeliest rating."""
        self.eval()
        distinct, ratings = list(dict.fromkeys(texts)), []
        for rows in batches(self, len(distinct), listener):
            ratings += (self.logits(self._encode(distinct[rows])).argmax(dim=1) + 1).tolist()
        rating_of = dict(zip(distinct, ratings, strict=True))
        return [rating_of[text] for text in texts]

    def encode(self, examples: Examples) -> Tensors:
        return {"rating": examples.ratings} | self._encode(examples.explanations)

    def forward(self, batch: Tensors) -> dict[str, Loss]:
        logits = self.logits(batch)
        target = rating_distribution(batch["rating"]).to(logits.device)
        return {"rating": Loss(cross_entropy(logits, target, reduction="sum"), len(target))}

    def logits(self, rows: Tensors) -> Tensor:
        model, real = self.model, rows["tokens"] != NO_TOKEN
        packed = PackedTexts(real.sum(dim=1), model.device)
        if self.config.trained_layers:
            states = self._frozen_states(rows["tokens"])
        else:
            states = packed.embed(model.base_model, rows["tokens"][real].to(model.device))
        *lower, last = model.base_model.encoder.layer[self.first_trained :]
        for layer in lower:
            states = packed.run(layer, states)
        read = packed.run(last, states, only=packed.starts + rows["read"].to(model.device))
        if self.template is not None:
            logits = (model.cls if self.is_bert else model.lm_head)(read)
        elif self.is_bert:
            logits = model.classifier(model.dropout(model.bert.pooler(read[:, None])))
        else:
            logits = model.classifier(read[:, None])
        return cast(Tensor, logits)

    def optimizer(self) -> torch.optim.Optimizer:
        trained = [weight for weight in self.parameters() if weight.requires_grad]
        config = self.config
        return torch.optim.AdamW(
            trained, config.learning_rate, weight_decay=config.weight_decay, fused=True
        )

    def provenance(self) -> dict[str, str]:
        revision = self.config.backbone_revision or loaded_revision(self.config.backbone)
        return {"backbone_revision": revision}

    def _encode(self, texts: Sequence[str]) -> Tensors:
        return encode_reviews(self.tokenizer, texts, self.template, self.config.max_tokens)

    @torch.no_grad()
    def _frozen_states(self, tokens: Tensor) -> Tensor:
        """Without dropout, so that they can be remembered."""
        memory = _remembered(*self._frozen_part, self.model.device)
        texts = [row[row != NO_TOKEN] for row in tokens]
        keys = [text.numpy().tobytes() for text in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in memory}
        if new:
            encoder, lengths = self.model.base_model, list(map(len, new.values()))
            packed = PackedTexts(torch.tensor(lengths), encoder.device)
            encoder.embeddings.eval()
            states = packed.embed(encoder, torch.cat(list(new.values())).to(encoder.device))
            for layer in encoder.encoder.layer[: self.first_trained]:
                states = packed.run(layer.eval(), states)
            new = dict(zip(new, states.split(lengths), strict=True))
            if memory.size < _MOST_REMEMBERED_BYTES:
                memory.update(new)
                memory.size += states.nbytes
        return torch.cat([new[key] if key in new else memory[key] for key in keys])
