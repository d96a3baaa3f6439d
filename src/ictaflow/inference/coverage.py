"""Which channels and which time of a recording were not analysed, and the notes that say so."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ictaflow.channels.montage import Layout
from ictaflow.errors import TooFewChannelsError
from ictaflow.formatting import format_duration, format_truncated
from ictaflow.intervals import Interval, sum_durations
from ictaflow.io.header import Header

_MAX_LISTED_LABELS = 24


class Coverage(NamedTuple):
    unanalysed: list[Interval]  # gaps included
    lost_s: dict[str, float]  # how long each electrode was flat or saturated while others were not
    unused: list[str]  # the labels of EEG signals that the model does not read

    @property
    def unanalysed_s(self) -> float:
        return sum_durations(self.unanalysed)

    def format_notes(self) -> list[str]:
        """Return one note on lost electrodes and one on unused signals, if there are any."""
        notes = [f"lost (flat or saturated): {format_lost_electrodes(self.lost_s)}"] if self.lost_s else []
        if self.unused:
            notes.append(f"not used: {format_truncated(self.unused, _MAX_LISTED_LABELS)}")
        return notes


def check_required_channels(layout: Layout, header: Header) -> list[str]:
    """Raise TooFewChannelsError unless `layout` can be read. Return a note on its channels that are missing."""
    try:
        layout.check_channels(header.channel_names, header.labels)
    except TooFewChannelsError as error:
        raise TooFewChannelsError("; ".join([f"{header.path}: {error}", *header.notes])) from None
    available = layout.find_available_channels(header.channel_names)
    missing = [name for name in layout.channels if name not in available]
    return [f"{', '.join(missing)} cannot be derived and are masked"] if missing else []


def find_unused_labels(layout: Layout, header: Header) -> list[str]:
    return list(header.find_unused_labels(layout.find_available_channels(header.channel_names)))


def format_lost_electrodes(lost_s: Mapping[str, float]) -> str:
    """Return the longest losses first, as in `T7, T8 for 2.5 h; FP1 for 40 s`."""
    names_by_duration = defaultdict(list)
    for name in sorted(lost_s, key=lambda name: -lost_s[name]):
        names_by_duration[format_duration(lost_s[name])].append(name)
    return "; ".join(f"{', '.join(names)} for {duration}" for duration, names in names_by_duration.items())
