"""The form of the presets. Their values, and what each means, are in `presets/continual/paper.toml`.

A default is what a stored run means by leaving the setting out. It must never change.
"""

from typing import Literal

from reference_models.features.settings import FeatureSettings
from reference_models.forms import Amount, Count, Positive, Section, Share


class Model(Section, frozen=True):
    text_encoder: str
    text_layers: Count
    freeze_text: bool
    width: Positive
    heads: Positive
    layers: Positive
    dropout: Share
    answer_words: Count
    summary_slot: bool
    question: Positive
    graph: Positive
    knowledge: Positive
    ocr: Positive
    steps: Positive
    input_norm_eps: Amount = 1e-12
    fc7: bool = True

    def __post_init__(self) -> None:
        if max(self.question, self.graph, self.knowledge) > 512:
            raise ValueError("the text encoder has only 512 positions")
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")


class Training(Section, frozen=True):
    updates: Positive
    batch_size: Positive
    rate: Amount
    pretrained_rate: Amount
    clip: Amount
    warm_up: Count
    decay_at: list[Count]
    image_masking: Share
    masks_boxes: bool
    compile: bool
    epochs: Amount = 0.0
    by_group: bool = False
    novel_group: str = ""


class Replay(Section, frozen=True):
    ratio: Amount
    language_model: str
    width: Positive
    layers: Positive
    epochs: Positive
    rate: Amount
    least_batch: Positive
    own_replay: Count
    scene_weight: Amount
    marker_weight: Amount
    batch_size: Positive
    qa_tokens: Positive
    samples: Count = 0


class Sgp(Section, frozen=True):
    graph_replay: bool
    prompts: Literal["sampled", "ground-truth"]
    stored_qa: bool
    annotations: Share
    stored_prompts: Positive
    graph_items: Positive
    graph_tokens: Positive
    beams: Positive
    no_repeat: Count
    graphs: Literal["ground-truth", "predicted"] = "ground-truth"
    top_k: Count = 0


class Lamol(Section, frozen=True):
    regions: Positive
    top_k: Positive


class Memory(Section, frozen=True):
    share: Amount
    samples: Count = 0


class Vqg(Section, frozen=True):
    width: Positive
    epochs: Positive


class Penalty(Section, frozen=True):
    strength: Amount
    importance: Literal["per-sample", "authors"] = "authors"
    samples: Count = 0


class Settings(Section, frozen=True):
    features: FeatureSettings
    model: Model
    training: Training
    replay: Replay
    sgp: Sgp
    lamol: Lamol
    memory: Memory
    vqg: Vqg
    penalty: Penalty
