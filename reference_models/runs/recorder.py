"""Turns the answers from a training loop of your own into a run's folder."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

import benchmark_builder as cvb
from benchmark_builder.core.console import log
from benchmark_builder.runs.duplicates import with_kept_mark, write_left_out
from benchmark_builder.runs.files import PREDICTIONS_FILE, SCORES_FILE
from benchmark_builder.runs.recipe_copy import keep_recipe
from benchmark_builder.runs.record import OWN_LOOP, Record
from reference_models.data.duplicates import DuplicateRows
from reference_models.data.image_dataset import KEEP_ARGUMENT, check_own_loop
from reference_models.presets import as_json
from reference_models.runs.commands import note_command, python_call
from reference_models.runs.folder import has_begun, open_run, read_run, require_same
from reference_models.runs.inputs import inputs_on_disk, with_inputs
from reference_models.runs.suitability import check_rules, rules_of_begun_run
from reference_models.storage.json_files import read_lines, write_json, write_lines


class Recorder:
    """A recorder takes the test answers after each task, and writes a folder for `cvb score`, `compare` and `report`.

    `label` is the system's name in reports, and runs with the same label count as its seeds or orders. `settings` are
    kept in `run.json`. A folder that holds a run with another label, order, seed, settings or images is refused.
    `clean` is as for `cvb.score`.

    The record says which duplicates of test images `ImageDataset` leaves out. Pass `keep_duplicates` if the loop trains
    on those rows, which it also does if it reads the manifest's tables itself.
    """

    def __init__(
        self,
        manifest: str | os.PathLike[str] | cvb.Manifest,
        out: str | os.PathLike[str],
        *,
        label: str,
        order: str | Sequence[str] | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        clean: bool | None = None,
        keep_duplicates: bool = False,
    ) -> None:
        self._clean = clean
        self._manifest = cvb.load(manifest)
        self._out = Path(out).expanduser()
        if self._manifest.kind != "answering":
            raise cvb.CvbError(f"{self._manifest.name} has episodes, and no sequence of tasks to record.")
        self.order = list(self._manifest.tasks) if order is None else self._manifest.order(order)
        self._record = Record(
            label=with_kept_mark(label) if keep_duplicates else label,
            manifest=str(self._manifest.path.resolve()),
            method=label,
            model=OWN_LOOP,
            preset="",
            seed=seed,
            order=self.order,
            fingerprint=self._manifest.fingerprint,
            settings=as_json(dict(settings or {})),
            overrides=[],
            keep_duplicates=keep_duplicates,
        )
        stored = read_run(self._out) if has_begun(self._out) else None
        check_rules(self._manifest, "test", self.order, has_begun=stored is not None)
        if stored is not None:
            if stored.duplicates is None:  # an earlier release's run has all its rows in any case
                self._record = msgspec.structs.replace(self._record, label=label, keep_duplicates=False)
            require_same(self._out, stored, self._record)
            self._record = msgspec.structs.replace(self._record, images=stored.images)
        self._record = with_inputs(self._out, self._record, inputs_on_disk(self._manifest, self._record))
        duplicates = check_own_loop(self._manifest, keep_duplicates)
        if stored is not None and self.remaining:
            self._require_same_rows(stored, duplicates)
        check = duplicates.check if stored is None else stored.duplicates
        self._record = msgspec.structs.replace(self._record, duplicates=check)
        with open_run(self._out, self._record):  # which writes `run.json`
            if duplicates.check.digest == self._record.left_out_digest:
                write_left_out(self._out, duplicates.left_out)
            if self.remaining:
                options: dict[str, Any] = {"label": label, "order": order, "seed": seed, "settings": settings}
                options |= {"clean": clean, "keep_duplicates": keep_duplicates or None}
                note_command(self._out, python_call("Recorder", [self._manifest.path, self._out], options))
                keep_recipe(self._out, self._manifest)

    def _require_same_rows(self, stored: Record, duplicates: DuplicateRows) -> None:
        """Raise a `CvbError` if `ImageDataset` would now leave out other rows than when the stored run began.

        An earlier release's run only gets a warning, since its loop may not use `ImageDataset` at all.
        """
        if duplicates.check.digest == stored.left_out_digest:
            return
        if stored.duplicates is None:
            log.warning(
                f"The run in {self._out} began with all its rows, and ImageDataset now leaves out "
                f"{duplicates.check.rows_in_words} on test images or their near-duplicates. "
                f"To go on as the run began, pass {KEEP_ARGUMENT}."
            )
            return
        raise cvb.CvbError(
            f"The images at hand give other duplicates of test images than when the run in {self._out} began. "
            "Restore the images, or choose another folder."
        )

    @property
    def remaining(self) -> list[str]:
        """Return the tasks of the order that have no answers yet, for a loop that resumes."""
        return [task for number, task in enumerate(self.order, 1) if not self._stage_file(number).exists()]

    def record(
        self, task: str | None, answers: Mapping[str, str] | Iterable[Mapping[str, Any]], *, overwrite: bool = False
    ) -> cvb.Score:
        """Store the answers given after training on `task`, and return the score of the sequence up to that task.

        `answers` maps each `question_id` to its answer, or is records with those two keys, and `task` where an id
        occurs in two tasks. They must cover the tasks trained so far. A `task` of None records the model before
        training, which forward transfer needs. That stage may be added at any time.

        Other answers for a task that already has answers are refused. With `overwrite` the new answers replace the old,
        and the answers after the later tasks are deleted, since another model gave them.
        """
        seen = [] if task is None else self._tasks_up_to(task)
        stage = len(seen)
        new_lines = _prediction_lines(answers, seen)
        score = None
        if new_lines or not seen:
            score = self._score([*self._stored_lines(stage), *new_lines], seen)
        if score is None or (score.matrix is not None and None in score.matrix[-1]):
            raise cvb.CvbError(f"After {seen[-1]}, answer the test questions of every task so far: {', '.join(seen)}.")

        with open_run(self._out, self._record):
            self._write_stage(stage, new_lines, overwrite)
            if not self.remaining:
                all_lines = self._stored_lines(len(self.order) + 1)
                write_lines(self._out / PREDICTIONS_FILE, all_lines)
                final_score = score if seen == self.order else self._score(all_lines, self.order)
                write_json(self._out / SCORES_FILE, final_score.to_dict())
        return score

    def _write_stage(self, stage: int, lines: list[dict[str, Any]], overwrite: bool) -> None:
        """Store a stage's predictions, unless they are stored already, and delete the files that they make outdated."""
        file = self._stage_file(stage)
        if file.exists():
            if _unordered(read_lines(file)) == _unordered(lines):
                return
            if not overwrite:
                raise cvb.CvbError(
                    f"{file} has other answers already. Skip the tasks that are not in `remaining`, or choose "
                    "another folder. With overwrite=True these answers replace those, and later tasks lose theirs."
                )
        for name in (SCORES_FILE, PREDICTIONS_FILE):  # both are made again from the stages' files
            (self._out / name).unlink(missing_ok=True)
        if stage > 0 and overwrite:
            for later_stage in reversed(range(stage + 1, len(self.order) + 1)):
                self._stage_file(later_stage).unlink(missing_ok=True)
        write_lines(file, lines)

    def _stored_lines(self, stages: int) -> list[Any]:
        """Return the stored predictions of so many stages, counted from the stage before training."""
        lines: list[Any] = []
        for stage in range(stages):
            file = self._stage_file(stage)
            if file.exists():
                lines += read_lines(file)
        return lines

    def _score(self, lines: list[Any], seen: Sequence[str]) -> cvb.Score:
        tasks = None if seen else self.order
        accuracy = rules_of_begun_run(self._manifest, "test")
        return cvb.score(lines, self._manifest, split="test", tasks=tasks, clean=self._clean, accuracy=accuracy)

    def _tasks_up_to(self, task: str) -> list[str]:
        """Return the order as far as `task`, including it. An earlier task without answers is a `CvbError`."""
        [name] = self._manifest.order([task])
        if name not in self.order:
            raise cvb.CvbError(f"{name} is not in this run's order: {', '.join(self.order)}.")
        seen = self.order[: self.order.index(name) + 1]
        earlier_tasks = seen[:-1]
        skipped = [unanswered for unanswered in self.remaining if unanswered in earlier_tasks]
        if skipped:
            raise cvb.CvbError(f"Record {skipped[0]} before {name}. The order is {', '.join(self.order)}.")
        return seen

    def _stage_file(self, number: int) -> Path:
        return self._out / f"stage-{number}" / PREDICTIONS_FILE


def _prediction_lines(
    answers: Mapping[str, str] | Iterable[Mapping[str, Any]], trained_on: list[str]
) -> list[dict[str, Any]]:
    """Return the answers that `Recorder.record` takes as the lines of a file of predictions."""
    if isinstance(answers, Mapping):
        answers = ({"question_id": key, "answer": answer} for key, answer in answers.items())
    lines = []
    for prediction in answers:
        line: dict[str, Any] = {key: prediction[key] for key in ("question_id", "task", "answer") if key in prediction}
        line["trained_on"] = trained_on
        lines.append(line)
    return lines


def _unordered(lines: Iterable[Any]) -> list[bytes]:
    """Return the lines in a form that does not depend on their order, or on the order of their keys."""
    return sorted(msgspec.json.encode(line, order="sorted") for line in lines)
