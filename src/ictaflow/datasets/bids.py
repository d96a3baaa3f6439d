"""BIDS: SzCORE's conversions, plain BIDS and SeizeIT2."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ictaflow.datasets.annotated_corpus import compare_annotations_with_table
from ictaflow.datasets.corpus import (
    Corpus,
    ProblemCode,
    check_label_onset,
    check_seizure_times,
    collect_errors,
    parse_seconds,
)
from ictaflow.datasets.labels import (
    EDGE_CLASSES,
    SEIZURE_CLASSES,
    Label,
    pair_labels,
    pair_labels_across_files,
)
from ictaflow.datasets.recording import Seizure
from ictaflow.datasets.seizure_table import check_seizure_cells
from ictaflow.datasets.vocabulary import BUILT_IN, CONFIG_ADVICE, LabelClass, Vocabulary, split_words
from ictaflow.errors import UserError
from ictaflow.files import find_files, read_json
from ictaflow.io.bids import (
    EventLevels,
    find_inherited_sidecars,
    get_events_path,
    read_event_levels,
    read_participant_ages,
    read_tsv,
)
from ictaflow.io.header import Header
from ictaflow.io.reader import read_header
from ictaflow.preprocessing.stay import MAX_GAP_S

LAYOUT = "BIDS: sub-*/**/*_eeg.edf (or .bdf, .vhdr, .set) with *_events.tsv (SzCORE, plain or SeizeIT2)"
# SzCORE numbers the persons of public corpora. By the dataset's name: the id prefix and the recording count.
_PUBLIC_CORPORA = {r"chb.?mit": ("chb", 686), r"siena": ("PN", 41)}
# The first is read. The others result from a spreadsheet or a typing error.
_EVENTS_SUFFIXES = (
    "events.tsv",
    "_events.csv",
    "_events.xlsx",
    "_events.txt",
    "_events.tsv.txt",
    "_event.tsv",
)


def matches_layout(root: Path, files: list[Path]) -> bool:
    return any(_get_participant(root, file) and file.stem.endswith("_eeg") for file in files)


def _get_participant(root: Path, file: Path) -> str:
    """Return the `sub-` directory that holds `file`; empty for a file in `sourcedata`, `derivatives` or the like."""
    names = (file.relative_to(root).parts[0], root.name)
    return next((name for name in names if name.startswith("sub-") and name != file.name), "")


def read(corpus: Corpus, files: list[Path]) -> None:
    dataset = corpus.root.parent if corpus.root.name.startswith("sub-") else corpus.root
    prefix, full_count = _identify_public_corpus(dataset)
    ages: dict[str, int] = {}
    with collect_errors(corpus.notes):  # without ages, the labels are still right
        ages = read_participant_ages(dataset)
    files = _select_eeg_files(corpus, files)
    tables, labels, cases = {}, {}, {}
    for file in files:
        with corpus.collect_problems():
            participant = _get_participant(corpus.root, file)
            header = read_header(file)
            header = replace(header, age_years=ages.get(participant, header.age_years))
            own_table = get_events_path(file)
            candidates = [own_table] if own_table.exists() else find_inherited_sidecars(file, "events.tsv")
            events = _read_run_events(corpus, header, candidates[-1]) if candidates else None
            corpus.is_counted_per_file |= bool(events and events.duration_s is not None)
            tables[file] = candidates[-1] if candidates else None
            labels[header] = events.labels if events else []
            is_numbered = prefix and re.fullmatch(r"sub-\d\d", participant)
            cases[header] = prefix + participant[-2:] if is_numbered else participant
    for header, paired in pair_labels_across_files(
        labels, cases, -1 if corpus.is_counted_per_file else MAX_GAP_S
    ).items():
        with corpus.collect_problems():
            for label in paired.seizures:
                if label.offset_s > 0:  # BIDS allows events before the first sample
                    check_seizure_times(
                        Seizure(max(label.onset_s, 0), label.offset_s), header.duration_s, label.location
                    )
            corpus.add_paired_labels(header, cases[header], paired, tables[header.path] or "events")
    if unknown := sorted(
        repr(text) for text, label_class in corpus.text_counts if label_class is LabelClass.UNKNOWN
    ):
        corpus.notes.append(f"{corpus.root}: unknown events, not taken as seizures: {', '.join(unknown)}")
    if not corpus.is_counted_per_file:
        compare_annotations_with_table(corpus, {f: tables[f] or get_events_path(f) for f in tables})
    unlabelled = [file for file, table in tables.items() if not table]
    _report_unlabelled_files(corpus, unlabelled)
    _report_unused_tables(corpus, {*map(get_events_path, files), *filter(None, tables.values())}, unlabelled)
    corpus.is_complete = len(corpus.recordings) == full_count


def _select_eeg_files(corpus: Corpus, files: list[Path]) -> list[Path]:
    """Return the participants' EEG files, and report the other files."""
    outside = [file for file in [*files, *corpus.unreadable] if not _get_participant(corpus.root, file)]
    for name, count in Counter(file.relative_to(corpus.root).parts[0] for file in outside).items():
        corpus.notes.append(
            f"{corpus.root / name}: outside the sub-* directories, so {count} recordings are not read"
        )
    for file in outside:
        corpus.unreadable.pop(file, None)
    files = [file for file in files if _get_participant(corpus.root, file)]
    for file in files:
        if not file.stem.endswith("_eeg"):
            messages = corpus.problems if file.parent.name == "eeg" else corpus.notes
            messages.append(f"{file}: not read, since its name does not end in _eeg")
    return [file for file in files if file.stem.endswith("_eeg")]


def _read_run_events(corpus: Corpus, header: Header, table: Path) -> EventRows:
    events = read_event_rows(table, corpus.vocabulary, header.path)
    corpus.count_texts(events.labels, header.path)
    for label in events.labels:
        if label.label_class in SEIZURE_CLASSES and label.onset_s >= 0:
            check_label_onset(label, header.duration_s)
    if events.duration_s is not None and abs(events.duration_s - header.duration_s) > 1:
        corpus.notes.append(
            f"{table}: recordingDuration is {events.duration_s:g} s, but the recording holds {header.duration_s:g} s"
        )
    return events


def _report_unlabelled_files(corpus: Corpus, files: list[Path]) -> None:
    if corpus.is_counted_per_file:
        for file in files:
            message = f"{file}: {get_events_path(file).name} is missing, and SzCORE gives every recording one"
            corpus.add_problem(ProblemCode.UNLABELLED_RECORDING, message)
    elif files:
        corpus.notes.append(
            f"{corpus.root}: {len(files)} runs have no events file, so they count as seizure-free"
        )


def _report_unused_tables(corpus: Corpus, used_tables: set[Path], unlabelled: list[Path]) -> None:
    """Report events files that label no recording. In or above an unlabelled one's directory, they may be misnamed."""
    used_tables = {table.absolute() for table in used_tables}
    unlabelled_directories = {directory for file in unlabelled for directory in file.parents}
    for table in find_files(corpus.root, _EVENTS_SUFFIXES):
        if table.absolute() in used_tables:
            continue
        awaits_download = table.with_name(table.name.removesuffix("_events.tsv") + "_eeg.json").exists()
        if table.parent in unlabelled_directories and not awaits_download:
            corpus.problems.append(
                f"{table}: not read, since no recording has this name with _events.tsv as its ending, "
                "and one nearby has no events file"
            )
        elif _get_participant(corpus.root, table) and table.parent.name == "eeg":
            corpus.notes.append(f"{table}: no recording has this name")


def _identify_public_corpus(dataset: Path) -> tuple[str, int | None]:
    path = dataset / "dataset_description.json"
    description = read_json(path) if path.exists() else {}
    name = str(description.get("Name", "")).lower() if isinstance(description, dict) else ""
    return next((entry for pattern, entry in _PUBLIC_CORPORA.items() if re.search(pattern, name)), ("", None))


_LABEL_COLUMNS = ("eventtype", "trial_type", "event_type", "value")
_EMPTY_CELLS = ("", "n/a")
_BACKGROUND_CLASSES = (LabelClass.UNKNOWN, LabelClass.NOT_SEIZURE)


class EventRows(NamedTuple):
    """An events file as written, before its labels are paired."""

    labels: list[Label]
    cells: dict[str, dict[str, str]]  # by each label's location and by lower-case column name
    duration_s: float | None
    is_szcore: bool


class EventsFile(NamedTuple):
    seizures: list[Seizure]
    rows: list[dict[str, str]]  # each seizure's cells, by lower-case column name
    duration_s: float | None
    unknown_labels: set[str]  # the texts that the vocabulary does not know, which count as no seizure


def read_events(path: Path, vocabulary: Vocabulary = BUILT_IN) -> EventsFile:
    """Return the seizures of one events file, from the first sample on."""
    labels, cells, duration_s, is_szcore = read_event_rows(path, vocabulary, path)
    seizures, unresolved = pair_labels(labels)
    if is_szcore and all(
        label.label_class in (LabelClass.SEIZURE, LabelClass.NOT_SEIZURE) for label in labels
    ):
        # SzCORE counts each sz row as an event, however short.
        seizures = [label for label in labels if label.label_class is LabelClass.SEIZURE]
        unresolved = [
            label for label in seizures if cells[label.location]["duration"].lower() in _EMPTY_CELLS
        ]
    if unresolved:
        raise UserError("\n".join(label.format_problem() for label in unresolved))
    recorded = [label for label in seizures if label.offset_s >= 0]
    return EventsFile(
        [label._replace(onset_s=max(label.onset_s, 0.0)).seizure for label in recorded],
        [cells[label.location] for label in recorded],
        duration_s,
        {label.text for label in labels if label.label_class is LabelClass.UNKNOWN},
    )


def read_event_rows(path: Path, vocabulary: Vocabulary, recording: Path) -> EventRows:
    """Return the rows of `path`, with the codes defined by the `events.json` files that apply to `recording`."""
    get_levels = cache(partial(read_event_levels, recording))  # read only if a label is unknown
    columns, rows = read_tsv(path)
    label_columns = [name for name in _LABEL_COLUMNS if name in columns]
    if not label_columns or not {"onset", "duration"} <= set(columns):
        raise UserError(
            f"{path}: expected the tab-separated columns onset, duration and eventType or trial_type"
        )
    is_szcore = "eventtype" in columns
    if is_szcore and not rows:
        raise UserError(f"{path}: no rows; a seizure-free recording has one bckg row")
    labels = []
    durations_s = set()
    for location, row in rows.items():
        if row.get("recordingduration", "").lower() not in _EMPTY_CELLS:
            durations_s.add(parse_seconds(row["recordingduration"], location))
        text, label_class = _classify_row(row, label_columns, vocabulary, get_levels)
        if is_szcore and label_class is LabelClass.UNKNOWN:
            raise UserError(f"{location}: eventType {text!r} is neither bckg nor a seizure; {CONFIG_ADVICE}")
        if label_class in SEIZURE_CLASSES:
            check_seizure_cells(row, True, location)
        labels.append(_build_label(row, text, label_class, location))
    if len(durations_s) > 1:
        raise UserError(f"{path}: the rows disagree on recordingDuration")
    if not is_szcore and not durations_s:  # converters copy the recorder's markers into plain BIDS
        labels = [label.remove_default_duration() for label in labels]
    return EventRows(labels, rows, durations_s.pop() if durations_s else None, is_szcore)


def _classify_row(
    row: Mapping[str, str],
    label_columns: list[str],
    vocabulary: Vocabulary,
    get_levels: Callable[[], EventLevels],
) -> tuple[str, LabelClass]:
    """Return the text that labels `row`, and its class. An unknown code is replaced by its definition."""
    cells = []
    for column in label_columns:
        text = row[column]
        label_class = vocabulary.classify(text, is_type=text.lower().startswith(("sz_", "sz-")))
        if label_class is LabelClass.UNKNOWN:
            text = get_levels().get(column, {}).get(text.removesuffix(".0")) or text
            label_class = vocabulary.classify_definition(text)
        cells.append((text, label_class))
    if known := [cell for cell in cells if cell[1] is not LabelClass.UNKNOWN]:
        first_text, first_class = known[0]
        qualifiers = []
        if (
            first_class is LabelClass.NOT_SEIZURE
        ):  # "sleep, seizure" is a seizure; "artifact, seizure" is doubtful
            qualifiers = [text for text, label_class in known[1:] if label_class in SEIZURE_CLASSES]
        elif first_class is LabelClass.SEIZURE:  # such as "seizure, offset" or "seizure, artifact"
            classes = (*EDGE_CLASSES, LabelClass.NOT_SEIZURE)
            qualifiers = [text for text, _ in cells[1:] if vocabulary.classify(text, is_type=True) in classes]
        text = ", ".join([first_text, *qualifiers[:1]])
        return text, vocabulary.classify(text) if qualifiers else first_class
    for column, cell in row.items():
        text = get_levels().get(column, {}).get(cell, cell)
        is_remark = column not in ("onset", "duration", "sample", *label_columns)
        if is_remark and vocabulary.classify(text) not in _BACKGROUND_CLASSES:
            return text, LabelClass.DOUBTFUL
    return row[label_columns[0]], LabelClass.UNKNOWN


def _build_label(row: Mapping[str, str], text: str, label_class: LabelClass, location: str) -> Label:
    if label_class in _BACKGROUND_CLASSES:
        return Label(0, 0, text, label_class, location)
    onset_s = parse_seconds(row["onset"], location)
    duration_s = 0 if row["duration"].lower() in _EMPTY_CELLS else parse_seconds(row["duration"], location)
    if duration_s < 0:
        raise UserError(f"{location}: the duration is negative, so the event does not end after it starts")
    is_seizure = label_class is BUILT_IN.classify(text, is_type=True) is LabelClass.SEIZURE
    kind = text.lower() if is_seizure and split_words(text) not in (("seiz",), ("seizure",)) else "sz"
    return Label(onset_s, onset_s + duration_s, text, label_class, location, kind)
