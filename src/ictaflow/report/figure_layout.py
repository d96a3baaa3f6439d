"""The style and layout that all figures share: journal page width, with legends inside the figure.

Margins are set explicitly, since matplotlib's automatic layout would double the report's run time.
"""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

BLUE, ORANGE, GREY, GREEN, RED = "#1f6699", "#d9731a", "#777777", "#00795c", "#b3123f"
_FIGURE_WIDTH_IN = 7.2
_FONT_SIZE_PT = 7.5
_MAX_LABEL_LENGTH = 44
RC_PARAMS: Any = {
    "font.size": _FONT_SIZE_PT,
    "axes.titlesize": _FONT_SIZE_PT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ictaflow",
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
}


def create_panels(
    width_ratios: Sequence[float],
    height_in: float,
    left_in: float = 0.55,
    right_in: float = 0.2,
    gap_in: float = 0.6,
    bottom_in: float = 0.42,
    top_in: float = 0.3,  # space for the evidence label
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its single row of axes, each `height_in` inches high."""
    total_in = top_in + height_in + bottom_in
    figure = Figure((_FIGURE_WIDTH_IN, total_in))
    unit_in = (_FIGURE_WIDTH_IN - left_in - right_in - gap_in * (len(width_ratios) - 1)) / sum(width_ratios)
    for ratio in width_ratios:
        left, width = left_in / _FIGURE_WIDTH_IN, ratio * unit_in / _FIGURE_WIDTH_IN
        figure.add_axes((left, bottom_in / total_in, width, height_in / total_in))
        left_in += ratio * unit_in + gap_in
    return figure, figure.axes


def create_labelled_rows(
    labels: Sequence[str], width_ratios: Sequence[float], row_height_in: float, **margins_in: float
) -> tuple[Figure, list[Axes]]:
    """Return a figure and axes in which row `n` spans y = n to n + 1 downwards, with its label on the left."""
    half = _MAX_LABEL_LENGTH // 2
    labels = [text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half]}…{text[-half:]}" for text in labels]
    left_in = 0.15 + max(map(measure_text_width_in, labels))
    figure, panels = create_panels(width_ratios, row_height_in * len(labels), left_in, **margins_in)
    for axes in panels:
        axes.set(ylim=(len(labels), 0), yticks=[])
    add_row_labels(panels[0], labels)
    return figure, panels


def add_row_labels(axes: Axes, labels: Sequence[str], on_right: bool = False) -> None:
    gap = 0.08 / (axes.get_position().width * _FIGURE_WIDTH_IN)
    x, alignment = (1 + gap, "left") if on_right else (-gap, "right")
    for index, label in enumerate(labels):
        axes.text(x, index + 0.5, label, ha=alignment, va="center", transform=axes.get_yaxis_transform())


def measure_text_width_in(text: str) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=_FONT_SIZE_PT), False)[0] / 72


def add_legend(figure: Figure, handles: Sequence[Artist], column_count: int = 0) -> None:
    figure.legend(handles=handles, loc="lower center", ncols=column_count or len(handles), borderaxespad=0.1)
