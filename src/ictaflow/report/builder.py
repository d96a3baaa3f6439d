"""Collects the report's sections, and writes each table and figure to a separate file."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from ictaflow.files import write_tsv
from ictaflow.formatting import format_count
from ictaflow.metrics.summary import ALWAYS_ON, MetricsRow
from ictaflow.report.columns import Column, format_value, get_column, is_missing
from ictaflow.report.figure_layout import GREY, RC_PARAMS

_MAX_SHOWN_ROWS = 2000
_MAX_UNWRAPPED_WORD_LENGTH = 22  # a longer word may wrap anywhere, so that its table fits on A4
_UNIT_SUFFIXES = ("_s", "_h", "_per_day", "hours", "seconds")
_DETAIL_SUFFIXES = ("_low", "_high", "_persons")  # these keys are shown within the cell of their base key


class ReportBuilder:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.sections: list[dict[str, Any]] = []

    def add_section(self, title: str) -> None:
        self.sections.append({"title": title, "items": []})

    def add_item(self, kind: str, **fields: Any) -> None:
        """Append an item to the current section. `templates/report.html` renders each `kind`."""
        self.sections[-1]["items"].append({"kind": kind, **fields})

    def add_table(
        self,
        name: str,
        title: str,
        rows: Sequence[MetricsRow],
        note: str = "",
        *,
        tsv_keys: Sequence[str] = (),
        page_keys: Sequence[str] = (),
        page_rows: Sequence[MetricsRow] = (),
        column_overrides: Mapping[str, Column] | None = None,
    ) -> None:
        """Write `rows` to `name`.tsv and add the table to the page. By default both have all rows and keys."""
        if not rows:
            return
        if tsv_keys:
            keys = [key + suffix for key in tsv_keys for suffix in ("", *_DETAIL_SUFFIXES)]
            rows = [{key: row[key] for key in keys if key in row} for row in rows]
        write_tsv(self.directory / f"{name}.tsv", rows)
        rows = page_rows or rows
        page_keys = page_keys or _list_base_keys(rows)
        if len(rows) > _MAX_SHOWN_ROWS:
            note += f" The page shows the first {_MAX_SHOWN_ROWS:,} of {len(rows):,} rows; the TSV has all."
        columns = [(column_overrides or {}).get(key) or get_column(key) for key in page_keys]
        formatted_rows = [
            {"is_baseline": ALWAYS_ON in row.values(), "cells": [_format_cell(row, key) for key in page_keys]}
            for row in rows[:_MAX_SHOWN_ROWS]
        ]
        self.add_item(
            "table", title=title, note=note, file=f"{name}.tsv", columns=columns, rows=formatted_rows
        )

    def add_figure(
        self, name: str, title: str, evidence_label: str, plot: Callable[[], Figure | None], note: str = ""
    ) -> None:
        """Write the figure that `plot` returns, if any, to `name`.svg and add it to the page."""
        if save_figure(plot, evidence_label, self.directory / f"{name}.svg"):
            self.add_item("figure", title=title, note=note, file=f"{name}.svg")


def save_figure(plot: Callable[[], Figure | None], evidence_label: str, path: Path) -> bool:
    """Call `plot` in the report's style and write its figure as SVG. Return False if it returns None."""
    with mpl.rc_context(RC_PARAMS):
        if figure := plot():
            figure.text(0.005, 1 - 0.04 / figure.get_figheight(), evidence_label, va="top", color=GREY)
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
    return figure is not None


def format_corpus_label(corpus: str, evidence: str) -> str:
    return corpus if corpus == evidence else f"{corpus} ({evidence})"


def _list_base_keys(rows: Sequence[MetricsRow]) -> list[str]:
    """Return the keys of `rows`, except those shown within the cell of another key."""
    keys = dict.fromkeys(key for row in rows for key in row)
    detail_keys = {key + suffix for key in keys for suffix in _DETAIL_SUFFIXES}
    if "corpus" in keys:
        detail_keys.add("evidence")
    return [key for key in keys if key not in detail_keys]


def _format_cell(row: MetricsRow, key: str) -> tuple[str, str, list[str]]:
    """Return a cell's CSS class, its text, and the detail lines below the text."""
    value = row.get(key)
    if isinstance(value, str):
        is_long = max(map(len, value.split()), default=0) > _MAX_UNWRAPPED_WORD_LENGTH
        text = format_corpus_label(value, row.get("evidence", value)) if key == "corpus" else value
        return "long" if is_long else "text", text, []
    format_number = partial(format_value, has_unit=key.endswith(_UNIT_SUFFIXES))
    details = []
    if not is_missing(row.get(f"{key}_high")):
        details.append(f"{format_number(row[f'{key}_low'])} to {format_number(row[f'{key}_high'])}")
    if 0 < row.get(f"{key}_persons", 0) < row.get("persons", 0):
        details.append(format_count(row[f"{key}_persons"], "person"))
    return "number", format_number(value) if key in row else "", details
