"""A Hugging Face vision-language model, prompted with the episode's support as examples."""

import random
from collections.abc import Sequence

from benchmark_builder.questions.prompts import asking_prompt
from reference_models.data.samples import Sample
from reference_models.devices.out_of_memory import ShrinkingBatches
from reference_models.devices.runtime import device
from reference_models.fewshot.settings import Given
from reference_models.interfaces.context import Context
from reference_models.interfaces.question_generator import QuestionGenerator
from reference_models.models.vlm.chat import ChatSettings, load
from reference_models.models.vlm.image_cache import ImageCache
from reference_models.models.vlm.turns import Turn
from reference_models.settings.types import Count, Positive


class PromptedVlm(QuestionGenerator):
    class Settings(ChatSettings, frozen=True, kw_only=True):
        given: Given
        shots: Count
        example_images: bool
        batch_size: Positive

    preset_folder = "vlm"
    built_on = "vlm"

    def __init__(self, settings: Settings, context: Context) -> None:
        self._settings = settings
        several_images = settings.example_images and settings.shots > 0
        self._chat, network = load(settings, context, several_images)
        self._network = network.to(device())
        self._images = ImageCache()
        self._batches = ShrinkingBatches(settings.batch_size, "writing questions")

    def generate(self, support: Sequence[Sample], query: Sequence[Sample], seed: int) -> list[str]:
        shuffled = random.Random(seed).sample(support, len(support))
        tasks = {sample.task for sample in query}
        examples = {task: self._example_turns(shuffled, task) for task in tasks}

        def ask(batch: Sequence[Sample]) -> list[str]:
            conversations: list[list[Turn]] = []
            for sample in batch:
                last_turn = Turn(self._request(sample), sample.image())
                conversations.append([*examples[sample.task], last_turn])
            return self._chat.replies(self._network, conversations, self._images)

        questions: list[str] = []
        for replies in self._batches.map(ask, query):
            questions += [_first_question(reply) for reply in replies]
        return questions

    def _example_turns(self, support: Sequence[Sample], task: str) -> list[Turn]:
        """Return the first `shots` support samples of a category, as turns of a chat.

        A model that is given only the answer gets samples of any category.
        """
        settings = self._settings
        usable = [sample for sample in support if sample.task == task or settings.given == "answer"]
        turns: list[Turn] = []
        for sample in usable[: settings.shots]:
            image = sample.image() if settings.example_images else None
            turns.append(Turn(self._request(sample), image, sample.question))
        return turns

    def _request(self, sample: Sample) -> str:
        """Return the prompt that asks for a question about the sample's image."""
        given = self._settings.given
        answer = "" if given == "category" else sample.answer
        category = None if given == "answer" else sample.task
        return asking_prompt(answer, category)


def _first_question(reply: str) -> str:
    """Return the reply's first line, up to its first question mark. A chat model often answers its own question."""
    first_line = reply.partition("\n")[0]
    question, question_mark, _ = first_line.partition("?")
    return (question + question_mark).strip()
