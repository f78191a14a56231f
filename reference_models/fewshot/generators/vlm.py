"""A Hugging Face vision-language model, prompted with the episode's support as examples."""

import random
from collections.abc import Sequence

from reference_models.data.samples import Sample
from reference_models.devices.out_of_memory import ShrinkingBatches
from reference_models.devices.runtime import device
from reference_models.fewshot.settings import Given
from reference_models.interfaces.context import Context
from reference_models.interfaces.question_generator import QuestionGenerator
from reference_models.models.vlm.chat import ChatSettings, Turn, load
from reference_models.models.vlm.image_cache import ImageCache
from reference_models.settings.types import Count, Positive


class PromptedVlm(QuestionGenerator):
    class Settings(ChatSettings, frozen=True, kw_only=True):
        given: Given
        shots: Count
        example_images: bool
        batch_size: Positive

    _presets = _model_name = "vlm"

    def __init__(self, settings: Settings, context: Context) -> None:
        self._settings, (self._chat, network) = settings, load(settings, context)
        self._network, self._images = network.to(device()), ImageCache()
        self._batches = ShrinkingBatches(settings.batch_size, "writing questions")

    def generate(self, support: Sequence[Sample], query: Sequence[Sample], seed: int) -> list[str]:
        settings = self._settings
        shuffled = random.Random(seed).sample(support, len(support))
        examples = {
            task: [
                Turn(self._request(one), one.image() if settings.example_images else None, one.question)
                for one in [one for one in shuffled if one.task == task or settings.given == "answer"][: settings.shots]
            ]
            for task in {one.task for one in query}
        }

        def ask(some: Sequence[Sample]) -> list[str]:
            conversations = [[*examples[one.task], Turn(self._request(one), one.image())] for one in some]
            return self._chat.replies(self._network, conversations, self._images)

        return [_first_question(reply) for replies in self._batches.map(ask, query) for reply in replies]

    def _request(self, sample: Sample) -> str:
        given = self._settings.given
        category = f' in the category "{sample.task}"' if given != "answer" else ""
        answer = f' whose answer is "{sample.answer}"' if given != "category" and sample.answer else ""
        return f"Write one short question about this image{category}{answer}."


def _first_question(reply: str) -> str:
    """A chat model often goes on to answer its own question."""
    return "".join(reply.partition("\n")[0].partition("?")[:2]).strip()
