"""A run finds its manifest after a move."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

import benchmark_builder as cvb
from benchmark_builder.runs.locating import as_stored
from benchmark_builder.runs.reading import read_origin, read_record
from benchmark_builder.runs.record import Record


def imported(out, answer="oak", **options):
    Path("table.csv").write_text(f"question_id,question,answer\nq,Which tree?,{answer}\n")
    return cvb.import_manifest("table.csv", out, **{"accuracy": "exact"} | options)


@pytest.fixture(params=["today", "earlier release"])
def make(request):
    def make_run(run="project/runs/a", manifest="project/manifests/trees"):
        manifest = imported(manifest)
        run = Path(run)
        run.mkdir(parents=True)
        record = Record(manifest=str(manifest.path.resolve()), fingerprint=manifest.fingerprint)
        if request.param == "today":
            content = msgspec.to_builtins(as_stored(record, run))
        else:
            content = {"format_version": 2, "manifest": record.manifest, "fingerprint": record.fingerprint}
        (run / "run.json").write_text(json.dumps(content))
        (run / "predictions.jsonl").write_text('{"question_id": "q", "answer": "oak"}\n')

    return make_run


def assert_uses(run, manifest):
    assert read_record(Path(run)).manifest == str(Path(manifest).resolve())
    assert cvb.score(run).metrics["accuracy"] == 100


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("manifest", ["manifests/trees", "trees", "data/sets/trees"])
def test_a_moved_or_copied_folder_uses_its_own_manifest(make, move, manifest):
    make(manifest=f"project/{manifest}")
    move("project", "far/away")
    assert_uses("far/away/runs/a", f"far/away/{manifest}")


def test_a_run_at_another_depth_finds_a_renamed_manifest_and_keeps_its_predictions(make):
    make()
    shutil.copytree("project", "copy")
    shutil.move("copy/runs/a", "copy/runs/old/a")
    shutil.move("copy/manifests/trees", "copy/manifests/woods")
    imported("copy/manifests/trees", answer="elm")
    assert_uses("copy/runs/old/a", "copy/manifests/woods")
    for name, is_own in (("trees", True), ("woods", True), ("other", False)):
        assert bool(read_origin(Path(f"copy/runs/old/a/predictions-{name}-test.jsonl")).fingerprint) == is_own


@pytest.mark.parametrize("place", ["project/manifests/trees", "manifests/x", "managed/manifests/x"])
def test_a_run_that_is_moved_alone_finds_its_manifest(make, place):
    make()
    shutil.move("project/runs/a", "far/a")
    Path(place).parent.mkdir(parents=True, exist_ok=True)
    Path("project/manifests/trees").rename(place)
    assert_uses("far/a", place)


def test_links_that_a_copy_has_followed(make):
    for name in ("runs", "manifests"):
        Path("disk", f"big-{name}").mkdir(parents=True)
        Path("project").mkdir(exist_ok=True)
        Path("project", name).symlink_to(Path("disk", f"big-{name}").resolve())
    make()
    assert_uses("project/runs/a", "disk/big-manifests/trees")
    shutil.copytree("project", "copy")
    assert_uses("copy/runs/a", "copy/manifests/trees")


def test_a_nearer_manifest_with_another_rule_does_not_take_the_place_of_the_runs_own(make):
    make(manifest="shared/trees")
    imported("project/manifests/trees", accuracy="vqa")
    assert_uses("project/runs/a", "shared/trees")


def test_a_lost_manifest_has_a_remedy(make):
    make()
    imported("project/manifests/trees", answer="elm", overwrite=True)
    with pytest.raises(cvb.CvbError, match=r"(?s)name one with --manifest.*cvb build RUN"):
        cvb.score("project/runs/a")


@pytest.mark.parametrize(("run", "expected"), [("alice/runs/a", "../../trees"), ("scratch/a", "~/trees")])
def test_a_record_does_not_name_the_home_folder(monkeypatch, run, expected):
    monkeypatch.setenv("HOME", str(Path("alice").resolve()))
    stored = as_stored(Record(manifest="alice/trees"), Path(run))
    assert (stored.manifest, stored.manifest_was_at) == (expected, "~/trees")
