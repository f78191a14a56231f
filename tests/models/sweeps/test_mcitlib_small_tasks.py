"""A task that fits into one batch still learns under MCITlib's schedule, whose warm-up begins at a rate of 0."""

import pytest

from tests.models.sweeps.test_mcitlib import plan, settings_on


@pytest.mark.parametrize(("rows", "factors"), [(1, [1]), (64, [1]), (65, [0, 1])])
def test_some_update_has_the_full_rate(rows, factors):
    updates = plan(settings_on("ucit"), "ArxivQA", rows)
    assert [updates.lr_factor(update) for update in range(updates.updates)] == factors
