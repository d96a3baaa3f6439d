"""What `Model.detect` returns, and its forms for pandas, MNE and matplotlib."""

from __future__ import annotations  # lets `help` show types that are imported only for checking

from datetime import timedelta
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ictaflow.errors import NotAnalysedError, UserError
from ictaflow.formatting import format_count, format_duration
from ictaflow.inference.events import Event, FileResult
from ictaflow.io.arrays import is_raw
from ictaflow.io.header import Header, RawOrigin, get_clock_start

if TYPE_CHECKING:
    import mne
    import pandas as pd
    from matplotlib.figure import Figure


class Detection:
    """The events in one recording, its scores, and what of it was not looked at."""

    def __init__(
        self, header: Header, result: FileResult, notes: list[str], threshold: float, has_samples: bool = True
    ) -> None:
        if result.error_message:
            raise NotAnalysedError(f"{header.path}: {result.error_message}")
        self.events = result.events
        self.threshold = threshold
        self.duration_s = header.duration_s
        self.unanalysed = result.coverage.unanalysed
        self.unanalysed_s = result.coverage.unanalysed_s
        self.lost_s = result.coverage.lost_s
        self.unused = result.coverage.unused
        self.notes = [*notes, *result.coverage.format_notes()]
        self._scores = result.scores
        self._segments_s = header.segments_s
        self._start = get_clock_start(header)
        self._header = header if has_samples else None

    def __repr__(self) -> str:
        events = format_count(len(self.events), "event")
        first = (
            f"{events} in {format_duration(self.duration_s)}, {format_duration(self.unanalysed_s)} unanalysed"
        )
        return "\n".join([first, *(f"note: {note}" for note in self.notes)])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Return `start_s`, `end_s` and the smoothed `score`, which is NaN where nothing could be analysed."""
        import pandas as pd

        return pd.DataFrame(self._scores)

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row for each event. `start` is its date and clock time, or NaT if those are unknown."""
        import pandas as pd

        table = pd.DataFrame(self.events, columns=Event._fields)
        table = table.astype(dict.fromkeys(("onset_s", "offset_s", "confidence"), float))
        starts = [self._start and self._start + timedelta(seconds=event.onset_s) for event in self.events]
        table.insert(2, "duration_s", table["offset_s"] - table["onset_s"])
        table.insert(3, "start", pd.to_datetime(pd.Series(starts, dtype=object)))
        return table

    def to_annotations(self) -> mne.Annotations:
        """Return `seizure` for each event and `BAD_unanalysed` for the samples that were not analysed.

        Times and `orig_time` are those of the recording's Raw, in which pauses take no time.
        """
        import mne

        onsets_s, durations_s, descriptions = self._build_annotation_columns()
        origin = self._origin
        if origin is None or origin.meas_date is None:  # MNE then counts from the first sample
            return mne.Annotations(onsets_s, durations_s, descriptions)
        return mne.Annotations(onsets_s + origin.first_time_s, durations_s, descriptions, origin.meas_date)

    def add_annotations(self, raw: mne.io.BaseRaw) -> None:
        """Add the result of `to_annotations` to the recording's Raw, whose own annotations stay as they are."""
        if not is_raw(raw):
            raise UserError(f"expected an mne.io.Raw, not {type(raw).__name__}")
        onsets_s, durations_s, descriptions = self._build_annotation_columns()
        first_time_s = self._origin.first_time_s if self._origin else raw.first_time
        # `set_annotations` would shift the existing annotations of a cropped Raw that has no `meas_date`.
        raw.annotations.append(onsets_s + first_time_s, durations_s, descriptions)

    def _build_annotation_columns(self) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """Return onsets and durations in recorded seconds from the first sample, and descriptions."""
        intervals_s = [(event.onset_s, event.offset_s) for event in self.events] + list(self.unanalysed)
        descriptions = np.repeat(["seizure", "BAD_unanalysed"], [len(self.events), len(self.unanalysed)])
        starts_s, ends_s = np.transpose(self._segments_s)
        edges_s = (np.clip(np.reshape(intervals_s, (-1, 2, 1)), starts_s, ends_s) - starts_s).sum(axis=2)
        durations_s = edges_s[:, 1] - edges_s[:, 0]
        has_samples = durations_s > 1e-6
        return edges_s[has_samples, 0], durations_s[has_samples], descriptions[has_samples].tolist()

    @cached_property
    def _origin(self) -> RawOrigin | None:
        """Return the time base of the Raw, or of the file as MNE reads it; None if there is no such Raw."""
        import mne

        if self._header is None:
            return None
        if not self._header.files:
            return self._header.raw_origin
        try:
            # `orig_time` must equal MNE's `meas_date`, which differs from our clock if a date is anonymised.
            raw = mne.io.read_raw(self._header.path, verbose="error")
        except Exception:  # MNE refuses some files that we read, with errors of any type
            return None
        return RawOrigin(raw.info["meas_date"], raw.first_time)

    def plot(self, event: Any = 0) -> Figure:
        """Return a figure of the EEG and the score around an event: one of `events`, or its number."""
        from ictaflow.inference.plotting import plot_event

        if isinstance(event, Integral) and -len(self.events) <= int(event) < len(self.events):
            event = self.events[int(event)]
        if not isinstance(event, Event):
            choices = f"give one of them or a number from 0 to {len(self.events) - 1}"
            raise UserError(f"{event!r} is not an event: {choices if self.events else 'none was found'}")
        if self._header is None:
            raise UserError("a stream keeps no samples to plot; call model.detect on the recording")
        return plot_event(self._header, event, self._scores, self.threshold)
