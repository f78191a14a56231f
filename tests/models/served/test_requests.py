"""What a served model is sent, what its replies count as, and the commands around its run."""

import json
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest
from PIL import Image

import benchmark_builder as cvb
import reference_models
from benchmark_builder.manifest.metadata import Prompting
from reference_models.models.served.model import Served
from tests.examples import ROOT
from tests.hand_made import hand_made, with_images
from tests.models.served.chat_server import reply
from tests.models.served.stored import all_bytes, predictions, record


@pytest.mark.parametrize("name", ["llava:7b", "Qwen/Qwen2.5-VL-7B-Instruct", "siglip", "folder", "model.py:Class"])
def test_any_name_is_the_servers(chat, evaluate, name, caplog):
    Path("folder").mkdir()
    Path("folder/config.json").write_text("{}")
    evaluate(name, limit=2)
    assert [request.body["model"] for request in chat.requests] == [name, name]
    assert (record()["label"], record()["model"]) == (name, "served")
    assert "at random" not in caplog.text


def test_a_request_has_an_upright_small_rgb_image_and_the_prompt(chat, evaluate):
    rows = [{"split": "test", "task": "a", "image_path": "side.png"}, {"split": "test", "task": "a", "image_path": ""}]
    manifest = hand_made("own", rows)
    stored = Image.new("L", (80, 40), 0)
    stored.paste(255, (0, 0, 40, 40))
    exif = Image.Exif()
    exif[0x0112] = 6  # the left side belongs at the top
    stored.save("own/images/side.png", exif=exif)
    evaluate(manifest=manifest, settings={"model.image_size": 20}, parallel=1)
    with_image, only_text = chat.requests
    image = with_image.image
    assert (image.format, image.mode, image.size, dict(image.getexif())) == ("JPEG", "RGB", (10, 20), {})
    assert image.getpixel((5, 2))[0] > 245
    assert image.getpixel((5, 17))[0] < 10
    text = {"type": "text", "text": "Why?\nGive a very brief answer."}
    messages = [{"role": "user", "content": [text]}]
    assert only_text.body == {"model": "llava:7b", "messages": messages, "temperature": 0, "max_tokens": 32}
    assert with_image.prompt == text["text"]


def test_png_keeps_every_pixel(chat, evaluate, twenty):
    evaluate(settings={"model.image_format": "png"}, limit=2, parallel=1)
    first = chat.requests[0]
    assert first.image_url.startswith("data:image/png;base64,")
    assert first.image.tobytes() == twenty.image(f"q{first.question[1:-1]}.bmp").tobytes()


def test_the_preset_has_every_setting_and_the_local_models_prompt():
    def model_section(folder, preset):
        return tomllib.loads((ROOT / f"reference_models/presets/{folder}/{preset}.toml").read_text())["model"]

    assert model_section("served", "paper").keys() == set(Served.Settings.__struct_fields__)
    for preset, name in [("paper", "instruction"), ("paper", "image_size"), ("small", "image_size")]:
        assert model_section("served", preset)[name] == model_section("vlm", preset)[name]


@pytest.mark.parametrize(("setting", "limits"), [(0, [41, 128]), (7, [7, 7])])
def test_the_limit_follows_the_references_and_the_task(chat, evaluate, setting, limits):
    rows = [{"split": "test", "task": "a", "answer": "x" * 80}, {"split": "test", "task": "b"}]
    path = with_images(hand_made("own", rows)).path / "manifest.json"
    prompting = msgspec.to_builtins(Prompting(max_new_tokens={"b": 128}, whole_prompts=["b"]))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"prompting": prompting}))
    chat.respond = lambda request: reply(" Yes.\n")
    evaluate(manifest=path.parent, settings={"model.max_new_tokens": setting}, parallel=1)
    assert [request.body["max_tokens"] for request in chat.requests] == limits
    assert chat.requests[1].prompt == "Why?"
    assert [line["answer"] for line in predictions()] == ["Yes", "Yes."]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"temperature": None, "max_completion_tokens": 900}, {"max_completion_tokens": 900}),
        ({"max_tokens": None, "temperature": 0.5}, {"temperature": 0.5}),
        ({"chat_template_kwargs": {"a": 1}}, {"chat_template_kwargs": {"a": 1}, "temperature": 0, "max_tokens": 32}),
    ],
)
def test_fields_are_added_and_omitted(chat, cli, twenty, given, sent):
    options = ["--api", chat.url, "--limit", 2, "--set", f"model.request={json.dumps(given)}"]
    assert cli("eval", "m", "--manifest", twenty.path, "--out", "run", *options).exit_code == 0
    assert {name: value for name, value in chat.requests[0].body.items() if name not in ("model", "messages")} == sent


def test_empty_refused_and_cut_replies_are_scored_and_counted(chat, evaluate, caplog):
    replies = {
        "Q0?": (reply(""), "", "empty"),
        "Q1?": (reply(None), "", "empty"),
        "Q2?": (reply(None, refusal="yes"), "", "refused"),
        "Q3?": (reply("yes", "content_filter"), "", "refused"),
        "Q4?": (reply("yes", "length"), "yes", "cut"),
        "Q5?": (reply(None, "length", reasoning_content="yes"), "", "cut"),
        "Q6?": (reply("ye\ud83d", "length"), "ye?", "cut"),
        "Q7?": (reply([{"type": "thinking", "text": "no"}, {"type": "text", "text": "yes"}]), "yes", "complete"),
    }
    chat.respond = lambda request: replies.get(request.question, [reply("Yes.")])[0]
    evaluate()
    assert [(line["answer"], line["reply_type"]) for line in predictions()[:8]] == [row[1:] for row in replies.values()]
    assert len(chat.requests) == 20
    assert record()["notes"]["replies"] == {"complete": 13, "cut": 3, "empty": 2, "refused": 2}
    assert record()["notes"]["served_models"] == ["served-v1"]
    assert "3 cut, 2 empty, 2 refused" in caplog.text
    assert caplog.text.count("higher model.max_new_tokens") == 1


def test_predict_asks_the_server_that_it_is_given_and_a_report_names_only_the_model(chat, cli, evaluate, twenty):
    evaluate(limit=4)
    first_images = {request.question: request.image_url for request in chat.requests}
    assert "stores no URL" in cli("predict", "run").stderr
    assert cli("predict", "run", "--api", chat.url, "--shuffle-images").exit_code == 0
    other_images = {request.question: request.image_url for request in chat.requests[4:]}
    assert sorted(other_images.values()) == sorted(first_images.values())
    assert all(other_images[question] != url for question, url in first_images.items())
    val = reference_models.predict("run", split="val", api=chat.url)
    assert [line["question_id"] for line in predictions(val)] == ["q22", "q23"]
    assert cli("report", "run", "--out", "table.md").exit_code == 0
    assert "llava:7b" in Path("table.md").read_text()
    assert b"127.0.0.1" not in all_bytes()
    Path("run/run.json").write_text(json.dumps(record() | {"model": "vlm"}))
    assert "--api is for a run of `cvb eval --api`" in cli("predict", "run", "--api", chat.url).stderr


def test_what_cannot_work_is_refused_before_any_request(chat, cli, evaluate, twenty, vqg23, monkeypatch):
    for options, message in [
        ({"manifest": vqg23}, "few-shot episodes"),
        ({"model": " "}, "cannot be empty"),
        ({"model": Served}, "not a class"),
        ({"api": ""}, "a whole URL"),
        ({"api": chat.url.removeprefix("http://")}, "a whole URL"),
        ({"api": None, "model": "siglip", "skip_failed": 1}, "--skip-failed is for a served model"),
        ({"parallel": 0}, "--parallel must"),
        ({"timeout": float("nan")}, "--timeout must"),
        ({"retries": -1}, "0 or more"),
        ({"settings": {"model.request": "{temperature: null}"}}, "single quotes"),
        ({"settings": {"model.request": '{"stream": true}'}}, "may not set `stream`"),
    ]:
        with pytest.raises(cvb.CvbError, match=message):
            evaluate(**options)
    result = cli("train", "finetune", "--manifest", twenty.path, "--out", "run", "--api", chat.url)
    assert "cannot be trained" in result.stderr
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(cvb.CvbError, match=r"pip install 'cvb\[api\]'"):
        evaluate()
    assert chat.requests == []
    assert not Path("run").exists()
