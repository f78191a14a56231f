"""Beam search over all of an episode's queries at once."""

import torch
from torch import Tensor

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import END, PAD, START
from reference_models.fewshot.networks.base import State, VqgNetwork


@torch.inference_mode()
def beam_search(model: VqgNetwork, batch: Batch, beams: int, steps: int) -> Tensor:
    """Each query's best question by summed log-probability, as (questions, steps) ids.

    A finished hypothesis leaves, and narrows its beam by one. If none finishes, the question is empty; but a greedy
    search, with one beam, keeps what it has.
    """
    state = model.eval().begin(batch)
    written = batch.categories.new_full((len(batch.categories), steps), PAD)
    rows = torch.arange(len(written), device=written.device)  # those still being searched
    ids, scores = written.new_full((len(rows), 1, 1), START), state.moving[0].new_zeros(len(rows), 1)
    best, room = torch.full_like(scores[:, 0], -torch.inf), torch.full_like(rows, beams)
    for step in range(steps):
        logits, state = model.step(ids[..., -1], state)
        own, words = logits.topk(min(beams, logits.shape[-1]))
        candidates = (own + (scores - logits.logsumexp(-1))[..., None]).flatten(1)
        scores, chosen = candidates.topk(min(beams, candidates.shape[1]))
        scores = scores.masked_fill(torch.arange(scores.shape[1], device=rows.device) >= room[:, None], -torch.inf)
        parents, each = chosen // words.shape[-1], torch.arange(len(rows), device=rows.device)
        ids = torch.cat([ids[each[:, None], parents], words.flatten(1).gather(1, chosen)[..., None]], -1)

        ended = ((ids[..., -1] == END) | (beams == 1 and step + 1 == steps)) & (scores > -torch.inf)
        score, beam = scores.masked_fill(~ended, -torch.inf).max(1)
        better = score > best
        written[rows[better], : step + 1] = ids[each, beam, 1:][better]
        best, room, scores = best.maximum(score), room - ended.sum(1), scores.masked_fill(ended, -torch.inf)

        # Scores only fall, so a question is settled once no open hypothesis is ahead of its best finished one.
        going = (scores.amax(1) > best).nonzero()[:, 0]
        if not len(going):
            break
        fixed = state.fixed if len(going) == len(rows) else tuple(part[going] for part in state.fixed)
        state = State(fixed, tuple(part[going[:, None], parents[going]] for part in state.moving))
        rows, ids, scores, best, room = (part[going] for part in (rows, ids, scores, best, room))
    return written
