import hashlib

import pytest
import torch
from safetensors.torch import load_file, save_file

import benchmark_builder as cvb
import reference_models
from benchmark_builder.core.atomic import make_once
from benchmark_builder.core.folders import cache_folder
from reference_models.continual import trainer
from reference_models.data import duplicates
from reference_models.features import grid
from tests.models.presets import for_method

_MANY_IMAGES = 100  # enough for the tagger to learn from


@pytest.fixture(scope="module", autouse=True)
def _no_check_for_duplicates(request):
    """The hand-made images are a few plain colours, which are duplicates across the splits by design.

    So their manifests count as checked, except in the tests of that check.
    """
    with pytest.MonkeyPatch.context() as patch:
        if request.path.name != "test_duplicates.py":
            patch.setattr(duplicates, "needs_check", lambda manifest: False)
        yield


@pytest.fixture(scope="module", autouse=True)
def _shared_taggers():
    """The tagger trains only once on the same inputs from many images, whichever test or worker asks for it."""
    train = grid._trained_tagger

    def train_once(cells, targets):
        if len(cells) < _MANY_IMAGES:
            return train(cells, targets)
        shape = repr([grid._UPDATES, cells.shape, targets.shape]).encode()
        digest = hashlib.sha256(shape + cells.numpy().tobytes() + targets.numpy().tobytes()).hexdigest()

        def save(folder):
            weights = train(cells, targets).state_dict()
            save_file({**weights, "random_state": torch.get_rng_state()}, folder / "tagger")

        folder = cache_folder() / "taggers" / digest
        make_once(folder, lambda folder: (folder / "tagger").exists(), save)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(grid, "_UPDATES", 0)
            tagger = train(cells, targets)
        weights = load_file(folder / "tagger")
        torch.set_rng_state(weights.pop("random_state"))
        tagger.load_state_dict(weights)
        return tagger

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grid, "_trained_tagger", train_once)
        yield


@pytest.fixture(autouse=True)
def _brief_tagger(monkeypatch, request):
    """The tagger of the `tiny` preset trains for seconds, which is wasted on too few images to learn from.

    Tests on Ray keep the full training, as their workers would.
    """
    train = grid._trained_tagger

    def train_briefly(cells, targets):
        with pytest.MonkeyPatch.context() as patch:
            if len(cells) < _MANY_IMAGES:
                patch.setattr(grid, "_UPDATES", min(grid._UPDATES, 40))
            return train(cells, targets)

    if request.path.name != "test_on_ray.py":
        monkeypatch.setattr(grid, "_trained_tagger", train_briefly)


@pytest.fixture(scope="session")
def few(miniature, tmp_path_factory):
    """CLOVE-function, with few enough images for tests that extract features or only take a few steps."""
    sizes = {"sizes.train": 24, "sizes.val": 4, "sizes.test": 8}
    return cvb.build("clove-function", sample=True, out=tmp_path_factory.mktemp("built") / "few", settings=sizes)


@pytest.fixture
def briefly(few):
    def train(method, out="run", order="oks", manifest=few, settings=(), **options):
        generators = for_method(method, {"replay.epochs": 2, "vqg.epochs": 1})
        brief = {"training.steps": 4, "memory.share": 0.25, **generators, **dict(settings)}
        return reference_models.train(method, manifest, out, preset="tiny", order=order, settings=brief, **options)

    return train


@pytest.fixture
def taught(monkeypatch):
    """The samples of each stage."""
    stages, learn = [], trainer.learn
    monkeypatch.setattr(trainer, "learn", lambda *given: (stages.append(given[-1]), learn(*given)))
    return stages
