"""The contract, for every registered model, those of installed packages included."""

from functools import cache

import pytest

from cier.contract import Broken, Contract, reloaded
from cier.models import PRESETS, all_models, model_class
from cier.models.base import Writer
from tests.support import DEVICE

NAMES = all_models()
LEARNERS = [name for name in NAMES if name not in ("constant", "popular")]  # they ignore the row


@pytest.fixture(scope="module")
def contract_of(backbones, tmp_path_factory):
    tiny = {"backbone": backbones["sentencepiece"], "gpt2": backbones["gpt2"]}
    return cache(lambda name: Contract(name, tmp_path_factory.mktemp(name), tiny, DEVICE))


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


def test_it_has_every_preset(name):
    presets = model_class(name).presets
    assert set(presets) - {"medium"} == set(PRESETS)
    assert len({type(config) for config in presets.values()}) == 1


@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns_planted_data(name, contract_of):
    contract_of(name).learns_planted_data()


@pytest.fixture(scope="module")
def outputs(contract_of):
    """One new process serves all models, since its imports take longer than they do."""
    return dict(zip(NAMES, reloaded(list(map(contract_of, NAMES))), strict=True))


def test_it_reloads_in_a_new_process_without_the_training_data(name, contract_of, outputs):
    contract_of(name).reloads_in_a_new_process(outputs[name])


def test_batch_size_does_not_change_its_output(name, contract_of):
    contract_of(name).answers_alike_at_any_batch_size()


# These two write otherwise than they train. Their own tests cover what they share with training.
@pytest.mark.parametrize(
    "writer",
    [n for n in NAMES if issubclass(model_class(n), Writer) and n not in ("cier-m", "cier-plus")],
)
def test_step_by_step_logits_equal_teacher_forced_ones(writer, contract_of):
    contract_of(writer).steps_as_it_is_teacher_forced()


def test_test_rows_change_no_prediction(name, contract_of):
    contract_of(name).ignores_what_test_rows_hold()


@pytest.mark.parametrize("name", LEARNERS)
def test_an_unseen_user_or_item_gets_a_sensible_answer(name, contract_of):
    contract_of(name).answers_for_unseen_ids()
    # The contract lets a user's model word it otherwise. Ours must begin as the planted rows do.
    _, texts = (
        contract_of(name)
        .job.trained()
        .predict(["new", "new", "u0", "new"], ["i0", "i2", "new", "new"])
    )
    words = [text.split()[0] for text in texts]
    assert words[:2] in ([], ["room", "staff"])
    assert set(words) <= {"room", "bed", "staff", "pool"}


def test_a_model_that_breaks_it_is_caught(contract_of, outputs):
    with pytest.raises(Broken, match="Its FMR is"):
        contract_of("constant").learns_planted_data()
    with pytest.raises(Broken, match="It wrote"):
        contract_of("constant").answers_for_unseen_ids()
    with pytest.raises(Broken, match="and before that"):
        contract_of("constant").reloads_in_a_new_process(outputs["item-sentence"])
