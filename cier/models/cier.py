"""CIER (Liu et al., AAAI 2025): predict the rating, then write the explanation from it.

Equation numbers are the paper's.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from cier.backbone.attention import CachedRows, PackedRows
from cier.backbone.continuation import Writing
from cier.backbone.prompt import NO_TOKEN, build_prompt, encode_targets
from cier.decoding import DecodingState, greedy_decode
from cier.devices import send
from cier.layers.id_start import id_starts, rating_facts
from cier.layers.ids import IdEmbedding
from cier.layers.ratings import (
    RATING_WORDS,
    expected_rating,
    rating_distribution,
    smooth_ratings,
    soft_rating_embedding,
)
from cier.layers.slot_start import start_slot
from cier.models.adapted import MEDIUM, SMALL, SMOKE, Adapted, AdaptedConfig
from cier.models.base import (
    Dimensions,
    Examples,
    Loss,
    ModelConfig,
    Pairs,
    Probability,
    Tensors,
)
from cier.pretrained import load_tokenizer

Schedule = Literal["curriculum", "two_stage", "vanilla"]

_BLAME = (" bad", " terrible", " poor", " awful")
_PRAISE = (" great", " excellent", " good", " wonderful")
_SLOT_ROWS, _SLOT_TOKENS = 128, 20  # of the sample on which the slot's start is fitted


class CierConfig(AdaptedConfig):
    """The defaults are the published settings."""

    inference_only: ClassVar[set[str]] = {"inference_batch_size", "mask_rating"}

    id_width: PositiveInt | None = 1024  # the backbone's, if none
    id_start: Literal["random", "training_rows"] = "random"
    slot_start: Literal["random", "sentiment"] = "random"  # of LoRA's reading of the rating
    id_init_gain: PositiveFloat = 1.0  # of the ID tables' Xavier initialisation
    id_learning_rate: NonNegativeFloat = 1e-3
    projection_learning_rate: PositiveFloat | None = None  # if not id_learning_rate
    rating_weight: NonNegativeFloat = 0.1  # lambda
    smoothing_probability: Probability = 0.2  # gamma
    schedule: Schedule = "curriculum"  # of the keyword and explanation tasks
    rating_slot: Literal["sr2we", "linear", "absent"] = "sr2we"
    mask_rating: bool = False  # CIER-M: the slot is masked while the explanation is written


def explanation_probability(step: int, steps: int, schedule: Schedule = "curriculum") -> float:
    """The curriculum of equation 6, or one of its ablations."""
    return {"curriculum": step / steps, "two_stage": 3 * step >= steps, "vanilla": 1}[schedule]


@dataclass(frozen=True)
class Batch:
    pairs: Pairs
    rating_target: Tensor  # [rows, 5]
    rating_input: Tensor  # [rows, 5]: the target, perhaps smoothed
    explains: Tensor  # [rows]: true for the explanation task, false for the keyword task
    target: Tensor  # [rows, max_tokens], filled up with NO_TOKEN
    bias_shifts: Tensor  # [rows, 2]: in stars; 0 unless the IDs started from these rows


# Chosen on validation rows; docs/settings.md gives the reasons.
_SMALL: dict[str, Any] = SMALL | {
    "id_width": None,
    "id_start": "training_rows",
    "slot_start": "sentiment",
    "id_init_gain": 0.02,
    "id_learning_rate": 2e-4,
    "projection_learning_rate": 1e-4,
    "rating_weight": 0.5,
    "epochs": 2,
}


class Cier(Adapted):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": CierConfig(),
        "medium": CierConfig(**_SMALL | MEDIUM),
        "small": CierConfig(**_SMALL),
        "smoke": CierConfig(**SMOKE, id_width=32),
    }
    config: CierConfig
    verbalizer: Tensor

    def __init__(
        self, config: CierConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self.prompt = build_prompt(self.tokenizer)
        width = self.language_model.width
        id_width = config.id_width or width
        self.ids = nn.ModuleDict(
            {
                "user": IdEmbedding(dimensions.users, id_width, width, config.id_init_gain),
                "item": IdEmbedding(dimensions.items, id_width, width, config.id_init_gain),
            }
        )
        if config.rating_slot == "linear":
            self.ids["rating"] = nn.Linear(5, width)
            nn.init.xavier_uniform_(self.ids.get_parameter("rating.weight"))
        self.register_buffer("verbalizer", torch.tensor(self.prompt.verbalizer), persistent=False)
        if "training_explanation" in facts:  # a saved model has its weights instead
            self._start_from_training_rows()

    @classmethod
    def survey(
        cls, config: CierConfig, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        if config.id_start == config.slot_start == "random":
            return {}
        tokenizer = load_tokenizer(config.backbone, config.backbone_revision)
        texts = {"explanation": training.explanations, "keyword": training.features}
        return rating_facts(training) | {
            f"training_{name}": encode_targets(tokenizer, own, dimensions.max_tokens)
            for name, own in texts.items()
        }

    @property
    def takes_rating(self) -> bool:
        return self.config.rating_slot != "absent"

    def encode(self, examples: Examples) -> Tensors:
        limit = self.dimensions.max_tokens
        return super().encode(examples) | {
            "explanation": encode_targets(self.tokenizer, examples.explanations, limit),
            "keyword": encode_targets(self.tokenizer, examples.features, limit),
        }

    def training_batch(
        self, rows: Tensors, step: int, steps: int, generator: torch.Generator
    ) -> Batch:
        rating = rating_distribution(rows["rating"])
        draw = torch.rand(len(rating), generator=generator)
        explains = draw < explanation_probability(step, steps, self.config.schedule)  # equation 7
        shifts = self.facts.get("training_bias_shifts")
        return Batch(
            Pairs(rows["user_idx"], rows["item_idx"]),
            rating_target=rating,
            rating_input=smooth_ratings(rating, self.config.smoothing_probability, generator),
            explains=explains,
            target=torch.where(explains[:, None], rows["explanation"], rows["keyword"]).long(),
            bias_shifts=torch.zeros(len(rating), 2) if shifts is None else shifts[rows["row"]],
        )

    def validation_batch(self, rows: Tensors) -> Batch:
        rating = rating_distribution(rows["rating"])
        explains = torch.ones(len(rating), dtype=torch.bool)
        pairs = Pairs(rows["user_idx"], rows["item_idx"])
        return Batch(
            pairs, rating, rating, explains, rows["explanation"].long(), torch.zeros(len(rating), 2)
        )

    def forward(self, batch: Batch) -> dict[str, Loss]:
        """Both losses from one packed sequence. The layout is worked out on the CPU."""
        model, device = self.language_model, self.language_model.device
        tokens, is_target = self._task_and_target(batch)
        question = self._rating_question(batch.pairs, batch.bias_shifts)
        # The input at column `lead` + c predicts tokens[:, c]; a row's last is never fed in.
        answer = self._from_rating(batch.rating_input, tokens[:, :-1].clamp(min=0))
        asked = question.shape[1]
        lead = asked + answer.shape[1] - tokens.shape[1]
        real = pad(tokens != NO_TOKEN, (lead, 0), value=True)
        layout = PackedRows(len(self.prompt.instruction), real, device, model.length_step)
        rows = layout.pack(torch.cat([question, answer], dim=1))
        hidden = model(torch.cat([self._words(self.prompt.instruction), rows])[None], layout)[0]

        at_rating = send(layout.index[:, asked - 1], device)
        at_targets = send(layout.index[:, lead:][is_target], device)
        rating_logits = model.logits_of(hidden[at_rating], self.verbalizer)
        text_logits = model.logits(hidden[at_targets]).float()
        rating = cross_entropy(rating_logits, send(batch.rating_target, device), reduction="sum")
        text = cross_entropy(text_logits, send(tokens[is_target], device), reduction="sum")
        return {
            # Equation 9, but a mean over tokens rather than sentences, as in the authors' code.
            "text": Loss(text, len(at_targets)),
            "rating": Loss(rating, len(at_rating), self.config.rating_weight),  # equation 8
        }

    def loss_sizes(self, batch: Batch) -> dict[str, int]:
        return {"text": int((batch.target != NO_TOKEN).sum()), "rating": len(batch.pairs)}

    @torch.no_grad()
    def prepare_inference(self) -> None:
        super().prepare_inference()
        instruction = self._words(self.prompt.instruction)
        self._instruction = CachedRows(len(instruction), self.language_model.device)
        self.language_model.extend(instruction[None], self._instruction)

    @torch.inference_mode()
    def rate(self, pairs: Pairs) -> Tensor:
        return expected_rating(self._predict_distribution(pairs, more_tokens=0)[0])

    @torch.inference_mode()
    def start(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[Tensor, DecodingState]:
        predicted, state = self._start(self.prompt.explanation_task, pairs, ratings)
        return expected_rating(predicted), state

    @torch.inference_mode()
    def details(
        self, pairs: Pairs, ratings: Tensor | None = None
    ) -> tuple[Tensor, list[str] | None]:
        predicted, state = self._start(self.prompt.keyword_task, pairs, ratings)
        if self.config.schedule == "vanilla":  # it never learnt the keyword task
            return predicted, None
        return predicted, self.texts(greedy_decode(state, self.eos, self.dimensions.max_tokens))

    def save_weights(self, folder: Path) -> None:
        super().save_weights(folder)
        # Copies, since under ZeRO the tables are views of one flat buffer.
        weights = {name: weight.clone() for name, weight in self.ids.state_dict().items()}
        save_file(weights, folder / "ids.safetensors")

    def load_weights(self, folder: Path) -> None:
        super().load_weights(folder)
        self.ids.load_state_dict(load_file(folder / "ids.safetensors"))

    @torch.no_grad()
    def _start_from_training_rows(self) -> None:
        facts = {name.removeprefix("training_"): fact for name, fact in self.facts.items()}
        if self.config.id_start == "training_rows":
            words = self._words(torch.arange(len(self.tokenizer)))
            blame, praise = (self._word_vectors(each).mean(0) for each in (_BLAME, _PRAISE))
            for side, start in id_starts(facts, words, praise - blame).items():
                table: Any = self.ids[side]
                table.start_at(start)
        if self.config.slot_start == "sentiment" and self.takes_rating:
            rows = torch.linspace(0, len(facts["explanation"]) - 1, _SLOT_ROWS).long()
            task = torch.tensor(self.prompt.explanation_task).expand(len(rows), -1)
            tokens = torch.cat([task, facts["explanation"][rows, :_SLOT_TOKENS]], dim=1)
            question = self._rating_question(Pairs(facts["user_idx"], facts["item_idx"])[rows])
            answer = self._from_rating(torch.zeros(len(rows), 5), tokens.clamp(min=0))
            start_slot(
                self.language_model,
                prefix=self._words(self.prompt.instruction),
                rows=torch.cat([question, answer], dim=1),
                real=pad(tokens != NO_TOKEN, (question.shape[1] + 1, 0), value=True),
                slot=question.shape[1],
                slots=self._from_rating(torch.eye(5), task[:5, :0])[:, 0],
                words=self._word_vectors(RATING_WORDS),
            )

    def _parameter_groups(self) -> list[dict[str, Any]]:
        config = self.config
        tables = [w for name, w in self.ids.named_parameters() if ".projection." not in name]
        projections = [w for name, w in self.ids.named_parameters() if ".projection." in name]
        [lora] = super()._parameter_groups()
        groups = [
            {"params": tables, "lr": config.id_learning_rate},
            {
                "params": projections,
                "lr": config.projection_learning_rate or config.id_learning_rate,
            },
            lora,
        ]
        layer = self.language_model.first_feed_forward_output()
        if layer and config.slot_start == "sentiment" and self.takes_rating:
            # Where ratings say little of the text, Adam's steps would only wear its start away.
            held = [weight for weight in layer.parameters() if weight.requires_grad]
            lora["params"] = [w for w in lora["params"] if not any(w is each for each in held)]
            groups.append({"params": held, "lr": 0.0})
        return groups

    def _start(
        self, words: list[int], pairs: Pairs, ratings: Tensor | None
    ) -> tuple[Tensor, DecodingState]:
        """The rating's distribution, and a state that does the task named by `words`."""
        task = torch.tensor(words).expand(len(pairs), -1)
        more_tokens = task.shape[1] + self.dimensions.max_tokens
        predicted, cache = self._predict_distribution(pairs, more_tokens)
        fed = predicted if ratings is None else rating_distribution(ratings)
        answer = self._from_rating(fed, task)
        if self.config.mask_rating and self.takes_rating:
            cache.skip()
            answer = answer[:, 1:]
        hidden = self.language_model.extend(answer, cache)  # equation 4
        state = Writing(self.language_model, cache, self.language_model.logits(hidden))
        return predicted, state

    def _predict_distribution(self, pairs: Pairs, more_tokens: int) -> tuple[Tensor, CachedRows]:
        """Equation 1, and the cache that the explanation continues from."""
        question = self._rating_question(pairs)
        shared = self._instruction
        if len(pairs) > 1 and (pairs.user_idx == pairs.user_idx[0]).all():
            # Ranking for one user: all that comes before the item is computed once.
            before_item = 1 + len(self.prompt.before_item)
            shared = shared.fork(1, before_item)
            self.language_model.extend(question[:1, :before_item], shared)
            question = question[:, before_item:]
        cache = shared.fork(len(pairs), question.shape[1] + more_tokens)
        hidden = self.language_model.extend(question, cache)
        return self.language_model.logits_of(hidden, self.verbalizer).softmax(dim=-1), cache

    def _rating_question(self, pairs: Pairs, bias_shifts: Tensor | None = None) -> Tensor:
        """[rows, tokens, width], from the user to the position that predicts the rating."""
        user_shift, item_shift = (None, None) if bias_shifts is None else bias_shifts.T
        parts = [
            self.ids["user"](pairs.user_idx, user_shift)[:, None],
            self._words(self.prompt.before_item).expand(len(pairs), -1, -1),
            self.ids["item"](pairs.item_idx, item_shift)[:, None],
            self._words(self.prompt.before_rating).expand(len(pairs), -1, -1),
        ]
        return torch.cat(parts, dim=1)

    def _from_rating(self, distribution: Tensor, tokens: Tensor) -> Tensor:
        """[rows, positions, width]: the rating's slot, if there is one, and the words after it."""
        distribution = send(distribution, self.verbalizer.device)
        match self.config.rating_slot:
            case "absent":
                return self._words(tokens)
            case "linear":
                rating = self.ids["rating"](distribution)
            case "sr2we":
                rating = soft_rating_embedding(distribution, self._words(self.verbalizer))
        return torch.cat([rating[:, None], self._words(tokens)], dim=1)

    def _task_and_target(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each row's tokens after the rating, and which of them are its target."""
        tasks = (self.prompt.keyword_task, self.prompt.explanation_task)  # may differ in length
        width = max(map(len, tasks)) + batch.target.shape[1]
        tokens = torch.full((len(batch.target), width), NO_TOKEN)
        is_target = torch.zeros_like(tokens, dtype=torch.bool)
        for task, rows in zip(tasks, (~batch.explains, batch.explains), strict=True):
            target = batch.target[rows]
            columns = slice(len(task), len(task) + target.shape[1])
            tokens[rows, : len(task)] = torch.tensor(task)
            tokens[rows, columns] = target
            is_target[rows, columns] = target != NO_TOKEN
        used = (tokens != NO_TOKEN).any(dim=0)
        return tokens[:, used], is_target[:, used]
