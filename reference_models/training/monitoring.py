"""Follows a run while it trains: it keeps the cost in `run.json`, and feeds the dashboards."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from torch import nn

import benchmark_builder as cvb
from benchmark_builder.runs.record import Cost
from benchmark_builder.scoring.rules.choosing import rule_names
from reference_models.runs.folder import logged_losses
from reference_models.training.dashboards import Dashboard


@dataclass
class Monitor:
    """A monitor follows one run. With the defaults, which apply outside a run, it does nothing."""

    cost: Cost | None = None  # None for a run that began before costs were recorded
    save: Callable[[Cost], None] = lambda cost: None
    dashboards: Sequence[Dashboard] = ()
    _since: float | None = None  # while training, when the time was last added to the cost
    _earlier_updates: Callable[[Path], int] = field(default_factory=lambda: cache(_updates_before))

    @contextmanager
    def active(self) -> Iterator[None]:
        """Within the block, `monitor()` returns this monitor. The dashboards are closed at the end of the block."""
        token = _CURRENT.set(self)
        failed = True
        try:
            yield
            failed = False
        finally:
            _CURRENT.reset(token)
            for dashboard in self.dashboards:
                dashboard.close(failed)

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Count the block as training time. If it is interrupted, only the time until its last checkpoint counts."""
        self._since = time.perf_counter()
        yield
        self.checkpoint()
        self._since = None

    def checkpoint(self) -> None:
        """Say that the work so far has been saved."""
        if self.cost is not None and self._since is not None:
            now = time.perf_counter()
            self.cost.training_seconds += now - self._since
            self._since = now
            self.save(self.cost)

    def stored(self, size: int) -> None:
        """Say how many bytes the method has of earlier tasks."""
        if self.cost is not None:
            self.cost.stored_bytes = max(size, self.cost.stored_bytes or 0)

    def trains(self, model: nn.Module) -> None:
        """Say which model is trained, so that its trainable parameters are counted."""
        if self.cost is not None:
            trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
            self.cost.trained_parameters = sum(parameter.numel() for parameter in trainable)

    def progress(self, checkpoint: Path, update: int, values: Mapping[str, float]) -> None:
        """Add a point to the curves of the weights that go to `checkpoint`. Their updates count on across stages."""
        for dashboard in self.dashboards:
            dashboard.write(checkpoint.stem, self._earlier_updates(checkpoint) + update, values)

    def scores(self, stage: int, predictions: Sequence[Path], manifest: cvb.Manifest, split: str = "test") -> None:
        """Add the scores on `split` of the `predictions` so far."""
        if not self.dashboards:
            return
        disabled_level = logging.root.manager.disable
        logging.disable(logging.WARNING)  # the run's final score gives the warnings, once
        try:
            # The rules were checked when the run began, and naming them keeps a curve from stopping the run.
            score = cvb.score(predictions, manifest, split=split, clean=False, accuracy=rule_names(manifest))
        finally:
            logging.disable(disabled_level)
        by_task = {f"accuracy/{task}": row["accuracy"] for task, row in score.tasks.items() if "accuracy" in row}
        for dashboard in self.dashboards:
            dashboard.write(split, stage, score.shown_metrics | by_task)


_CURRENT: ContextVar[Monitor] = ContextVar("monitor")


def monitor() -> Monitor:
    """Return the monitor of the run in progress. Outside a run, return a monitor that does nothing."""
    return _CURRENT.get(None) or Monitor()


def _updates_before(checkpoint: Path) -> int:
    """Return how many updates the weights of this checkpoint had in earlier stages."""
    stage = checkpoint.parent.name.removeprefix("stage-")
    if not stage.isdecimal():
        return 0
    updates = 0
    for earlier_stage in range(1, int(stage)):
        path = checkpoint.parents[1] / f"stage-{earlier_stage}" / checkpoint.name
        losses = logged_losses(path) if path.exists() else []
        if losses:
            last_update, _ = losses[-1]
            updates += last_update
    return updates
