"""Random words, and folders with the pretrained models' shapes and random weights. They cost what the real ones do."""

import random

import timm
import transformers
from timm.models._hub import save_for_hf

from reference_models.continual.vocabulary import word_tokenizer

_rng = random.Random(0)


def words(count):
    return [f"w{number}" for number in range(count)]


def text(vocabulary, least, most):
    return " ".join(_rng.choices(vocabulary, k=_rng.randint(least, most)))


def bert(folder, size, width, layers):
    shape = {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": 4 * width}
    config = transformers.BertConfig(vocab_size=size + 3, num_attention_heads=max(1, width // 64), **shape)
    return _save(folder / "bert", transformers.BertModel(config), word_tokenizer(words(size), ["[CLS]", "[SEP]"]))


def gpt2(folder, size, width, layers):
    shape = {"n_embd": width, "n_layer": layers, "n_head": max(1, width // 64)}
    config = transformers.GPT2Config(vocab_size=size + 1, bos_token_id=0, eos_token_id=0, **shape)
    return _save(folder / "gpt2", transformers.GPT2LMHeadModel(config), word_tokenizer(words(size), []))


def detr(folder):
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    return _save(
        folder / "detr", transformers.DetrForObjectDetection(transformers.DetrConfig(backbone_config=backbone))
    )


def siglip(folder):
    transformers.logging.set_verbosity_error()
    return _save(folder / "siglip", transformers.SiglipModel(transformers.SiglipConfig()), word_tokenizer([], []))


def resnet(folder, name):
    """`name` is timm's, or "grid", which needs no folder."""
    if name == "grid":
        return name
    if not (folder / name).exists():
        save_for_hf(timm.create_model(name), str(folder / name), safe_serialization=True)
    return str(folder / name)


def _save(folder, model, tokenizer=None):
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    if tokenizer is not None:
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[UNK]").save_pretrained(folder)
    return str(folder)
