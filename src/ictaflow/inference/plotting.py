"""A figure of one event, for a notebook."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.signal import butter, sosfiltfilt

from ictaflow.channels.montage import choose_bipolar_montage
from ictaflow.detectors.scoring import ScoreTable
from ictaflow.inference.events import Event
from ictaflow.io.header import Header
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.signal import RATE_HZ, TICK_S, Signal

_CONTEXT_S = 10
_MAX_EEG_S = 60  # of an event's EEG; the score covers all of it
_BAND_HZ = (0.5, 40)
_SPACINGS_UV = (50, 100, 200, 500, 1000, 2000)
_TRACE_COLOUR = "#1c2430"
_EVENT_COLOUR = "#b3261e"


def plot_event(header: Header, event: Event, scores: ScoreTable, threshold: float) -> Figure:
    signal = open_signal(header)[0]
    channel_count = len(choose_bipolar_montage(signal.channels))
    figure, (eeg_axes, score_axes) = plt.subplots(
        2,
        figsize=(13, 3.5 + 0.28 * channel_count),
        height_ratios=(2 + 0.28 * channel_count, 1.2),
        layout="constrained",
    )
    shown_s = event.onset_s - _CONTEXT_S, min(event.offset_s + _CONTEXT_S, event.onset_s + _MAX_EEG_S)
    _draw_eeg(eeg_axes, signal, event, *shown_s)
    _draw_scores(
        score_axes, scores, threshold, event.onset_s - 6 * _CONTEXT_S, event.offset_s + 6 * _CONTEXT_S
    )
    for axes in (eeg_axes, score_axes):
        axes.axvspan(event.onset_s, event.offset_s, color=_EVENT_COLOUR, alpha=0.07, linewidth=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(
        f"Event from {event.onset_s:g} to {event.offset_s:g} s, confidence {event.confidence:.2f}"
    )
    return figure


def _draw_eeg(axes: Axes, signal: Signal, event: Event, from_s: float, to_s: float) -> None:
    """Draw negative upwards, with the channels that drove the event in colour."""
    montage = choose_bipolar_montage(signal.channels)
    segment_index = max(
        index for index, segment in enumerate(signal.segments) if segment.start_s <= event.onset_s + 1e-3
    )
    segment = signal.segments[segment_index]
    first = max(0, int((from_s - segment.start_s) / TICK_S))
    stop = min(segment.tick_count, int((to_s - segment.start_s) / TICK_S))
    band = butter(2, _BAND_HZ, "bandpass", fs=RATE_HZ, output="sos")
    microvolts = sosfiltfilt(band, signal.read(montage, segment_index, first, stop)[0])
    time_s = segment.start_s + first * TICK_S + np.arange(microvolts.shape[1]) / RATE_HZ
    required_uv = 2 * np.quantile(np.abs(microvolts), 0.98)
    spacing_uv = next((uv for uv in _SPACINGS_UV if uv >= required_uv), _SPACINGS_UV[-1])
    for row, name in enumerate(montage):
        colour = _EVENT_COLOUR if name in event.channels else _TRACE_COLOUR
        axes.plot(time_s, row + microvolts[row] / spacing_uv, color=colour, linewidth=0.5)
    axes.set_yticks(range(len(montage)), montage)
    axes.set(xlim=(time_s[0], time_s[-1]), ylim=(len(montage), -1))
    title = f"{spacing_uv} µV between channels, negative up, {_BAND_HZ[0]:g} to {_BAND_HZ[1]:g} Hz"
    axes.set_title(title, loc="right", fontsize="small")


def _draw_scores(axes: Axes, scores: ScoreTable, threshold: float, from_s: float, to_s: float) -> None:
    centre_s = (scores["start_s"] + scores["end_s"]) / 2
    shown = (from_s <= centre_s) & (centre_s <= to_s)
    axes.plot(centre_s[shown], scores["score"][shown], color=_TRACE_COLOUR, linewidth=1)
    axes.axhline(threshold, color=_EVENT_COLOUR, linestyle="--", linewidth=0.8)
    axes.set(ylim=(0, 1.02), ylabel="Score", xlabel="Seconds from the start of the recording")
