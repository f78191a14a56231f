"""An image-text model of the SigLIP or CLIP kind. It is the only part of a build that needs torch."""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError
from numpy.typing import NDArray

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.core.files import SourceFile
from benchmark_builder.images.embedding_cache import pinned_revision
from benchmark_builder.images.opening import open_image


class Encoder:
    """Computes embeddings of images and of texts.

    The dot product of an image's embedding and a text's embedding is the model's logit, up to a constant bias.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        """Load the model `name` from a folder or from the hub.

        A model from the hub loads at `revision`, which is by default the commit that made its cached embeddings.
        """
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        device_name = "GPU" if self._device.type == "cuda" else "CPU"
        log.info(f"Loading {name} on the {device_name}.")
        transformers.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        revision = revision or revision_of(name)
        try:
            self._processor = transformers.AutoProcessor.from_pretrained(name, revision=revision)
            model, loading = transformers.AutoModel.from_pretrained(
                name,
                revision=revision,
                use_safetensors=True,
                dtype=torch.float32,
                use_kernels=False,
                output_loading_info=True,
            )
        except (OSError, ValueError, ImportError) as error:
            raise _cannot_load(name, error) from None
        if not hasattr(model, "logit_scale"):
            raise CvbError(f"scenes.model must be an image-text model such as SigLIP or CLIP, and {name} is not.")
        missing = sorted(loading["missing_keys"])
        if missing:
            raise CvbError(
                f"The model {name} lacks weights, which would be random: {a_few(missing)}. Get a whole copy."
            )
        self._model = model.to(self._device).eval()

    def encode_images(self, batches: Sequence[Sequence[SourceFile]]) -> Iterator[NDArray[np.float32]]:
        """Yield each batch's unit-norm embeddings, with the shape (images, dimensions).

        The next batch is decoded while the model runs.
        """
        with ThreadPoolExecutor() as pool:
            decoding = pool.map(self._pixels, batches[0])
            for next_batch in [*batches[1:], []]:
                pixels = torch.stack(list(decoding))
                decoding = pool.map(self._pixels, next_batch)
                try:
                    with torch.inference_mode(), self._half_precision():
                        output = self._model.get_image_features(pixel_values=pixels.to(self._device))
                except torch.OutOfMemoryError:
                    raise CvbError(
                        "Memory ran out while encoding images. Run the command again to go on, with --set to lower "
                        f"scenes.batch_size (now {len(pixels)})."
                    ) from None
                yield _l2_normalised(output).cpu().numpy()

    def _pixels(self, file: SourceFile) -> torch.Tensor:
        return self._processor.image_processor(open_image(file), return_tensors="pt")["pixel_values"][0]

    @torch.inference_mode()
    def encode_texts(self, texts: list[str]) -> NDArray[np.float32]:
        """Return the texts' embeddings, with the shape (texts, dimensions). Their norm is the model's logit scale."""
        # SigLIP reads its last position, so it must be padded as in training.
        length = self._model.config.text_config.max_position_embeddings
        tokens = self._processor.tokenizer(
            [text.lower() for text in texts],
            padding="max_length",
            max_length=length,
            truncation=True,
            return_tensors="pt",
        )
        output = self._model.get_text_features(input_ids=tokens["input_ids"].to(self._device))
        return (_l2_normalised(output) * self._model.logit_scale.exp()).cpu().numpy()

    def _half_precision(self) -> torch.autocast:
        """Autocast to float16 on a GPU, and to bfloat16 on a CPU that has instructions for it."""
        if self._device.type == "cuda":
            return torch.autocast("cuda", torch.float16)
        return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())


def revision_of(name: str) -> str | None:
    """Return the commit at which a model from the hub loads, or None for a folder. The first commit used is kept."""

    def find(has_embeddings: bool) -> str:
        # Embeddings that have no recorded commit came from the copy of the model that is on this machine.
        config = try_to_load_from_cache(name, "config.json") if has_embeddings else None
        if not isinstance(config, str):
            config = transformers.utils.cached_file(name, "config.json")
        return Path(str(config)).parent.name

    if Path(name).is_dir():
        return None
    try:
        return pinned_revision(name, find)
    except (OSError, ValueError) as error:
        raise _cannot_load(name, error) from None


def _cannot_load(name: str, error: Exception) -> CvbError:
    if isinstance(error.__cause__, GatedRepoError):
        return CvbError(
            f"Cannot load the model {name}: it is gated. Ask for access at https://huggingface.co/{name}, and then log "
            "in with `hf auth login`, or set HF_TOKEN."
        )
    if isinstance(error, ImportError):
        on_one_line = " ".join(str(error).split())
        return CvbError(f"Cannot load the model {name}, which needs another package: {on_one_line}")
    first_line = str(error).strip().splitlines()[0]
    return CvbError(
        f"Cannot load the model {name}: {first_line}\n"
        "Set scenes.model to a folder that holds it, or pass --set scenes.classifier=objects."
    )


def _l2_normalised(output: Any) -> torch.Tensor:
    return torch.nn.functional.normalize(output.pooler_output.float(), dim=-1)
