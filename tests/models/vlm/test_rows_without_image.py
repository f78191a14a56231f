"""A batch may begin or end with rows that have no image. Questions are sorted by image, so those rows come first."""

import pytest
import torch

from tests.models.vlm.miniatures import FAMILIES
from tests.models.vlm.questions import EIGHT, ask, batch_of


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_batch_that_begins_and_ends_without_an_image_scores_as_its_rows_do_singly(family, model_of):
    model = model_of(family)
    samples = [ask("what is it", "light grey"), EIGHT[5], EIGHT[2], ask("what", "red")]
    for sample, scores in zip(samples, model.scores(batch_of(model, samples)), strict=True):
        [alone] = model.scores(batch_of(model, [sample]))
        torch.testing.assert_close(scores[: len(alone)], alone, atol=2e-4, rtol=1e-3)
