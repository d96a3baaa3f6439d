"""What `score` compares: a corpus or a tree of events files, matched with a detector's events files."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ictaflow.datasets import annotated_corpus, bids, seizure_table
from ictaflow.datasets.bids import read_events
from ictaflow.datasets.cohort import assign_person_ids, read_corpus, select_reader
from ictaflow.datasets.corpus import collect_errors
from ictaflow.datasets.recording import Recording, Seizure, group_stays
from ictaflow.datasets.settings import PersonSettings
from ictaflow.datasets.vocabulary import DEFAULT_LABEL_SETTINGS, LabelClass, LabelSettings, Vocabulary
from ictaflow.errors import UserError
from ictaflow.files import find_files, read_text
from ictaflow.intervals import sum_durations
from ictaflow.io.bids import get_events_path
from ictaflow.io.reader import RECORDING_SUFFIXES, find_recordings, read_header
from ictaflow.metrics.events import (
    EventCounts,
    FileEvents,
    count_events,
    count_samples,
    divide_or_nan,
    join_file_events,
)
from ictaflow.preprocessing.stay import MAX_GAP_S

_MAX_DURATION_S = 366 * 86_400


@dataclass
class _MatchedFiles:
    vocabulary: Vocabulary
    # A person, and consecutive files joined.
    stays: list[tuple[str, FileEvents]] = field(default_factory=list)
    unknown_labels: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)


def _match_files(reference: Path, hypothesis: Path, labels: LabelSettings) -> _MatchedFiles:
    """Return the true and the detected events, or raise UserError with every problem of either side."""
    for path in (reference, hypothesis):
        if not path.exists():
            raise UserError(f"{path}: no such file or directory")
    if reference.name.lower() in seizure_table.TABLE_NAMES or (
        reference.is_file() and reference.name.lower().endswith(RECORDING_SUFFIXES)
    ):
        raise UserError(f"{reference}: give the directory that holds it, and the directory of the detections")
    if reference.is_dir() != hypothesis.is_dir():
        raise UserError(f"{reference} and {hypothesis}: give two directories or two files")
    matched = _MatchedFiles(Vocabulary(labels))
    if not reference.is_dir():
        _add_file_pair(matched, reference.stem, reference, hypothesis)
    elif _is_corpus(reference, hypothesis):
        _add_corpus(matched, reference.resolve(), hypothesis, labels)
    else:
        _add_tree(matched, reference, hypothesis)
    if matched.problems:
        raise UserError("\n".join(matched.problems))
    return matched


def _is_corpus(reference: Path, hypothesis: Path) -> bool:
    """Return whether the reference needs its recordings. SzCORE's events files state their own durations."""
    recordings = find_recordings(reference).recordings
    if not recordings:
        return False
    if select_reader(reference, recordings) not in (bids, annotated_corpus):
        return True
    tables = (reference / name for name in _list_events_files(reference))
    labelled = (table for table in tables if not _is_detection(table, reference, hypothesis))
    return not any("recordingduration" in read_text(table).lower() for table in labelled)


def _is_detection(table: Path, reference: Path, hypothesis: Path) -> bool:
    """Return whether an events file among the reference's recordings was written by a detector."""
    if table.with_name(table.name.removesuffix("_events.tsv") + "_scores.parquet").exists():
        return True
    return (
        reference.resolve() in hypothesis.resolve().parents
        and hypothesis.resolve() in table.resolve().parents
    )


def _add_tree(matched: _MatchedFiles, reference: Path, hypothesis: Path) -> None:
    names = _list_events_files(reference)
    if not names:
        raise UserError(f"{reference}: no *_events.tsv files and no recordings")
    detected_names = _list_events_files(hypothesis)
    matched.problems += _list_unmatched_files(hypothesis, names - detected_names, detected_names - names)
    for name in sorted(names & detected_names):
        person = name.parts[0] if len(name.parts) > 1 else name.name.split("_")[0]
        with collect_errors(matched.problems):
            _add_file_pair(matched, person, reference / name, hypothesis / name)


def _list_events_files(directory: Path) -> set[Path]:
    names = {file.relative_to(directory) for file in find_files(directory, ["_events.tsv"])}
    return {name for name in names if name.parts[0].startswith("sub-")} or names


def _add_file_pair(matched: _MatchedFiles, person: str, reference_path: Path, hypothesis_path: Path) -> None:
    seizures, reference_s = _read_events_file(matched, reference_path)
    detections, hypothesis_s = _read_events_file(matched, hypothesis_path)
    if int(reference_s) != int(hypothesis_s):
        raise UserError(
            f"{hypothesis_path}: recordingDuration is {hypothesis_s:g} s, but {reference_s:g} s in {reference_path}"
        )
    matched.stays.append((person, join_file_events([FileEvents(seizures, detections, reference_s)])))


def _add_corpus(matched: _MatchedFiles, reference: Path, hypothesis: Path, labels: LabelSettings) -> None:
    corpus = read_corpus(reference, labels=labels)
    if problems := corpus.problems + assign_person_ids([corpus], PersonSettings(same_id="one-person")):
        raise UserError("\n".join(problems))
    matched.unknown_labels |= {text for text, meaning in corpus.text_counts if meaning is LabelClass.UNKNOWN}
    by_name = {get_events_path(Path(recording.name)): recording for recording in corpus.recordings}
    if len(by_name) < len(corpus.recordings):
        raise UserError(
            f"{reference}: two recordings differ only in their extension, so one events file names both"
        )
    detected_names = {file.relative_to(hypothesis) for file in find_files(hypothesis, ["_events.tsv"])}
    # `detect` also writes events for the recordings that the corpus leaves out.
    recorded_names = {
        get_events_path(file.relative_to(reference)) for file in find_recordings(reference).recordings
    }
    matched.problems += _list_unmatched_files(
        hypothesis, by_name.keys() - detected_names, detected_names - recorded_names
    )
    events_by_name = {}
    for name in sorted(by_name.keys() & detected_names):
        with collect_errors(matched.problems):
            events_by_name[by_name[name].name] = _read_file_events(
                matched, reference, by_name[name], hypothesis / name
            )
    if not matched.problems:
        for stay in group_stays(corpus.recordings, -1 if corpus.is_counted_per_file else MAX_GAP_S):
            joined = join_file_events([events_by_name[file.name] for file in stay.files])
            matched.stays.append((stay.files[0].person, joined))


def _read_file_events(
    matched: _MatchedFiles, root: Path, recording: Recording, hypothesis_path: Path
) -> FileEvents:
    detections, hypothesis_s = _read_events_file(matched, hypothesis_path)
    file = root / recording.name
    # A corpus may label less than the file holds, as CHB-MIT does where a header declares less.
    if (
        abs(hypothesis_s - recording.duration_s) >= 1
        and abs(hypothesis_s - read_header(file).duration_s) >= 1
    ):
        raise UserError(
            f"{hypothesis_path}: recordingDuration is {hypothesis_s:g} s, but {recording.duration_s:g} s in {file}"
        )
    return FileEvents(recording.seizures, detections, recording.duration_s)


def _list_unmatched_files(hypothesis: Path, missing: set[Path], extra: set[Path]) -> list[str]:
    problems = [f"{hypothesis / name}: missing, though the reference has it" for name in sorted(missing)]
    return problems + [f"{hypothesis / name}: the reference has no such file" for name in sorted(extra)]


def _read_events_file(matched: _MatchedFiles, path: Path) -> tuple[list[Seizure], float]:
    """Return an events file's seizures, and its recording's duration."""
    events = read_events(path, matched.vocabulary)
    matched.unknown_labels |= events.unknown_labels
    if events.duration_s is None or not 1 <= events.duration_s <= _MAX_DURATION_S:
        raise UserError(
            f"{path}: needs a row whose recordingDuration is between a second and a year; "
            "without that column, give the directory of a corpus with its recordings as the reference"
        )
    for onset_s, offset_s, _ in events.seizures:
        if onset_s > events.duration_s:
            raise UserError(f"{path}: the event from {onset_s:g} to {offset_s:g} s is outside the recording")
    return events.seizures, events.duration_s


def score_files(
    reference: Path, hypothesis: Path, labels: LabelSettings = DEFAULT_LABEL_SETTINGS
) -> dict[str, Any]:
    """Return means and deviations over persons, and each person's metrics."""
    events = defaultdict(list)
    samples = defaultdict(list)
    matched = _match_files(reference, hypothesis, labels)
    for person, joined in matched.stays:
        events[person].append(count_events(*joined))
        samples[person].append(count_samples(*joined))
    alarm_s = sum(sum_durations(joined.detections) for _, joined in matched.stays)
    rates = {
        kind: {person: EventCounts.sum_counts(counts).compute_rates() for person, counts in by_person.items()}
        for kind, by_person in (("sample_results", samples), ("event_results", events))
    }
    pooled = EventCounts.sum_counts(count for counts in events.values() for count in counts)
    return {
        **{kind: _average_persons(list(by_person.values())) for kind, by_person in rates.items()},
        "persons": {person: {kind: rates[kind][person] for kind in rates} for person in events},
        "labelled": sum(len(joined.seizures) for _, joined in matched.stays),
        "seizures": pooled.reference_count,
        "found": pooled.true_positive_count,
        "false_events": pooled.false_positive_count,
        "hours": pooled.scored_duration_s / 3600,
        "share_in_alarm": divide_or_nan(alarm_s, pooled.scored_duration_s),
        "unknown_labels": sorted(matched.unknown_labels),
        "timescoring": version("timescoring"),
    }


def _average_persons(rows: list[dict[str, float]]) -> dict[str, float]:
    summary: dict[str, float] = {}
    for name in rows[0]:
        defined = [row[name] for row in rows if not math.isnan(row[name])] or [math.nan]
        summary |= {name: float(np.mean(defined)), f"{name}_std": float(np.std(defined))}
    return summary
