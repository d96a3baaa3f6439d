"""`summary.html`: each stay on a page that prints, and that needs nothing beside it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import jinja2

from ictaflow.detection import charts
from ictaflow.detection.stay_results import StayResult, get_event_fields
from ictaflow.formatting import format_count, format_duration
from ictaflow.inference.coverage import format_lost_electrodes
from ictaflow.intervals import complement_intervals, sum_durations

_MAX_DRAWN_STAYS = 100  # a corpus has thousands, which only the table at the top can hold
_MAX_LISTED_EVENTS = 300
_MAX_LISTED_UNANALYSED = 8
_MIN_LISTED_UNANALYSED_S = 5


def render_summary(stays: Sequence[StayResult], failures: Sequence[str]) -> str:
    """Return the page. `failures` are the error messages of the inputs that have no result."""
    loader = jinja2.PackageLoader("ictaflow.detection")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"duration": format_duration, "counted": format_count}
    drawn = sorted(stays, key=lambda stay: -stay.duration_s)[:_MAX_DRAWN_STAYS]
    records = [result.record for stay in stays for result in stay.files]
    models = Counter((record.model, record.threshold, record.model_threshold) for record in records)
    return environment.get_template("summary.html").render(
        stays=[_build_totals(stay) | (_build_details(stay) if stay in drawn else {}) for stay in stays],
        failures=failures,
        models=list(models.items()),
        width=charts.WIDTH,
        height=charts.HEIGHT,
    )


def _format_date_time(time: datetime | None) -> str | None:
    return f"{time:%a} {time.day} {time:%b %Y, %H:%M:%S}" if time else None


def _format_stay_time(stay: StayResult, time_s: float) -> str:
    time = stay.get_clock_time(time_s)
    return f"{time:%a} {time.day} {time:%b, %H:%M:%S}" if time else charts.format_elapsed(time_s)


def _build_totals(stay: StayResult) -> dict[str, Any]:
    lost_s: Counter[str] = Counter()
    for result in stay.files:
        lost_s.update(result.record.lost_s)
    first, last = stay.files[0].name, stay.files[-1].name
    last_name = last.name if last.parent == first.parent else last.as_posix()
    return {
        "name": first.as_posix() if len(stay.files) == 1 else f"{first.as_posix()} to {last_name}",
        "files": len(stay.files),
        "start": _format_date_time(stay.start),
        "end": _format_date_time(stay.get_clock_time(stay.duration_s)),
        "duration_s": stay.duration_s,
        "analysed_s": stay.analysed_s,
        "unanalysed_s": max(0.0, round(stay.duration_s - stay.analysed_s, 1)),
        "events": len(stay.events),
        "lost": format_lost_electrodes(lost_s),
        "unused": list(dict.fromkeys(label for result in stay.files for label in result.record.unused)),
        "errors": _group_by_text((r.record.error, r.name.as_posix()) for r in stay.files if r.record.error),
    }


def _build_details(stay: StayResult) -> dict[str, Any]:
    unanalysed = [
        (start_s, end_s - start_s)
        for start_s, end_s in complement_intervals(stay.analysed, stay.duration_s)
        if end_s - start_s >= _MIN_LISTED_UNANALYSED_S
    ]
    longest = sorted(sorted(unanalysed, key=lambda item: -item[1])[:_MAX_LISTED_UNANALYSED])
    listed_events = stay.events[:_MAX_LISTED_EVENTS]
    return {
        "strips": charts.build_strips(stay),
        "days": charts.count_by_day(stay) if stay.duration_s >= charts.HOUR_S else [],
        "event_s": sum_durations(stay.events),
        "longest_s": max((event.offset_s - event.onset_s for event in stay.events), default=0),
        "listed": [
            (_format_stay_time(stay, event.onset_s), get_event_fields(stay, event)) for event in listed_events
        ],
        "unanalysed": [(_format_stay_time(stay, start_s), length_s) for start_s, length_s in longest],
        "unlisted_count": len(unanalysed) - len(longest),
        "notes": _group_by_text((note, r.name.as_posix()) for r in stay.files for note in r.record.notes),
    }


def _group_by_text(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return (file names, text) for each distinct text of the (text, file name) `pairs`."""
    names_by_text = defaultdict(list)
    for text, name in pairs:
        names_by_text[text].append(name)
    return [
        (", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more files", text)
        for text, names in names_by_text.items()
    ]
