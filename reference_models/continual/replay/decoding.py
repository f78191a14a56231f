"""Greedy, sampled and beam decoding of a GPT-2, with the results of its own `generate`.

That one asks the GPU after every token whether all rows have ended, and must wait for the answer. This asks rarely.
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
    tokens: int  # the most that a row gets
    end: int
    pad: int
    beams: int = 1
    no_repeat: int = 0  # the length of the n-grams that may not come twice
    top_k: int = 0  # sample from so many likeliest tokens; 0 takes the best
    greedy_after: int | None = None  # a token after which only the best is taken


@torch.inference_mode()
def decode(gpt: Any, prompts: Tensor, search: Search, embedded: Tensor | None = None) -> Tensor:
    """Each row's new ids, padded. `prompts` are padded on the left; `embedded` replaces their embeddings."""
    embedded = gpt.get_input_embeddings()(prompts) if embedded is None else embedded
    advance, logits = _start(gpt.eval(), embedded, prompts != search.pad, search.tokens)
    return (_beam_search if search.beams > 1 else _one_path)(advance, logits, prompts, search)


_Advance = Callable[[Tensor, Tensor | None], Tensor]  # from each row's token and the row that it follows, to logits


def _start(gpt: Any, embedded: Tensor, mask: Tensor, tokens: int) -> tuple[_Advance, Tensor]:
    """Read the prompts. The masks are given whole, since the model would wait for the GPU while it made them."""
    from transformers import DynamicCache

    length = mask.shape[1]
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    visible = (mask[:, None] | torch.eye(length, dtype=torch.bool, device=mask.device)).tril()[:, None]
    cache = DynamicCache()  # passed by position, since its name differs between versions of transformers
    output = gpt.transformer(None, cache, inputs_embeds=embedded, attention_mask=visible, position_ids=positions)
    mask, positions = functional.pad(mask, (0, tokens), value=True), positions[:, -1:]

    def advance(ids: Tensor, parents: Tensor | None) -> Tensor:
        nonlocal length, mask, positions
        if parents is not None:
            cache.reorder_cache(parents)
            mask, positions = mask[parents], positions[parents]
        length, positions = length + 1, positions + 1
        given = {"attention_mask": mask[:, None, None, :length], "position_ids": positions}
        return in_float32(gpt.lm_head, gpt.transformer(ids[:, None], cache, **given).last_hidden_state[:, -1])

    return advance, in_float32(gpt.lm_head, output.last_hidden_state[:, -1])


def _one_path(advance: _Advance, logits: Tensor, prompts: Tensor, search: Search) -> Tensor:
    ids, ended = prompts, torch.zeros_like(prompts[:, 0], dtype=torch.bool)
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
    """The hypothesis with the best mean log-probability, among the first `beams` to end."""
    (rows, start), beams, words = prompts.shape, search.beams, logits.shape[-1]
    each = torch.arange(rows, device=prompts.device)
    origins = each.repeat_interleave(beams)  # of each beam, the row of the model's cache
    ids, logits, scores = prompts[origins], logits[origins], logits.new_zeros(rows, beams)
    scores[:, 1:] = _NEVER
    written, best, finished = prompts.new_full((rows, search.tokens), search.pad), scores[:, 1], torch.zeros_like(each)
    for step in range(1, search.tokens + 1):
        totals = (_allowed(logits.log_softmax(-1), ids, search) + scores.reshape(-1, 1)).view(rows, -1)
        if search.top_k:
            drawn = totals.softmax(-1).multinomial(2 * beams)
            scores, order = totals.gather(1, drawn).sort(descending=True)
            chosen = drawn.gather(1, order)
        else:
            scores, chosen = totals.topk(2 * beams)  # so that enough go on, however many end
        parents, tokens = chosen // words + beams * each[:, None], chosen % words
        ids, ends = torch.cat([ids[parents], tokens[..., None]], -1), (tokens == search.end) | (step == search.tokens)

        counted = ends[:, :beams] & (finished < beams)[:, None]
        score, beam = (scores[:, :beams] / step).masked_fill(~counted, _NEVER).max(1)
        written[:, :step] = torch.where((score > best)[:, None], ids[each, beam, start:], written[:, :step])
        best, finished = best.maximum(score), finished + counted.sum(1)
        if step == search.tokens or (step % gpu.tokens_between_checks() == 0 and (finished >= beams).all()):
            break

        scores, going = (scores + ends * _NEVER).topk(beams)
        ids, parents = ids[each[:, None], going].flatten(0, 1), parents.gather(1, going).flatten()
        logits = advance(ids[:, -1], origins[parents] if step == 1 else parents)
    return written


def _allowed(scores: Tensor, ids: Tensor, search: Search) -> Tensor:
    """The scores of each row's next token, with minus infinity for those that may not come."""
    if 0 < (size := search.no_repeat) <= ids.shape[1]:
        ngrams = ids.unfold(1, size, 1)
        repeats = (ngrams[..., :-1] == ids[:, None, ids.shape[1] + 1 - size :]).all(-1)
        scores = scores.scatter_add(1, ngrams[..., -1], torch.where(repeats, -torch.inf, 0.0))
    if search.top_k:
        likeliest = scores.topk(min(max(search.top_k, min(search.beams, 2)), scores.shape[1])).values
        least = likeliest[:, -1:]
        if search.greedy_after is not None:
            least = torch.where((ids == search.greedy_after).any(1, keepdim=True), likeliest[:, :1], least)
        scores = scores.masked_fill(scores < least, -torch.inf)
    return scores
