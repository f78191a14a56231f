"""The sections of a continual run's settings that do not belong to one model. The presets say what each means."""

from typing import Literal

from reference_models.settings.types import AboveZero, Count, Fraction, NonNegative, Positive, Section


class Training(Section, frozen=True, kw_only=True):
    """This is the section `training`: how each stage is trained and tested."""

    steps: Positive
    batch_size: Positive
    lr: NonNegative
    clip: NonNegative
    warm_up: Count
    decay_at: list[Count]
    epochs: NonNegative = 0.0
    weight_decay: NonNegative = 0.0
    accumulation: Positive = 1
    eval_batch_size: Positive = 64
    by_group: bool = False
    novel_group: str = ""
    lookahead: bool = True
    steps_per: Literal["stage", "task"] = "stage"
    exact_epochs: bool = False
    unstretched: tuple[Literal["warm_up", "decay_at"], ...] = ()
    schedule: Literal["step", "cosine"] = "step"
    longer_tasks: tuple[tuple[str, AboveZero], ...] = ()


class Memory(Section, frozen=True):
    """This is the section `memory`: how many samples of earlier tasks a method keeps."""

    share: NonNegative
    samples: Count = 0


class Penalty(Section, frozen=True):
    """This is the section `penalty` of a method that penalises changes to important weights."""

    strength: NonNegative
    importance: Literal["per-sample", "authors"] = "authors"
    samples: Count = 0


class Replay(Section, frozen=True):
    """This is the section `replay` of a method that generates samples of earlier tasks."""

    ratio: NonNegative
    language_model: str
    hidden_size: Positive
    layers: Positive
    epochs: Positive
    lr: NonNegative
    least_batch: Positive
    own_replay: Count
    scene_weight: NonNegative
    marker_weight: NonNegative
    batch_size: Positive
    qa_tokens: Positive
    samples: Count = 0


class SgpSettings(Section, frozen=True):
    graph_replay: bool
    prompts: Literal["sampled", "ground-truth"]
    stored_qa: bool
    annotations: Fraction
    stored_prompts: Positive
    graph_items: Positive
    graph_tokens: Positive
    beams: Positive
    no_repeat: Count
    graphs: Literal["ground-truth", "predicted"] = "ground-truth"
    top_k: Count = 0


class LamolSettings(Section, frozen=True):
    regions: Positive
    top_k: Positive


class VqgSettings(Section, frozen=True):
    hidden_size: Positive
    epochs: Positive
