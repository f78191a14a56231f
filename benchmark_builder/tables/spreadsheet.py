"""CSV for people to open in a spreadsheet."""

import pandas as pd


def to_csv(rows: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return rows.rename(columns=_escape_formula).map(_escape_formula).to_csv(index=False, lineterminator="\n")


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
