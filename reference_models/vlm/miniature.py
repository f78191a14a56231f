"""A very small LLaVA with random weights, so that the `tiny` preset downloads nothing."""

import shutil
from pathlib import Path

import torch

from reference_models.context import Context
from reference_models.tokenizer import word_tokenizer

_FOLDER = "base-model"
_IMAGE_SIZE, _PATCH_SIZE, _WIDTH = 32, 16, 64
_TEMPLATE = (
    "<s>{% for message in messages %}<{{ message.role }}> {% for part in message.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }} {% endfor %}"
    "{{ '</s>' if message.role == 'assistant' }}{% endfor %}{{ '<assistant>' if add_generation_prompt }}"
)


def miniature_model(context: Context) -> Path:
    """The folder that holds the run's own miniature model. Its words are those of the training samples."""
    import transformers

    if (folder := context.folder / _FOLDER).exists():
        return folder
    texts = (text for one in context.samples for text in (one.task, one.question, *one.answers))
    words = word_tokenizer(texts, ["<s>", "</s>", "<image>", "<user>", "<assistant>"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="</s>")
    square = {"height": _IMAGE_SIZE, "width": _IMAGE_SIZE}
    images = transformers.SiglipImageProcessor(size=square)
    processor = transformers.LlavaProcessor(images, tokenizer, _PATCH_SIZE, "full", _TEMPLATE)

    shape = {"hidden_size": _WIDTH, "intermediate_size": _WIDTH, "num_hidden_layers": 1, "num_attention_heads": 4}
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.LlavaConfig(
        vision_config=transformers.SiglipVisionConfig(image_size=_IMAGE_SIZE, patch_size=_PATCH_SIZE, **shape),
        text_config=transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.15, **shape, **ends),
        image_token_index=words.token_to_id("<image>"),
        vision_feature_layer=-1,
        vision_feature_select_strategy="full",
    )
    transformers.logging.disable_progress_bar()
    shutil.rmtree(draft := folder.with_name(f".{_FOLDER}"), ignore_errors=True)
    with torch.random.fork_rng([]):  # later draws must be the same when the folder is already there
        transformers.LlavaForConditionalGeneration(config).save_pretrained(draft)
    processor.save_pretrained(draft)
    return draft.rename(folder)
