"""Regions from a pretrained DETR: its boxes, pooled from its own backbone's last feature map."""

from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torchvision.ops import box_convert, roi_align
from torchvision.transforms.functional import normalize, to_tensor

from benchmark_builder import CvbError
from reference_models.devices.runtime import device, in_float32, mixed_precision, precision_name
from reference_models.features.settings import FeatureSettings
from reference_models.features.siglip import Siglip
from reference_models.features.store import Array, Regions
from reference_models.storage.hub import pretrained

_STRIDE = 32
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Detector:
    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        self._model = pretrained("AutoModelForObjectDetection", settings.detector).to(device()).eval()
        if self._model.config.model_type != "detr" or self._model.config.dilation:
            raise CvbError(f'features.detector must be "grid", a SigLIP or a plain DETR, not {settings.detector}.')
        self._siglip = Siglip(settings.attributes) if settings.attributes else None
        self._model.model.input_projection.register_forward_pre_hook(self._keep_map)

    def _keep_map(self, module: Any, inputs: Any) -> None:
        self._map = inputs[0].float()

    @torch.inference_mode()
    def __call__(self, images: list[Image.Image], ocr_boxes: list[Array]) -> list[Regions]:
        scales = [self._settings.side / max(image.size) for image in images]
        sizes = [
            [max(1, round(side * scale)) for side in image.size] for image, scale in zip(images, scales, strict=True)
        ]
        widest, tallest = map(max, zip(*sizes, strict=True))
        pixels, mask = torch.zeros(len(images), 3, tallest, widest), torch.zeros(len(images), tallest, widest)
        for at, (image, (width, height)) in enumerate(zip(images, sizes, strict=True)):
            pixels[at, :, :height, :width] = normalize(to_tensor(image.resize((width, height))), *_IMAGENET)
            mask[at, :height, :width] = 1
        with mixed_precision():
            output = self._model.model(pixel_values=pixels.to(device()), pixel_mask=mask.to(device()))
            logits = in_float32(self._model.class_labels_classifier, output.last_hidden_state)
            all_boxes = in_float32(self._model.bbox_predictor, output.last_hidden_state).sigmoid()

        scores, classes = logits.softmax(-1)[..., :-1].max(-1)  # the last class is "nothing"
        found = []
        for at, size in enumerate(sizes):
            most_confident = scores[at].argsort(descending=True)[: self._settings.regions]
            boxes = box_convert(all_boxes[at, most_confident], "cxcywh", "xyxy").clamp(0, 1)
            every_box = torch.cat([boxes, boxes.new_tensor(ocr_boxes[at])]) * boxes.new_tensor(size * 2)
            pooled = (
                roi_align(self._map[at, None], [every_box], 2, 1 / _STRIDE, 2, aligned=True).mean((2, 3)).cpu().numpy()
            )
            sure = classes[at, most_confident][scores[at, most_confident] >= self._settings.confidence]
            labels = [self._model.config.id2label[number] for number in sure.tolist()]
            found.append(
                Regions(pooled[: len(boxes)], boxes.cpu().numpy(), labels, pooled[len(boxes) :], precision_name())
            )
        return self._with_attributes(self._siglip, images, found) if self._siglip else found

    @staticmethod
    def _with_attributes(siglip: Siglip, images: list[Image.Image], found: list[Regions]) -> list[Regions]:
        embeddings = siglip.within(siglip.patches(images), [one.boxes[: len(one.labels)] for one in found])
        return [replace(one, labels=siglip.labels(one.labels, its)) for one, its in zip(found, embeddings, strict=True)]
