"""Each field of a record that tells one run from another, changed alone. No model is trained."""

import dataclasses
from pathlib import Path

import pytest
from msgspec.structs import replace

from benchmark_builder import CvbError
from benchmark_builder.core.places import without_home
from benchmark_builder.runs.duplicates import DuplicateCheck
from benchmark_builder.runs.record import Code, CodeChange, Cost, InSweep, MemoryChange, Record
from benchmark_builder.runs.settings import dotted, without_memory_settings
from reference_models import presets
from reference_models.runs.folder import has_begun, open_run, read_run, replace_record, require_same
from reference_models.runs.inputs import Inputs
from reference_models.storage.json_files import write_json
from tests.models.presets import network_settings, univqa_settings
from tests.models.runs.records import CODE, RECORD, RUN

DECIDING = [
    ("method", "ewc"),
    ("model", "siglip"),
    ("model", "univqa"),
    ("seed", 1),
    ("order", ["y", "x"]),
    ("fingerprint", "other"),
    ("settings", {"training": {"lr": 2, "eval_batch_size": 1}}),
    ("split", "val"),
    ("split", "train"),
    ("limit", 1),
    ("keep_duplicates", True),
    ("code", CODE | {"method": Code("a.py:A", "3", False)}),
    ("code", CODE | {"model": Code("b.py:B", "3", True)}),
    ("code", {}),
]
NOT_DECIDING = {
    "format_version": 3,
    "code_changes": [CodeChange("model", "1", "2", 0)],
    "label": "other",
    "manifest": "moved",
    "manifest_was_at": "elsewhere",
    "earlier_manifest_names": ["earlier"],
    "preset": "paper",
    "settings": {"training": {"lr": 1, "eval_batch_size": 2}},
    "overrides": ["training.lr"],
    "memory_changes": [MemoryChange("training.eval_batch_size", 1, 2, 0)],
    "code": CODE | {"model": Code("moved.py:B", "2", True)},
    "environment": {"device": "cuda"},
    "failure": "diverged",
    "notes": {"words": 1},
    "cost": Cost(),
    "sweep": InSweep("grid"),
    "duplicates": DuplicateCheck(train_rows=1, digest="a"),
}
MEMORY_SETTINGS = {
    "training.accumulation",
    "training.eval_batch_size",
    "model.gradient_checkpointing",
    "replay.batch_size",
    "features.batch_size",
    "meta.at_once",
    "adaptation.at_once",
}


def test_every_field_of_a_record_is_tested_here():
    inputs = {field.name for field in dataclasses.fields(Inputs)}
    assert {*dict(DECIDING), *NOT_DECIDING, *inputs} == set(Record.__struct_fields__)


@pytest.mark.parametrize(("field", "value"), DECIDING)
def test_a_folder_is_refused_to_another_run(field, value):
    other = replace(RECORD, **{field: value})
    for stored, asked in ((RECORD, other), (other, RECORD)):
        write_json(RUN / "run.json", stored)
        with pytest.raises(CvbError, match=f"{field} was|lr was|code was"), open_run(RUN, asked):
            pass
        assert read_run(RUN) == stored


def test_a_folder_is_open_to_the_same_run():
    write_json(RUN / "run.json", RECORD)
    with open_run(RUN, replace(RECORD, **NOT_DECIDING)):
        assert read_run(RUN).label == "other"


def test_a_record_replaces_only_the_record_that_was_read():
    edited = replace(RECORD, code={})
    write_json(RUN / "run.json", RECORD)
    with pytest.raises(CvbError, match="seed was 0"):
        replace_record(RUN, replace(RECORD, seed=1), edited)
    replace_record(RUN, RECORD, edited)
    manifest = str(Path(RECORD.manifest).resolve())
    assert read_run(RUN) == replace(edited, manifest=manifest, manifest_was_at=without_home(manifest))


def test_a_setting_that_is_new_or_gone_makes_another_run():
    more = replace(RECORD, settings=RECORD.settings | {"memory": {"share": 1}})
    with pytest.raises(CvbError, match=r"memory\.share was 1"):
        require_same(RUN, more, RECORD)
    with pytest.raises(CvbError, match=r"memory\.share was None"):
        require_same(RUN, RECORD, more)


@pytest.mark.parametrize(
    ("failure", "has_work", "expected"), [("", False, True), ("nan", True, True), ("nan", False, False)]
)
def test_only_a_run_that_has_diverged_and_left_nothing_gives_way(failure, has_work, expected):
    assert not has_begun(RUN)
    write_json(RUN / "run.json", replace(RECORD, failure=failure))
    if has_work:
        (RUN / "stage-1").mkdir()
    assert has_begun(RUN) == expected


@pytest.mark.parametrize("method", ["finetune", "vlm"])
def test_only_the_settings_that_spare_memory_are_passed_over(method):
    nested = presets.as_json(univqa_settings("tiny")), presets.as_json(network_settings("tiny"))
    names = {name for settings in nested for name, _ in dotted(settings)} | MEMORY_SETTINGS
    kept = without_memory_settings(dict.fromkeys([*names, "model.batch_size"], 1), method)
    assert kept.keys() == names - MEMORY_SETTINGS | ({"model.batch_size"} if method != "vlm" else set())
