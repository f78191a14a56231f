import pytest

import benchmark_builder as cvb
import reference_models
from reference_models.continual import trainer


@pytest.fixture(scope="session")
def few(miniature, tmp_path_factory):
    """CLOVE-function, with few enough images for tests that extract features or only take a few steps."""
    sizes = {"sizes.train": 24, "sizes.val": 4, "sizes.test": 8}
    return cvb.build("clove-function", sample=True, out=tmp_path_factory.mktemp("built") / "few", settings=sizes)


@pytest.fixture
def briefly(few):
    def train(method, out="run", order="oks", manifest=few, settings=(), **options):
        generators = {"replay.epochs": 2, "vqg.epochs": 1} if options.get("model", "univqa") == "univqa" else {}
        brief = {"training.updates": 4, "memory.share": 0.25, **generators, **dict(settings)}
        return reference_models.train(method, manifest, out, preset="tiny", order=order, settings=brief, **options)

    return train


@pytest.fixture
def taught(monkeypatch):
    """The samples of each stage."""
    stages, learn = [], trainer._learn
    monkeypatch.setattr(trainer, "_learn", lambda *given: (stages.append(given[-1]), learn(*given)))
    return stages
