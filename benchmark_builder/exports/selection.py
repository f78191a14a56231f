"""What an export is asked to write."""

from dataclasses import dataclass

from benchmark_builder.manifest.reading import Manifest


@dataclass(frozen=True)
class Selection:
    manifest: Manifest
    split: str
    tasks: list[str]
    ocr: bool  # whether prompts list the OCR tokens
