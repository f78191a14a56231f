"""Builds a very small model of each family, with random weights. The chat templates imitate the published ones."""

from functools import partial

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

WIDTH = 32
SIDE = 16
PATCH = 8
SQUARE = {"height": SIDE, "width": SIDE}
GRIDS = [[SIDE, SIDE], [SIDE, 2 * SIDE], [2 * SIDE, SIDE]]
LAYERS = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
TOWER = LAYERS | {"image_size": SIDE, "patch_size": PATCH}
WORDS = "red green blue grey dark light what colour is it and the shade answer Question Answer Short user assistant"


def new_tokenizer(markers=(), around="$A", **named_tokens):
    """Return a byte-level tokenizer that has one token for each of `WORDS`. `around` adds its start and end tokens."""
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet())
    for word in WORDS.split():
        pieces += [word, f"Ġ{word}"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<pad>", "<s>", "</s>", *markers, *named_tokens.values()])
    ends = [(token, backend.token_to_id(token)) for token in ("<s>", "</s>")]
    backend.post_processor = processors.TemplateProcessing(single=around, special_tokens=ends)
    usual_tokens = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    return transformers.TokenizersBackend(tokenizer_object=backend, extra_special_tokens=named_tokens, **usual_tokens)


def language(tokenizer, model_type, **changes):
    ids = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    sizes = {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "head_dim": WIDTH // 2}
    return {"model_type": model_type} | LAYERS | ids | sizes | changes


def template(image, begin="{{ message.role }}\n", end="</s>\n", reply="assistant\n", first=""):
    """Return a chat template. Each message lies between `begin` and `end`, and `reply` asks for the next one."""
    parts = "{% for part in message.content %}{{ " + repr(image) + " if part.type == 'image' else part.text }}"
    messages = "{% for message in messages %}" + begin + parts + "{% endfor %}" + end + "{% endfor %}"
    return first + messages + "{{ " + repr(reply) + " if add_generation_prompt }}"


def qwen(model_type, processor_class, video_class, tower, text_changes=None, chat=template):
    markers = {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
    markers |= {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    tokenizer = new_tokenizer(markers.values())
    ids = {f"{name}_token_id": tokenizer.convert_tokens_to_ids(token) for name, token in markers.items()}
    images = transformers.Qwen2VLImageProcessor(patch_size=PATCH, size={"shortest_edge": 256, "longest_edge": 1024})
    chat_template = chat("<|vision_start|><|image_pad|><|vision_end|>")
    videos = getattr(transformers, video_class)()
    processor = getattr(transformers, processor_class)(images, tokenizer, videos, chat_template=chat_template)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3], "partial_rotary_factor": 1.0}
    text = language(tokenizer, f"{model_type}_text", rope_parameters=rope, **text_changes or {})
    vision = {"depth": 1, "num_heads": 2, "hidden_size": WIDTH, "patch_size": PATCH} | tower
    return processor, model_type, {"text_config": text, "vision_config": vision, **ids}


QWEN_TOWER = {"intermediate_size": WIDTH, "out_hidden_size": WIDTH}


def qwen3(model_type, text_changes=None, chat=template, deepstack=True):
    tower = QWEN_TOWER | {"num_position_embeddings": 4}
    if deepstack:
        tower["deepstack_visual_indexes"] = [0]
    return qwen(model_type, "Qwen3VLProcessor", "Qwen3VLVideoProcessor", tower, text_changes, chat)


def qwen3_5():
    """Its template opens a thought before a reply, unless it is told not to think."""

    def thinking(image):
        no_thought = "<think>\\n\\n</think>\\n\\n"
        begin = "{{ message.role }}\n{{ '" + no_thought + "' if message.role == 'assistant' and loop.last }}"
        thought = "{{ '" + no_thought + "' if enable_thinking is false else '<think>\\n' }}"
        return template(image, begin) + "{% if add_generation_prompt %}" + thought + "{% endif %}"

    text = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    for part in ("key", "value"):
        text |= {f"linear_{part}_head_dim": 8, f"linear_num_{part}_heads": 1}
    return qwen3("qwen3_5", text, thinking, deepstack=False)


def llava(model_type, processor_class, images_class, **grids):
    tokenizer = new_tokenizer(around="<s> $A", image_token="<image>")
    images = getattr(transformers, images_class)(size={"shortest_edge": SIDE}, crop_size=SQUARE, **grids)
    chat = template("<image>\n", "{{ message.role }}: ", " ", "assistant:")
    processor_class = getattr(transformers, processor_class)
    processor = processor_class(images, tokenizer, PATCH, "default", chat, num_additional_image_tokens=1)
    config = {"text_config": language(tokenizer, "llama"), "vision_config": TOWER | {"model_type": "clip_vision_model"}}
    config |= {"image_token_index": tokenizer.image_token_id, "vision_feature_layer": -1}
    return processor, model_type, config | grids


def llava_onevision():
    tokenizer = new_tokenizer(image_token="<image>", video_token="<video>")
    images = transformers.LlavaOnevisionImageProcessor(size=SQUARE, image_grid_pinpoints=GRIDS)
    videos = transformers.LlavaOnevisionVideoProcessor()
    processor = transformers.LlavaOnevisionProcessor(images, tokenizer, videos, 4, "full", template("<image>"))
    vision = TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False}
    config = {"text_config": language(tokenizer, "qwen2"), "vision_config": vision, "image_grid_pinpoints": GRIDS}
    ids = {"image_token_index": tokenizer.image_token_id, "video_token_index": tokenizer.video_token_id}
    return processor, "llava_onevision", config | ids


def internvl():
    names = ("start_image", "end_image", "context_image", "video")
    tokenizer = new_tokenizer(**{f"{name}_token": f"<{name}>" for name in names})
    images = transformers.GotOcr2ImageProcessor(size=SQUARE, max_patches=2)
    videos = transformers.InternVLVideoProcessor()
    processor = transformers.InternVLProcessor(images, tokenizer, videos, 4, template("<context_image>\n"))
    config = {"text_config": language(tokenizer, "qwen2"), "vision_config": TOWER | {"patch_size": 4}}
    return processor, "internvl", config | {"image_token_id": tokenizer.context_image_token_id}


def gemma3():
    tokenizer = new_tokenizer(["<end_of_turn>"], "<s> $A", boi_token="<boi>", eoi_token="<eoi>", image_token="<image>")
    chat = template("<boi>", end="<end_of_turn>\n", first="<s>")
    processor = transformers.Gemma3Processor(transformers.Gemma3ImageProcessor(size=SQUARE), tokenizer, chat, 4)
    config = {"text_config": language(tokenizer, "gemma3_text"), "vision_config": TOWER | {"vision_use_head": False}}
    ids = {f"{name}_token_index": getattr(tokenizer, f"{name}_token_id") for name in ("boi", "eoi", "image")}
    return processor, "gemma3", config | ids | {"mm_tokens_per_image": 4, "tie_word_embeddings": False}


def paligemma(chat=None):
    """It has two layers, since the prompt's tokens could pass on a leaked answer only in the second."""
    tokenizer = new_tokenizer(image_token="<image>")
    text = language(tokenizer, "gemma", num_hidden_layers=2)  # before the processor adds 1,152 tokens for boxes
    images = transformers.SiglipImageProcessor(size=SQUARE)
    images.image_seq_length = 4
    config = {"text_config": text, "vision_config": TOWER | {"vision_use_head": False}, "projection_dim": WIDTH}
    config |= {"image_token_index": tokenizer.image_token_id, "hidden_size": WIDTH, "tie_word_embeddings": False}
    return transformers.PaliGemmaProcessor(images, tokenizer, chat), "paligemma", config


def idefics(version):
    markers = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    tokenizer = new_tokenizer(markers)
    chat = template("<image>", "{{ message.role }}: ", "<end_of_utterance>\n", "assistant:", "<s>")
    config = {"text_config": language(tokenizer, "llama"), "vision_config": TOWER}
    config |= {"image_token_id": tokenizer.convert_tokens_to_ids("<image>"), "pad_token_id": tokenizer.pad_token_id}
    tile = {"longest_edge": SIDE}
    if version == 3:
        images = transformers.Idefics3ImageProcessor(size=tile, max_image_size=tile)
        return transformers.Idefics3Processor(images, tokenizer, 1, chat), "idefics3", config
    images = transformers.Idefics2ImageProcessor(size=tile | {"shortest_edge": PATCH})
    resampler = {"resampler_n_latents": 2, "resampler_depth": 1, "resampler_n_heads": 2, "resampler_head_dim": 16}
    config["perceiver_config"] = resampler | {"hidden_size": WIDTH, "num_key_value_heads": 2}
    return transformers.Idefics2Processor(images, tokenizer, 2, chat), "idefics2", config


def mllama():
    tokenizer = new_tokenizer(["<|python_tag|>", "<|image|>"], "<s> $A")
    images = transformers.MllamaImageProcessor(size=SQUARE)
    processor = transformers.MllamaProcessor(images, tokenizer, template("<|image|>", first="<s>"))
    layers = {"num_hidden_layers": 2, "cross_attention_layers": [1], "vocab_size": len(tokenizer) - 1}
    vision = TOWER | {"num_global_layers": 1, "intermediate_layers_indices": [0], "vision_output_dim": 2 * WIDTH}
    config = {"text_config": language(tokenizer, "mllama_text_model", **layers), "vision_config": vision}
    return processor, "mllama", config | {"image_token_index": len(tokenizer) - 1}


def mistral(model_type, merged_patches, has_template=True):
    tokenizer = new_tokenizer(["[INST]", "[/INST]", "[IMG]", "[IMG_BREAK]", "[IMG_END]"], "<s> $A")
    end = "{{ '[/INST]' if message.role == 'user' else '</s>' }}"
    chat = template("[IMG]", "{{ '[INST]' if message.role == 'user' }}", end, "", "<s>") if has_template else None
    images = transformers.PixtralImageProcessor(size={"longest_edge": 32}, patch_size=PATCH)
    processor = transformers.PixtralProcessor(images, tokenizer, PATCH, merged_patches, chat)
    vision = TOWER | {"model_type": "pixtral", "image_size": 32, "head_dim": WIDTH // 2}
    config = {"text_config": language(tokenizer, "mistral"), "vision_config": vision, "vision_feature_layer": -1}
    config |= {"image_token_index": tokenizer.convert_tokens_to_ids("[IMG]"), "vision_feature_select_strategy": "full"}
    return processor, model_type, config


def with_qformer(model_type, language_type, is_old=False):
    """An old checkpoint has no number of queries in its processor, and no image token in its config."""
    tokenizer = new_tokenizer(around="$A </s>" if language_type == "t5" else "<s> $A")
    text = language(tokenizer, language_type)
    if language_type == "opt":
        text |= {"ffn_dim": WIDTH, "word_embed_proj_dim": WIDTH}
    if language_type == "t5":
        text = {name: text[name] for name in ("model_type", "vocab_size", "eos_token_id", "pad_token_id")}
        text |= {"d_model": WIDTH, "d_ff": WIDTH, "d_kv": WIDTH // 2, "num_layers": 1, "num_heads": 2}
        text |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
        text["decoder_start_token_id"] = tokenizer.pad_token_id
    images = transformers.BlipImageProcessor(size=SQUARE)
    queries = None if is_old else 2
    if model_type == "blip-2":
        processor = transformers.Blip2Processor(images, tokenizer, queries)
    else:
        processor = transformers.InstructBlipProcessor(images, tokenizer, new_tokenizer(around="<s> $A </s>"), queries)
    qformer = LAYERS | {"vocab_size": len(tokenizer), "encoder_hidden_size": WIDTH}
    config = {"text_config": text, "vision_config": TOWER, "qformer_config": qformer, "num_query_tokens": 2}
    if not is_old:
        text["vocab_size"] = len(tokenizer)
        config["image_token_index"] = tokenizer.convert_tokens_to_ids("<image>")
    return processor, model_type, config


def florence2():
    tokenizer = new_tokenizer(around="<s> $A </s>", image_token="<image>")
    images = transformers.CLIPImageProcessor(size={"height": 32, "width": 32}, do_center_crop=False)
    images.image_seq_length = 2
    text = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    text |= {"model_type": "bart", "vocab_size": len(tokenizer), "d_model": WIDTH, "max_position_embeddings": 128}
    text["decoder_start_token_id"] = tokenizer.eos_token_id
    for side in ("encoder", "decoder"):
        text |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": WIDTH}
    stage = {"depths": 1, "embed_dim": 8, "num_heads": 1, "num_groups": 1, "patch_size": 32, "patch_stride": 32}
    stage |= {"patch_padding": 0, "patch_prenorm": False}
    vision = {name: [value] for name, value in stage.items()} | {"projection_dim": WIDTH, "window_size": 1}
    config = {"text_config": text, "vision_config": vision, "image_token_id": tokenizer.image_token_id}
    return transformers.Florence2Processor(images, tokenizer), "florence2", config


_EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
FAMILIES = {
    "qwen2_vl": partial(qwen, "qwen2_vl", "Qwen2VLProcessor", "Qwen2VLVideoProcessor", {"embed_dim": WIDTH}),
    "qwen2_5_vl": partial(qwen, "qwen2_5_vl", "Qwen2_5_VLProcessor", "Qwen2VLVideoProcessor", QWEN_TOWER),
    "qwen3_vl": partial(qwen3, "qwen3_vl"),
    "qwen3_vl_moe": partial(qwen3, "qwen3_vl_moe", _EXPERTS),
    "qwen3_5": qwen3_5,
    "llava": partial(llava, "llava", "LlavaProcessor", "CLIPImageProcessor"),
    "llava_next": partial(
        llava, "llava_next", "LlavaNextProcessor", "LlavaNextImageProcessor", image_grid_pinpoints=GRIDS
    ),
    "llava_onevision": llava_onevision,
    "internvl": internvl,
    "gemma3": gemma3,
    "paligemma": paligemma,
    "paligemma_templated": partial(paligemma, template("<image>")),
    "idefics2": partial(idefics, 2),
    "idefics3": partial(idefics, 3),
    "mllama": mllama,
    "mistral3": partial(mistral, "mistral3", 2),
    "pixtral": partial(mistral, "llava", 1),
    "blip2": partial(with_qformer, "blip-2", "opt"),
    "blip2_t5": partial(with_qformer, "blip-2", "t5"),
    "instructblip": partial(with_qformer, "instructblip", "llama"),
    "instructblip_t5": partial(with_qformer, "instructblip", "t5"),
    "florence2": florence2,
}
VARIANTS = {
    "pixtral_without_template": partial(mistral, "llava", 1, has_template=False),
    "old_blip2": partial(with_qformer, "blip-2", "opt", is_old=True),
    "old_instructblip": partial(with_qformer, "instructblip", "llama", is_old=True),
}


def write(name, folder):
    """Write a miniature into the folder. Its weights are large enough for the image to matter."""
    processor, model_type, options = (FAMILIES | VARIANTS)[name]()
    config = transformers.AutoConfig.for_model(model_type, **options)
    torch.manual_seed(0)
    network = transformers.AutoModelForImageTextToText.from_config(config)
    for weight_name, weight in network.named_parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.5 if "lm_head" in weight_name else 0.15)
        elif weight_name.endswith("gate"):  # Mllama's cross-attention begins closed
            torch.nn.init.ones_(weight)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
