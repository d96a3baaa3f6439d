"""A user's own directory: recordings, and a table with a row for each seizure."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from ictaflow.datasets import seizure_table
from ictaflow.datasets.annotated_corpus import compare_annotations_with_table, find_shared_patients
from ictaflow.datasets.corpus import Corpus, ProblemCode, check_label_onset, check_seizure_times
from ictaflow.datasets.labels import (
    EDGE_CLASSES,
    MIN_SEIZURE_S,
    SEIZURE_CLASSES,
    Label,
    pair_labels_across_files,
)
from ictaflow.datasets.seizure_table import Row, find_seizure_tables, is_unfinished_review
from ictaflow.datasets.times import ClockTime, resolve_onset
from ictaflow.datasets.vocabulary import LabelClass, Vocabulary, split_words
from ictaflow.errors import UserError
from ictaflow.files import encode_utf8
from ictaflow.io.header import Header
from ictaflow.io.reader import read_header

LAYOUT = (
    "your own folder: recordings and seizures.csv or .xlsx, with the columns file, person, onset_s, offset_s"
)
_UNLABELLED_TYPES = ("unlabelled", "unlabeled")
_MAX_EDGE_DURATION_S = 10  # a longer row is not a point marker
_LONG_SEIZURE_WORDS = frozenset({"status", "epilepticus", "se", "cse", "ncse", "prolonged"})


def matches_layout(root: Path, files: list[Path]) -> bool:
    return bool(find_seizure_tables(root))


def read(corpus: Corpus, files: list[Path]) -> None:
    table, *other_tables = find_seizure_tables(corpus.root)
    if other_tables:
        raise UserError(f"{corpus.root}: both {table.name} and {other_tables[0].name} are present; keep one")
    rows = seizure_table.read_table_rows(table, corpus.notes)
    with corpus.collect_problems():
        _check_unread_type_columns(rows, corpus.vocabulary)
    corpus.table_rows = _group_rows_by_file(corpus, rows, files)
    rows_by_file = {}
    for file, file_rows in corpus.table_rows.items():
        rows_by_file[file] = list(filterfalse(is_unfinished_review, file_rows))
        if len(rows_by_file[file]) < len(file_rows):
            corpus.unfinished_reviews.add(file)
        if reviewers := [row.cells["reviewer"] for row in rows_by_file[file] if row.cells["reviewer"]]:
            corpus.reviewers[file] = reviewers[-1]
    persons = _read_listed_headers(corpus, table, rows_by_file)
    labels = {}
    for header in persons:
        problem_count = len(corpus.problems)
        file_labels = _read_labels(corpus, header, rows_by_file[header.path])
        if len(corpus.problems) == problem_count:
            labels[header] = file_labels
    paired_by_file = pair_labels_across_files(labels, persons)
    for header, paired in paired_by_file.items():
        with corpus.collect_problems():
            for label in paired.seizures:
                check_seizure_times(label.seizure, header.duration_s, label.location)
            corpus.add_paired_labels(header, persons[header], paired, table)
    _check_long_seizures(corpus, rows, [s for paired in paired_by_file.values() for s in paired.seizures])
    if types := sorted(
        text for text, label_class in corpus.text_counts if label_class is LabelClass.NOT_SEIZURE
    ):
        corpus.notes.append(f"{table}: types that are not seizures: {', '.join(types)}")
    compare_annotations_with_table(corpus, dict.fromkeys(files, table))
    corpus.notes += [
        f"{table}: the headers of {ids} name one patient; if they are one, give them one id"
        for ids in find_shared_patients(persons)
    ]


def _check_unread_type_columns(rows: list[Row], vocabulary: Vocabulary) -> None:
    """Raise UserError if rows without a type have a column that separates seizures from other events."""
    untyped_rows = [row for row in rows if row.has_times and not row.has_type]
    cells = [(row, *item) for row in untyped_rows for item in row.other_cells.items() if item[0] != "comment"]
    type_headings = {
        heading
        for _, heading, cell in cells
        if split_words(cell) in (("sz",), ("seiz",), ("seizure",))
        or vocabulary.classify(cell) is LabelClass.ONSET
    }
    consistent_classes = (LabelClass.SEIZURE, LabelClass.ONSET, LabelClass.UNKNOWN)
    for row, heading, cell in cells:
        if heading in type_headings and vocabulary.classify(cell) not in consistent_classes:
            raise UserError(
                f"{row.location}: would count as a seizure, though its {heading} is {cell!r}; "
                "call that column type to have it read, or comment if every row is a seizure"
            )


def _check_long_seizures(corpus: Corpus, rows: list[Row], seizure_parts: list[Label]) -> None:
    """Report each long seizure: a note if its row confirms it, otherwise a problem."""
    durations_s: dict[str, float] = defaultdict(float)
    for part in seizure_parts:  # all parts of a seizure across files have the location of its first row
        durations_s[part.location] += part.duration_s
    for row in rows:
        if (duration_s := durations_s[row.file_location]) <= seizure_table.MAX_UNCONFIRMED_SEIZURE_S:
            continue
        message = f"{row.file_location}: a seizure of {duration_s / 60:.0f} min, over half an hour"
        if row.cells["reviewer"] or _LONG_SEIZURE_WORDS.intersection(split_words(row.cells["type"])):
            corpus.notes.append(message)
        else:
            corpus.problems.append(
                f"{message}; correct its times, or confirm them with 'prolonged' or 'status epilepticus' "
                "in the type column, or with a name in the reviewer column"
            )


def _read_listed_headers(
    corpus: Corpus, table: Path, rows_by_file: dict[Path, list[Row]]
) -> dict[Header, str]:
    """Return the person of each listed, readable recording, and report every other recording."""
    listed_stems = {file.with_suffix("") for file, rows in rows_by_file.items() if rows}
    spellings: dict[str, str] = {}
    persons = {}
    for file, rows in rows_by_file.items():
        if rows and all(row.cells["type"].lower() in _UNLABELLED_TYPES and not row.has_times for row in rows):
            corpus.unreadable.pop(file, None)
            corpus.notes.append(f"{file}: left out, since {rows[0].location} calls it unlabelled")
        elif file in corpus.unreadable:
            if not rows:
                corpus.notes.append(corpus.unreadable.pop(file))
        elif rows:
            with corpus.collect_problems():
                header = read_header(file)
                persons[header] = _get_person(rows, spellings)
        elif file.with_suffix("") in listed_stems and file.suffix.lower() not in (".edf", ".bdf"):
            corpus.notes.append(f"{file}: left out, as {table.name} lists this name only in another format")
        else:
            corpus.add_problem(
                ProblemCode.UNLABELLED_RECORDING,
                f"{table}: {file.relative_to(corpus.root)} is not listed, and unlabelled is not seizure-free; "
                "a row with empty times declares it so",
            )
    return persons


def _group_rows_by_file(corpus: Corpus, rows: list[Row], files: list[Path]) -> dict[Path, list[Row]]:
    """Return every recording of the corpus, each with the rows that name it."""
    files_by_name = {file.relative_to(corpus.root).as_posix(): file for file in [*files, *corpus.unreadable]}
    files_by_folded_name = defaultdict(list)
    for name, file in files_by_name.items():
        files_by_folded_name[_fold_name(name)].append(file)
    rows_by_file: dict[Path, list[Row]] = {file: [] for file in files_by_name.values()}
    for row in rows:
        name = posixpath.normpath(row.cells["file"].replace("\\", "/"))
        matches = [files_by_name[name]] if name in files_by_name else files_by_folded_name[_fold_name(name)]
        if len(matches) == 1:
            rows_by_file[matches[0]].append(row)
        elif not row.cells["file"]:
            corpus.problems.append(f"{row.location}: the file is empty; fill it in, and merge no cells")
        else:
            message = f"{row.location}: {row.cells['file']!r} is not one recording below {corpus.root}"
            corpus.problems.append(message + _suggest_name(name, files_by_name))
    return rows_by_file


def _suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return advice for a name that differs from one known name only in its directory or suffix."""
    matches = [known for known in known_names if _fold_name(Path(known).stem) == _fold_name(Path(name).stem)]
    return f"; did you mean {matches[0]}?" if len(matches) == 1 else ""


def _fold_name(name: str) -> str:
    """Return `name` with its Unicode form, path separators and letter case normalised."""
    return unicodedata.normalize("NFC", encode_utf8(name).decode()).replace("\\", "/").casefold()


def _get_person(rows: list[Row], spellings: dict[str, str]) -> str:
    """Return the person of a file's rows. `spellings` keeps the first spelling of each folded id."""
    persons = []
    for row in rows:
        person = " ".join(row.cells["person"].split())
        if not person:
            raise UserError(f"{row.location}: the person is empty")
        persons.append(spellings.setdefault(_fold_name(person), person))
        if persons[-1] != persons[0]:
            raise UserError(f"{row.file_location} is listed under both {persons[0]} and {person}")
    return persons[0]


def _read_labels(corpus: Corpus, header: Header, rows: list[Row]) -> list[Label]:
    """Return the labels in one file's `rows`, and add a problem for each invalid row."""
    labels = []
    seizure_free_row = None
    for row in rows:
        with corpus.collect_problems():
            label_class = row.classify(corpus.vocabulary)
            if row.has_times:
                labels.append(_build_label(row, label_class, header))
            elif not row.has_type:
                _check_seizure_free_row(row, header)
                seizure_free_row = row
            elif label_class is not LabelClass.NOT_SEIZURE:
                raise UserError(
                    f"{row.location}: the type {row.cells['type']!r} has no times; "
                    "give them, or empty the type to declare the file seizure-free"
                )
    corpus.count_texts([label for label in labels if label.text], header.path)
    if seizure_free_row and any(label.label_class in SEIZURE_CLASSES for label in labels):
        corpus.problems.append(
            f"{seizure_free_row.file_location} is listed both with a seizure and as seizure-free"
        )
    return labels


def _check_seizure_free_row(row: Row, header: Header) -> None:
    """Raise UserError if a row without times has a seizure in other columns, not the recording's own times."""
    seizure_table.check_seizure_free_cells(row)
    has_seizure_start, has_seizure_duration = bool(row.cells["start"]), False
    with suppress(UserError):
        has_seizure_start = resolve_onset(row.parse_time("start"), header, row.location) > 1
    with suppress(UserError):
        duration_s = row.parse_time("duration_s")
        has_seizure_duration = (
            not isinstance(duration_s, ClockTime) and 0 < duration_s < header.duration_s / 2
        )
    if has_seizure_start:
        raise UserError(
            f"{row.location}: has a start, but onset_s is empty; "
            "give every seizure in one pair of columns, and delete the other pair"
        )
    if has_seizure_duration:
        raise UserError(f"{row.location}: has a duration_s, but no onset; give it, or empty that cell")


def _build_label(row: Row, label_class: LabelClass, header: Header) -> Label:
    text, location = row.cells["type"], row.file_location
    if label_class is LabelClass.NOT_SEIZURE:
        return Label(0, 0, text, label_class, location)
    if label_class is LabelClass.SEIZURE:
        seizure_table.check_seizure_cells(row.other_cells, row.has_type, row.location)
    if label_class not in EDGE_CLASSES:  # only an onset or an end may leave one time empty
        for column in row.time_columns:
            row.parse_time(column)
    onset_s, offset_s = row.resolve_times(header)
    label = Label(onset_s, onset_s if offset_s is None else offset_s, text, label_class, location)
    # Such a text is the type of a whole seizure: "left temporal onset", "focal ending in GTCS".
    if label_class in EDGE_CLASSES and label.duration_s > _MAX_EDGE_DURATION_S and len(split_words(text)) > 2:
        label = label._replace(label_class=LabelClass.SEIZURE)
    if label.label_class in EDGE_CLASSES:
        check_label_onset(label, header.duration_s)
        return label
    _check_interval(label, row, header.duration_s)
    return label._replace(kind=text.lower()) if row.has_type else label


def _check_interval(label: Label, row: Row, duration_s: float) -> None:
    """Raise UserError unless `label` can be a seizure of a recording of `duration_s`."""
    if label.onset_s >= duration_s:
        raise UserError(
            f"{label.location}: the seizure at {label.onset_s:g} s lies outside the recording's {duration_s:g} s. "
            "onset_s counts from the file's start; clock times belong under start and end"
        )
    offset_column = row.time_columns[1]
    may_end_in_later_file = offset_column == "duration_s" or isinstance(
        row.parse_time(offset_column), ClockTime
    )
    offset_s = min(label.offset_s, duration_s) if may_end_in_later_file else label.offset_s
    check_seizure_times(label.seizure._replace(offset_s=offset_s), duration_s, label.location)
    if label.duration_s < MIN_SEIZURE_S or (label.onset_s > 0 and label.offset_s < 1):
        raise UserError(
            f"{label.location}: the seizure from {label.onset_s:g} to {label.offset_s:g} s lasts far under a second. "
            "Are these a spreadsheet's fractions of a day? Write seconds, or format the cells as h:mm:ss"
        )
