"""A served model as an answerer: it turns samples into requests, and replies into predictions."""

import base64
import io
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import msgspec
from PIL import Image

from benchmark_builder import CvbError
from benchmark_builder.core.errors import a_few, counted
from reference_models.data.samples import Sample
from reference_models.devices import processes
from reference_models.devices.runtime import log
from reference_models.interfaces.answerer import Answerer
from reference_models.interfaces.context import Context
from reference_models.models.chatting import LEAST_NEW_TOKENS, as_answer, shrunk, tasks_with_full_stops
from reference_models.models.served.asking import ask_all, describe_failures, require_enough_replies
from reference_models.models.served.replies import Failure, Outcome, Reply, ReplyFile
from reference_models.models.served.server import Server
from reference_models.settings.types import Count, Section

_OWN_FIELDS = ("model", "messages", "stream")  # of a request, which `model.request` may not set
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")  # in `model.request`, these overrule `model.max_new_tokens`
_IMAGE_OPTIONS: dict[str, dict[str, Any]] = {"jpeg": {"quality": 95, "subsampling": 0}, "png": {"compress_level": 1}}
# What a user is told of the replies with each outcome.
_CONSEQUENCES: dict[Outcome, str] = {
    "cut": "A cut reply is scored as far as it came. For longer replies, and for a model that thinks before it "
    "answers, set a higher {limit} in a new run.",
    "empty": "An empty reply is scored as an empty answer.",
    "refused": "A refusal is scored as an empty answer.",
}


class Served(Answerer):
    """This model answers from a server. It takes all questions at once, so that no request waits for a batch to end."""

    class Settings(Section, frozen=True, kw_only=True):
        """`presets/served/paper.toml` says what each of these settings means."""

        name: str
        instruction: str
        image_size: Count
        image_format: Literal["jpeg", "png"]
        max_new_tokens: Count
        request: str

    def __init__(self, settings: Settings, context: Context, server: Server) -> None:
        if processes.count() > 1:
            raise CvbError("--api needs only one process. Run it without `accelerate launch`, and raise --parallel.")
        self._settings = settings
        self._server = server
        self._note = context.note
        self._fields = _request_fields(settings.request)
        self._limit = settings.max_new_tokens or LEAST_NEW_TOKENS
        self._task_limits = {} if settings.max_new_tokens else context.manifest.info.prompting.max_new_tokens
        self._full_stop_tasks = tasks_with_full_stops(context.manifest)

    def expect_answers(self, answers: Collection[str]) -> None:
        """Allow replies half as long again as these answers. The tokenizer is not known, so a token is three bytes."""
        if not self._settings.max_new_tokens:
            most_bytes = max((len(answer.encode()) for answer in answers), default=0)
            self._limit = max(self._limit, most_bytes // 2 + 1)

    def answer_keeping_replies(self, samples: Sequence[Sample], folder: Path) -> list[dict[str, str] | None]:
        """Return the fields of each sample's prediction, or None for a sample that `--skip-failed` leaves out.

        The replies are kept in `folder` as they arrive, and those that are already there are not asked for again.
        """
        from reference_models.models.served.client import Client  # needs the `api` extra

        first_numbers: dict[Outcome, int] = {}
        limit_setting, _ = self._limit_in_force()

        def ask(number: int) -> Reply | Failure:
            sample = samples[number]
            result = client.ask(self._messages(sample), self._fields_for(sample))
            if isinstance(result, Failure) or result.outcome == "complete":
                return result
            # The first is told at once, so that the user can stop a long run whose replies are all like it.
            if first_numbers.setdefault(result.outcome, number) == number:
                consequence = _CONSEQUENCES[result.outcome].format(limit=limit_setting)
                log.warning(f"The reply to {sample.question_id} was {result.outcome}. {consequence}")
            return result

        with closing(Client(self._server, self._settings.name)) as client:
            replies, failures = ask_all(ask, len(samples), ReplyFile(folder / "replies.jsonl"), self._server)
        question_ids = [sample.question_id for sample in samples]
        require_enough_replies(replies, failures, question_ids, self._server)
        self._report(replies.values(), failures, question_ids)
        return [
            self._prediction(replies[number], sample) if number in replies else None
            for number, sample in enumerate(samples)
        ]

    def _messages(self, sample: Sample) -> list[dict[str, Any]]:
        """Return the chat for a sample: one message with the image, if the sample has one, and then the prompt."""
        content: list[dict[str, Any]] = []
        if sample.image_path != "":
            url = _data_url(shrunk(sample.image(), self._settings.image_size), self._settings.image_format)
            content.append({"type": "image_url", "image_url": {"url": url}})
        content.append({"type": "text", "text": sample.prompt(self._settings.instruction)})
        return [{"role": "user", "content": content}]

    def _fields_for(self, sample: Sample) -> dict[str, Any]:
        """Return the fields of a sample's request, other than the model and the messages."""
        fields: dict[str, Any] = {"temperature": 0}
        if self._fields.get("max_completion_tokens") is None:  # a server refuses the two limits together
            fields["max_tokens"] = max(self._limit, self._task_limits.get(sample.task, 0))
        return {name: value for name, value in (fields | self._fields).items() if value is not None}

    def _limit_in_force(self) -> tuple[str, Any]:
        """Return the name of the setting that limits a reply, and its value. None leaves the limit to the server."""
        for name in _LIMIT_FIELDS:
            if self._fields.get(name) is not None:
                return f"{name} in model.request", self._fields[name]
        if "max_tokens" in self._fields:
            return "max_tokens in model.request", None
        return "model.max_new_tokens", self._limit

    def _prediction(self, reply: Reply, sample: Sample) -> dict[str, str]:
        """Return a prediction's fields. The scorer knows that a column whose name ends in "type" holds no answer."""
        return {"answer": as_answer(reply.text, sample, self._full_stop_tasks), "reply_type": reply.outcome}

    def _report(self, replies: Collection[Reply], failures: Mapping[int, Failure], question_ids: list[str]) -> None:
        """Log everything that a reader of the score should know, and note it in the run's record."""
        counts = Counter(reply.outcome for reply in replies)
        unusual = [f"{counts[outcome]:,} {outcome}" for outcome in _CONSEQUENCES if counts[outcome]]
        if unusual:
            log.warning(
                f"Of {len(replies):,} replies, some have no whole answer, which lowers the score: "
                f"{', '.join(unusual)}. Each prediction has its `reply_type`."
            )
        skipped_ids = [question_ids[number] for number in sorted(failures)]
        if failures:
            summary = (
                f"The score leaves out {counted(len(failures), 'question')} without a reply: {a_few(skipped_ids)}."
            )
            log.warning("\n".join([summary, *describe_failures(failures, question_ids)]))
        models = sorted({reply.model for reply in replies if reply.model})
        if len(models) > 1:
            log.warning(f"The server has named several models in its replies: {a_few(models)}.")
        server_count = len({reply.server for reply in replies})
        if server_count > 1:
            log.warning(
                f"The replies came from {server_count} URLs. The score holds only if all served the same model."
            )
        outcomes = {outcome: counts[outcome] for outcome in ("complete", *_CONSEQUENCES)}
        _, limit = self._limit_in_force()
        self._note(replies=outcomes, skipped_questions=skipped_ids, served_models=models, max_new_tokens=limit)


def _request_fields(text: str) -> dict[str, Any]:
    """Return the fields in the setting `model.request`."""
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
    except ValueError as error:
        raise CvbError(
            f"model.request must be a JSON object: {error}. In a shell, put it in single quotes, as in "
            """--set 'model.request={"temperature": null}'."""
        ) from None
    for name in _OWN_FIELDS:
        if name in fields:
            raise CvbError(f"model.request may not set `{name}`, which cvb sets itself.")
    return fields


def _data_url(image: Image.Image, image_format: str) -> str:
    file = io.BytesIO()
    image.save(file, image_format, **_IMAGE_OPTIONS[image_format])
    return f"data:image/{image_format};base64,{base64.b64encode(file.getvalue()).decode()}"
