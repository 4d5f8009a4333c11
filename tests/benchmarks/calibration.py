"""Fit the calibrated judge on each file of human labels, and report its κ on the others.

python -m tests.benchmarks.calibration FOLDER

Each .tsv file in FOLDER has an explanation, a rating and a label of 0 or 1 on every line.
"""

import sys
from pathlib import Path

import polars as pl
from sklearn.linear_model import LogisticRegression

from cier.coherence.calibrated import load_tone_reader, terms
from cier.coherence.labels import cohens_kappa
from cier.coherence.rule import is_coherent
from cier.coherence.sentiment import load_judge


def read_labels(folder):
    def read(path):
        names = ["explanation", "rating", "label"]
        table = pl.read_csv(
            path, separator="\t", has_header=False, quote_char=None, new_columns=names
        )
        return table.with_columns(domain=pl.lit(path.stem))

    table = pl.concat(map(read, sorted(folder.glob("*.tsv"))))
    return table.with_columns(tone=load_tone_reader("cpu").tones(table["explanation"].to_list()))


def fitted_weights(table):
    """The last term is the constant, which is not penalised."""
    fitted = LogisticRegression(C=10).fit(
        terms(table["rating"], table["tone"])[:, :-1], table["label"]
    )
    return [*fitted.coef_[0].tolist(), float(fitted.intercept_[0])]


def held_out_kappa(table, domain):
    held_out, weights = table.filter(domain=domain), fitted_weights(table.remove(domain=domain))
    return cohens_kappa(
        terms(held_out["rating"], held_out["tone"]) @ weights > 0, held_out["label"]
    )


if __name__ == "__main__":
    labels = read_labels(Path(sys.argv[1]))
    for (domain,), own in labels.group_by("domain", maintain_order=True):
        stars = 1 + load_judge().probabilities(own["explanation"].to_list()).argmax(axis=1)
        rule = cohens_kappa(is_coherent(own["rating"], stars), own["label"])
        print(f"{domain}: the rule {rule:.3f}, calibrated {held_out_kappa(labels, domain):.3f}")
    print("Weights from all files:", [round(weight, 2) for weight in fitted_weights(labels)])
