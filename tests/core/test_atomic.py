import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmark_builder.core.atomic import make_once, new_file, new_folder


def fail_in(writing, name=""):
    with writing as draft:
        (draft / name).write_text("half")
        raise OSError("disk full")


def test_a_failed_write_keeps_the_old_file():
    Path("a").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        fail_in(new_file(Path("a")))
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("a", "old")]


def test_a_failed_write_keeps_the_old_folder():
    with new_folder(Path("out")) as draft:
        (draft / "a").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        fail_in(new_folder(Path("out")), "a")
    assert Path("out/a").read_text() == "old"
    assert not Path(".out.draft").exists()


def test_a_swap_that_was_killed_is_undone():
    Path(".out.old").mkdir()
    Path(".out.old/a").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        fail_in(new_folder(Path("out")), "a")
    assert Path("out/a").read_text() == "old"


def test_of_several_that_lack_a_folder_only_one_makes_it(tmp_path):
    made = []

    def fill(draft):
        made.append(draft)
        time.sleep(0.05)
        (draft / "part").touch()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: make_once(tmp_path / "cache" / "one", Path.exists, fill), range(4)))
    assert (len(made), (tmp_path / "cache/one/part").exists()) == (1, True)
