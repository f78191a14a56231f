import os

import loky
import pytest

import benchmark_builder as cvb
from benchmark_builder.core.second_core import shared_map

pytestmark = pytest.mark.skipif(loky.cpu_count() < 2, reason="needs two cores")


def test_the_helper_takes_some_items_and_the_order_stays():
    found = list(shared_map(lambda item: (item, os.getpid()), range(50), is_large=True))
    assert [item for item, _ in found] == list(range(50))
    assert len({process for _, process in found}) == 2


def test_a_killed_helper_is_a_clear_error_and_the_next_work_gets_another():
    with pytest.raises(cvb.CvbError, match="second process was killed"):
        list(shared_map(os._exit, [1], is_large=True))
    assert list(shared_map(abs, [-1], is_large=True)) == [1]


@pytest.fixture
def all_work_is_large(monkeypatch):
    monkeypatch.setattr("benchmark_builder.sources.records._BLOCK", 100_000)
    monkeypatch.setattr("benchmark_builder.sources.records._LARGE", 0)
    monkeypatch.setattr("benchmark_builder.builds.clove.annotate._MANY", 0)


@pytest.mark.parametrize("name", ["clove-function", "vqg23"])
def test_a_build_is_the_same_with_the_helper(name, miniature, request):
    alone = cvb.build(name, sources=miniature, out="alone")
    request.getfixturevalue("all_work_is_large")
    helped = cvb.build(name, sources=miniature, out="helped")
    assert (helped.fingerprint, helped.metadata["funnel"]) == (alone.fingerprint, alone.metadata["funnel"])


@pytest.mark.usefixtures("all_work_is_large")
def test_a_fault_that_the_helper_meets_is_placed_in_the_file(sources):
    file = sources / "gqa/train_sceneGraphs.json"
    file.write_bytes(cut := file.read_bytes()[:-10])
    with pytest.raises(cvb.CvbError, match=f"breaks off at byte {len(cut):,}"):
        cvb.build("clove-function", sources=sources)
