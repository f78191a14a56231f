"""Interrupts a run and resumes it, as a user would after a time limit."""

from contextlib import ExitStack
from unittest import mock

from torch.optim.optimizer import register_optimizer_step_pre_hook

from reference_models.training import loop


class _Interruption(KeyboardInterrupt):
    """Not the user's own Ctrl-C, which must still end the program."""


def train_with_interruptions(train, run, method_class=None):
    """Call `train()` again and again until it finishes the run in the folder `run`. Returns where it was interrupted.

    Each training loop is interrupted once, after it has saved its first update: the place is then the unfinished
    checkpoint, such as "stage-2/univqa.partial". Given a continual method's class, the run is also interrupted
    "before stage 2".
    """
    places = []

    def interrupt_once(place):
        if place not in places:
            places.append(place)
            raise _Interruption

    def before_update(optimizer, args, kwargs):
        for checkpoint in run.glob("*/*.partial"):
            interrupt_once(checkpoint.relative_to(run).as_posix())

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(loop, "_SAVE_EVERY", 0))
        patches.enter_context(register_optimizer_step_pre_hook(before_update))
        if method_class is not None:
            extend_model = method_class.extend_model

            def before_stage(method, stage, model):
                if stage.number == 2:
                    interrupt_once("before stage 2")
                return extend_model(method, stage, model)

            patches.enter_context(mock.patch.object(method_class, "extend_model", before_stage))
        while True:
            try:
                train()
            except _Interruption:
                continue
            return places
