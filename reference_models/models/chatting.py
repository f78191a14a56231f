"""What a local and a served chat model have in common: how an image is shrunk, and how a reply becomes an answer."""

from PIL import Image

from benchmark_builder import Manifest
from benchmark_builder.manifest.metadata import VQA_RULES
from benchmark_builder.scoring.rules.choosing import rule_names
from reference_models.data.samples import Sample

LEAST_NEW_TOKENS = 32  # that a reply may have, unless the user sets a limit

_LITERAL_RULES = ("exact", "vqa")  # under which "Red" is wrong for "Red."


def shrunk(image: Image.Image, size: int) -> Image.Image:
    """Return the image, shrunk so that its longer side is no longer than `size`. A size of 0 leaves it as it is."""
    longer_side = max(image.size)
    if 0 < size < longer_side:
        return image.resize([max(1, round(side * size / longer_side)) for side in image.size])
    return image


def tasks_with_full_stops(manifest: Manifest) -> set[str]:
    """Return the tasks whose answers keep a final full stop.

    Their rule does not compare answers with votes; or it may compare them to the letter, with references that mostly
    end in a full stop.
    """
    tasks: set[str] = set()
    for task, rule in rule_names(manifest).items():
        if rule not in VQA_RULES or (rule in _LITERAL_RULES and _references_have_full_stops(manifest, task)):
            tasks.add(task)
    return tasks


def _references_have_full_stops(manifest: Manifest, task: str) -> bool:
    """Return whether most of a task's references end in a full stop, in the first split that has any."""
    for split in ("train", "val", "test"):
        references = manifest.table(split, tasks=[task], columns=["answers"])["answers"].explode().dropna()
        if len(references):
            return bool(references.str.rstrip().str.endswith(".").mean() > 0.5)
    return False


def as_answer(reply: str, sample: Sample, full_stop_tasks: set[str]) -> str:
    """Return the reply as it is, but without a final full stop where a short answer is compared with votes.

    A chat model ends any answer with a full stop, and some rules of VQA accuracy would count that as wrong.
    """
    if sample.wording == "whole" or sample.task in full_stop_tasks:
        return reply
    return type(reply)(reply.removesuffix("."))  # a `CutText` stays a `CutText`
