import pytest
from hypothesis import given
from hypothesis import strategies as st

from cier.coherence.calibrated import WEIGHTS, fits_rating, load_tone_reader
from tests.benchmarks.calibration import fitted_weights, held_out_kappa, read_labels


def test_praise_fits_a_high_rating_and_blame_a_low_one():
    texts = ["the room was wonderful", "the room was filthy", "the room was wonderful {0} " * 200]
    tones = load_tone_reader("cpu").tones(texts)
    assert fits_rating([4.6] * 3, tones).tolist() == [True, False, True]
    assert fits_rating([1.3] * 3, tones).tolist() == [False, True, False]


@given(st.floats(0, 6))
def test_no_rating_fits_both_praise_and_blame(rating):
    assert fits_rating([rating, rating], [-1, 1]).sum() == 1


@pytest.mark.slow
def test_the_weights_and_the_documented_agreement_come_from_the_labels(shared_data):
    labels = read_labels(shared_data / "human-coherence")
    assert fitted_weights(labels) == pytest.approx(WEIGHTS, abs=0.01)
    kappas = [held_out_kappa(labels, domain) for domain in ("tripadvisor", "movies")]
    assert kappas == pytest.approx([0.71, 0.48], abs=0.02)
