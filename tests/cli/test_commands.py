import re

import pytest
from click.testing import CliRunner

from benchmark_builder.cli import main


def test_a_build_prints_its_funnel_and_is_then_listed(cli, miniature):
    result = cli(
        "build", "clove-function", "--sample", "--tasks", "ol", "--set", "sizes.train=50", "--set", "sizes.val=0"
    )
    for line in ("read +GQA +6,840", "assign +program fits no task +-760", "kept +300", "logical +l +50 +0 +100"):
        assert re.search(line, result.stdout)
    assert re.search(r"manifests/clove-function-sample +answering +sample +\w{16} +2 +100 +0 +200", cli("list").stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build clove-scenes", "Did you mean 'clove-scene'?"),
        ("build clove-scene --sample --sources .", "either it or --sources"),
        ("build clove-scene --sources nowhere", "nowhere does not exist"),
        ("build clove-scene --sample --set seed", "not KEY=VALUE"),
        ("build clove-scene --sample --set scenes.classifier=object", '"objects" or a scores file'),
        ("build clove-scene --sample --recipe absent.toml", "absent.toml"),
        ("build clove-function --sample --tasks oax", "o=object"),
        ("score absent.jsonl", "absent.jsonl does not exist"),
        ("verify .", "not a manifest folder"),
    ],
)
def test_a_mistake_is_one_message_on_standard_error(cli, miniature, arguments, message):
    result = cli(*arguments.split())
    assert result.exit_code != 0
    assert (result.stdout, message in result.stderr) == ("", True)


def test_a_name_that_the_terminal_cannot_show_is_escaped(jsonl):
    table = jsonl("a.jsonl", [{"question_id": 1, "task": "颜色", "answer": "red"}])
    result = CliRunner(charset="latin-1").invoke(main, ["import", str(table)], catch_exceptions=False)
    assert r"\u989c\u8272" in result.stdout


@pytest.mark.parametrize("flag", ["--images", "--photos"])
def test_images_and_photos_are_one_flag(flag):
    assert main.commands["audit"].make_context("audit", ["scene", flag, "3"]).params["photos"] == 3
    assert main.commands["download"].make_context("download", ["vqg23", flag]).params["photos"] is True
