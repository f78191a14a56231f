"""UniVQA (the paper's section 4.3): one transformer over text, regions and OCR tokens. It writes words or copies."""

import math
import random
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_models.data.samples import Sample
from reference_models.devices.runtime import in_float32, to_device
from reference_models.features import FeatureSettings
from reference_models.interfaces.context import Context
from reference_models.interfaces.method import Stage
from reference_models.interfaces.vqa_model import Collate, VqaModel
from reference_models.models.univqa.dataset import WORD_WIDTH, Batch, QuestionDataset
from reference_models.models.univqa.layers import KeyValues, Layer, Packing, TextEncoder, initialise, norm
from reference_models.models.univqa.settings import UniVqaSettings, UniVqaTraining
from reference_models.models.univqa.vocabulary import END, PAD, START, UNKNOWN, Vocabulary
from reference_models.runs.record import VOCABULARY_FILE
from reference_models.settings import continual as sections

_MASKED = -10_000.0


class Encoded(NamedTuple):
    """The transformer's pass over the inputs. They never attend to the decoder's slots, so it serves every step."""

    pasts: list[KeyValues]  # by layer
    mask: Tensor  # (batch, slots)
    ocr_inputs: Tensor  # (batch, tokens, width)
    ocr_keys: Tensor
    ocr_mask: Tensor
    summary: Tensor  # (batch, width); the first slot's output


class _RegionEmbedding(nn.Module):
    """Embeds rows of `extra` ready numbers, a detector's features and a box."""

    def __init__(self, extra: int, features: int, settings: UniVqaSettings) -> None:
        super().__init__()
        width, eps, self.sizes = settings.width, settings.input_norm_eps, [extra, features, 4]
        self.fc7: nn.Module = nn.Linear(features, features) if settings.fc7 else _Centre(features)
        self.content = nn.Sequential(nn.Linear(extra + features, width), nn.LayerNorm(width, eps))
        self.place = nn.Sequential(nn.Linear(4, width), nn.LayerNorm(width, eps))
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, rows: Tensor) -> Tensor:
        extra, features, box = rows.float().split(self.sizes, -1)
        appearance = self.fc7(features) if isinstance(self.fc7, _Centre) else self.fc7(features).relu()
        # Zeroed features stay zero. Normalised, fc7's bias alone would have a gradient without bound.
        appearance = functional.normalize(appearance, dim=-1, eps=1e-3) * features.any(-1, keepdim=True)
        return self.dropout(self.content(torch.cat([extra, appearance], -1)) + self.place(box))


class _Centre(nn.Module):
    """In place of fc7, for embeddings that need no further layer: takes away what all images have in common."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(features))

    def forward(self, features: Tensor) -> Tensor:
        return features - self.mean


class UniVQA(VqaModel):
    """`model(batch)` gives the scores under teacher forcing, with padding left in."""

    Settings = UniVqaSettings
    reads_graphs = reads_regions = True

    _checkpoint_name = "univqa.safetensors"
    _length_setting = "model.steps"
    # It has the sections of the CLOVE paper's methods under any method, as its stored runs and commands do.
    _sections: ClassVar = {
        "features": FeatureSettings,
        "training": UniVqaTraining,
        "replay": sections.Replay,
        "sgp": sections.SgpSettings,
        "lamol": sections.LamolSettings,
        "vqg": sections.VqgSettings,
        "penalty": sections.Penalty,
    }

    def __init__(self, settings: UniVqaSettings, context: Context) -> None:
        super().__init__(settings, context)
        if not (path := context.folder / VOCABULARY_FILE).exists():
            if context.lookahead:
                Vocabulary.of(context.samples, settings).save(path)
            else:
                Vocabulary.of([], settings).extended(context.samples, settings, context.stages).save(path)
        self.vocabulary = vocabulary = Vocabulary.load(path)
        self._settings, self._features, feature_width = context.settings, context.features, context.features.width
        width, dropout = settings.width, settings.dropout
        self.regions, self.ocr = (_RegionEmbedding(extra, feature_width, settings) for extra in (0, WORD_WIDTH))
        self.layers = nn.ModuleList(Layer(width, settings.heads, dropout) for _ in range(settings.layers))
        self.classifier = nn.Linear(width, len(vocabulary.words))
        self.pointer_query, self.pointer_key = nn.Linear(width, width), nn.Linear(width, width)
        self.positions, self.kinds = nn.Embedding(settings.most_steps, width), nn.Embedding(2, width)
        self.word_norm, self.ocr_norm, self.step_norm = norm(width), norm(width), norm(width)
        self.dropout = nn.Dropout(dropout)
        self.apply(lambda module: initialise(module, width))
        for embedding in (self.regions, self.ocr):
            # Normalising a vector of zeros would blow its gradient up, and a replayed sample's regions are all zeros.
            for linear in (embedding.content[0], embedding.place[0]):
                nn.init.normal_(linear.get_parameter("bias"), std=0.02)
        nn.init.constant_(self.classifier.bias, -math.log(len(vocabulary.words)))
        tokens = vocabulary.tokenizer.get_vocab_size()
        if not (context.lookahead or settings.text_encoder):
            tokens = max(tokens, settings.text_words)
        self.text = TextEncoder(settings, tokens)
        self.from_text = nn.Identity() if self.text.width == width else nn.Linear(self.text.width, width)
        self.summary_slot = nn.Parameter(torch.ones(1, int(settings.summary_slot), width))
        if not settings.fc7 and context.is_training:
            mean = self._features.mean(one.photo for one in context.samples if one.task == context.order[0])
            for embedding in (self.regions, self.ocr):
                embedding.fc7.get_buffer("mean").copy_(torch.from_numpy(mean))

    @property
    def steps(self) -> int:
        """The most that decoding takes."""
        limits = self._settings.model
        return limits.steps or min(self.vocabulary.longest + 1, limits.most_steps)

    def extend_vocabulary(self, stage: Stage) -> None:
        if not (path := stage.folder / VOCABULARY_FILE).exists():
            self.vocabulary.extended(stage.samples, self._settings.model, stage.stages_left).save(path)
        self.vocabulary = Vocabulary.load(path)

    def collate(self, samples: Sequence[Sample], rng: random.Random) -> Batch:
        return QuestionDataset([], self._features, self.vocabulary, self._settings).collate_samples(samples, rng)

    def _training_collate(self, stage: Stage) -> Collate:
        if self._settings.training.compile:
            for layer in (*self.text.layers, *self.layers):
                layer.compile(dynamic=True)
        return stage.dataset([], self._settings.training.image_masking if stage.number > 1 else 0.0).collate_samples

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """The text encoder and the two fc7 layers learn at `training.pretrained_lr` times the rate."""
        slow = {*self.text.parameters(), *self.regions.fc7.parameters(), *self.ocr.fc7.parameters()}
        trained = [one for one in self.parameters() if one.requires_grad]
        return [
            {"params": [one for one in trained if one not in slow], "lr": lr},
            {"params": [one for one in trained if one in slow], "lr": lr * self._settings.training.pretrained_rate},
        ]

    def frozen_to_keep(self) -> list[nn.Parameter]:
        """A frozen text encoder is random, if it is not BERT; and so is the row for [OCR] in BERT's table."""
        return list((self.text.words if self._settings.model.text_encoder else self.text).parameters())

    def generate(self, samples: Sequence[Sample]) -> list[str]:
        decoded = self.decode(to_device(self.collate(samples, random.Random(0)))).tolist()
        return [self.vocabulary.answer(ids, sample.ocr) for sample, ids in zip(samples, decoded, strict=True)]

    def scores(self, batch: Batch) -> Tensor:
        words = batch.ocr.mask.new_ones(len(batch.targets), len(self.classifier.weight))
        real = batch.previous.mask[..., None] & torch.cat([words, batch.ocr.mask], 1)[:, None]
        return self(batch).masked_fill(~real, -torch.inf)

    def probabilities(self, scores: Tensor) -> Tensor:
        return scores.sigmoid()

    def sample_embeddings(self, batch: Batch) -> Tensor:
        return self.encode(batch).summary

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The input slots, their mask, and the OCR tokens' slots, which are the last."""
        texts = [text for text in (batch.question, batch.graph, batch.knowledge) if text.mask.shape[1]]
        summary, ocr = self.summary_slot.expand(len(batch.targets), -1, -1), self.ocr(batch.ocr.values)
        slots = [
            summary,
            *(self.from_text(self.text(*text)) for text in texts),
            self.regions(batch.regions.values),
            ocr,
        ]
        masks = [
            torch.ones_like(summary[..., 0], dtype=torch.bool),
            *(part.mask for part in (*texts, batch.regions, batch.ocr)),
        ]
        mask = torch.cat(masks, 1)
        mask[:, 0] = True  # a sample with nothing in it must attend to something
        return torch.cat(slots, 1), mask, ocr

    def encode(self, batch: Batch, summary: bool = True) -> Encoded:
        """Run the transformer over the inputs. Its last layer's output is computed only if something reads it."""
        x, mask, ocr = self.embed(batch)
        packing, pasts = Packing(mask, batch.filled), list[KeyValues]()
        x = packing.pack(x)
        for layer in self.layers:
            if layer is self.layers[-1] and not summary and not ocr.shape[1]:
                _, keys, values = cast(Layer, layer).project(x, packing)
                past = keys, values
            else:
                x, past = layer(x, mask[:, None, None], packing=packing)
            pasts.append(past)
        x = packing.unpack(x)
        return Encoded(pasts, mask, ocr, self.pointer_key(x[:, x.shape[1] - ocr.shape[1] :]), batch.ocr.mask, x[:, 0])

    def decoder_inputs(self, previous: Tensor, first_step: int, ocr_inputs: Tensor) -> Tensor:
        """A word comes in as its row of the classifier, and a copied token as its own input."""
        words = len(self.classifier.weight)
        copied = previous >= words
        x = self.word_norm(functional.embedding(previous.clamp(max=words - 1), self.classifier.weight))
        if ocr_inputs.shape[1]:
            tokens = ocr_inputs.take_along_dim((previous - words).clamp(min=0)[..., None], 1)
            x = torch.where(copied[..., None], self.ocr_norm(tokens), x)
        steps = self.positions.weight[first_step : first_step + previous.shape[1]]
        return x + self.dropout(self.step_norm(steps + self.kinds(copied.long())))

    def _logits(self, x: Tensor, ocr_keys: Tensor, ocr_mask: Tensor) -> Tensor:
        """The scores of the vocabulary's words and of the OCR tokens: (batch, steps, words + tokens)."""
        pointed = self.pointer_query(x) @ ocr_keys.mT / math.sqrt(x.shape[-1])
        return torch.cat([self.classifier(x), pointed.masked_fill(~ocr_mask[:, None], _MASKED)], -1)

    def forward(self, batch: Batch) -> Tensor:
        return self._advance(self.encode(batch, summary=False), batch.previous.values, 0)[0]

    def loss(self, batch: Batch) -> Tensor:
        errors = functional.binary_cross_entropy_with_logits(self(batch), batch.targets, reduction="none")
        return (errors.sum(-1) * batch.previous.mask).sum() / batch.previous.mask.sum().clamp(min=1)

    def _loss_terms(self, batch: Batch, samples: int) -> Tensor:
        return batch.previous.mask.sum()

    @torch.inference_mode()
    def decode(self, batch: Batch) -> Tensor:
        """(batch, steps) ids, by greedy search. What follows a row's END means nothing."""
        state, ids = self.encode(batch, summary=False), torch.full_like(batch.previous.values[:, :1], START)
        for step in range(self.steps):
            scores, state = self._advance(state, ids[:, -1:], step)
            scores[..., self.vocabulary.named : len(self.vocabulary.words)] = -torch.inf
            if not self._settings.model.writes_markers:
                for marker in (PAD, START, UNKNOWN):
                    scores[..., marker] = -torch.inf
            ids = torch.cat([ids, scores.argmax(-1)], 1)
            if (ids == END).any(1).all():
                break
        return ids[:, 1:]

    def _advance(self, state: Encoded, previous: Tensor, first_step: int) -> tuple[Tensor, Encoded]:
        x, (size, steps) = self.decoder_inputs(previous, first_step, state.ocr_inputs), previous.shape
        causal = state.mask.new_ones(steps, first_step + steps).tril(first_step)
        visible = torch.cat([state.mask[:, None].expand(-1, steps, -1), causal.expand(size, -1, -1)], -1)[:, None]
        pasts = []
        for layer, past in zip(self.layers, state.pasts, strict=True):
            x, past = layer(x, visible, past)
            pasts.append(past)
        logits = in_float32(partial(self._logits, ocr_mask=state.ocr_mask), x, state.ocr_keys)
        return logits, state._replace(pasts=pasts)
