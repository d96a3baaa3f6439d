"""Formats durations, numbers, counts and lists for messages and pages."""

from collections.abc import Iterable, Sequence


def format_duration(duration_s: float) -> str:
    """Return a duration in whole seconds, whole minutes or tenths of an hour: `45 s`, `36 min`, `7.0 h`."""
    if duration_s < 1:
        return f"{duration_s:.1g} s"
    if duration_s < 180:
        return f"{duration_s:.0f} s"
    if duration_s < 7200:
        return f"{duration_s / 60:.0f} min"
    return f"{duration_s / 3600:.1f} h"


def format_precise_duration(duration_s: float) -> str:
    """Return a duration to two or three significant digits, as a rate's denominator needs: `59.7 min`, `983 h`."""
    if duration_s >= 3600:
        return f"{format_amount(duration_s / 3600)} h"
    return f"{format_amount(duration_s / 60)} min"


def format_amount(value: float) -> str:
    """Return a number to at least two significant digits: `0.042`, `13.7`, `1,474`."""
    if abs(value) >= 100 or value == 0:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 1 else f"{value:.2g}"


def format_percent(fraction: float) -> str:
    """Return a whole percentage. A fraction strictly between 0 and 1 is never rounded to 0% or 100%."""
    if 0 < fraction < 0.01 or 0.99 < fraction < 1:
        return f"{min(99.9, max(0.1, 100 * fraction)):.1f}%"
    return f"{fraction:.0%}"


def format_count(count: int, noun: str) -> str:
    """Return a count with its singular or plural noun: `1 event`, `1,200 events`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[str]) -> str:
    """Return one or more items as `a, b and c`."""
    *leading_items, last_item = items
    return f"{', '.join(leading_items)} and {last_item}" if leading_items else last_item


def format_truncated(items: Sequence[str], max_count: int, separator: str = ", ") -> str:
    """Return the first `max_count` items, followed by the number of omitted ones: `a, b and 7 more`."""
    suffix = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return separator.join(items[:max_count]) + suffix
