"""The results table: methods down, and task orders or metrics across, as in the papers."""

import re
from collections.abc import Callable, Collection, Sequence
from statistics import mean, stdev

import pandas as pd

from benchmark_builder.manifest.card import markdown_text
from benchmark_builder.report.runs import Run
from benchmark_builder.scoring.result import Score, protocol_of, shown_metrics
from benchmark_builder.tables.spreadsheet import to_csv

_NAMES = {"bleu4": "BLEU-4", "meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr"}
_ANY_ORDER = "No order"
_QUESTION_ONLY = (
    "The question-only baseline is told each question's task and never forgets, so compare it with offline, and not "
    "with a continual method."
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


def results_table(runs: Sequence[Run], baselines: Sequence[tuple[str, Score]]) -> pd.DataFrame:
    """A table of formatted scores, with a row for each system and each blind baseline.

    Runs with one label and task order count as seeds, and give a mean and a standard deviation. Under the
    novel-composition protocol a system has a row for each fold, and one for their mean.
    """
    systems: dict[str, dict[str | None, list[Score]]] = {}
    named = [*((_label(run), run.score) for run in runs), *((f"{name} (blind)", score) for name, score in baselines)]
    for label, score in named:
        systems.setdefault(label, {}).setdefault(protocol_of(score).get("novel"), []).append(score)
    cells, rows = _by_order if any(run.score.order for run in runs) else _by_metric, []
    for label, folds in systems.items():
        rows += [{"Method": f"{fold} novel: " * bool(fold) + label} | cells(scores) for fold, scores in folds.items()]
        if len(folds) > 1:
            rows.append({"Method": f"Mean of {len(folds)} folds: {label}"} | _mean_of(folds.values()))
    table = pd.DataFrame(rows).fillna("")
    last = [
        name for name in dict.fromkeys(_title(name) for _, score in named for name in score.metrics) if name in table
    ]
    return table[[*(name for name in table if name not in last and name != _ANY_ORDER), *last]]


def footnote(table: pd.DataFrame) -> str:
    """The caveat on the question-only baseline if the table has that row, else ""."""
    return _QUESTION_ONLY if table["Method"].str.endswith("Question only (blind)").any() else ""


def _label(run: Run) -> str:
    protocol, label = protocol_of(run.score), re.sub(r" training\.novel_group=\S*", "", run.label)
    label += f" (chosen by {protocol['selection']})" if "selection" in protocol else ""
    return label + " (shuffled images)" * ("images" in protocol)


def _shared_metrics(scores: Sequence[Score]) -> list[str]:
    return [name for name in shown_metrics(scores[0]) if all(name in score.metrics for score in scores)]


def _by_metric(scores: Sequence[Score]) -> dict[str, str]:
    return {_title(name): _figure([score.metrics[name] for score in scores]) for name in _shared_metrics(scores)}


def _by_order(scores: Sequence[Score]) -> dict[str, str]:
    """Average accuracy under each order, then each metric's mean over the orders."""
    orders: dict[str, list[Score]] = {}
    for score in scores:
        orders.setdefault(protocol_of(score).get("order", _ANY_ORDER), []).append(score)
    cells = {order: _by_metric(seeds).get("Average accuracy", "") for order, seeds in sorted(orders.items())}
    overall = _by_metric(scores) if len(orders) == 1 else _mean_of(orders.values())
    return cells | {name: cell for name, cell in overall.items() if name != "Accuracy"}


def _mean_of(groups: Collection[Sequence[Score]]) -> dict[str, str]:
    """Each metric's mean over `groups`, which are orders or folds. Each counts once, however many seeds it has."""
    return {
        _title(name): _figure([mean(mean(score.metrics[name] for score in seeds) for seeds in groups)])
        for name in _shared_metrics([score for seeds in groups for score in seeds])
        if name != "accuracy"
    }


def _title(metric: str) -> str:
    return _NAMES.get(metric, metric.replace("six_task", "six-task").replace("_", " ").capitalize())


def _figure(values: Sequence[float]) -> str:
    return f"{mean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "")


def _markdown(table: pd.DataFrame) -> str:
    note = footnote(table)
    header, *rows = (f"| {' | '.join(map(markdown_text, row))} |" for row in (table.columns, *table.to_numpy()))
    return "\n".join([header, "|---|" + "--:|" * (len(table.columns) - 1), *rows, *["", note] * bool(note), ""])


def _latex(table: pd.DataFrame) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join("".join(_LATEX.get(mark, mark) for mark in " ".join(cell.split())) for cell in cells) + r" \\"

    start = rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}"
    body = map(line, table.to_numpy())
    end = [r"\bottomrule", r"\end{tabular}", *[f"% For the caption: {footnote(table)}"] * bool(footnote(table))]
    return "\n".join([start, r"\toprule", line(table.columns), r"\midrule", *body, *end, ""])


def _csv(table: pd.DataFrame) -> str:
    """The table as CSV with numeric cells, and each standard deviation in a column of its own."""
    columns = {"Method": table["Method"]}
    for name in table.columns[1:]:
        value, _, deviation = (part for _, part in table[name].str.partition(" ± ").items())
        columns[name] = pd.to_numeric(value)
        if deviation.any():
            columns[f"{name} SD"] = pd.to_numeric(deviation)
    return to_csv(pd.DataFrame(columns))


TABLE_FORMATS: dict[str, Callable[[pd.DataFrame], str]] = {".md": _markdown, ".csv": _csv, ".tex": _latex}
