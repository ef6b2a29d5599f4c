"""The test of whether a judge has changed."""

import numpy as np
import pytest

from sevenlink.stats.judges import has_drifted

LABELS = np.repeat([0.0, 1.0], 10)


@pytest.mark.parametrize(("flipped", "is_found"), [(4, False), (5, True)])
def test_a_steady_judge_has_changed_once_five_verdicts_turn(flipped, is_found):
    now = np.where(np.arange(20) < flipped, 1, LABELS)
    assert has_drifted(LABELS, LABELS, np.column_stack([now] * 3)) == is_found


def test_a_judge_that_only_varies_is_rarely_taken_for_another():
    verdicts = 1.0 * (np.random.default_rng(0).random((500, 20, 4)) < (0.3 + 0.4 * LABELS)[:, None])
    assert sum(has_drifted(LABELS, each[:, 0], each[:, 1:]) for each in verdicts) <= 5
