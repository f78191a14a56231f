"""An image-text model of the SigLIP or CLIP kind. The only part of a build that needs torch."""

import sys
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image

from benchmark_builder.console import log
from benchmark_builder.errors import CvbError


class Encoder:
    """The product of a photo's vector and a text's is the model's logit, less a constant."""

    def __init__(self, name: str) -> None:
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        log.info(f"Loading {name} on the {'GPU' if self._device.type == 'cuda' else 'CPU'}.")
        transformers.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        try:
            self._processor = transformers.AutoProcessor.from_pretrained(name)
            model = transformers.AutoModel.from_pretrained(name, use_safetensors=True, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise CvbError(
                f"Cannot load the model {name}: {str(error).strip().splitlines()[0]}\n"
                "Set scenes.model to a folder that holds it, or pass --set scenes.classifier=objects."
            ) from None
        if not hasattr(model, "logit_scale"):
            raise CvbError(f"scenes.model must be an image-text model such as SigLIP or CLIP, and {name} is not.")
        self._model = model.to(self._device).eval()

    def pixels(self, photo: Image.Image) -> torch.Tensor:
        return self._processor.image_processor(photo, return_tensors="pt")["pixel_values"][0]

    @torch.inference_mode()
    def photos(self, pixels: list[torch.Tensor]) -> NDArray[np.float32]:
        with self._half_on_gpu():
            output = self._model.get_image_features(pixel_values=torch.stack(pixels).to(self._device))
        return _unit(output).cpu().numpy()

    @torch.inference_mode()
    def texts(self, texts: list[str]) -> NDArray[np.float32]:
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
        return (_unit(output) * self._model.logit_scale.exp()).cpu().numpy()

    def _half_on_gpu(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.float16, enabled=self._device.type == "cuda")


def _unit(output: Any) -> torch.Tensor:
    return torch.nn.functional.normalize(output.pooler_output.float(), dim=-1)
