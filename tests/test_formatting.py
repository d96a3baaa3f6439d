import pytest

from ictaflow.formatting import (
    format_count,
    format_duration,
    format_list,
    format_percent,
    format_precise_duration,
)


@pytest.mark.parametrize(
    ("duration_s", "rounded", "precise"),
    [
        (30, "30 s", "0.5 min"),
        (3582, "60 min", "59.7 min"),
        (3600, "60 min", "1.0 h"),
        (3538567, "982.9 h", "983 h"),
    ],
)
def test_duration_formats(duration_s, rounded, precise):
    assert (format_duration(duration_s), format_precise_duration(duration_s)) == (rounded, precise)


def test_partial_fraction_is_not_rounded_to_0_or_100_percent():
    assert [format_percent(fraction) for fraction in (0, 1e-6, 0.5, 0.99999, 1)] == [
        "0%",
        "0.1%",
        "50%",
        "99.9%",
        "100%",
    ]


def test_count_and_list_formats():
    assert [format_count(count, "event") for count in (0, 1, 1200)] == ["0 events", "1 event", "1,200 events"]
    assert [format_list(items) for items in ("a", "ab", "abc")] == ["a", "a and b", "a, b and c"]
