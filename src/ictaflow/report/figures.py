"""The report's figures. Each `plot_*` function returns a figure, or None if it has no data."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullLocator

from ictaflow.formatting import format_amount, format_precise_duration
from ictaflow.metrics.events import DAY_S
from ictaflow.metrics.fold_metrics import (
    CURVE_GRID,
    CURVE_THRESHOLDS,
    DETECTED_SEIZURE,
    ERROR_BIN_EDGES,
    FALSE_EVENT,
    MISSED_SEIZURE,
)
from ictaflow.metrics.summary import ExperimentResults, MetricsRow, compute_defined_mean
from ictaflow.report import figure_layout as layout
from ictaflow.report.columns import format_value, get_column, is_missing
from ictaflow.report.figure_layout import BLUE, GREEN, GREY, ORANGE, RED

MetricsRows = Sequence[MetricsRow]

_MAX_FEATURES = 25
_MAX_TRAINING_METRICS = 4
_OPERATING_POINT_STYLE: dict[str, Any] = {
    "marker": "*",
    "ms": 11,
    "color": ORANGE,
    "mec": "black",
    "mew": 0.5,
}
_THRESHOLD_LABEL_SIZE = np.array([0.2, 0.09])  # width and height, as fractions of the axes
# Offsets from the top of a timeline's row: the event markers, the scores 1 and 0, and the end of the alarm bar.
_MARKER_Y, _SCORE_ONE_Y, _SCORE_ZERO_Y, _ALARM_BOTTOM_Y = 0.15, 0.25, 0.8, 0.92
_OUTCOME_STYLES = {
    DETECTED_SEIZURE: ("v", GREEN, 0),
    MISSED_SEIZURE: ("X", RED, 0),
    FALSE_EVENT: ("|", "black", 0.7),
}
_CASE_ROW_HEIGHT_IN = 0.16
_FALSE_RATE_KEY = "false_alarms_per_h"
_CASE_METRIC_TITLES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "f1": "Window F1",
    "roc_auc_unsmoothed": "AUROC, raw",
    "average_precision_unsmoothed": "Average\nprecision, raw",
    _FALSE_RATE_KEY: "False windows\nan hour",
}
_CONFUSION_TITLES = {
    "tp": "Seizure, in alarm",
    "fp": "Background, in alarm",
    "fn": "Seizure, no alarm",
    "tn": "Background, no alarm",
}


def plot_ranking(rows: MetricsRows) -> Figure:
    """Plot event sensitivity and false events a day with 95% intervals, one row for each experiment."""
    counts = [f"{row['detected_events']:,} of {row['true_events']:,}" for row in rows]
    has_seizures = rows[0]["true_events"] > 0
    gap_in = 0.35 + max(map(layout.measure_text_width_in, counts))
    names, width_ratios = [row["experiment"] for row in rows], [1, 1] if has_seizures else [1]
    figure, panels = layout.create_labelled_rows(names, width_ratios, 0.22, right_in=0.5, gap_in=gap_in)
    sensitivities, rates = (
        _to_matrix(rows, [key, f"{key}_low", f"{key}_high"]).T
        for key in ("pooled_event_sensitivity", "pooled_false_events_per_day")
    )
    if has_seizures:
        _draw_intervals(panels[0], 100 * sensitivities, counts, BLUE)
        panels[0].set(xlabel="Seizures found, % (more is better)", xlim=(0, 100))
    _draw_intervals(panels[-1], rates, [format_amount(rate) for rate in rates[0]], ORANGE)
    panels[-1].set(xlabel="False events a day (fewer is better)", xlim=(0, 1.03 * rates.max()))
    return figure


def _draw_intervals(axes: Axes, estimates: np.ndarray, labels: Sequence[str], colour: str) -> None:
    values, lows, highs = estimates
    y = np.arange(len(labels)) + 0.5
    axes.hlines(y, lows, highs, color=colour, alpha=0.4, linewidth=4)
    axes.plot(values, y, "o", color=colour, markersize=5, clip_on=False)
    layout.add_row_labels(axes, labels, on_right=True)


def plot_timelines(results: ExperimentResults, timelines: MetricsRows) -> Figure:
    """Plot each person's peak score over time, with seizures, alarms, file starts and scored events."""
    labels = _list_row_labels(results, timelines)
    figure, (axes,) = layout.create_labelled_rows(labels, [1], 0.38, right_in=0.62, bottom_in=0.82)
    layout.add_row_labels(
        axes, [format_precise_duration(row["duration_s"]) for row in timelines], on_right=True
    )
    peak_scores = np.array([row["peak_scores"] for row in timelines], float)
    score_band, alarm_band = (_SCORE_ONE_Y, _SCORE_ZERO_Y), (_SCORE_ZERO_Y + 0.03, _ALARM_BOTTOM_Y)
    handles = [
        *_draw_scores(axes, peak_scores, np.array([row["threshold"] for row in timelines])),
        _draw_masks(axes, [row["in_seizure"] for row in timelines], score_band, "#f3cba8", "seizure"),
        _draw_masks(axes, [row["in_alarm"] for row in timelines], alarm_band, ORANGE, "alarm"),
        _draw_masks(axes, list(np.isnan(peak_scores)), score_band, "#00000020", "no score"),
        _draw_file_starts(axes, timelines),
        *(_draw_event_markers(axes, timelines, outcome) for outcome in _OUTCOME_STYLES),
    ]
    axes.set(xlabel="Percent of the person's recordings", xlim=(0, 100))
    axes.spines["left"].set_visible(False)
    layout.add_legend(figure, handles, 5)
    return figure


def _draw_scores(axes: Axes, peak_scores: np.ndarray, thresholds: np.ndarray) -> list[Artist]:
    row_count, bin_count = peak_scores.shape
    zero_y, scale = np.arange(row_count) + _SCORE_ZERO_Y, _SCORE_ONE_Y - _SCORE_ZERO_Y
    # All rows form one line, separated by NaN.
    x = np.tile(np.append((np.arange(bin_count) + 0.5) * 100 / bin_count, np.nan), row_count)
    y = np.column_stack([zero_y[:, None] + scale * peak_scores, np.full(row_count, np.nan)]).ravel()
    (line,) = axes.plot(x, y, color=BLUE, linewidth=0.5, label="peak score, 0 to 1")
    y = zero_y + scale * thresholds
    return [line, axes.hlines(y, 0, 100, color="black", linewidth=0.4, linestyle=":", label="threshold")]


def _draw_masks(axes: Axes, masks: list[Any], band: tuple[float, float], colour: str, label: str) -> Artist:
    """Shade the vertical `band` of each row over the time bins in which its mask is set."""
    rectangles = []
    for index, mask in enumerate(masks):
        top, bottom = index + band[0], index + band[1]
        edges = np.flatnonzero(np.diff(np.asarray(mask, int), prepend=0, append=0)) * 100 / len(mask)
        for left, right in edges.reshape(-1, 2):
            rectangles.append([(left, top), (right, top), (right, bottom), (left, bottom)])
    collection = PolyCollection(rectangles, facecolor=colour, linewidth=0, label=label)
    return axes.add_collection(collection, autolim=False)


def _draw_file_starts(axes: Axes, timelines: MetricsRows) -> Artist:
    x, y = [], []
    for index, row in enumerate(timelines):
        for start_s in row["file_starts_s"].values():
            x += [100 * start_s / row["duration_s"]] * 3
            y += [index + _SCORE_ONE_Y, index + _ALARM_BOTTOM_Y, np.nan]
    return axes.plot(x, y, color="#aaaaaa", linewidth=0.4, label="start of a file", zorder=1.5)[0]


def _draw_event_markers(axes: Axes, timelines: MetricsRows, outcome: str) -> Artist:
    x, y = [], []
    for index, row in enumerate(timelines):
        for event in row["events"]:
            if event["outcome"] == outcome:
                onset_s = row["file_starts_s"][event["recording"]] + event["onset_s"]
                x.append(100 * (onset_s + event["duration_s"] / 2) / row["duration_s"])
                y.append(index + _MARKER_Y)
    marker, colour, edge_width = _OUTCOME_STYLES[outcome]
    return axes.plot(x, y, marker, color=colour, markersize=4.5, markeredgewidth=edge_width, label=outcome)[0]


def plot_threshold_curves(results: ExperimentResults) -> Figure | None:
    """Plot the window ROC and precision-recall curves, and event sensitivity against false events a day."""
    rows = [row for row in results.list_rows("plots") if "roc" in row]
    if not rows:
        return None
    person_rows = [row for row in results.list_rows("persons") if not is_missing(row["roc_auc"])]
    sensitivity, specificity, precision = (
        compute_defined_mean(row[key] for row in person_rows)
        for key in ("sensitivity", "specificity", "precision")
    )
    figure, (left, middle, right) = layout.create_panels([1, 1, 1], 1.8, bottom_in=0.68)
    _draw_person_curves(left, [row["roc"] for row in rows], (1 - specificity, sensitivity))
    left.set(xlabel="Share of background in alarm", ylabel="Window sensitivity")
    _draw_person_curves(middle, [row["precision"] for row in rows], (sensitivity, precision))
    middle.set(xlabel="Window sensitivity", ylabel="Window precision")
    _draw_event_curve(right, results)
    handles = [
        Line2D([], [], color=GREY, linewidth=0.5, label="a person"),
        Line2D([], [], color=BLUE, linewidth=2, label="mean over persons"),
        Line2D([], [], color=BLUE, marker="o", markersize=3, linewidth=1, label="all persons, by threshold"),
        Line2D([], [], linestyle="", label="operating point", **_OPERATING_POINT_STYLE),
    ]
    layout.add_legend(figure, handles)
    return figure


def _draw_person_curves(axes: Axes, curves: list[list[float]], operating_point: tuple[float, float]) -> None:
    lines = [np.column_stack([CURVE_GRID, curve]) for curve in curves]
    axes.add_collection(LineCollection(lines, color=GREY, linewidth=0.4, alpha=0.5))
    axes.plot(CURVE_GRID, np.mean(curves, axis=0), color=BLUE, linewidth=2)
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    axes.plot(*operating_point, clip_on=False, zorder=3, **_OPERATING_POINT_STYLE)


def _draw_event_curve(axes: Axes, results: ExperimentResults) -> None:
    threshold_totals = np.sum([row["events_by_threshold"] for row in results.list_rows("plots")], axis=0)
    keys = ["true_events", "detected_events", "false_events", "read_h"]
    operating_totals = (_to_matrix(results.list_rows("persons"), keys) * [1, 1, 1, 3600]).sum(axis=0)
    true_counts, detected_counts, false_counts, analysed_s = np.vstack([threshold_totals, operating_totals]).T
    points = np.column_stack(
        [false_counts * DAY_S / analysed_s, detected_counts / np.maximum(1, true_counts)]
    )
    axes.plot(*points[:-1].T, color=BLUE, marker="o", markersize=3, linewidth=1, clip_on=False)
    axes.plot(*points[-1], clip_on=False, zorder=3, **_OPERATING_POINT_STYLE)
    ticks = [0, *(10**power for power in range(int(np.log10(max(1, points[:, 0].max()))) + 2))]
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlabel="False events a day", ylabel="Share of seizures found", yticks=[0, 0.5, 1])
    axes.set(xlim=(0, ticks[-1]), ylim=(0, 1.02))
    _label_thresholds(axes, points[:-1])


def _label_thresholds(axes: Axes, points: np.ndarray) -> None:
    """Label the points in order of decreasing threshold, skipping labels that would overlap."""
    positions = (axes.transData + axes.transAxes.inverted()).transform(points)
    used_positions: list[np.ndarray] = []
    for threshold, point, position in reversed(list(zip(CURVE_THRESHOLDS, points, positions, strict=True))):
        is_clear = all((abs(position - other) > _THRESHOLD_LABEL_SIZE).any() for other in used_positions)
        if is_clear and position[1] > _THRESHOLD_LABEL_SIZE[1]:
            axes.annotate(f"{threshold:g}", point, xytext=(4, -9), textcoords="offset points", color=GREY)
            used_positions.append(position)


def plot_reconstruction_errors(results: ExperimentResults) -> Figure | None:
    histograms = [row["errors"] for row in results.list_rows("plots") if "errors" in row]
    if not histograms:
        return None
    figure, (axes,) = layout.create_panels([1], 1.4)
    colours = {"background": BLUE, "seizure": ORANGE}
    for counts, (label, colour) in zip(np.sum(histograms, axis=0), colours.items(), strict=True):
        axes.stairs(counts / max(1, counts.sum()), ERROR_BIN_EDGES, color=colour, label=label, linewidth=1.5)
    axes.set(xlabel="log10 of the reconstruction error", ylabel="Share of windows")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    return figure


def plot_training(fits: MetricsRows) -> Figure | None:
    """Plot each metric of each fit's `history` by epoch, with a dot at its `best_epoch`."""
    fits = [fit for fit in fits if fit.get("history")]
    keys = [key for key in dict.fromkeys(key for fit in fits for key in fit["history"][0]) if key != "epoch"]
    if not (keys := keys[:_MAX_TRAINING_METRICS]):
        return None
    figure, panels = layout.create_panels([1] * len(keys), 1.5, left_in=0.6, bottom_in=0.65, top_in=0.45)
    for axes, key in zip(panels, keys, strict=True):
        lines, best_points = [], []
        for fit in (fit for fit in fits if key in fit["history"][0]):
            lines.append(np.array(list(enumerate((row[key] for row in fit["history"]), 1)), float))
            best_points.append(lines[-1][(fit.get("best_epoch") or len(fit["history"])) - 1])
        axes.add_collection(LineCollection(lines, color=BLUE, linewidth=0.8, alpha=0.7))
        axes.plot(*np.transpose(best_points), "o", color=ORANGE, markersize=3)
        axes.set(xlabel="Epoch", title=get_column(key).heading)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    dot = Line2D([], [], color=ORANGE, marker="o", markersize=3, linestyle="", label="selected epoch")
    layout.add_legend(figure, [Line2D([], [], color=BLUE, linewidth=0.8, label="a fit"), dot])
    return figure


def plot_feature_importance(importances_by_fit: Sequence[dict[str, float]]) -> Figure | None:
    means: dict[str, float] = defaultdict(float)
    for importances in importances_by_fit:
        for name, share in importances.items():
            means[name] += share / len(importances_by_fit)
    if not (names := sorted(means, key=lambda name: -means[name])[:_MAX_FEATURES]):
        return None
    colours = [ORANGE if name.startswith("vae:") else BLUE for name in names]
    has_legend = ORANGE in colours
    figure, (axes,) = layout.create_labelled_rows(names, [1], 0.14, bottom_in=0.65 if has_legend else 0.42)
    axes.hlines(np.arange(len(names)) + 0.5, 0, [means[name] for name in names], color=colours, linewidth=7)
    axes.set(xlabel="Share of importance, mean over fits", xlim=(0, None))
    if has_legend:
        handles = [Patch(color=ORANGE, label="from the VAE"), Patch(color=BLUE, label="descriptor")]
        layout.add_legend(figure, handles)
    return figure


# Figures 2 to 5 of the VAE paper. Each plots the cases of one `page`, on a scale shared by all `cases`.


def plot_case_metrics(results: ExperimentResults, cases: MetricsRows, page: MetricsRows) -> Figure:
    figure, (left, right) = _create_case_rows(results, page, [5, 1], gap_in=0.1)
    values, titles = _to_matrix(page, list(_CASE_METRIC_TITLES)), list(_CASE_METRIC_TITLES.values())
    fractions, rates = values[:, :-1], values[:, -1:]
    _draw_heatmap(left, fractions, fractions, titles[:-1], format_value, "Blues")
    _draw_heatmap(right, rates / _compute_rate_limit(cases), rates, titles[-1:], format_amount, "Oranges")
    return figure


def plot_confusion_counts(results: ExperimentResults, cases: MetricsRows, page: MetricsRows) -> Figure:
    figure, (axes,) = _create_case_rows(results, page, [1])
    counts = _to_matrix(page, list(_CONFUSION_TITLES))
    intensities = np.log1p(counts) / np.log1p(_to_matrix(cases, list(_CONFUSION_TITLES)).max())
    _draw_heatmap(axes, intensities, counts, list(_CONFUSION_TITLES.values()), "{:,.0f}".format, "Blues")
    axes.set_xlabel("Number of windows; the colour scale is logarithmic")
    return figure


def plot_seizure_cases(results: ExperimentResults, cases: MetricsRows, page: MetricsRows) -> Figure:
    keys = ["sensitivity", "roc_auc_unsmoothed", "average_precision_unsmoothed", _FALSE_RATE_KEY]
    figure, panels = _create_case_rows(results, page, [1] * len(keys), gap_in=0.3, bottom_in=0.55)
    for axes, key in zip(panels, keys, strict=True):
        _draw_case_bars(axes, cases, page, key)
        axes.set_xlabel(_CASE_METRIC_TITLES[key])
        axes.locator_params(axis="x", nbins=2)
    return figure


def plot_seizure_free_cases(results: ExperimentResults, cases: MetricsRows, page: MetricsRows) -> Figure:
    figure, (axes,) = _create_case_rows(results, page, [1], bottom_in=0.65)
    _draw_case_bars(axes, cases, page, _FALSE_RATE_KEY)
    axes.set_xlabel("False windows an hour")
    rates = _to_matrix(cases, [_FALSE_RATE_KEY])
    lines = [
        axes.axvline(rate, color="black", linewidth=1, linestyle=style, label=f"{name} {format_amount(rate)}")
        for name, rate, style in (
            ("mean", float(rates.mean()), "--"),
            ("median", float(np.median(rates)), ":"),
        )
    ]
    layout.add_legend(figure, lines)
    return figure


def _create_case_rows(
    results: ExperimentResults, page: MetricsRows, width_ratios: Sequence[float], **margins_in: float
) -> tuple[Figure, list[Axes]]:
    labels = _list_row_labels(results, page)
    return layout.create_labelled_rows(labels, width_ratios, _CASE_ROW_HEIGHT_IN, **margins_in)


def _compute_rate_limit(cases: MetricsRows) -> float:
    """Return the upper limit of the scale of false windows an hour."""
    return max(1, 1.05 * _to_matrix(cases, [_FALSE_RATE_KEY]).max())


def _draw_case_bars(axes: Axes, cases: MetricsRows, page: MetricsRows, key: str) -> None:
    colour, limit = (ORANGE, _compute_rate_limit(cases)) if key == _FALSE_RATE_KEY else (BLUE, 1)
    y, values = np.arange(len(page)) + 0.5, _to_matrix(page, [key])[:, 0]
    axes.hlines(y, 0, values, color=colour, linewidth=0.75 * 72 * _CASE_ROW_HEIGHT_IN)
    axes.set_xlim(0, limit)


def _draw_heatmap(
    axes: Axes,
    intensities: np.ndarray,
    values: np.ndarray,
    column_titles: Sequence[str],
    format_number: Callable[[float], str],
    colour_map: str,
) -> None:
    axes.pcolormesh(np.ma.masked_invalid(intensities), cmap=colour_map, vmin=0, vmax=1, edgecolors="white")
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if intensities[row, column] > 0.6 else "black"
        text = "n/a" if np.isnan(value) else format_number(float(value))
        axes.text(column + 0.5, row + 0.55, text, ha="center", va="center", color=colour)
    axes.set_xticks(np.arange(len(column_titles)) + 0.5, column_titles)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _to_matrix(rows: MetricsRows, keys: Sequence[str]) -> np.ndarray:
    """Return the values as floats, shape (rows, keys). None becomes NaN."""
    return np.array([[row[key] for key in keys] for row in rows], float)


def _list_row_labels(results: ExperimentResults, rows: MetricsRows) -> list[str]:
    """Return the name of each case or person, prefixed with its corpus if there are several corpora."""
    prefix = "{}/" if len(results.corpora) > 1 else ""
    return [prefix.format(row["corpus"]) + str(row.get("case", row["person"])) for row in rows]
