"""The examples in the docs run, and the links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import click
import pytest

import benchmark_builder as cvb
import reference_models
from benchmark_builder.cli import main
from tests.examples import METHOD_TUTORIAL, OWN_DATA_TUTORIAL, ROOT, blocks, commands, shorten_training

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
PAGES.sort(key=lambda page: (page.stem != "tutorial", page))
ON_REAL_DATA = (OWN_DATA_TUTORIAL, METHOD_TUTORIAL)


def check_options(arguments):
    """Fail unless cvb has this command and its options."""
    main.get_command(click.Context(main), arguments[0]).make_context("cvb", list(arguments[1:]))


@pytest.mark.usefixtures("draft_figures")
def test_the_examples_run(cli, miniature, monkeypatch):
    def run(program, *arguments, really):
        if program == "make":
            subprocess.run(["make", "--dry-run", "-C", ROOT, *arguments], check=True, capture_output=True)
        elif program == "python":
            monkeypatch.setattr(sys, "argv", list(arguments))
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        elif program == "accelerate":
            run("cvb", *arguments[arguments.index("benchmark_builder") + 1 :], really=really)
        elif really:
            result = cli(*arguments)
            assert (program, result.exit_code) == ("cvb", 0), f"{arguments}: {result.stderr}"
        else:
            check_options(arguments)

    Path("examples").symlink_to(ROOT / "examples")
    for language, mark, text in (block for page in PAGES if page not in ON_REAL_DATA for block in blocks(page)):
        with pytest.MonkeyPatch.context() as patch:
            if "cvb sweep" not in text:  # Ray's workers read the presets themselves, and must find the same settings
                shorten_training(patch)
            if language == "sh":
                for words in commands(text):
                    run(*words, really=mark != "full-size")
            elif language == "python":
                exec(text, {})
            elif mark:
                Path(mark).parent.mkdir(exist_ok=True)  # as a full-size command before it has
                Path(mark).write_text(text)
    assert "KeepFirst" in Path("runs/table.tex").read_text()
    assert "warm color" in cvb.load("runs/vqg24").tasks


@pytest.mark.parametrize("page", ON_REAL_DATA, ids=lambda page: page.name)
def test_the_commands_of_the_tutorials_on_real_data_exist(page):
    """Each of these tutorials has a test that runs them, but only where the real data is."""
    shell = "".join(text for language, _, text in blocks(page) if language == "sh")
    assert {words[0] for words in commands(shell)} - {"mlcroissant"} == {"cvb"}
    for program, *arguments in commands(shell):
        if program == "cvb":
            check_options(arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_public_name_and_command_is_documented():
    api, every_page = (ROOT / "docs/api.md").read_text(), "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in (*cvb.__all__, *reference_models.__all__) if not re.search(f"`{name}[`(]", api)] == []
    assert [name for name in main.list_commands(None) if f"cvb {name}" not in every_page] == []
