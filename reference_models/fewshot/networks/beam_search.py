"""Beam search over all of an episode's queries at once."""

import torch
from torch import Tensor

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import END, PAD, START
from reference_models.fewshot.networks.base import State, VqgNetwork


@torch.inference_mode()
def beam_search(model: VqgNetwork, batch: Batch, beams: int, steps: int) -> Tensor:
    """Return each query's best question by summed log-probability, as (questions, steps) ids.

    A finished hypothesis leaves, and narrows its beam by one. If no hypothesis finishes, the question is empty; but a
    greedy search, with one beam, keeps what it has.
    """
    state = model.eval().begin(batch)
    questions = batch.categories.new_full((len(batch.categories), steps), PAD)
    rows = torch.arange(len(questions), device=questions.device)  # of the questions that are still being searched
    ids = questions.new_full((len(rows), 1, 1), START)  # (rows, beams, words so far)
    scores = state.moving[0].new_zeros(len(rows), 1)  # (rows, beams)
    best_scores = torch.full_like(scores[:, 0], -torch.inf)  # of each row's best finished hypothesis
    beam_widths = torch.full_like(rows, beams)
    for step in range(steps):
        logits, state = model.step(ids[..., -1], state)
        top_logits, top_words = logits.topk(min(beams, logits.shape[-1]))
        candidate_scores = (top_logits + (scores - logits.logsumexp(-1))[..., None]).flatten(1)
        scores, chosen = candidate_scores.topk(min(beams, candidate_scores.shape[1]))
        is_outside_beam = torch.arange(scores.shape[1], device=rows.device) >= beam_widths[:, None]
        scores = scores.masked_fill(is_outside_beam, -torch.inf)
        parents = chosen // top_words.shape[-1]
        positions = torch.arange(len(rows), device=rows.device)
        next_words = top_words.flatten(1).gather(1, chosen)
        ids = torch.cat([ids[positions[:, None], parents], next_words[..., None]], -1)

        is_last_greedy_step = beams == 1 and step + 1 == steps
        has_ended = ((ids[..., -1] == END) | is_last_greedy_step) & (scores > -torch.inf)
        ended_scores, ended_beams = scores.masked_fill(~has_ended, -torch.inf).max(1)
        is_better = ended_scores > best_scores
        questions[rows[is_better], : step + 1] = ids[positions, ended_beams, 1:][is_better]
        best_scores = best_scores.maximum(ended_scores)
        beam_widths = beam_widths - has_ended.sum(1)
        scores = scores.masked_fill(has_ended, -torch.inf)

        # Scores only fall, so a question is settled once no open hypothesis is ahead of its best finished one.
        unsettled = (scores.amax(1) > best_scores).nonzero()[:, 0]
        if not len(unsettled):
            break
        fixed = state.fixed if len(unsettled) == len(rows) else tuple(part[unsettled] for part in state.fixed)
        state = State(fixed, tuple(part[unsettled[:, None], parents[unsettled]] for part in state.moving))
        rows = rows[unsettled]
        ids = ids[unsettled]
        scores = scores[unsettled]
        best_scores = best_scores[unsettled]
        beam_widths = beam_widths[unsettled]
    return questions
