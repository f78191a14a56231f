"""Greedy, sampled and beam decoding of a GPT-2, with the results of its own `generate`.

`generate` asks the GPU after every token whether all rows have ended, and must wait for the answer. This module asks
rarely.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reference_models.devices import gpu
from reference_models.devices.runtime import in_float32

_NEVER = -1e9  # the score of a hypothesis that is out. A finite one can still be sampled, if nothing else is left.


@dataclass(frozen=True)
class Search:
    """These are the settings of one decoding."""

    tokens: int  # the most that a row gets
    end: int
    pad: int
    beams: int = 1
    no_repeat: int = 0  # the length of the n-grams that may not come twice
    top_k: int = 0  # sample from so many likeliest tokens; 0 takes the best
    greedy_after: int | None = None  # a token after which only the best is taken


@torch.inference_mode()
def decode(gpt: Any, prompts: Tensor, search: Search, embedded: Tensor | None = None) -> Tensor:
    """Return each row's new ids, padded. `prompts` are padded on the left; `embedded` replaces their embeddings."""
    if embedded is None:
        embedded = gpt.get_input_embeddings()(prompts)
    advance, logits = _start(gpt.eval(), embedded, prompts != search.pad, search.tokens)
    if search.beams > 1:
        return _beam_search(advance, logits, prompts, search)
    return _one_path(advance, logits, prompts, search)


_Advance = Callable[[Tensor, Tensor | None], Tensor]  # from each row's token and the row that it follows, to logits


def _start(gpt: Any, embedded: Tensor, mask: Tensor, tokens: int) -> tuple[_Advance, Tensor]:
    """Read the prompts. Return the function that reads each further token, and the logits of the first new token.

    The masks are given whole, since the model would wait for the GPU while it made them.
    """
    from transformers import DynamicCache

    length = mask.shape[1]
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    visible = (mask[:, None] | torch.eye(length, dtype=torch.bool, device=mask.device)).tril()[:, None]
    cache = DynamicCache()  # passed by position, since its name differs between versions of transformers
    output = gpt.transformer(None, cache, inputs_embeds=embedded, attention_mask=visible, position_ids=positions)
    mask = functional.pad(mask, (0, tokens), value=True)
    positions = positions[:, -1:]

    def advance(ids: Tensor, parents: Tensor | None) -> Tensor:
        nonlocal length, mask, positions
        if parents is not None:
            cache.reorder_cache(parents)
            mask = mask[parents]
            positions = positions[parents]
        length += 1
        positions = positions + 1
        step = gpt.transformer(ids[:, None], cache, attention_mask=mask[:, None, None, :length], position_ids=positions)
        return in_float32(gpt.lm_head, step.last_hidden_state[:, -1])

    return advance, in_float32(gpt.lm_head, output.last_hidden_state[:, -1])


def _one_path(advance: _Advance, logits: Tensor, prompts: Tensor, search: Search) -> Tensor:
    """Return each row's new ids, by taking the best token or a sampled token at each step."""
    ids = prompts
    ended = torch.zeros_like(prompts[:, 0], dtype=torch.bool)
    for step in range(1, search.tokens + 1):
        logits = _allowed(logits, ids, search)
        chosen = logits.softmax(-1).multinomial(1)[:, 0] if search.top_k else logits.argmax(-1)
        ids = torch.cat([ids, chosen.masked_fill(ended, search.pad)[:, None]], 1)
        ended |= chosen == search.end
        if step == search.tokens or (step % gpu.tokens_between_checks() == 0 and ended.all()):
            break
        logits = advance(ids[:, -1], None)
    return ids[:, prompts.shape[1] :]


def _beam_search(advance: _Advance, logits: Tensor, prompts: Tensor, search: Search) -> Tensor:
    """Return each row's hypothesis with the best mean log-probability, among the first `beams` hypotheses to end."""
    row_count, prompt_length = prompts.shape
    beams = search.beams
    vocabulary_size = logits.shape[-1]
    rows = torch.arange(row_count, device=prompts.device)
    origins = rows.repeat_interleave(beams)  # of each beam, the row of the model's cache
    ids = prompts[origins]
    logits = logits[origins]
    scores = logits.new_zeros(row_count, beams)
    scores[:, 1:] = _NEVER
    best_ids = prompts.new_full((row_count, search.tokens), search.pad)
    best_scores = logits.new_full((row_count,), _NEVER)
    finished = torch.zeros_like(rows)  # how many of each row's hypotheses have ended
    for step in range(1, search.tokens + 1):
        totals = (_allowed(logits.log_softmax(-1), ids, search) + scores.reshape(-1, 1)).view(row_count, -1)
        scores, chosen = _candidates(totals, search)
        parents = chosen // vocabulary_size + beams * rows[:, None]
        tokens = chosen % vocabulary_size
        ids = torch.cat([ids[parents], tokens[..., None]], -1)
        ends = (tokens == search.end) | (step == search.tokens)

        counted = ends[:, :beams] & (finished < beams)[:, None]
        step_scores, step_beams = (scores[:, :beams] / step).masked_fill(~counted, _NEVER).max(1)
        is_better = (step_scores > best_scores)[:, None]
        best_ids[:, :step] = torch.where(is_better, ids[rows, step_beams, prompt_length:], best_ids[:, :step])
        best_scores = best_scores.maximum(step_scores)
        finished = finished + counted.sum(1)
        if step == search.tokens or (step % gpu.tokens_between_checks() == 0 and (finished >= beams).all()):
            break

        scores, continuing = (scores + ends * _NEVER).topk(beams)
        ids = ids[rows[:, None], continuing].flatten(0, 1)
        parents = parents.gather(1, continuing).flatten()
        if step == 1:  # the cache still has one row for each prompt
            parents = origins[parents]
        logits = advance(ids[:, -1], parents)
    return best_ids


def _candidates(totals: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    """Return the scores of each row's candidates, from the best down, and the candidates' columns in `totals`.

    `totals` is (rows, beams * vocabulary).
    """
    count = 2 * search.beams  # so that enough go on, however many end
    if search.top_k:
        drawn = totals.softmax(-1).multinomial(count)
        scores, order = totals.gather(1, drawn).sort(descending=True)
        return scores, drawn.gather(1, order)
    scores, columns = totals.topk(count)
    return scores, columns


def _allowed(scores: Tensor, ids: Tensor, search: Search) -> Tensor:
    """Return the scores of each row's next token, with minus infinity for the tokens that may not come."""
    ngram_size = search.no_repeat
    length = ids.shape[1]
    if 0 < ngram_size <= length:
        ngrams = ids.unfold(1, ngram_size, 1)
        last_tokens = ids[:, None, length + 1 - ngram_size :]
        would_repeat = (ngrams[..., :-1] == last_tokens).all(-1)
        scores = scores.scatter_add(1, ngrams[..., -1], torch.where(would_repeat, -torch.inf, 0.0))
    if search.top_k:
        fewest_kept = min(search.beams, 2)
        kept = min(max(search.top_k, fewest_kept), scores.shape[1])
        likeliest = scores.topk(kept).values
        threshold = likeliest[:, -1:]
        if search.greedy_after is not None:
            is_greedy = (ids == search.greedy_after).any(1, keepdim=True)
            threshold = torch.where(is_greedy, likeliest[:, :1], threshold)
        scores = scores.masked_fill(scores < threshold, -torch.inf)
    return scores
