import random
from pathlib import Path

import pytest

from benchmark_builder import CvbError
from benchmark_builder.sources.download import download

CONTENT = random.Random(0).randbytes(400_000)
TARGET = Path("got/a.zip")


@pytest.fixture
def url(server):
    (server.root / "a.zip").write_bytes(CONTENT)
    return f"{server.url}/a.zip"


def break_off(server, url):
    server.cuts = [150_000, 0, 0, 0]
    with pytest.raises(CvbError, match="connection failed"):
        download(url, TARGET)
    assert not TARGET.exists()
    server.cuts.clear()
    server.requests.clear()


def test_cut_connections_resume_as_long_as_bytes_arrive(server, url):
    server.cuts = [70_000] * 5
    download(url, TARGET)
    assert TARGET.read_bytes() == CONTENT
    starts = [int(asked[6:-1]) for _, asked in server.requests[1:]]
    assert len(starts) == 5
    assert starts == sorted(set(starts))


def test_a_later_run_resumes(server, url):
    break_off(server, url)
    download(url, TARGET)
    assert TARGET.read_bytes() == CONTENT
    assert int(server.requests[0][1][6:-1]) > 100_000


def test_a_file_that_changed_meanwhile_is_not_spliced(server, url):
    break_off(server, url)
    (server.root / "a.zip").write_bytes(CONTENT[::-1])
    download(url, TARGET)
    assert TARGET.read_bytes() == CONTENT[::-1]


def test_a_server_without_ranges(server, url):
    server.ranges, server.cuts = False, [150_000]
    download(url, TARGET)
    assert TARGET.read_bytes() == CONTENT


def test_a_part_that_is_already_whole(server, url):
    break_off(server, url)
    Path("got/.a.zip.part").write_bytes(CONTENT)
    download(url, TARGET)
    assert (TARGET.read_bytes(), len(server.requests)) == (CONTENT, 1)


def test_a_busy_server_is_asked_again_and_a_404_is_not(server, url):
    server.statuses = [503]
    download(url, TARGET)
    with pytest.raises(CvbError, match="HTTP 404"):
        download(url + "x", Path("got/b.zip"))
    assert [path for path, _ in server.requests] == ["/a.zip", "/a.zip", "/a.zipx"]
