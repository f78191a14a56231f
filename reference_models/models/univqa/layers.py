"""BERT's layer, with fused attention and a cache, and the text encoder made of it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark_builder import CvbError
from reference_models.models.univqa.settings import UniVqaSettings
from reference_models.storage.hub import pretrained

KeyValues = tuple[Tensor, Tensor]  # keys and values: (batch, heads, slots, head width)

_POSITIONS = 512


def norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-12)


def initialise(module: nn.Module, width: int) -> None:
    """Draw a module's weights: with BERT's deviation of 0.02 at its width, and with the same gain at any other."""
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=0.02 * (768 / width) ** 0.5)
    if isinstance(module, nn.Linear):
        nn.init.zeros_(module.bias)


class Packing(NamedTuple):
    """Takes the padding out of a batch and puts it back. Only attention needs it in."""

    mask: Tensor  # (batch, slots)
    filled: Tensor

    def pack(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.filled)

    def unpack(self, x: Tensor) -> Tensor:
        return x.new_zeros(self.mask.numel(), x.shape[-1]).index_copy_(0, self.filled, x).unflatten(0, self.mask.shape)


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.qkv, self.mix, self.attention_norm = nn.Linear(width, 3 * width), nn.Linear(width, width), norm(width)
        self.up, self.down, self.output_norm = nn.Linear(width, 4 * width), nn.Linear(4 * width, width), norm(width)

    def forward(
        self, x: Tensor, visible: Tensor, past: KeyValues | None = None, packing: Packing | None = None
    ) -> tuple[Tensor, KeyValues]:
        """x: (batch, slots, width), or packed. visible: (batch, 1, slots or 1, past + slots)."""
        query, key, value = self.project(x, packing)
        if past is not None:
            key, value = torch.cat([past[0], key], 2), torch.cat([past[1], value], 2)
        attended = functional.scaled_dot_product_attention(query, key, value, visible, self.dropout.p * self.training)
        attended = attended.transpose(1, 2).flatten(2)
        x = self.attention_norm(x + self.dropout(self.mix(attended if packing is None else packing.pack(attended))))
        return self.output_norm(x + self.dropout(self.down(functional.gelu(self.up(x))))), (key, value)

    def project(self, x: Tensor, packing: Packing | None) -> Tensor:
        """Queries, keys and values: (3, batch, heads, slots, head width)."""
        qkv = self.qkv(x) if packing is None else packing.unpack(self.qkv(x))
        return qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)


class TextEncoder(nn.Module):
    """BERT's embeddings and first layers, or the same from scratch."""

    def __init__(self, settings: UniVqaSettings, tokens: int) -> None:
        super().__init__()
        bert = pretrained("AutoModel", settings.text_encoder) if settings.text_encoder else None
        if bert and (bert.config.model_type != "bert" or settings.text_layers > bert.config.num_hidden_layers):
            raise CvbError(f"model.text_encoder must be a BERT of {settings.text_layers} layers or more.")
        self.width: int
        self.width, heads = (
            (bert.config.hidden_size, bert.config.num_attention_heads) if bert else (settings.width, settings.heads)
        )
        dropout = 0.0 if settings.freeze_text else settings.dropout
        self.words, self.positions = nn.Embedding(tokens, self.width), nn.Embedding(_POSITIONS, self.width)
        self.norm, self.dropout = norm(self.width), nn.Dropout(dropout)
        self.layers = nn.ModuleList(Layer(self.width, heads, dropout) for _ in range(settings.text_layers))
        self.apply(lambda module: initialise(module, self.width))
        if bert:
            self._copy(bert)
        self.requires_grad_(not settings.freeze_text)

    def forward(self, ids: Tensor, mask: Tensor, filled: Tensor) -> Tensor:
        packing = Packing(mask, filled)
        x = self.dropout(self.norm(packing.pack(self.words(ids) + self.positions.weight[: ids.shape[1]])))
        visible = (mask | ~mask.any(1, keepdim=True))[:, None, None]  # an empty text must attend to something
        for layer in self.layers:
            x, _ = layer(x, visible, packing=packing)
        return packing.unpack(x)

    @torch.no_grad()
    def _copy(self, bert: Any) -> None:
        source = bert.embeddings
        self.words.weight[: len(source.word_embeddings.weight)] = source.word_embeddings.weight
        # Every text has token type 0, so that vector can be part of the positions.
        self.positions.weight[:] = (
            source.position_embeddings.weight[:_POSITIONS] + source.token_type_embeddings.weight[0]
        )
        self.norm.load_state_dict(source.LayerNorm.state_dict())
        ours: Any
        for ours, theirs in zip(self.layers, bert.encoder.layer, strict=False):
            attention = theirs.attention
            for kind in ("weight", "bias"):
                parts = (
                    getattr(part, kind) for part in (attention.self.query, attention.self.key, attention.self.value)
                )
                getattr(ours.qkv, kind)[:] = torch.cat(list(parts))
            for target, origin in (
                (ours.mix, attention.output.dense),
                (ours.attention_norm, attention.output.LayerNorm),
                (ours.up, theirs.intermediate.dense),
                (ours.down, theirs.output.dense),
                (ours.output_norm, theirs.output.LayerNorm),
            ):
                target.load_state_dict(origin.state_dict())
