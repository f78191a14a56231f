"""The images of a user's table: paths, or the images themselves, as Parquet's bytes or as base64."""

import base64
import binascii
import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.tables import Table, cells
from benchmark_builder.tables.table import OTHER

_SUFFIXES = {b"\xff\xd8\xff": ".jpg", b"\x89PNG": ".png", b"GIF8": ".gif", b"RIFF": ".webp", b"BM": ".bmp"}
_SUFFIXES |= {b"II*\0": ".tif", b"MM\0*": ".tif"}
_FILE_NAME = re.compile(r"(?!\w+://)[^\n]+\.(?:jpe?g|png|gif|webp|bmp|tiff?)", re.IGNORECASE)
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]{32,}={0,2}")
_LONGEST_PATH = 1000
_NO_IMAGES = "To import the questions without their images, for scoring, pass --column image_path="


@dataclass(frozen=True)
class TableImages:
    """Each row's `image_path`, and the bytes of the embedded images under the paths that they were given."""

    paths: list[str | None]
    embedded: dict[str, bytes] = field(default_factory=dict)
    column: str | None = None  # the table's column that they were read from


def read_images(table: Table, is_chosen: bool) -> TableImages:
    """The table's images. Their column is found by its name or its content, unless it `is_chosen` by the user."""
    column = "image_path" if is_chosen else _image_column(table)
    if column is None or column not in table:
        if not is_chosen:
            log.info("Found no image column. If the table has one, name it with --column image_path=NAME.")
        return TableImages([None] * len(table))
    if column != "image_path":
        log.info(f"Took the images from {column.removeprefix(OTHER)}.")
    images = table.column(column, _path_or_bytes)
    embedded = {}
    paths: list[str | None] = []
    for image in images:
        if isinstance(image, bytes):
            path = _embedded_path(image)
            embedded[path] = image
        else:
            path = image
        paths.append(path or None)
    if embedded:  # VLMEvalKit embeds a shared image once, and has that row's id in the other rows
        ids = table.column("question_id", cells.label)
        of_row = {one: path for one, path in zip(ids, paths, strict=True) if path in embedded}
        paths = [of_row.get(path or "", path) for path in paths]
    return TableImages(paths, embedded, column)


def save_embedded(images: TableImages, folder: Path) -> None:
    """Write the embedded images under `folder`, each at its path."""
    for path, content in images.embedded.items():
        with new_file(folder / path) as draft:
            draft.write_bytes(content)


def _image_column(table: Table) -> str | None:
    """The column with the images themselves, else `image_path`, else the one whose cells are image files' names."""
    others = {name: _first_image(table, name) for name in table.cells if name.startswith(OTHER)}
    embedding = [name for name, image in others.items() if isinstance(image, bytes)]
    if "image_path" in table:
        # VLMEvalKit has both: the images under `image`, and under `image_path` the names that it will give them.
        return next((name for name in embedding if name.removeprefix(OTHER) in ("image", "image.bytes")), "image_path")
    found = embedding or [name for name, image in others.items() if image]
    if len(found) > 1:
        names = a_few([name.removeprefix(OTHER) for name in found])
        raise CvbError(
            f"{table.path} has images in several columns: {names}. Name one with --column image_path=NAME. {_NO_IMAGES}"
        )
    return found[0] if found else None


def _first_image(table: Table, column: str) -> str | bytes | None:
    """The column's first value if that is an image or an image file's name, else None."""
    for cell in table.cells[column]:
        try:
            image = _path_or_bytes(cell)
        except (ValueError, RecursionError):
            return None
        if isinstance(image, bytes):
            return image if _suffix(image) else None
        if image:
            return image if _FILE_NAME.fullmatch(image) else None
    return None


def _path_or_bytes(cell: Any) -> str | bytes:
    """A cell's image as its bytes, or its path with forward slashes, or "" if it has none."""
    if cells.is_list(cell):
        items = cells.texts(cell) if isinstance(cell, str) else list(cell)
        if len(items) > 1:
            raise ValueError(f"holds {len(items)} images, and a question can have one. {_NO_IMAGES}")
        cell = items[0] if items else None
    if isinstance(cell, dict):  # as Hugging Face's `datasets` keeps an image
        if cell.keys().isdisjoint(["bytes", "path"]):
            raise ValueError(f"must be a path or an image, not an object with {a_few(cell)}")
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return cell or ""
    text = cells.label(cell)
    if (content := _decoded(text)) is not None:
        return content
    if len(text) > _LONGEST_PATH:
        raise ValueError(f"is neither a path nor an image in base64. {_NO_IMAGES}")
    return text.replace("\\", "/")


def _decoded(text: str) -> bytes | None:
    """The image that `text` holds in base64, or None. A name without a suffix may look like base64, too."""
    prefix = _DATA_URL.match(text)
    encoded = text[prefix.end() :] if prefix else text
    if not _BASE64.fullmatch(encoded):
        return None
    try:
        content = base64.b64decode(encoded + "==")
    except binascii.Error:
        return None
    return content if prefix or _suffix(content) else None


def _suffix(content: bytes) -> str:
    return next((suffix for start, suffix in _SUFFIXES.items() if content.startswith(start)), "")


def _embedded_path(content: bytes) -> str:
    """A path that follows from the content, so that no other image ever has it."""
    return f"embedded/{hashlib.sha256(content).hexdigest()[:32]}{_suffix(content)}"
