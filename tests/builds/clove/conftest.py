import pytest

from benchmark_builder.builds.clove.recipe import SceneRecipe
from benchmark_builder.builds.recipes import resolve


@pytest.fixture(scope="session")
def recipe():
    return resolve("clove-scene", SceneRecipe, None, {}, sample=False)
