import pytest

from cier.errors import UserError
from cier.jobs.final import check_repeatable
from cier.settings.plan import make_plan


@pytest.mark.parametrize(("model", "preset"), [("peter", "paper"), ("pepler-prompt", "small")])
def test_only_a_training_that_validation_rows_steer_cannot_be_made_final(model, preset):
    configs = make_plan([model, "cier", "pepler"], preset, 0, {}).configs
    with pytest.raises(UserError, match=f"{model} changes its stage or its learning rate"):
        check_repeatable(model, configs.pop(model))
    for other in configs.items():
        check_repeatable(*other)
