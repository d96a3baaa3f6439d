"""The existing labels and persons of a directory, as table rows with every cell that an export must preserve."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from ictaflow.datasets import annotated_corpus, bids
from ictaflow.datasets.cohort import read_corpus, select_reader
from ictaflow.datasets.corpus import Corpus, ProblemCode, get_problem_code
from ictaflow.datasets.recording import Seizure
from ictaflow.datasets.seizure_table import MAX_UNCONFIRMED_SEIZURE_S, Row, is_unfinished_review
from ictaflow.datasets.vocabulary import LabelClass, LabelSettings, Vocabulary
from ictaflow.errors import UserError
from ictaflow.intervals import merge_intervals
from ictaflow.io.bids import get_events_path
from ictaflow.io.header import Header

_TOLERANCE_S = 0.011
# With these problems, every existing label has still been read.
_LOSSLESS_PROBLEM_CODES = {
    ProblemCode.UNLABELLED_RECORDING,
    ProblemCode.UNKNOWN_PERSON,
    ProblemCode.DUPLICATE_RECORDING,
    ProblemCode.NO_RECORDINGS,
}


class LabelRow(NamedTuple):
    """The field names are stored in review.json."""

    onset_s: float | None
    offset_s: float | None
    type: str
    comment: str
    reviewer: str
    cells: dict[str, str]  # the user's additional columns, by heading


class FileLabels(NamedTuple):
    seizure_rows: list[LabelRow] | None = None  # None if the file is unlabelled
    other_rows: Sequence[LabelRow] = ()  # other events, and rows without times


class ExistingLabels(NamedTuple):
    files: dict[str, FileLabels]  # by relative path, like `persons`
    persons: dict[str, str]
    problems: list[str]  # about labels that could not be read


def read_existing_labels(
    directory: Path, files: list[Path], displayed: list[Path], errors: list[str], settings: LabelSettings
) -> ExistingLabels:
    """Return the labels of `files`. A `displayed` file that has none gets the seizures in its annotations.

    `errors` are messages about unreadable recordings, which are not repeated as problems.
    """
    reader = select_reader(directory, files)
    corpus = Corpus(directory) if reader is annotated_corpus else read_corpus(directory, labels=settings)
    seizures = {
        recording.name: recording.seizures
        for recording in corpus.recordings  # BIDS reads a run without an events file as seizure-free
        if recording.seizures or reader is not bids or get_events_path(directory / recording.name).exists()
    }
    names = {file: file.relative_to(directory).as_posix() for file in [*files, *displayed]}
    annotated = Corpus(directory, vocabulary=Vocabulary(settings))
    with suppress(annotated_corpus.NoLabelsError):
        annotated_corpus.read(annotated, [file for file in displayed if names[file] not in seizures])
    seizures |= {
        recording.name: recording.seizures for recording in annotated.recordings if recording.seizures
    }
    headers = corpus.headers | annotated.headers
    labels = {}
    persons: dict[str, str] = {}
    for file, name in names.items():
        rows = corpus.table_rows.get(file, [])
        persons.update((name, row.cells["person"]) for row in rows if row.cells["person"])
        if name in seizures:
            labels[name] = _build_file_labels(seizures[name], rows, headers[name], annotated.vocabulary)
        else:  # an export turns a signed seizure-free row into a signed `unlabelled` row, which is restored
            signed = [_convert_row(row, None) for row in rows if row.cells["reviewer"] and not row.has_times]
            labels[name] = FileLabels(None, [row._replace(type="") for row in signed[:1]])
    reported = {*errors, *corpus.unreadable.values()}
    problems = [
        problem
        for problem in corpus.problems + annotated.problems
        if problem not in reported and get_problem_code(problem) not in _LOSSLESS_PROBLEM_CODES
    ]
    persons |= {recording.name: recording.case for recording in corpus.recordings}
    return ExistingLabels(labels, persons, problems)


def _build_file_labels(
    seizures: Iterable[Seizure], rows: Sequence[Row], header: Header, vocabulary: Vocabulary
) -> FileLabels:
    """Return the `seizures` that a corpus reader found, with the cells of the file's table `rows`."""
    seizure_rows, other_rows = [], []
    for row in filterfalse(is_unfinished_review, rows):
        is_other_event = row.classify(vocabulary) is LabelClass.NOT_SEIZURE
        if row.has_times and not is_other_event:
            seizure_rows.append(_convert_row(row, header))
        elif is_other_event or not row.has_type:
            other_rows.append(_convert_row(row, header))
    return FileLabels(
        [row for seizure in seizures for row in _get_seizure_rows(seizure, seizure_rows)], other_rows
    )


def _convert_row(row: Row, header: Header | None) -> LabelRow:
    onset_s = offset_s = None
    if header and row.has_times:
        with suppress(UserError):  # the times of other events are never validated
            onset_s, offset_s = row.resolve_times(header)
    cells = {heading: cell for heading, cell in row.other_cells.items() if heading}
    comment = cells.pop("comment", "")
    seizure_type = row.cells["type"] if row.has_type else ""
    return LabelRow(onset_s, offset_s, seizure_type, comment, row.cells["reviewer"], cells)


def _get_seizure_rows(seizure: Seizure, rows: Sequence[LabelRow]) -> list[LabelRow]:
    """Return the `rows` whose union is `seizure`. If they include onset or end marks, return one combined row."""
    matches, intervals = [], []
    for row in rows:
        if (
            row.onset_s is None
            or not seizure.onset_s - _TOLERANCE_S <= row.onset_s <= seizure.offset_s + _TOLERANCE_S
        ):
            continue
        if row.offset_s is None or row.offset_s - row.onset_s < _TOLERANCE_S:
            matches.append(row)
        elif row.onset_s < seizure.offset_s:
            matches.append(row)
            intervals.append((row.onset_s - _TOLERANCE_S, row.offset_s))
    (_, union_end_s), *disjoint = merge_intervals([(seizure.onset_s, seizure.onset_s), *intervals])
    if len(intervals) == len(matches) and not disjoint and abs(union_end_s - seizure.offset_s) < _TOLERANCE_S:
        return matches
    default_type = "" if seizure.kind == "sz" else seizure.kind
    if not matches and seizure.offset_s - seizure.onset_s > MAX_UNCONFIRMED_SEIZURE_S:
        default_type = f"prolonged {seizure.kind}"
    combined = LabelRow(
        onset_s=seizure.onset_s,
        offset_s=seizure.offset_s,
        type=next((row.type for row in matches if row.type.lower() == seizure.kind), default_type),
        comment="; ".join(row.comment for row in matches if row.comment),
        reviewer="; ".join(dict.fromkeys(row.reviewer for row in matches if row.reviewer)),
        cells={heading: cell for row in reversed(matches) for heading, cell in row.cells.items()},
    )
    return [combined]
