"""Ratings for a dataset's unrated reviews, so that they can train a recommender."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from cier.errors import UserError
from cier.metrics.classes import class_metrics, majority_metrics
from cier.preparing.cleaning import copy_groups
from cier.preparing.splitting import fill
from cier.pretrained import loaded_revision
from cier.progress import Listener
from cier.sentiment import CLASSIFIERS
from cier.sentiment.classifier import ClassifierConfig, RatingClassifier, classifier_preset
from cier.sentiment.texts import Reads, classifier_texts
from cier.training.runtime import Runtime

_FEWEST_RATED = 20


@dataclass(frozen=True)
class Filler:
    name: str
    config: ClassifierConfig
    reads: Reads = "headline"
    # DeepSpeed has nothing to share in one process, and would print among the caller's output.
    runtime: Runtime = Runtime(engine="torch")  # noqa: RUF009

    @classmethod
    def named(cls, name: str, preset: str = "small") -> Filler:
        if name not in CLASSIFIERS:
            raise UserError(
                f"There is no classifier '{name}'. Choose from: {', '.join(CLASSIFIERS)}."
            )
        return cls(name, classifier_preset(name, preset))

    def settings(self) -> dict[str, object]:
        revision = self.config.backbone_revision or loaded_revision(self.config.backbone)
        return self.config.model_dump() | {
            "name": self.name,
            "reads": self.reads,
            "backbone_revision": revision,
        }

    def ratings(
        self, unrated: pl.DataFrame, rated: pl.DataFrame, seed: int, listener: Listener
    ) -> tuple[list[int], str]:
        """A rating for each unrated row, and a note on how far to trust them."""
        rated = rated.with_columns(classifier_texts(rated, self.reads)).drop_nulls("reading")
        groups = copy_groups(rated, pl.col("reading")) if len(rated) else np.zeros(0, dtype=int)
        sizes, chance = np.bincount(groups), np.random.default_rng(seed)
        aside = np.isin(groups, fill(chance.permutation(len(sizes)), sizes, len(groups) // 10))
        if len(rated) < _FEWEST_RATED or not aside.any():
            raise UserError(
                f"Only {len(rated)} rated reviews are outside every validation and test part, too "
                "few to train a classifier. Leave out --fill-ratings."
            )
        training, validation = (
            (rows["reading"].to_list(), rows["stars"].to_list())
            for rows in (rated.filter(~aside), rated.filter(aside))
        )
        torch.manual_seed(seed)
        classifier = RatingClassifier(self.config)
        classifier.learn(training, validation, self.runtime, seed, listener=listener)
        accuracy = class_metrics(validation[1], classifier.classify(validation[0]))["accuracy"]
        majority = majority_metrics(training[1], validation[1])["majority_accuracy"]
        note = (
            f"{self.name} filled in {len(unrated):,} ratings, which are only ever trained on. It "
            f"learnt from {len(training[0]):,} reviews, and is right on {accuracy:.0%} of the "
            f"{len(validation[0]):,} that chose its epoch, where the commonest rating is on "
            f"{majority:.0%}."
        )
        return classifier.classify(classifier_texts(unrated, self.reads).to_list(), listener), note
