import pandas as pd
import pytest
from msgspec.structs import replace

from benchmark_builder import CvbError
from benchmark_builder.builds.clove.scenes.taxonomy import read_taxonomy
from benchmark_builder.builds.recipes import SHIPPED


def shares(recipe, **changes):
    taxonomy = read_taxonomy(SHIPPED / "sun397.csv", replace(recipe, scenes=replace(recipe.scenes, **changes)))
    return pd.DataFrame(taxonomy.shares, taxonomy.categories, [*taxonomy.scenes, "none"])


def test_shares_and_overrides(recipe):
    table = shares(recipe)
    assert (len(table), table.sum(axis=1).round(9).unique().tolist()) == (397, [1])
    assert table.loc["park", ["Outdoors", "SportAndLeisure"]].tolist() == [0.5, 0.5]
    assert table.loc["crosswalk", "Transportation"] == table.loc["abbey", "none"] == 1
    assert table.loc["street", "Transportation"] == table.loc["ski_lodge", "SportAndLeisure"] == 1


@pytest.mark.parametrize(
    ("override", "message"), [("stret=Outdoors", "Did you mean 'street'"), ("street=Road", "'Road'")]
)
def test_a_misspelt_override(recipe, override, message):
    with pytest.raises(CvbError, match=message):
        shares(recipe, overrides=[override])


def test_the_table_agrees_with_the_labelled_images(recipe, data):
    table = shares(recipe, overrides=[]).drop(columns="none")
    for row in pd.read_csv(data / "scenes/labels.csv", keep_default_na=False).itertuples():
        assert sorted(table.columns[table.loc[row.sun_category[3:]] > 0]) == [*filter(None, row.scenes.split(";"))]
