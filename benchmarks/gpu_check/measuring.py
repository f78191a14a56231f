"""Runs the checks, and measures rates, peak memory, profiles, and agreement with the CPU."""

import gc
import time
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.profiler import ProfilerActivity, profile

from reference_models.devices.runtime import device
from reference_models.training import loop

_TOLERANCE = 1e-3  # of a relative error in float32


class CheckError(Exception):
    """A check has found a fault."""


class SkippedError(Exception):
    """A check cannot be made on this machine."""


def require(condition, message):
    if not condition:
        raise CheckError(message)


def now():
    """The time, once the GPU has finished what is queued."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


@dataclass
class Table:
    """Prints each row as it is measured, and keeps the rates, in units per second, by the row's name."""

    profiling: bool = False
    rates: dict[str, float] = field(default_factory=dict)
    passed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # each a check's name with its error
    _disagreements: list[str] = field(default_factory=list)  # with the CPU, in the check that is running

    def add(self, name, count, unit, seconds, note=""):
        self.rates[name] = count / seconds
        _print_row(name, f"{count / seconds:.4g} {unit}/s", _peak(), note)

    def run(self, name, check):
        """Call `check(self)`, which may return a note, and print how it ended. A failure does not stop later checks."""
        start = time.perf_counter()
        self._disagreements = []
        try:
            release_memory()
            note = check(self)
            require(not self._disagreements, "; ".join(self._disagreements))
        except SkippedError as reason:
            self.skipped.append(name)
            outcome = f"skipped: {reason}"
        except Exception as error:
            traceback.print_exc()
            first_line = str(error).strip().partition("\n")[0]
            self.failures.append(f"{name}: {type(error).__name__}: {first_line}")
            outcome = "FAILED"
        else:
            self.passed.append(name)
            outcome = f"passed in {time.perf_counter() - start:.0f} s"
            if note:
                outcome += f": {note}"
        _print_row(f"`{name}`", "", "", outcome)

    @contextmanager
    def timing(self, name, count, unit):
        """Times a block that does `count` units of work."""
        _forget_peak()
        start = now()
        yield
        self.add(name, count, unit, now() - start)

    @contextmanager
    def training(self, name, warm_up, unit="updates", per_update=1):
        """Times the updates of the one training loop in the block, after the first `warm_up`."""

        def timed(label, _, updates, **options):
            *measured, last = updates
            for update in measured:
                if update == warm_up:
                    start = now()
                yield update
            seconds, count = now() - start, len(measured) - warm_up
            if not (self.profiling and torch.cuda.is_available()):
                yield last
                return self.add(name, count * per_update, unit, seconds)
            with profile(activities=[ProfilerActivity.CUDA]) as recorded:
                yield last
                now()
            kernels = [event for event in recorded.events() if event.device_type.name == "CUDA"]
            busy = sum(event.device_time for event in kernels) / 1e6 / (seconds / count)
            note = f"{len(kernels) // per_update:,} kernels each, GPU busy {busy:.0%}"
            return self.add(name, count * per_update, unit, seconds, note)

        _forget_peak()
        with mock.patch.object(loop, "progress", timed):
            yield

    def compare(self, name, model, loss_of, decode):
        """Compares the loss, its gradient and the decoded ids on the device with the CPU's, in float32."""
        ours = _results(model, loss_of, decode)
        with mock.patch("torch.cuda.is_available", return_value=False):
            theirs = _results(model, loss_of, decode)
        model.to(device())
        loss, gradient = (
            ((one - other).norm() / other.norm()).item() for one, other in zip(ours[:2], theirs[:2], strict=True)
        )
        same = sum(one == other for one, other in zip(ours[2], theirs[2], strict=True))
        note = f"loss off by {loss:.0e}, gradient by {gradient:.0e}; {same} of {len(ours[2])} decoded alike"
        if not (loss < _TOLERANCE and gradient < 10 * _TOLERANCE and same >= 0.75 * len(ours[2])):
            self._disagreements.append(note)
        _print_row(f"{name}, beside the CPU", "", "", note)


def _results(model, loss_of, decode):
    model.to(device()).eval()
    with (
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        mock.patch("torch.cuda.is_bf16_supported", return_value=False),
        mock.patch("torch.randn_like", torch.zeros_like),  # each device draws other noise for a latent
    ):
        loss = loss_of()
        gradients = torch.autograd.grad(
            loss, [one for one in model.parameters() if one.requires_grad], allow_unused=True
        )
        gradient = torch.cat([one.flatten() for one in gradients if one is not None])
        return loss.detach().cpu().double(), gradient.cpu().double(), decode()


def _print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def _peak():
    return f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if torch.cuda.is_available() else ""


def release_memory():
    """Free what earlier work has left on the GPU, and forget its peak."""
    if torch.cuda.is_available():
        gc.collect()
        torch.cuda.empty_cache()
    _forget_peak()


def _forget_peak():
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
