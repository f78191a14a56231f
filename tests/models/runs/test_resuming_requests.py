"""Which stored run a command or a sweep takes up again. No model is trained."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from benchmark_builder import CvbError
from benchmark_builder.runs.record import Code, CodeChange
from reference_models.planning import Request
from reference_models.runs.folder import read_run
from reference_models.storage.json_files import write_json
from reference_models.sweeps.config import Overrides
from reference_models.sweeps.planning import Run, plan_sweep
from tests.models.colours import colours, imported, rows
from tests.models.presets import univqa_settings
from tests.models.runs.records import RECORD, RUN


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("manifests")
        patch.chdir(folder)
        colours()
        with_val = [row | {"split": "val"} if row["question_id"] in ("q3", "q9") else row for row in rows()]
        made = [imported("validated", with_val), imported("fewer", with_val[1:])]
    return [dataclasses.replace(manifest, path=folder / manifest.path) for manifest in made]


@pytest.fixture
def asked(manifests):
    return Request("finetune", "siglip", manifests[0], "tiny", None, 0, None, {"training.steps": 3})


def under_an_earlier_preset(record):
    return replace(record, settings=record.settings | {"training": record.settings["training"] | {"clip": 123.0}})


@pytest.mark.parametrize("has_preset_changed", [False, True])
@pytest.mark.parametrize(
    ("changes", "is_same"),
    [
        ({}, True),
        ({"label": "other"}, True),
        ({"changes": {"training.steps": 3, "training.eval_batch_size": 3}}, True),
        ({"method": "offline"}, False),
        ({"model": "univqa"}, False),
        ({"manifest": None}, False),
        ({"preset": "paper"}, False),
        ({"order": ["two", "one"]}, False),
        ({"seed": 1}, False),
        ({"changes": {"training.steps": 4}}, False),
        ({"changes": {"training.steps": 3, "training.lr": 0.123}}, False),
        ({"changes": {}}, False),
        ({"split": "val"}, False),
        ({"limit": 1}, False),
    ],
    ids=str,
)
def test_a_request_resumes_only_the_run_that_it_has_made(asked, manifests, has_preset_changed, changes, is_same):
    stored = under_an_earlier_preset(asked.record) if has_preset_changed else asked.record
    request = dataclasses.replace(asked, **({"manifest": manifests[1]} if "manifest" in changes else changes))
    assert (request.conflicts(stored) == []) == is_same
    if is_same:
        assert request.resuming(RUN, stored).settings["training"]["clip"] == stored.settings["training"]["clip"]
    else:
        with pytest.raises(CvbError, match="holds another run"):
            request.resuming(RUN, stored)


def with_own_method(asked, weight, fields="weight: float = 1.0"):
    """Return the request with a method of the user's, whose code differs by the `weight`."""
    lines = ["import dataclasses, reference_models", "class Mine(reference_models.Method):", f"    _weight = {weight}"]
    lines += ["    @dataclasses.dataclass", "    class Settings:", f"        {fields}"]
    Path(f"weight{weight}.py").write_text("\n".join(lines))
    return dataclasses.replace(asked, method=f"weight{weight}.py:Mine")


def test_changed_code_is_refused_unless_it_is_accepted_and_then_it_is_recorded(asked):
    stored = with_own_method(asked, 1).record
    edited = with_own_method(asked, 22, "weight: float = 5.0; added: int = 3")
    assert edited.conflicts(replace(stored, code={})) == ["method"]
    with pytest.raises(CvbError, match=r"code of Mine has changed.*--accept-changed-code"):
        edited.resuming(RUN, stored)

    write_json(RUN / "stage-1/predictions.jsonl", {})
    accepting = dataclasses.replace(edited, accepts_changed_code=True)
    resumed = accepting.resuming(RUN, stored)
    hashes = [record.code["method"].sha256 for record in (stored, edited.record)]
    assert resumed.code_changes == [CodeChange("method", *hashes, finished_stages=1, added_settings=["method.added"])]
    assert resumed.settings["method"] == {"weight": 1.0, "added": 3}
    assert edited.resuming(RUN, resumed) == accepting.resuming(RUN, resumed) == resumed
    with pytest.raises(CvbError, match="seed was 0"):
        dataclasses.replace(accepting, seed=1).resuming(RUN, stored)


def test_changed_code_must_keep_the_settings_of_the_run(asked):
    stored = with_own_method(asked, 1).record
    renamed = dataclasses.replace(with_own_method(asked, 22, "strength: float = 1.0"), accepts_changed_code=True)
    with pytest.raises(CvbError, match=r"has the setting method\.weight, and the edited class does not"):
        renamed.resuming(RUN, stored)


def test_a_run_without_a_hash_takes_the_code_that_it_is_resumed_with(asked):
    request = with_own_method(asked, 1)
    resumed = request.resuming(RUN, replace(request.record, code={"method": Code("Mine", "", False)}))
    assert (resumed.code, resumed.code_changes) == (request.record.code, [])


def test_a_run_that_does_not_say_what_was_typed_is_held_to_its_label_and_to_what_is_typed_now(asked):
    stored = replace(under_an_earlier_preset(asked.record), overrides=None)
    assert asked.conflicts(stored) == []
    assert "training.steps" in dataclasses.replace(asked, changes={}).conflicts(stored)
    assert dataclasses.replace(asked, changes=asked.changes | {"training.clip": 2}).conflicts(stored) == [
        "training.clip"
    ]


def test_a_request_has_made_a_run_that_has_its_settings_by_another_preset(asked):
    assert asked.conflicts(replace(asked.record, preset="paper", overrides=["training.lr"])) == []


def test_a_request_need_not_repeat_a_setting_that_spares_memory(asked):
    first = dataclasses.replace(asked, changes=asked.changes | {"training.eval_batch_size": 3})
    assert asked.conflicts(under_an_earlier_preset(first.record)) == []


def planned(manifest, *lines, accept=False, **keys):
    Path("sweep.toml").write_text("\n".join(['method = "finetune"', 'model = "siglip"', 'preset = "tiny"', *lines]))
    [run] = plan_sweep(Path("sweep.toml"), Path("out"), Overrides([str(manifest.path)], keys), None, accept).runs
    return run


def test_a_sweep_names_a_folder_by_what_decides_its_run(manifests):
    lines = ["", "seed = 1", "settings.training.lr = 0.1", "settings.training.lr = 0.2", 'order = "two,one"']
    folders = [planned(manifests[0], line).folder for line in lines]
    assert len({folder.name for folder in [*folders, planned(manifests[1]).folder]}) == len(lines) + 1
    assert planned(manifests[0], 'label = "mine"', "settings.training.eval_batch_size = 3").folder == folders[0]
    letters = "".join(manifests[0].tasks.values())
    assert folders[1].match(f"out/validated/finetune-siglip-{letters}{'-' * bool(letters)}1-*")


def test_a_sweep_takes_up_only_the_folder_of_the_same_run_whatever_its_name(manifests):
    new = planned(manifests[0])
    start = new.folder.name.rpartition("-")[0]
    other = planned(manifests[0], "settings.training.lr = 0.1")
    write_json(new.folder.with_name(f"{start}-0") / "run.json", other.record)
    assert (planned(manifests[0]).folder, new.has_begun) == (new.folder, False)
    stored = under_an_earlier_preset(new.record)
    write_json(new.folder.with_name(f"{start}-1") / "run.json", stored)
    begun = planned(manifests[0])
    assert (begun.folder.name, begun.record, begun.has_begun) == (f"{start}-1", stored, True)


def test_a_sweep_tells_runs_that_do_not_say_what_was_typed_by_their_labels(manifests):
    ablation = planned(manifests[0], 'label = "slow"', "settings.training.lr = 0.1")
    folder = ablation.folder.with_name(f"{ablation.folder.name}0")
    write_json(folder / "run.json", replace(under_an_earlier_preset(ablation.record), overrides=None))
    assert not planned(manifests[0]).has_begun
    assert planned(manifests[0], 'label = "slow"', "settings.training.lr = 0.1").folder == folder

    write_json(folder / "run.json", replace(read_run(folder), label="finetune training.lr=0.1"))
    assert not planned(manifests[0]).has_begun
    assert planned(manifests[0], 'label = "any"', "settings.training.lr = 0.1").folder == folder


def test_a_sweep_takes_up_a_run_of_other_code_only_if_that_is_accepted(manifests, asked):
    first, second, third = (with_own_method(asked, weight).method for weight in (1, 22, 333))
    begun = planned(manifests[0], method=first)
    write_json(begun.folder / "run.json", begun.record)
    beside = planned(manifests[0], method=second)
    assert not beside.has_begun
    accepted = planned(manifests[0], method=second, accept=True)
    assert accepted.folder == begun.folder

    write_json(begun.folder / "run.json", accepted.request.resuming(begun.folder, begun.record))
    assert planned(manifests[0], method=second).folder == begun.folder
    assert planned(manifests[0], method=first).folder == begun.folder

    never_edited = begun.folder.with_name(f"{begun.folder.name}0")
    write_json(never_edited / "run.json", begun.record)
    assert planned(manifests[0], method=first, accept=True).folder == never_edited
    with pytest.raises(CvbError, match="different earlier code"):
        planned(manifests[0], method=third, accept=True)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("training.rate", "training.lr"),
        ("training.learning_rate", "training.lr"),
        ("training.pretrained_rate", "training.pretrained_lr"),
        ("training.updates", "training.steps"),
        ("model.width", "model.hidden_size"),
        ("features.side", "features.image_size"),
        ("model.dropuot", "model.dropout"),
    ],
)
def test_another_word_for_a_setting_is_refused_with_the_right_one(typed, meant):
    with pytest.raises(CvbError, match=f"Unknown setting '{typed}'. Did you mean '{meant}'"):
        univqa_settings("tiny", {typed: 1})


@pytest.mark.parametrize(
    ("wanted", "files", "is_finished"),
    [
        ("", ["stage-2/x", "predictions.jsonl"], False),
        ("", ["stage-2/x", "scores.json"], True),
        ("stage_zero", ["stage-2/x", "stage-0/x", "scores.json"], False),
        ("stage_zero", ["stage-2/x", "stage-0/predictions.jsonl", "scores.json"], True),
        ("stage_zero", ["stage-1/x", "scores.json"], True),
        ("control", ["scores.json", "predictions-a-test.jsonl", "predictions-a-val-shuffled.jsonl"], False),
        ("control", ["scores.json", "predictions-a-test-shuffled.jsonl"], True),
    ],
)
def test_a_sweeps_run_is_finished_only_with_all_that_was_asked_for(wanted, files, is_finished):
    for name in files:
        write_json(RUN / name, {})
    cell = SimpleNamespace(stage_zero=wanted == "stage_zero", shuffle_images=wanted == "control", split="test")
    request = SimpleNamespace(manifest=SimpleNamespace(path=Path("a")))
    assert Run(cell, request, RUN, RECORD).is_finished == is_finished
