import pytest

from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.jobs.final import check_repeatable
from cier.models import model_class
from tests.support import make_job


def test_a_training_that_validation_rows_steer_cannot_be_made_final(tmp_path):
    config = model_class("peter").presets["smoke"].model_copy(update={"setback_decay": 0.25})
    job = make_job(tmp_path, synthetic_sample(records=30), config, model="peter")
    job.train()
    with pytest.raises(UserError, match="peter changes its stage or its learning rate"):
        check_repeatable(job.trained())
