"""Turns a record of format version 1 or 2 into today's form. No other code asks for a record's version.

The tables here describe what earlier releases stored. They do not follow the presets or the defaults of the settings'
classes, so those are free to change. A release that adds a setting adds its earlier behaviour here.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from benchmark_builder.runs.record import DEFAULT_MODEL, FORMAT_VERSION, OWN_LOOP, Code, Record
from benchmark_builder.runs.settings import section_of

# The earlier names of settings, with today's. `learning_rate` was never stored, but a label may have it.
NEW_NAMES = {
    "rate": "lr",
    "learning_rate": "lr",
    "inner_rate": "inner_lr",
    "pretrained_rate": "pretrained_lr",
    "updates": "steps",
    "width": "hidden_size",
    "side": "image_size",
    "least_count": "min_count",
}


@dataclass(frozen=True)
class _Section:
    """This describes a section that cvb ships, as versions 1 and 2 stored it.

    The section `model` may be a user's own `Settings`, which must stay as it is. So a section is recognised by its
    `fields`, and only the `renamed` fields change their names. A user's subclass of the section may have more fields.
    """

    name: str
    fields: str = ""  # separated by spaces, as `renamed`
    renamed: str = ""
    implied: Mapping[str, Any] = field(default_factory=dict)  # how a run behaved that does not have these settings


_SECTIONS = (
    # The continual family.
    _Section(
        "training",
        renamed="updates rate pretrained_rate",
        implied={
            "epochs": 0.0,
            "weight_decay": 0.0,
            "accumulation": 1,
            "eval_batch_size": 64,
            "by_group": False,
            "novel_group": "",
            "lookahead": True,
            "steps_per": "stage",
            "exact_epochs": False,
            "unstretched": [],
            "schedule": "step",
            "longer_tasks": [],
        },
    ),
    _Section("memory", implied={"samples": 0}),
    _Section("penalty", implied={"importance": "authors", "samples": 0}),
    _Section("replay", renamed="width rate", implied={"samples": 0}),
    _Section("sgp", implied={"graphs": "ground-truth", "top_k": 0}),
    _Section("vqg", renamed="width"),
    # UniVQA.
    _Section("features", fields="detector", renamed="side", implied={"attributes": "", "same_name_relations": True}),
    _Section(
        "model",
        fields="text_encoder text_layers freeze_text heads layers answer_words summary_slot knowledge ocr",
        renamed="width",
        implied={"input_norm_eps": 1e-12, "fc7": True, "text_words": 0, "writes_markers": True},
    ),
    # The vision-language model, in both families.
    _Section("model", fields="name dtype image_size max_length max_new_tokens", implied={"decoding": "model"}),
    _Section("model", fields="name dtype lora_rank lora_modules lora_vision", implied={"projector_lr": 0.0}),
    # The few-shot networks.
    _Section("features", fields="backbone", renamed="side"),
    _Section(
        "model",
        fields="given words dropout length attention_penalty",
        renamed="width least_count",
        implied={"support_words": 0, "init": "torch"},
    ),
    _Section("meta", renamed="updates rate inner_rate", implied={"at_once": 0}),
    _Section("pretraining", renamed="rate"),
    _Section("adaptation", fields="steps", renamed="rate", implied={"at_once": 0}),
)
# A user's own model may well have these four fields, so this section counts only beside SigLIP's embeddings.
_SIGLIP_HEAD = _Section("model", fields="hidden_size dropout answers min_count", implied={"terms": 0})

# A run of UniVQA stored all these sections, whatever its method. Each is listed with the methods that use it.
_METHODS_OF_SECTION = {
    "replay": ("sgp", "lamol-m"),
    "sgp": ("sgp",),
    "lamol": ("lamol-m",),
    "vqg": ("vqg-replay",),
    "penalty": ("ewc", "mas"),
}
_CONTINUAL_METHODS_OF_VERSION_1 = (
    "finetune",
    "ewc",
    "mas",
    "vqg-replay",
    "lamol-m",
    "sgp",
    "real-rnd",
    "real-kmeans",
    "offline",
)
_SETTING_IN_LABEL = re.compile(r" (\w+\.\w+)=(\S*)")


def migrated(record: Record) -> Record:
    """Return a stored record in today's form."""
    if record.format_version == FORMAT_VERSION:
        return record
    if record.format_version == 1 and record.order:
        record = _with_classes_of_version_1(record)
    if record.model != OWN_LOOP:  # whose settings are all the user's
        record = _with_todays_settings(_without_unused_sections(record))
    code = {role: msgspec.structs.replace(old, covers_imports=False) for role, old in record.code.items()}
    return msgspec.structs.replace(record, format_version=FORMAT_VERSION, code=code)


def _with_classes_of_version_1(record: Record) -> Record:
    """Return a continual run's record with its model, and with the fact that its method is a user's, if it is."""
    code = dict(record.code)  # a later release may have added the hash
    if record.method not in _CONTINUAL_METHODS_OF_VERSION_1 and not code:
        code["method"] = Code(reference=record.method, sha256="", builds_model=False)
    return msgspec.structs.replace(record, model=DEFAULT_MODEL, code=code)


def _without_unused_sections(record: Record) -> Record:
    """Return the record without the sections of other methods.

    A record does not say which shipped method a user's method inherits from, so such a run keeps all its sections.
    """
    if "method" in record.code:
        return record
    unused = {section for section, methods in _METHODS_OF_SECTION.items() if record.method not in methods}

    def word_if_used(match: re.Match[str]) -> str:
        return "" if section_of(match[1]) in unused else match[0]

    settings = {section: values for section, values in record.settings.items() if section not in unused}
    overrides = record.overrides
    if overrides is not None:
        overrides = [name for name in overrides if section_of(name) not in unused]
    label = _SETTING_IN_LABEL.sub(word_if_used, record.label)
    return msgspec.structs.replace(record, settings=settings, overrides=overrides, label=label)


def _with_todays_settings(record: Record) -> Record:
    """Return the record with today's names of the settings, and with the values that it meant by their absence."""
    settings = dict(record.settings)
    new_names: dict[str, str] = {}  # dotted
    for section in _shipped_sections(record.settings):
        renames = {old: NEW_NAMES[old] for old in section.renamed.split()}
        values = {renames.get(key, key): value for key, value in settings[section.name].items()}
        absent = {key: value for key, value in section.implied.items() if key not in values}
        settings[section.name] = values | absent
        new_names |= {f"{section.name}.{old}": f"{section.name}.{new}" for old, new in renames.items()}
        if "rate" in renames:
            new_names[f"{section.name}.learning_rate"] = f"{section.name}.lr"

    def respelled_word(match: re.Match[str]) -> str:
        return f" {new_names.get(match[1], match[1])}={match[2]}"

    overrides = record.overrides
    if overrides is not None:
        overrides = sorted(new_names.get(name, name) for name in overrides)
    label = _SETTING_IN_LABEL.sub(respelled_word, record.label)
    return msgspec.structs.replace(record, settings=settings, overrides=overrides, label=label)


def _shipped_sections(settings: Mapping[str, Any]) -> list[_Section]:
    """Return the descriptions of those of a run's sections that cvb ships."""
    candidates = list(_SECTIONS)
    if _has_section(settings, _Section("features", fields="encoder")):
        candidates.append(_SIGLIP_HEAD)
    return [section for section in candidates if _has_section(settings, section)]


def _has_section(settings: Mapping[str, Any], section: _Section) -> bool:
    values = settings.get(section.name)
    return isinstance(values, dict) and all(name in values for name in section.fields.split())
