"""Writes SzCORE events files. `datasets.bids` reads them."""

from collections.abc import Sequence
from datetime import datetime

_COLUMNS = ("onset", "duration", "eventType", "confidence", "channels", "dateTime", "recordingDuration")

type SzcoreEvent = tuple[float, float, float | None, Sequence[str]]  # onset_s, offset_s, confidence, channels


def format_events_file(
    events: Sequence[SzcoreEvent], duration_s: float, start: datetime | None = None
) -> str:
    """Return a recording's events file. Without `events`, one `bckg` row spans the recording."""
    rows = [
        [
            f"{onset_s:.2f}",
            f"{offset_s - onset_s:.2f}",
            "sz",
            "n/a" if confidence is None else f"{confidence:.4f}",
            ",".join(channels) or "n/a",
        ]
        for onset_s, offset_s, confidence, channels in events
    ] or [["0.00", f"{duration_s:.2f}", "bckg", "n/a", "n/a"]]
    shared_cells = [start.strftime("%Y-%m-%d %H:%M:%S") if start else "n/a", f"{duration_s:.2f}"]
    return "".join("\t".join(row) + "\n" for row in [_COLUMNS, *(row + shared_cells for row in rows)])
