"""Stores and restores `stage.state`, and refuses a method that builds up state where no checkpoint holds it."""

import json
import random
from collections import deque
from collections.abc import Iterator, Mapping, Set
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmark_builder import CvbError
from reference_models.devices.runtime import device
from reference_models.interfaces.method import Method, Stage
from reference_models.storage.checkpoints import checksum, load_tensors, save_tensors

STATE_FILE = "state.safetensors"  # in a stage's folder: `stage.state` after the last update

_ROOT = "stage.state"  # begins the names of the state's tensors in a file, and is the key of its layout in the metadata
_PLAIN = (type(None), bool, int, float, str)


class MethodState:
    """This class moves one stage's `stage.state` into checkpoints and back. Make it just before the first update.

    A tensor, list or dictionary that stays in its place in the state is restored in place. So the method may also hold
    it as an attribute. With `is_guarded`, any other change to the method's attributes is an error.
    """

    def __init__(self, method: Method, stage: Stage, model: nn.Module, is_guarded: bool = False) -> None:
        self._method = method
        self._state = stage.state
        self._path = stage.folder / STATE_FILE
        self._model = model
        self._is_guarded = is_guarded
        self._first_objects = dict(_objects(stage.state, _ROOT))
        self._first_attributes = self._attributes(set()) if is_guarded else {}

    def pack(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        """Return the tensors and the metadata that a checkpoint needs to restore the state."""
        if self._is_guarded:
            self._refuse_changed_attributes()
        if not self._state and len(self._first_objects) == 1:
            return {}, {}
        tensors: dict[str, Tensor] = {}
        layout = self._layout(self._state, _ROOT, tensors)
        return tensors, {_ROOT: json.dumps(layout)}

    def unpack(self, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> None:
        """Restore the state from a checkpoint's tensors and metadata."""
        if _ROOT in metadata:
            self._restored(json.loads(metadata[_ROOT]), _ROOT, tensors)
        elif self._state:
            raise CvbError(
                f"{self._path.parent} has trained weights, but not the `stage.state` that belongs to them. "
                f"Restore {STATE_FILE} from a copy, or delete that folder and the later stages' and train again."
            )

    def save(self) -> None:
        """Write the state after the last update to the stage's folder, if the method has any."""
        tensors, metadata = self.pack()
        if metadata:
            save_tensors(self._path, tensors, **metadata)

    def load(self) -> None:
        """Restore the state that `save` has written."""
        if self._path.exists():
            self.unpack(*load_tensors(self._path))
        else:
            self.unpack({}, {})

    def load_if_saved(self) -> None:
        """Restore the state that `save` has written, for a stage that may have had no updates."""
        if self._path.exists():
            self.load()

    def _layout(self, value: Any, place: str, tensors: dict[str, Tensor]) -> Any:
        """Return the value in a form for JSON. Its tensors are added to `tensors`, under the names of their places."""
        if isinstance(value, _PLAIN):
            return value
        layout: dict[str, Any] = {"in_place": self._first_objects.get(place) is value}
        if isinstance(value, Tensor):
            tensors[place] = value.detach().to("cpu", copy=True)  # a file cannot hold tensors that share memory
            return layout | {"on_cpu": value.is_cpu}
        if type(value) is list:
            items = [self._layout(item, f"{place}[{index}]", tensors) for index, item in enumerate(value)]
            return layout | {"list": items}
        if type(value) is dict and all(isinstance(key, str) for key in value):
            entries = {key: self._layout(item, f"{place}[{key!r}]", tensors) for key, item in value.items()}
            return layout | {"dict": entries}
        raise CvbError(
            f"A checkpoint cannot hold {place}, of the type {type(value).__name__}. Use tensors, Python's numbers, "
            "strings and None, or plain lists and dictionaries of them. A dictionary's keys must be strings."
        )

    def _restored(self, layout: Any, place: str, tensors: Mapping[str, Tensor]) -> Any:
        """Undo `_layout`: return the value at this place of the state."""
        if isinstance(layout, _PLAIN):
            return layout
        target = self._first_objects.get(place) if layout["in_place"] else None
        if "list" in layout:
            items = [self._restored(item, f"{place}[{index}]", tensors) for index, item in enumerate(layout["list"])]
            target = [] if target is None else target
            target[:] = items
        elif "dict" in layout:
            entries = {key: self._restored(item, f"{place}[{key!r}]", tensors) for key, item in layout["dict"].items()}
            target = {} if target is None else target
            target.clear()
            target.update(entries)
        elif target is None:
            target = tensors[place] if layout["on_cpu"] else tensors[place].to(device())
        else:
            target.detach().copy_(tensors[place])
        return target

    def _refuse_changed_attributes(self) -> None:
        """Raise a `CvbError` if an attribute of the method has changed, and a resumed run would not get the change."""
        objects = _objects(self._state, _ROOT)
        restored_ids = {id(value) for place, value in objects if self._first_objects.get(place) is value}
        attributes = self._attributes(restored_ids)
        restored_places = tuple(
            f"{place}{separator}"
            for place, (identity, _) in self._first_attributes.items()
            if identity in restored_ids and place in attributes and attributes[place][0] == identity
            for separator in "[."
        )
        for place in attributes | self._first_attributes:
            if f"{place}.".startswith(restored_places):
                continue
            _, content = attributes.get(place, (0, None))
            _, first_content = self._first_attributes.get(place, (0, None))
            if content != first_content:
                raise CvbError(
                    f"{type(self._method).__name__} changes `{place}` during training, and a resumed run would lose "
                    "the change. Keep the value in `stage.state`, which checkpoints hold. Pass a value from "
                    "`before_update` to `after_update` in `update.scratch`, and draw from `update.random`."
                )

    def _attributes(self, skipped_ids: Set[int]) -> dict[str, tuple[int, str]]:
        """Return the identity and a summary of the content of each value within the method's attributes, by place."""
        model_ids = {id(tensor) for tensor in (*self._model.parameters(), *self._model.buffers())}
        own_modules = {cls.__module__ for cls in type(self._method).__mro__ if cls not in Method.__mro__}
        summaries: dict[str, tuple[int, str]] = {}

        def visit(value: Any, place: str, enclosing_ids: frozenset[int]) -> None:
            if id(value) in model_ids or id(value) in skipped_ids or id(value) in enclosing_ids:
                summaries[place] = id(value), type(value).__name__
                return
            summaries[place] = id(value), _summary(value)
            for step, part in _parts(value, own_modules):
                visit(part, place + step, enclosing_ids | {id(value)})

        visit(self._method, "self", frozenset())
        return summaries


def _objects(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    """Yield each tensor, list and dictionary within the state, after the name of its place."""
    if isinstance(value, Tensor | list | dict):
        yield place, value
        for step, part in _parts(value, set()):
            yield from _objects(part, place + step)


def _parts(value: Any, own_modules: Set[str]) -> list[tuple[str, Any]]:
    """Return the values directly within a value, each after the text that selects it, such as "[0]" or ".mean".

    Objects of other libraries, such as a logger or a tokenizer, are not opened: their caches change no result.
    """
    if isinstance(value, dict):
        # A key may be a weight, whose text changes in training. Its position then stands for it.
        keys = [index if isinstance(key, Tensor) else key for index, key in enumerate(value)]
        return [(f"[{key!r}]", part) for key, part in zip(keys, value.values(), strict=True)]
    if isinstance(value, list | tuple | deque):
        return [(f"[{index}]", part) for index, part in enumerate(value)]
    if isinstance(value, nn.Module):
        return [(f".{name}", tensor) for name, tensor in (*value.named_parameters(), *value.named_buffers())]
    if isinstance(value, torch.optim.Optimizer):
        return [(".state", list(value.state.values()))]
    if isinstance(value, Method | SimpleNamespace) or type(value).__module__ in own_modules:
        return [(f".{name}", part) for name, part in getattr(value, "__dict__", {}).items()]
    return []


def _summary(value: Any) -> str:
    """Return a text that changes with the value's own content, apart from its `_parts`."""
    if isinstance(value, torch.Generator):
        value = value.get_state()
    if isinstance(value, Tensor):
        return checksum({"": value.to_dense() if value.is_sparse else value})
    if isinstance(value, np.ndarray):
        return str(hash(value.tobytes()))
    if isinstance(value, random.Random):
        return str(hash(value.getstate()))
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, set):
        return str(hash(frozenset(value)))
    if isinstance(value, (*_PLAIN, np.generic)):
        return repr(value)
    return f"{type(value).__name__} {getattr(value, 'question_id', '')}"  # a sample is known by its id
