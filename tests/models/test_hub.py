import json

import pytest

from benchmark_builder import CvbError
from reference_models import hub

OLD, NEW = "a" * 40, "b" * 40


def test_a_recorded_revision_outlasts_a_change_on_the_hub(tmp_path, monkeypatch):
    """The hub's cache stands in for the hub."""
    repository = tmp_path / "models--lab--net"
    for revision, layers in ((OLD, 1), (NEW, 2)):
        (folder := repository / "snapshots" / revision).mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps({"model_type": "bert", "num_hidden_layers": layers}))
    (repository / "refs").mkdir()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def layers_with(revisions, main):
        (repository / "refs/main").write_text(main)
        with hub.pinned(revisions):
            return hub.pretrained("AutoConfig", "lab/net").num_hidden_layers

    recorded = {}
    assert (layers_with(recorded, OLD), recorded) == (1, {"lab/net": OLD})
    assert (layers_with(recorded, NEW), layers_with({}, NEW)) == (1, 2)
    with pytest.raises(CvbError, match="Cannot load lab/net"):
        layers_with({"lab/net": "c" * 40}, NEW)
