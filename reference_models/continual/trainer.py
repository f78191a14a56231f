"""Trains a model through a sequence of tasks, and answers the test questions after each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmark_builder import CvbError
from benchmark_builder.runs.files import MEASURED_FILE, PREDICTIONS_FILE, SCORES_FILE, STAGE_ZERO
from reference_models.continual.answering import protocol, write_answers
from reference_models.continual.schedule import plan_stage
from reference_models.continual.stage_weights import BuiltWeights, is_final, load_stage, save_final
from reference_models.data.samples import Sample
from reference_models.devices import processes
from reference_models.devices.runtime import device, log, seed_of
from reference_models.interfaces.context import Context, build_model
from reference_models.interfaces.method import Method, Stage, collated
from reference_models.interfaces.stored_size import size_in_bytes
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.runs.folder import write_losses
from reference_models.storage.checkpoints import save_tensors, trained_weights
from reference_models.storage.json_files import read_lines, write_json, write_lines
from reference_models.training.loop import fit
from reference_models.training.method_state import MethodState
from reference_models.training.monitoring import monitor
from reference_models.training.parameter_groups import chosen_groups
from reference_models.training.update_hooks import UpdateHooks, has_update_hooks


def train(method: Method, model_class: type[VqaModel], context: Context, split: str, stage_zero: bool = False) -> None:
    """Train the stages that are not finished, and write all stages' predictions on `split` into the run's folder.

    With `stage_zero`, a model that is to learn a sequence is first tested untrained.
    """
    order = context.order
    model = build_model(model_class, context).to(device())
    _require_growing_vocabulary(model, context)
    questions = context.reader.read(split, order, labelled=False)
    built = BuiltWeights(model)
    untrained = context.folder / STAGE_ZERO
    if stage_zero and not method.pools_tasks and not untrained.exists():
        log.info("Testing the untrained model.")
        (context.folder / SCORES_FILE).unlink(missing_ok=True)  # which would mark the run as finished
        write_answers(model, questions, context, protocol(context) | {"trained_on": []}, untrained)
        monitor().scores(0, [untrained], context.manifest, split)
        model.train()

    predictions = [untrained] if untrained.exists() else []
    stage_count = 1 if method.pools_tasks else len(order)
    for number in range(1, stage_count + 1):
        stage, model = enter_stage(number, method, model, context)
        predictions.append(stage.folder / PREDICTIONS_FILE)
        if predictions[-1].exists():  # written last
            load_stage(model, _checkpoint(model, stage))
            continue
        log.info("All tasks together." if method.pools_tasks else f"Task {number} of {len(order)}: {stage.task}.")
        stage.folder.mkdir(exist_ok=True)
        if is_final(_checkpoint(model, stage)):  # so `after_task` must not change the weights a second time
            load_stage(model, _checkpoint(model, stage))
            MethodState(method, stage, model).load_if_saved()
        else:
            with monitor().timing():
                _train_stage(model, method, stage, built)
        processes.wait()
        if processes.rank():  # only the first process has run `after_task`, and each has its own buffers
            load_stage(model, _checkpoint(model, stage))
        if not processes.rank():
            _measure(method, stage, model, questions, context)
        write_answers(model, questions, context, _label(method, stage, context), predictions[-1])
        monitor().scores(number, predictions, context.manifest, split)
    if not processes.rank():
        write_lines(context.folder / PREDICTIONS_FILE, (line for path in predictions for line in read_lines(path)))


def restore(method: Method, model_class: type[VqaModel], context: Context, number: int) -> VqaModel:
    """Return the model as it was after stage `number`."""
    if not (context.folder / f"stage-{number}" / model_class.checkpoint_name).exists():
        raise CvbError(f"{context.folder} has not finished a stage {number}. Choose another with --stage, or train on.")
    model = build_model(model_class, context).to(device())
    extends_model = type(method).extend_model is not Method.extend_model
    for stage_number in range(1, number + 1):
        stage, model = enter_stage(stage_number, method, model, context)
        path = _checkpoint(model, stage)
        # As in training, a method extends the model that the stage before has left.
        if stage_number == number or (extends_model and path.exists()):
            load_stage(model, path)
    return model


def _require_growing_vocabulary(model: VqaModel, context: Context) -> None:
    """Refuse a model that has taken its words from the first task, and cannot take any from the later ones."""
    has_read_samples = "samples" in vars(context)
    parts = [module for module in model.modules() if isinstance(module, VqaModel)]
    can_extend = any(type(part).extend_vocabulary is not VqaModel.extend_vocabulary for part in parts)
    if has_read_samples and not can_extend and context.stages > 1 and not context.lookahead:
        raise CvbError(
            f"{type(model).__name__} reads `context.samples`, which has only the first task, so it would never know a "
            "later task's words and answers. Give it `extend_vocabulary(stage)`, even an empty one. Or pass "
            "--set training.lookahead=true, which shows it all tasks from the start."
        )


class _TrainingSamples(Mapping[str, Sequence[Sample]]):
    """This maps each task to its samples. They are read on first use, since predicting seldom needs them."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getitem__(self, task: str) -> Sequence[Sample]:
        return self._context.samples_by_task[task]

    def __iter__(self) -> Iterator[str]:
        return iter(self._context.order)

    def __len__(self) -> int:
        return len(self._context.order)


def enter_stage(number: int, method: Method, model: VqaModel, context: Context) -> tuple[Stage, VqaModel]:
    """Return a stage, and the model with that stage's words and with whatever the method adds to the model."""
    stage = Stage(
        number=number,
        order=context.order,
        training=_TrainingSamples(context),
        run=context.folder,
        seed=context.seed,
        settings=context.settings,
        manifest=context.manifest,
        features=context.reader.features,
        collate=model.collate,
    )
    if number > 1 and not context.lookahead:
        torch.manual_seed(seed_of(context.seed, number, "new words"))
        with processes.main_first():
            for module in list(model.modules()):  # a method may have wrapped the model in another
                if isinstance(module, VqaModel):
                    module.extend_vocabulary(stage)
    torch.manual_seed(seed_of(context.seed, number, "new layers"))
    model = method.extend_model(stage, model).to(device())
    return replace(stage, collate=model.collate), model


def _checkpoint(model: VqaModel, stage: Stage) -> Path:
    return stage.folder / model.checkpoint_name


def _train_stage(model: VqaModel, method: Method, stage: Stage, built: BuiltWeights) -> None:
    """Let the method prepare the stage, train the model, and then let the method keep what it needs."""
    samples: Sequence[Sample]
    if method.pools_tasks:
        samples = [sample for task in stage.order for sample in stage.training[task]]
    else:
        samples = stage.samples
    with processes.main_first():
        replayed = method.before_task(stage, model)
    if stage.earlier:
        stored = method.stored_between_tasks(stage, model)
        if stored is not None:
            monitor().stored(size_in_bytes(stored, stage.features))
    learn(model, method, stage, [*samples, *replayed])
    if not processes.rank():
        if stage.number < len(stage.order):
            method.after_task(stage, model.eval())
        write_losses(stage.run)
        for unfinished in stage.folder.glob("*.partial"):
            unfinished.unlink()
        save_final(model, _checkpoint(model, stage), built)


def learn(model: VqaModel, method: Method, stage: Stage, samples: Sequence[Sample]) -> None:
    """Train the model on the samples, and write the stage's checkpoint.

    Only the weights carry over from task to task. The last update's weights are kept: nothing is chosen by a score.
    """
    settings = stage.settings.training
    path = _checkpoint(model, stage)
    collate = model.training_collate(stage)
    if any(parameter.requires_grad for parameter in model.parameters()):
        monitor().trains(model)
        groups = chosen_groups(method, stage, model)
        plan = plan_stage(stage, samples, method.pools_tasks)
        if type(model).count_loss_terms is not VqaModel.count_loss_terms:
            plan = replace(plan, loss_terms=model.count_loss_terms)
        extra_loss = partial(method.extra_loss, model)
        optimizer = torch.optim.AdamW(groups, settings.lr, weight_decay=settings.weight_decay, fused=True)
        hooks = UpdateHooks(method, stage, model, optimizer) if has_update_hooks(method) else None
        state = MethodState(method, stage, model, is_guarded=hooks is not None)
        fit(model, optimizer, samples, partial(collated, collate), model.loss, plan, path, extra_loss, hooks, state)
    elif not processes.rank():  # the method has set the weights in closed form
        save_tensors(path, trained_weights(model))
    processes.wait()


@torch.no_grad()
def _measure(method: Method, stage: Stage, model: VqaModel, samples: Sequence[Sample], context: Context) -> None:
    """Log the method's own figures for a stage, and keep them in the stage's folder and in the run's record."""
    if type(method).measure is Method.measure:
        return
    figures = {name: float(value) for name, value in method.measure(stage, model.eval(), samples).items()}
    write_json(stage.folder / MEASURED_FILE, figures)
    context.note(measured=figures)
    for name, value in figures.items():
        log.info(f"After stage {stage.number}, the {name} is {value:.4g}.")


def _label(method: Method, stage: Stage, context: Context) -> dict[str, Any]:
    """Return the keys that each of a stage's predictions has for the scorer."""
    label = protocol(context)
    order = list(context.order)
    all_tasks = list(context.manifest.tasks)
    if not method.pools_tasks:
        return label | {"trained_on": order[: stage.number]}
    # A scorer must know the first task, which the novel-composition test leaves out.
    has_novel_group = bool(label)
    if len(order) < len(all_tasks) or (has_novel_group and order != all_tasks):
        return label | {"trained_on": order}
    return label
