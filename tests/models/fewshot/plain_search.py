import torch

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import END, START
from reference_models.fewshot.networks.base import State


@torch.inference_mode()
def plain_search(model, batch, beams, steps):
    """Beam search as it is usually written: one question at a time, until its beam is empty."""
    return [_one(model.eval(), Batch(*(part[at, None] for part in batch)), beams, steps) for at in range(len(batch[0]))]


def _one(model, batch, room, steps):
    state, hypotheses, finished = model.begin(batch), [(0.0, [START])], []
    for _ in range(steps):
        logits, state = model.step(torch.tensor([[ids[-1] for _, ids in hypotheses]]).to(batch.questions), state)
        totals = logits[0].log_softmax(-1) + logits.new_tensor([score for score, _ in hypotheses])[:, None]
        kept, parents = [], []
        for score, place in zip(*(part.tolist() for part in totals.flatten().topk(room)), strict=True):
            parent, word = divmod(place, logits.shape[-1])
            (finished if word == END else kept).append((score, [*hypotheses[parent][1], word]))
            parents += [parent] * (word != END)
        if not kept:
            break
        hypotheses, room, state = kept, len(kept), State(state.fixed, tuple(part[:, parents] for part in state.moving))
    return max(finished)[1][1:] if finished else []
