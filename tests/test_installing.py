"""cvb outside the checkout, with only the packages that it declares."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import benchmark_builder as cvb
from benchmark_builder.core.folders import cache_folder
from benchmark_builder.scoring.text import meteor

ROOT = Path(__file__).parents[1]


def run(*command, **variables):
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | variables)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def needs(name, extras, found):
    """The installed distributions that this one leads to."""
    for one in map(Requirement, distribution(name).requires or []):
        applies = not one.marker or any(one.marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if applies and (key := (one.name, *one.extras)) not in found:
            found[key] = distribution(one.name)
            needs(one.name, one.extras, found)
    return found


def install(origin, extras):
    """Into a new environment. Its dependencies are linked from this one, which spares gigabytes."""
    venv.create("env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(Path("env").absolute())}))
    for one in needs("cvb", extras, {}).values():
        for top in {file.parts[0] for file in one.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(one.locate_file(top))
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", origin)
    return packages


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in (["init"], ["add", "."], ["-c", "user.name=cvb", "-c", "user.email=", "commit", "-m", "All"]):
        run("git", "-C", folder, *command)
    return folder


def build_verify_and_score(jsonl, *build_options):
    run("env/bin/cvb", "build", "clove-function", "--sample", *build_options)
    run("env/bin/cvb", "verify", "clove-function-sample")
    rows = cvb.load("clove-function-sample").table("test")[["question_id", "answer"]]
    scores = json.loads(run("env/bin/cvb", "score", jsonl("answers.jsonl", rows.to_dict("records")), "--json"))
    assert scores["metrics"]["accuracy"] == pytest.approx(100)


def share_compiled_meteor(packages):
    """Put this checkout's machine code for METEOR into cvb's cache, under the name that Numba gives the installed code.

    That spares half a minute. The installation still compiles the other metrics, and any file that differs.
    """
    own_folder = Path(meteor._count.stats.cache_path)
    installed = packages / "benchmark_builder/scoring/text/meteor"
    name = f"meteor_{hashlib.sha1(bytes(installed)).hexdigest()}"
    shutil.copytree(own_folder, cache_folder() / "compiled" / own_folder.parent.name / name)


def test_a_wheel_without_extras(repository, miniature, vqg23, jsonl):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", repository)
    packages = install(next(Path("dist").glob("*.whl")), [])
    assert {path.name for path in packages.iterdir() if not path.is_symlink()} - {"__pycache__"} == {
        "benchmark_builder",
        "reference_models",
        f"cvb-{cvb.__version__}.dist-info",
    }
    shipped = {file.name for file in packages.glob("[br]e*_*/**/*.*")}
    folders = ("benchmark_builder", "reference_models", "splits", "manifests")
    assert {file.name for folder in folders for file in (repository / folder).rglob("*.*")} <= shipped
    assert (packages / "benchmark_builder/__init__.pyi").is_file()  # the public names are read from it
    build_verify_and_score(jsonl)
    assert "`models` extra" in subprocess.run(["env/bin/cvb", "features", "x"], capture_output=True, text=True).stderr

    # METEOR, with no Java, under a German locale, and without a write to the installation.
    asked = jsonl("asked.jsonl", vqg23.table("test")[["question_id"]].assign(question="is it red ?").to_dict("records"))
    expected = cvb.score(asked, vqg23).metrics
    share_compiled_meteor(packages)
    before = set(packages.glob("benchmark_builder/**/*"))
    german = {"PATH": "", "LC_ALL": "de_DE.ISO-8859-1", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    scores = json.loads(run("env/bin/cvb", "score", asked, "--manifest", vqg23.path, "--json", **german))
    assert scores["metrics"] == expected
    assert set(packages.glob("benchmark_builder/**/*")) == before


def test_a_git_address_with_the_extras(repository, miniature, jsonl):
    install(f"git+{repository.as_uri()}", ["models", "ray"])
    build_verify_and_score(jsonl, "--set", "sizes.train=8", "--set", "sizes.test=2")
    brief = ["--preset", "tiny", "--order", "o", "--set", "training.steps=2"]
    run("env/bin/cvb", "train", "finetune", "--manifest", "clove-function-sample", "--out", "run", *brief)
    assert cvb.score("run").order == ["object"]
