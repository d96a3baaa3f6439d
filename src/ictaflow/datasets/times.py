"""Times as people type them into a table: seconds, elapsed time, or dates and clock times."""

import os
import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cache
from itertools import product
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from ictaflow.errors import UserError
from ictaflow.intervals import DAY_S
from ictaflow.io.header import Header, get_clock_start

_ANY_DAY = date(2000, 1, 1)

_ELAPSED = re.compile(r"(\d{1,3}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_NUMBER = re.compile(r"[+-]?(\d{1,12}([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?:(?P<date>.{6,40}?)(?:,?\s+|T))?(?P<hour>[01]?\d|2[0-4])(?P<separator>[:.])(?P<minute>[0-5]\d)"
    r"(?:(?P=separator)(?P<second>[0-5]\d(?:[.,]\d+)?))?(?:\s*(?P<meridiem>[ap])\.?m\.?)?",
    re.IGNORECASE,
)
# With every separator replaced by a space. A date is parsed in all of them, and the recording's date selects one.
_DATE_FORMATS = ["%Y %m %d", "%Y%m%d", "%Y %b %d", "%y %m %d"] + [
    f"{day_and_month} {year}"
    for day_and_month in ("%d %m", "%m %d", "%d %b", "%b %d", "%d %B", "%B %d")
    for year in ("%Y", "%y")
]


class ClockTime(NamedTuple):
    text: str
    time_s: float  # after midnight
    dates: frozenset[date]  # every date that the text can mean; empty if it has none


def parse_elapsed_time(text: str, thousands_separators: str, location: str) -> float | ClockTime:
    """Return the seconds from a file's start, or the clock time if the text has a date."""
    if elapsed := _ELAPSED.fullmatch(text):
        return 3600 * int(elapsed[1]) + 60 * int(elapsed[2]) + float(elapsed[3].replace(",", "."))
    if re.fullmatch(r"\d+:\d+([.,]\d+)?", text):
        raise UserError(f"{location} {text!r} could be hours or minutes; write seconds or h:mm:ss")
    if (clock := _CLOCK.fullmatch(text)) and clock["date"]:
        return parse_clock_time(text, "", location)
    if not _NUMBER.fullmatch(text):
        raise UserError(f"{location} {text!r} is not a time; write seconds, h:mm:ss, or a date and time")
    if re.fullmatch(rf"[1-9]\d{{0,2}}[{thousands_separators}]\d{{3}}", text):
        raise UserError(
            f"{location} {text!r} could be thousands or a decimal; write it without grouping or with 2 decimals"
        )
    return float(text.replace(",", "."))


def parse_clock_time(text: str, date_text: str, location: str) -> ClockTime:
    """Return a clock time. `date_text` is its date from another column, if there is one."""
    clock = _CLOCK.fullmatch(text)
    if _NUMBER.fullmatch(text) or not clock:
        raise UserError(
            f"{location} {text!r} is not a clock time such as 23:59:30 or 2026-03-02 23:59:30, without a time zone. "
            "Time from the file's start belongs under onset_s and offset_s"
        )
    if not clock["second"]:
        raise UserError(f"{location} {text!r} has no seconds; a spreadsheet saves only those that it shows")
    hour = int(clock["hour"])
    if clock["meridiem"] and hour <= 12:
        hour = hour % 12 + (12 if clock["meridiem"].lower() == "p" else 0)
    time_s = 3600 * hour + 60 * int(clock["minute"]) + float(clock["second"].replace(",", "."))
    if clock["date"]:
        return ClockTime(text, time_s, _parse_dates(clock["date"], location))
    if date_text:
        dates = _parse_dates(re.sub(r"[ T]0?0:00(:00)?$", "", date_text), location)
        return ClockTime(f"{date_text} {text}", time_s, dates)
    return ClockTime(text, time_s, frozenset())


def _parse_dates(text: str, location: str) -> frozenset[date]:
    spaced = " ".join(re.findall(r"[^\W_]+", text))
    dates = set()
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            dates.add(datetime.strptime(spaced, date_format).date())
    if not dates:
        raise UserError(f"{location}: {text!r} is not a date such as 2026-03-02")
    return frozenset(dates)


def resolve_onset(time: float | ClockTime, header: Header, location: str) -> float:
    """Return the seconds from the recording's start to a time within it."""
    if not isinstance(time, ClockTime):
        return time
    start = _get_start_time(header, time, location)
    candidates_s = _list_candidates_s(time, start, header.duration_s)
    # A time that is rounded to the second may fall just before the first sample.
    for candidate_s in candidates_s:
        _check_daylight_saving(time, candidate_s, (-1, header.duration_s), header, location)
    inside_s = [time_s for time_s in candidates_s if -1 < time_s <= header.duration_s]
    if len(inside_s) > 1:
        raise UserError(
            f"{location}: {time.text!r} fits the recording more than once; write its date as 2026-03-02"
        )
    if not inside_s:
        end = start + timedelta(seconds=header.duration_s)
        time_format = "%Y-%m-%d %H:%M:%S" if get_clock_start(header) else "%H:%M:%S"
        raise UserError(
            f"{location}: {time.text!r} lies outside the recording, whose clock runs "
            f"from {start:{time_format}} to {end:{time_format}}"
        )
    return max(inside_s[0], 0.0)


def resolve_offset(time: float | ClockTime, onset_s: float, header: Header, location: str) -> float:
    """Return the seconds from the recording's start to a seizure's end, which may lie in a later file.

    A clock time resolves to the candidate nearest to the onset: the next day, if midnight lies between.
    """
    if not isinstance(time, ClockTime):
        return time
    start = _get_start_time(header, time, location)
    candidates_s = _list_candidates_s(time, start, header.duration_s + DAY_S)
    offset_s = min(candidates_s, key=lambda time_s: abs(time_s - onset_s))
    _check_daylight_saving(time, offset_s, (onset_s, max(offset_s, header.duration_s)), header, location)
    return offset_s


def _check_daylight_saving(
    time: ClockTime, clock_s: float, bounds_s: tuple[float, float], header: Header, location: str
) -> None:
    """Raise if a daylight saving transition gives `time` a value other than `clock_s` within `bounds_s`.

    A header has no time zone, and a table may follow the wall clock or the recorder's, so none is converted.
    """
    start = get_clock_start(header)
    if start is None or not -DAY_S < clock_s < bounds_s[1] + DAY_S:
        return
    end = start + timedelta(seconds=clock_s)
    for zone, start_fold, end_fold in product(_load_zones(os.environ.get("TZ", "")), (0, 1), (0, 1)):
        start_offset = zone.utcoffset(start.replace(fold=start_fold)) or timedelta()
        end_offset = zone.utcoffset(end.replace(fold=end_fold)) or timedelta()
        elapsed_s = clock_s + (start_offset - end_offset).total_seconds()
        if start_offset != end_offset and bounds_s[0] < elapsed_s <= bounds_s[1]:
            raise UserError(
                f"{location}: {time.text!r} is ambiguous: it is {clock_s:.0f} s after the recording's start, or "
                f"{elapsed_s:.0f} s with that date's daylight saving change in a zone such as {zone.key}. "
                "Write seconds under onset_s and offset_s. If the clocks did not change, set the environment "
                "variable TZ to the recording's time zone"
            )


@cache
def _load_zones(zone_name: str) -> list[ZoneInfo]:
    """Return the named geographic zone, or else all of them: a server's UTC does not locate a recording."""
    names = sorted(name for name in available_timezones() if "/" in name and not name.startswith("Etc/"))
    return [ZoneInfo(name) for name in ([zone_name] if zone_name in names else names)]


def _get_start_time(header: Header, time: ClockTime, location: str) -> datetime:
    """Return the recording's start. For a clock time without a date, the day is arbitrary."""
    if start := get_clock_start(header):
        return start
    if header.time_of_day is not None and not time.dates:
        return datetime.combine(_ANY_DAY, header.time_of_day)
    raise UserError(
        f"{location}: {time.text!r} cannot be converted, since the recording's start is anonymised or malformed; "
        "write seconds from its start under onset_s and offset_s"
    )


def _list_candidates_s(clock: ClockTime, start: datetime, duration_s: float) -> list[float]:
    """Return the seconds after `start` of each candidate for `clock`: without a date, on any day."""
    days = clock.dates or {start.date() + timedelta(days=n) for n in range(int(duration_s // DAY_S) + 2)}
    midnights = (datetime.combine(day, datetime.min.time(), start.tzinfo) for day in days)
    return sorted((midnight - start).total_seconds() + clock.time_s for midnight in midnights)
