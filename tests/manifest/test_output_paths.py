import shutil
from pathlib import Path

import pytest

import benchmark_builder as cvb


@pytest.fixture
def folders(function):
    shutil.copytree(function.path, "manifest")
    Path("run/stage-1").mkdir(parents=True)
    for name in ("run/run.json", "run/predictions-m-test-shuffled.jsonl", "input.csv", "earlier.csv", "manifest.json"):
        Path(name).write_text("{}")
    Path("link.csv").symlink_to("input.csv")
    Path("hard.csv").hardlink_to("input.csv")
    Path("shortcut").symlink_to("manifest")
    Path("table.parquet").symlink_to("manifest/test.parquet")


def test_inputs_manifests_and_runs_are_no_place_for_output(folders):
    refused = {
        "an input": ["input.csv", "run/../input.csv", "link.csv", "hard.csv", Path("input.csv").absolute()],
        "manifest's own": [
            *("manifest", "manifest/test.parquet", "manifest/manifest.json", "manifest/README.md", "manifest/.sources"),
            *("manifest/features/a/regions.npy", "manifest/photos/a.jpg", "shortcut/val.parquet", "table.parquet"),
        ],
        "run's own": [
            *("run/run.json", "run/predictions.jsonl", "run/scores.json", "run/stage-1/model.safetensors"),
            "run/predictions-m-test-shuffled.jsonl",
        ],
    }
    for cause, paths in refused.items():
        for path in paths:
            with pytest.raises(cvb.CvbError, match=f"{cause}.*Choose another --details"):
                cvb.check_output(path, [None, "absent.csv", "input.csv"], option="--details")
    for path in ("earlier.csv", "new/a.csv", "features/a", "manifest/audit.html", "run", "run/predictions-new.jsonl"):
        assert cvb.check_output(path, ["input.csv"]) is None


def test_an_export_replaces_no_image(function):
    Path("cat.PNG").write_bytes(b"an image")
    with pytest.raises(cvb.CvbError, match="is an image"):
        cvb.export(function, "llava", "cat.PNG")
    assert Path("cat.PNG").read_bytes() == b"an image"
