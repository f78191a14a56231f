import pytest

from benchmark_builder.clove.recipe import SceneRecipe
from benchmark_builder.recipes import resolve


@pytest.fixture(scope="session")
def recipe():
    return resolve("clove-scene", SceneRecipe, None, {}, sample=False)
