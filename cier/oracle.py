"""CIER as the paper's equations state it: the fast path's oracle and its baseline.

Every row carries the whole prompt, batches are padded, logits are taken at every position, and
transformers' own attention and cache do the work. It shares only weights and prompt tokens with
the real model.
"""

import copy
from functools import cached_property
from typing import Any

import torch
from peft import get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cier.backbone.language_model import load_causal_model
from cier.models.base import Pairs
from cier.models.cier import Batch, Cier

IGNORED = -100


class PlainCier(nn.Module):
    def __init__(self, fast: Cier) -> None:
        super().__init__()
        self.config, self.prompt, self.eos = fast.config, fast.prompt, fast.eos
        self.max_tokens = fast.dimensions.max_tokens
        adapter = fast.language_model._adapter
        backbone = load_causal_model(
            fast.config.backbone, adapter.dtype, fast.config.backbone_layers
        )
        self.llm = get_peft_model(backbone, adapter.active_peft_config)
        weights = get_peft_model_state_dict(adapter, save_embedding_layers=False)
        set_peft_model_state_dict(self.llm, weights)
        self.ids: Any = copy.deepcopy(fast.ids)
        self.to(adapter.device)

    def words(self, tokens: list[int] | Tensor) -> Tensor:
        tokens = torch.as_tensor(tokens, dtype=torch.long, device=self.llm.device)
        vectors: Tensor = self.llm.get_input_embeddings()(tokens)
        return vectors.float()

    def run(self, inputs: Tensor, **options: Any) -> Any:
        return self.llm(inputs_embeds=inputs.to(self.llm.dtype), **options)

    def question(self, pairs: Pairs, shifts: Tensor | None = None) -> Tensor:
        def repeated(tokens: list[int]) -> Tensor:
            return self.words(tokens).expand(len(pairs), -1, -1)

        def vectors(kind: str, idx: Tensor) -> Tensor:
            side = self.ids[kind]
            own = side.table(idx.to(self.llm.device))
            if shifts is not None:
                own = own + torch.outer(shifts[:, int(kind == "item")].to(own.device), side.star)
            projected: Tensor = side.projection(own)
            return projected[:, None]

        parts = [
            repeated(self.prompt.instruction),
            vectors("user", pairs.user_idx),
            repeated(self.prompt.before_item),
            vectors("item", pairs.item_idx),
            repeated(self.prompt.before_rating),
        ]
        return torch.cat(parts, dim=1)

    def soft_rating(self, distribution: Tensor) -> Tensor:
        digits = self.words(self.prompt.verbalizer)
        if self.config.rating_slot == "absent":
            return digits[:0].expand(len(distribution), -1, -1)
        if self.config.rating_slot == "linear":
            mapped: Tensor = self.ids["rating"](distribution.to(digits.device))
            return mapped[:, None]
        return (distribution.to(digits.device)[:, :, None] * digits).sum(1, keepdim=True)  # eq. 3

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The joint loss, the text loss and the rating loss."""
        device = self.llm.device
        tails, labels = [], []
        for explains, row in zip(batch.explains, batch.target.tolist(), strict=True):
            task = self.prompt.explanation_task if explains else self.prompt.keyword_task
            target = [token for token in row if token >= 0]
            tails.append(torch.tensor(task + target))
            labels.append(torch.tensor([IGNORED] * len(task) + target))
        question = self.question(batch.pairs, batch.bias_shifts)
        slot = self.soft_rating(batch.rating_input)
        start = question.shape[1] + slot.shape[1]
        tail = self.words(pad_sequence(tails, batch_first=True))
        inputs = torch.cat([question, slot, tail], dim=1)
        mask = pad_sequence([torch.ones(start + len(each)) for each in tails], batch_first=True)
        padded = pad_sequence(labels, batch_first=True, padding_value=IGNORED)
        padded = nn.functional.pad(padded, (start, 0), value=IGNORED)

        output = self.run(
            inputs, attention_mask=mask.to(device), labels=padded.to(device), use_cache=False
        )
        digits = output.logits[:, question.shape[1] - 1, self.prompt.verbalizer].float()  # eq. 1
        rating = -(batch.rating_target.to(device) * digits.log_softmax(-1)).sum(-1).mean()  # eq. 8
        return output.loss + self.config.rating_weight * rating, output.loss, rating  # eq. 10

    @cached_property
    def _optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(weight for weight in self.parameters() if weight.requires_grad)

    def step(self, batch: Batch) -> Tensor:
        """Train on the batch with every learning rate at 1e-3, and give its joint loss."""
        loss = self.forward(batch)[0]
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), self.config.max_gradient_norm or torch.inf)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss.detach()

    def rating_pass(self, question: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.run(question, use_cache=False).logits
        distribution = logits[:, -1, self.prompt.verbalizer].float().softmax(-1)
        stars = torch.arange(1, 6, device=distribution.device)
        return distribution, (distribution * stars).sum(-1)  # eq. 2

    @torch.inference_mode()
    def rate(self, pairs: Pairs) -> Tensor:
        return self.rating_pass(self.question(pairs))[1]

    @torch.inference_mode()
    def predict(self, pairs: Pairs) -> tuple[list[float], list[list[int]]]:
        """A rating pass, then the whole prompt again and every step for every row."""
        question = self.question(pairs)
        distribution, ratings = self.rating_pass(question)

        task = self.words(self.prompt.explanation_task).expand(len(pairs), -1, -1)
        inputs = torch.cat([question, self.soft_rating(distribution), task], dim=1)  # eq. 4
        cache, columns = None, []
        seen = inputs.new_ones(inputs.shape[:2], dtype=torch.long)
        seen[:, question.shape[1]] = not self.config.mask_rating
        for _ in range(self.max_tokens):
            output = self.run(inputs, attention_mask=seen, cache=cache, use_cache=True)
            seen = nn.functional.pad(seen, (0, 1), value=1)
            cache = output.cache
            columns.append(output.logits[:, -1].argmax(-1))
            inputs = self.words(columns[-1][:, None])
        eos = self.eos
        rows = torch.stack(columns, dim=1).tolist()
        return ratings.tolist(), [row[: row.index(eos)] if eos in row else row for row in rows]
