from pathlib import Path

import pytest

from benchmark_builder import CvbError
from benchmark_builder.builds.clove.scenes.from_file import from_file
from benchmark_builder.builds.clove.scenes.taxonomy import read_taxonomy
from benchmark_builder.builds.recipes import SHIPPED


@pytest.fixture
def read(recipe):
    def read(text):
        Path("scores.csv").write_text(text)
        return from_file(Path("scores.csv"), read_taxonomy(SHIPPED / "sun397.csv", recipe))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "image_id,scene,confidence\nvg:7,HomeOrHotel,0.8",
        "Image ID;Scene;Confidence\n7;Outdoors;0,1\n7;home or hotel;0,8",
        "image,category,probability\nimages/7.jpg,/k/kitchen,0.5\nimages/7.jpg,Living Room,30%\n7,abbey,0.1",
        "image_id,ShopAndDining,Workplace,HomeOrHotel,Transportation,SportAndLeisure,Outdoors\n7,0,0.1,0.8,0,0,0",
    ],
)
def test_every_layout(read, text):
    [row] = read(text).itertuples()
    assert (row.Index, row.scene, row.confidence) == ("vg:7", "HomeOrHotel", pytest.approx(0.8))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image_id,scene,confidence\n7,Kitchen,0.8", "line 2: scene has 'Kitchen', which is none of"),
        ("image_id,scene,confidence\n7,Outdoors,80", "line 2: confidence must be a number from 0 to 1"),
        ("image_id,scene,confidence\n7,Outdoors,0.8\n7,Outdoors,0.2", "line 3: .* in line 2 too"),
        ("image_id,category,confidence\n7,beach,0.8\n7,coast,0.8", "add up to 1.60"),
        ("image_id,scene,confidence\n7,Outdoors,", "line 2: confidence is empty"),
        ("image_id,scene\n7,Outdoors", "needs scene and confidence"),
    ],
)
def test_mistakes(read, text, message):
    with pytest.raises(CvbError, match=message):
        read(text)
