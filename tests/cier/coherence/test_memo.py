from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cier.coherence.memo import judged_once

TEXTS = st.lists(st.sampled_from(["", " ", "good", "Good", "bad beer", "café"]), max_size=6)


@pytest.mark.parametrize("shape", [(), (5,)])
@settings(max_examples=25)
@given(jobs=st.lists(TEXTS, max_size=4))
def test_no_text_is_judged_twice_and_none_is_stored(shape, jobs):
    asked = []

    def verdicts(texts):
        sums = np.array([sum(text.encode()) / 7 for text in texts])
        return np.multiply.outer(sums, np.arange(1, 6) if shape else 1)

    with TemporaryDirectory(suffix="[1]") as folder:
        for texts in jobs:
            given = judged_once(lambda new: asked.extend(new) or verdicts(new), texts, Path(folder))
            np.testing.assert_array_equal(given, verdicts(texts), strict=True)
        assert not any(b"bad beer" in path.read_bytes() for path in Path(folder).iterdir())
    assert sorted(asked) == sorted({text for texts in jobs for text in texts})
