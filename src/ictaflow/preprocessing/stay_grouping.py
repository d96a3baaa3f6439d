"""Groups recordings into stays by their headers, and explains why neighbouring recordings are not joined."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from ictaflow.formatting import format_duration
from ictaflow.io.header import Header, get_clock_start
from ictaflow.preprocessing.stay import MAX_GAP_S, Stay

MAX_IDENTIFIED_PATIENT_GAP_S = 6 * 3600  # the longest gap in a stay whose headers identify the patient
MAX_CLOCK_DRIFT_S = 10  # a file that starts up to this much before its predecessor ends follows it directly
_CLOCK_RESOLUTION_S = 1  # headers give whole seconds, so a gap up to this long is rounding
_MAX_EXPLAINED_GAP_S = 24 * 3600

type ClockInterval = tuple[datetime, float]  # a file's start and its duration in seconds


def compute_gaps(files: Sequence[ClockInterval]) -> list[float]:
    """Return the unrecorded seconds before each of the sorted `files`, without clock drift and rounding."""
    differences_s = [_compute_gap_s(later[0], earlier) for earlier, later in pairwise(files)]
    return [0.0, *(gap_s if gap_s > _CLOCK_RESOLUTION_S else 0.0 for gap_s in differences_s)]


def is_consecutive(earlier: ClockInterval, later: ClockInterval, is_identified_patient: bool) -> bool:
    max_gap_s = MAX_IDENTIFIED_PATIENT_GAP_S if is_identified_patient else MAX_GAP_S
    return -MAX_CLOCK_DRIFT_S <= _compute_gap_s(later[0], earlier) <= max_gap_s and earlier[0] < later[0]


def find_overlaps(files: Sequence[ClockInterval]) -> dict[int, int]:
    """Return, for the index of each of the sorted `files` that shares time with another, the other's index."""
    overlaps: dict[int, int] = {}
    latest = 0  # the file that ends last so far
    for index, (start, duration_s) in enumerate(files[1:], 1):
        shared_s = -_compute_gap_s(start, files[latest])
        if shared_s > MAX_CLOCK_DRIFT_S or shared_s >= duration_s or start == files[latest][0]:
            overlaps |= {latest: index, index: latest}
        if duration_s > shared_s:
            latest = index
    return overlaps


def find_stays(headers: Iterable[Header]) -> list[Stay[Header]]:
    """Return every header in exactly one stay, in the order in which the stays' first files were given."""
    order = {header: index for index, header in enumerate(headers)}
    stays = [Stay([header]) for header in order if not get_clock_start(header)]
    dated = sorted(filter(get_clock_start, order), key=lambda header: get_clock_interval(header)[0])
    for group in _group_by(dated, _get_grouping_key):
        stays += _split_into_stays(group, [_get_directory, lambda header: header.channel_names])
    return sorted(stays, key=lambda stay: order[stay.files[0]])


def explain_separation(stays: Sequence[Sequence[Header]]) -> dict[Path, str]:
    """Return a note for each recording that a user may expect in another stay, given each stay's headers."""
    stay_indices = {header.path: index for index, headers in enumerate(stays) for header in headers}
    headers = sorted((header for headers in stays for header in headers), key=lambda header: header.path)
    notes, all_dated = {}, []
    for group in _group_by(headers, _get_directory):
        dated = sorted(filter(get_clock_start, group), key=lambda header: get_clock_interval(header)[0])
        if len(group) > 1 and len({get_clock_start(header) for header in group}) == 1:
            dated = []  # an anonymiser gave them all one clock
        if len(group) > 1 and (undated := set(group) - set(dated)):
            notes[min(header.path for header in undated)] = (
                f"the clock is unknown, anonymised or the same in {len(undated)} of the {len(group)} "
                "recordings in its directory, so those are joined to no other file"
            )
        for earlier, later in pairwise(dated):
            gap_s = _compute_gap_s(get_clock_interval(later)[0], get_clock_interval(earlier))
            is_separate = stay_indices[earlier.path] != stay_indices[later.path]
            if (
                is_separate
                and gap_s < _MAX_EXPLAINED_GAP_S
                and (reason := _find_separation_reason(earlier, later))
            ):
                notes[later.path] = f"it is not joined to {earlier.path.name}, since {reason}"
        all_dated += dated
    for same_patient in _group_by(sorted(all_dated, key=get_clock_interval), _get_grouping_key):
        for index, other_index in find_overlaps(list(map(get_clock_interval, same_patient))).items():
            path, other = same_patient[index].path, same_patient[other_index].path
            other_name = other.name if other.parent == path.parent else "a file in another directory"
            notes[path] = (
                f"its clock overlaps that of {other_name}, "
                "so they are not joined, and an event can be counted twice. If one is a copy, remove it and "
                "detect again into a new --out"
            )
    return notes


def _split_into_stays(
    headers: Sequence[Header], tie_breakers: Sequence[Callable[[Header], Hashable]]
) -> list[Stay[Header]]:
    """Return the stays of one patient's sorted headers. Overlapping series are told apart by `tie_breakers`."""
    overlaps = find_overlaps(list(map(get_clock_interval, headers)))
    if overlaps and tie_breakers:
        groups = _group_by(headers, tie_breakers[0])
        return [stay for group in groups for stay in _split_into_stays(group, tie_breakers[1:])]
    chains = [[headers[0]]]
    for index, (earlier, later) in enumerate(pairwise(headers)):
        if index in overlaps or index + 1 in overlaps or _find_separation_reason(earlier, later):
            chains.append([])
        chains[-1].append(later)
    return [Stay(chain, compute_gaps(list(map(get_clock_interval, chain)))) for chain in chains]


def _find_separation_reason(earlier: Header, later: Header) -> str | None:
    if earlier.patient.description_hash != later.patient.description_hash:
        return "their headers describe different patients"
    shared_channels = set(earlier.channel_names) & set(later.channel_names)
    if 2 * len(shared_channels) < min(len(earlier.channel_names), len(later.channel_names)):
        return "they share under half of their channels"
    gap_s = _compute_gap_s(get_clock_interval(later)[0], get_clock_interval(earlier))
    if gap_s > MAX_IDENTIFIED_PATIENT_GAP_S:
        return f"{format_duration(gap_s)} lie between them"
    if gap_s > MAX_GAP_S and not later.patient.is_identified:
        return f"{format_duration(gap_s)} lie between them and their headers identify no patient"
    return None


def _get_grouping_key(header: Header) -> Hashable:
    """Return the patient's hash, with the directory unless the patient is identified."""
    return header.patient.description_hash, None if header.patient.is_identified else _get_directory(header)


def _get_directory(header: Header) -> Path:
    return header.path.parent.resolve()


def get_clock_interval(header: Header) -> ClockInterval:
    return get_clock_start(header) or datetime.min, header.duration_s


def _compute_gap_s(time: datetime, file: ClockInterval) -> float:
    return round((time - file[0]).total_seconds() - file[1], 6)


def _group_by(headers: Iterable[Header], get_key: Callable[[Header], Hashable]) -> list[list[Header]]:
    groups = defaultdict(list)
    for header in headers:
        groups[get_key(header)].append(header)
    return list(groups.values())
