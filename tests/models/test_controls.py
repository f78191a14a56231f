from hypothesis import given
from hypothesis import strategies as st

from reference_models import Sample
from reference_models.continual.samples import with_other_images
from reference_models.controls import other_images


@given(st.lists(st.text(), min_size=2, unique=True))
def test_every_image_gives_way_to_another_whatever_their_order(images):
    others = other_images(images)
    assert sorted(others.values()) == sorted(images)
    assert not any(image == other for image, other in others.items())
    assert others == other_images(images[::-1] * 2)


def test_all_that_comes_from_an_image_moves_with_it():
    def sample(question, image):
        return Sample("t", question, graph=(f"g{image}",), fact=question, ocr=(f"o{image}",), photo=image)

    assert with_other_images([sample("a", 0), sample("b", 1), sample("c", 0)]) == [
        sample("a", 1),
        sample("b", 0),
        sample("c", 1),
    ]
