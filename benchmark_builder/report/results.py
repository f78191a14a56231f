"""The results table: methods down, and task orders or metrics across, as in the papers."""

from collections.abc import Callable, Mapping, Sequence
from statistics import mean, stdev

import pandas as pd

from benchmark_builder.manifest.card import markdown_text
from benchmark_builder.report.runs import Run
from benchmark_builder.scoring.result import Score, protocol_of
from benchmark_builder.tables.spreadsheet import to_csv

_NAMES = {"bleu4": "BLEU-4", "meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr"}
_ANY_ORDER = "No order"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


def results_table(runs: Sequence[Run], baselines: Mapping[str, Score]) -> pd.DataFrame:
    """Runs of one label and order are seeds, and give a mean and a standard deviation."""
    systems: dict[str, list[Score]] = {}
    for run in runs:
        chosen = protocol_of(run.score).get("selection")
        systems.setdefault(run.label + (f" (chosen by {chosen})" if chosen else ""), []).append(run.score)
    systems |= {f"{name} (blind)": [score] for name, score in baselines.items()}
    sequences = any(run.score.order for run in runs)
    rows = [{"Method": label} | (_by_order if sequences else _by_metric)(scores) for label, scores in systems.items()]
    table = pd.DataFrame(rows).fillna("")
    last = [
        name
        for name in ("Average accuracy", "Forgetting", "Forgetting as published", "Backward transfer")
        if name in table
    ]
    return table[[*(name for name in table if name not in last and name != _ANY_ORDER), *last]]


def _by_metric(scores: Sequence[Score]) -> dict[str, str]:
    names = [name for name in scores[0].metrics if all(name in score.metrics for score in scores)]
    return {_title(name): _figure([score.metrics[name] for score in scores]) for name in names}


def _by_order(scores: Sequence[Score]) -> dict[str, str]:
    """Average accuracy under each order, then each metric's mean over the orders."""
    orders: dict[str, list[Score]] = {}
    for score in scores:
        orders.setdefault(protocol_of(score).get("order", _ANY_ORDER), []).append(score)
    cells = {order: _by_metric(seeds).get("Average accuracy", "") for order, seeds in sorted(orders.items())}
    if len(orders) == 1:
        overall = _by_metric(scores)
    else:
        overall = {
            _title(name): _figure([mean(mean(score.metrics[name] for score in seeds) for seeds in orders.values())])
            for name in scores[0].metrics
            if all(name in score.metrics for score in scores)
        }
    return cells | {name: cell for name, cell in overall.items() if name != "Accuracy"}


def _title(metric: str) -> str:
    return _NAMES.get(metric, metric.replace("_", " ").capitalize())


def _figure(values: Sequence[float]) -> str:
    return f"{mean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "")


def _markdown(table: pd.DataFrame) -> str:
    header, *rows = (f"| {' | '.join(map(markdown_text, row))} |" for row in (table.columns, *table.to_numpy()))
    return "\n".join([header, "|---|" + "--:|" * (len(table.columns) - 1), *rows, ""])


def _latex(table: pd.DataFrame) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join("".join(_LATEX.get(mark, mark) for mark in " ".join(cell.split())) for cell in cells) + r" \\"

    start = rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}"
    body = map(line, table.to_numpy())
    return "\n".join(
        [start, r"\toprule", line(table.columns), r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    )


def _csv(table: pd.DataFrame) -> str:
    """Numbers stay numbers, and a deviation gets a column of its own."""
    columns = {"Method": table["Method"]}
    for name in table.columns[1:]:
        value, _, deviation = (part for _, part in table[name].str.partition(" ± ").items())
        columns[name] = pd.to_numeric(value)
        if deviation.any():
            columns[f"{name} SD"] = pd.to_numeric(deviation)
    return to_csv(pd.DataFrame(columns))


TABLE_FORMATS: dict[str, Callable[[pd.DataFrame], str]] = {".md": _markdown, ".csv": _csv, ".tex": _latex}
