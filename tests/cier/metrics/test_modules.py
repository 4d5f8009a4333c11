import socket

import evaluate
import pytest

from cier.metrics.modules import Coherence, Explainability, RatingError, TextQuality


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_):
        raise AssertionError("a metric used the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)


def test_text_quality_gathers_batches(offline, tmp_path):
    module = TextQuality(cache_dir=str(tmp_path))
    module.add_batch(
        predictions=["the bed is comfortable."], references=["the bed isn't comfortable."]
    )
    module.add(prediction="", reference="great view")
    assert isinstance(module, evaluate.Metric)
    assert module.compute()["rougeL"] == pytest.approx(89.4428 / 2, abs=1e-4)


def test_rating_error_and_explainability(offline):
    errors = RatingError(keep_in_memory=True).compute(predictions=[4.5, 6], references=[4, 5])
    assert errors == {"rmse": 0.125**0.5, "mae": 0.25}
    module = Explainability(keep_in_memory=True)
    metrics = module.compute(predictions=["nice pool", "nice pool"], references=["pool", "bed"])
    controls = {"fmr_chance": 50, "fmr_lift": 0, "distinct1": 50, "distinct2": 50}
    controls["commonest_sentence"] = 100
    assert metrics == {"fmr": 50, "fcr": 50, "div": 1, "usr": 50} | controls


def test_coherence():
    texts = ["absolutely wonderful, the best ever", "awful, a total waste of money"]
    metrics = Coherence(keep_in_memory=True).compute(predictions=texts, references=[4.8, 1.3])
    assert metrics == {"coherence_bert": 100, "coherence_chance": 50, "coherence_lift": 50}
