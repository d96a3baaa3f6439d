"""Selects the EEG channels and the ECG among a recording's signals, by label, unit and the user's name map."""

import csv
import os
import re
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from ictaflow.channels import names as channel_names
from ictaflow.channels.montage import parse_label
from ictaflow.channels.names import ELECTRODE, NAME_MAP_ADVICE, NAME_MAP_FILE, is_non_eeg, parse_electrodes
from ictaflow.errors import UserError
from ictaflow.files import read_text
from ictaflow.formatting import format_truncated
from ictaflow.io.bids import find_channels_table, read_bad_channel_labels
from ictaflow.io.header import MAX_RATE_HZ, MIN_RATE_HZ, Channel, Header, SampleSource

_MAX_LISTED_LABELS = 6
# Of the prefixes of volts, only the micro sign is not ASCII. Each encoding gives it other bytes, or a "?".
_VOLTS = re.compile(r"(?:(?P<micro>u|mu|mc|mk|micro|[^ -~]+|\?+)|(?P<prefix>n|m|milli|)) ?v(?:o|ol|olts?)?")
_MICROVOLTS_BY_PREFIX = {"n": 1e-3, "m": 1e3, "milli": 1e3, "": 1e6}
_MAP_HEADING = re.compile(
    r"label|name|channel|electrode|site|position|standard|10.?[12]0|\b(from|to|old|new)\b", re.IGNORECASE
)
_MAP_REFERENCES = ("REF", "AVG", "AV", "LE", "A1A2", "M1M2")


class SignalInfo(NamedTuple):
    """A signal as its format describes it. Its microvolts are `sample * gain_uv + offset_uv`."""

    label: str
    rate_hz: Fraction
    gain_uv: float = 1.0
    offset_uv: float = 0.0
    has_blank_unit: bool = False
    is_marked_bad: bool = False
    non_eeg_reason: str = ""  # why this is not EEG whatever its label, such as "is in '%'"
    fault: str = ""  # why it cannot be read, such as "has no range"
    reference: str = ""  # the reference electrode's label, if the format has a field for it

    def to_channel(self, index: int, name: str, sign: int) -> Channel:
        gain_uv, offset_uv = sign * self.gain_uv, sign * self.offset_uv
        return Channel(
            name, self.label, sign < 0, index, self.rate_hz, gain_uv, offset_uv, self.has_blank_unit
        )


class _Selection(NamedTuple):
    channels: list[Channel]
    ecg_leads: list[Channel]
    unused_labels: list[str]
    notes: list[str]
    faults: list[str]  # of EEG signals with an invalid header


def parse_unit_uv(unit: str) -> float | None:
    """Return the microvolts in one `unit`, or None if it is not a voltage."""
    if match := _VOLTS.fullmatch(unit.lower()):
        return 1.0 if match["micro"] else _MICROVOLTS_BY_PREFIX[match["prefix"]]
    return None


def format_unit_error(unit: str) -> str:
    return f"is in {unit!r}, not in uV, mV or V"


def build_header(
    path: Path,
    files: Sequence[Path],
    signals: Sequence[SignalInfo],
    segments_s: list[tuple[float, float]],
    source: SampleSource,
) -> Header:
    """Return a recording's header. If `files` is empty, no name map or BIDS channels table is looked for."""
    labels = tuple(signal.label for signal in signals)
    map_path = _find_name_map(path) if files else None
    mapped_names = _read_name_map(map_path, labels) if map_path else {}
    notes = [f"{len(mapped_names)} of the channel names are taken from {map_path}"] if mapped_names else []
    if map_path and not mapped_names:
        notes = [f"{map_path} lists none of this recording's labels in its first column"]
    if bids_table := (find_channels_table(path) if files else None):
        bad_labels = read_bad_channel_labels(bids_table)
        signals = [s._replace(is_marked_bad=True) if s.label.lower() in bad_labels else s for s in signals]
    names = channel_names.parse_socket_electrode_labels(labels) | mapped_names
    socket_labels = channel_names.find_socket_labels(labels) - set(names)
    selection = _select_channels(signals, names, socket_labels)
    if socket_labels and len(selection.channels) < 2:
        quoted = [repr(label) for label in labels if label in socket_labels]
        listing = format_truncated(quoted, _MAX_LISTED_LABELS)
        cause = f"{listing} are an amplifier's sockets, not electrode positions"
        raise UserError("; ".join([f"{path}: {cause}", NAME_MAP_ADVICE, *notes]))
    if selection.faults and not selection.channels:
        raise UserError(f"{path}: {selection.faults[0]}")
    return Header(
        path=path,
        files=(*files, *filter(None, [map_path, bids_table])),
        labels=labels,
        channels=tuple(selection.channels),
        ecg=selection.ecg_leads[0] if selection.ecg_leads else None,
        unused_labels=tuple(dict.fromkeys(selection.unused_labels)),
        segments_s=segments_s,
        notes=(*notes, *selection.notes),
        source=source,
    )


def _select_channels(
    signals: Sequence[SignalInfo], names: Mapping[str, str], socket_labels: Collection[str]
) -> _Selection:
    selection = _Selection([], [], [], [], [])
    has_numbered_labels = channel_names.has_numbered_labels(tuple(signal.label for signal in signals))
    for index, signal in enumerate(signals):
        name = names.get(signal.label, signal.label)
        is_numbered = has_numbered_labels and signal.label not in names
        if signal.reference:
            name = _add_reference(name, names.get(signal.reference) or signal.reference, is_numbered)
        parsed = None if signal.label in socket_labels else parse_label(name, is_numbered=is_numbered)
        fault = "is marked as bad" if signal.is_marked_bad else signal.fault or _find_rate_fault(signal)
        exclusion_reason = signal.non_eeg_reason or fault
        if parsed and not exclusion_reason:
            selection.channels.append(signal.to_channel(index, *parsed))
        elif parsed:
            selection.notes.append(f"{signal.label!r} {exclusion_reason}, so it is left out")
            selection.unused_labels.append(signal.label)
            if not (signal.non_eeg_reason or signal.is_marked_bad):
                selection.faults.append(f"{signal.label!r} {fault}")
        elif channel_names.is_ecg(name) and not fault:
            selection.ecg_leads.append(signal.to_channel(index, "ECG", 1))
        elif not (exclusion_reason or is_non_eeg(name) or _is_self_referenced(name)):
            selection.unused_labels.append(signal.label)
    return selection


def _add_reference(name: str, reference: str, is_numbered: bool) -> str:
    """Return the pair of an electrode and `reference`. A name that is a pair or no electrode is unchanged."""
    pair = parse_electrodes(name, is_numbered=is_numbered)
    if pair is None or pair[1] != "REF":
        return name
    prefix = "REF" if is_non_eeg(reference) else ""  # `Fp1-Chin` would be classified as non-EEG
    return f"{pair[0]}-{prefix}{reference}"


def _find_rate_fault(signal: SignalInfo) -> str:
    if MIN_RATE_HZ <= float(signal.rate_hz) <= MAX_RATE_HZ:
        return ""
    return f"is sampled at {float(signal.rate_hz):g} Hz (the limits are {MIN_RATE_HZ} and {MAX_RATE_HZ})"


def _is_self_referenced(label: str) -> bool:
    pair = parse_electrodes(label)
    return pair is not None and pair[0] == pair[1]


def _find_name_map(recording: Path) -> Path | None:
    """Return the name map in the recording's directory, or in the nearest ancestor that has one."""
    # A symlinked directory has two sets of ancestors. Path objects would cost a third of reading a header.
    for path in dict.fromkeys([os.path.abspath(recording), os.path.realpath(recording)]):  # noqa: PTH100
        while path:
            path = path.rpartition(os.sep)[0]
            if os.path.lexists(f"{path}{os.sep}{NAME_MAP_FILE}"):
                return Path(f"{path}{os.sep}{NAME_MAP_FILE}")
    return None


def _read_name_map(path: Path, labels: Sequence[str]) -> dict[str, str]:
    """Return the name of each of `labels` that the map lists. An empty name excludes the signal."""
    file_labels = set(map(_normalize_label, labels))
    names: dict[str, str] = {}
    for row_number, cells in _read_map_rows(path):  # cells after the second are comments
        location = f"{path}: row {row_number}"
        label, name = _normalize_label(cells[0]), "".join(cells[1:2])
        if not names and label not in file_labels and (not name or _MAP_HEADING.search(name)):
            continue
        if len(cells) == 1 or not label or any(map(parse_label, cells[2:])):
            raise UserError(f"{location} needs two cells: the label in the recording, and its 10-10 name")
        if not _is_valid_name(name) and _normalize_label(name) in file_labels:
            raise UserError(f"{location}: {name!r} is not a 10-10 name; the recording's label comes first")
        if not _is_valid_name(name):
            raise UserError(
                f"{location}: {name!r} is not a 10-10 name such as Fp1, a pair such as Fp1-F7, or ECG; "
                "leave the cell empty to ignore the signal"
            )
        if names.setdefault(label, name).upper() != name.upper():
            raise UserError(f"{location}: {cells[0]!r} has already been named {names[label]!r}")
    mapped_names = {label: names[key] for label in labels if (key := _normalize_label(label)) in names}
    labels_by_channel: dict[str, str] = {}
    for label, name in mapped_names.items():
        if (parsed := parse_label(name)) and labels_by_channel.setdefault(parsed[0], label) != label:
            raise UserError(
                f"{path}: {labels_by_channel[parsed[0]]!r} and {label!r} would both be {parsed[0]}"
            )
    return mapped_names


def _read_map_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Return the row number and the cells of each row that is not blank."""
    text = read_text(path)
    delimiter = max(",;\t", key=text.count)
    try:
        rows = list(csv.reader(text.splitlines(), delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise UserError(f"{path}: not a table of two columns ({error})") from None
    stripped_rows = [[cell.strip() for cell in row] for row in rows]
    return [(row_number, cells) for row_number, cells in enumerate(stripped_rows, 1) if any(cells)]


def _is_valid_name(name: str) -> bool:
    if name in ("", "-") or (is_non_eeg(name) and name[0].isalpha()):
        return True
    reference = parsed[0].split("-")[1] if (parsed := parse_label(name)) else ""
    return reference in _MAP_REFERENCES or bool(ELECTRODE.fullmatch(reference))


def _normalize_label(label: str) -> str:
    return " ".join(label.casefold().split())
