"""The data card, `README.md`."""

import re
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from benchmark_builder.manifest.metadata import Metadata
from benchmark_builder.questions.schema import SPLITS
from benchmark_builder.sources.catalogue import catalogue


def data_card(metadata: Metadata, sources: Sequence[str], tables: Sequence[str]) -> str:
    """The card's Markdown. `sources` are the values of the `source` column, and `tables` the other tables' names."""
    templates = Environment(
        loader=PackageLoader(__package__, "."), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters |= {"plain": markdown_text, "number": "{:,}".format}
    return templates.get_template("card.md.jinja").render(
        manifest=metadata,
        tables=tables,
        splits=[split for split in SPLITS if any(task.rows[split] for task in metadata.tasks)],
        datasets=[
            catalogue()[name]
            for name in catalogue()
            if name in sources or any(path.startswith(f"{name}/") for path in metadata.sources)
        ],
    )


def markdown_text(text: str) -> str:
    """The text on one line, with Markdown's special characters escaped."""
    return re.sub(r"[\\`*_\[\]<>|&#$~]", r"\\\g<0>", " ".join(text.split()))
