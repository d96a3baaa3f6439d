"""Seizures annotated inside the recordings: as a corpus's only labels, or as a check on its table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from ictaflow.datasets.corpus import Corpus, ProblemCode
from ictaflow.datasets.labels import Label, is_near_seizure, pair_labels_across_files
from ictaflow.datasets.recording import Recording
from ictaflow.datasets.seizure_table import MAX_UNCONFIRMED_SEIZURE_S, find_seizure_tables
from ictaflow.datasets.vocabulary import LabelClass
from ictaflow.errors import UserError
from ictaflow.intervals import clip_intervals, sum_durations
from ictaflow.io.header import Header
from ictaflow.io.reader import read_annotations, read_header

LAYOUT = "annotated recordings: a directory for each person, with the seizures marked inside the recordings"
_MIN_COVERAGE = 0.5  # the fraction of an annotated seizure that a table must label; readers disagree on edges


class NoLabelsError(UserError):
    """No annotation suggests a seizure, so the recordings may be unlabelled."""


def read(corpus: Corpus, files: list[Path]) -> None:
    for table in sorted(set(corpus.root.glob("[sS]eizures.*")) - set(find_seizure_tables(corpus.root))):
        corpus.problems.append(f"{table}: this table is not read; save it as seizures.csv or seizures.xlsx")
    headers = []
    for file in files:
        with corpus.collect_problems():
            headers.append(read_header(file))
    labels = _read_labels(corpus, headers)
    classes = {label.label_class for file_labels in labels.values() for label in file_labels}
    if len(labels) == len(headers) and classes <= {LabelClass.UNKNOWN, LabelClass.NOT_SEIZURE}:
        raise NoLabelsError
    persons = _assign_persons(corpus, list(labels))
    for header, paired in pair_labels_across_files(labels, persons).items():
        with corpus.collect_problems():
            corpus.add_paired_labels(header, persons[header], paired, "annotations")
            corpus.notes += [
                f"{label.location}: {label.text!r} starts a seizure of {label.duration_s / 60:.0f} min; "
                "if these are two seizures, the first one's end and the second one's onset are missing"
                for label in paired.seizures
                if label.duration_s > MAX_UNCONFIRMED_SEIZURE_S
            ]
    if unannotated := [header for header, file_labels in labels.items() if not file_labels]:
        corpus.notes.append(
            f"{corpus.root}: {len(unannotated)} recordings have no annotation at all and count as seizure-free, "
            f"among them {unannotated[0].path}"
        )


def _read_labels(corpus: Corpus, headers: Iterable[Header]) -> dict[Header, list[Label]]:
    """Return the labels of each recording whose annotations can be read."""
    labels = {}
    for header in headers:
        with corpus.collect_problems():
            labels[header] = [
                Label(
                    onset_s,
                    onset_s + duration_s,
                    text,
                    corpus.vocabulary.classify(text),
                    f"{header.path}, at {onset_s:g} s",
                ).remove_default_duration()
                for onset_s, duration_s, text in read_annotations(header, corpus.vocabulary.encoding)
            ]
            corpus.count_texts(labels[header], header.path)
    return labels


def _assign_persons(corpus: Corpus, headers: list[Header]) -> dict[Header, str]:
    """Return each recording's person: its top directory, or the corpus's if that is one person's directory."""
    root = corpus.root
    top_level = [header for header in headers if header.path.parent == root]
    if top_level and (len(top_level) < len(headers) or len({header.patient_key for header in top_level}) > 1):
        message = (
            f"{top_level[0].path}: its person is unknown; give each person's recordings their own directory"
        )
        corpus.add_problem(ProblemCode.UNKNOWN_PERSON, message)
    elif top_level:
        corpus.notes.append(f"{root}: it has no subdirectories, so all its recordings count as one person's")
    persons = {h: root.name if h.path.parent == root else h.path.relative_to(root).parts[0] for h in headers}
    patient_keys = defaultdict(set)
    for header in headers:
        patient_keys[persons[header]].add(header.patient_key)
    corpus.notes += [
        f"{root / person}: its headers name {len(keys - {''})} patients, but the directory counts as one person. "
        f"If they are several, give each a directory directly in {root}"
        for person, keys in patient_keys.items()
        if len(keys - {""}) > 1 and not top_level
    ]
    corpus.notes += [
        f"{root}: the headers in {names} name one patient, but each directory counts as a person. "
        "If they are one, merge the directories"
        for names in find_shared_patients(persons)
    ]
    return persons


def find_shared_patients(persons: Mapping[Header, str]) -> list[str]:
    """Return the comma-separated person ids of each patient who has several, which could leak across a split."""
    ids_by_patient = defaultdict(set)
    for header, person in persons.items():
        ids_by_patient[header.patient_key].add(person)
    return [", ".join(sorted(ids)) for key, ids in ids_by_patient.items() if key and len(ids) > 1]


def compare_annotations_with_table(corpus: Corpus, tables: Mapping[Path, Path]) -> None:
    """Report seizures that are annotated inside a recording but missing from its entry of `tables`.

    Where the table names a reviewer, it holds a later decision, so a difference is only a note.
    """
    recordings = {corpus.headers[recording.name]: recording for recording in corpus.recordings}
    persons = {header: recording.case for header, recording in recordings.items()}
    for header, paired in pair_labels_across_files(_read_labels(corpus, recordings), persons).items():
        missing = [label for label in paired.seizures if not _is_covered(label, recordings[header])]
        missing += [
            label
            for label in paired.unresolved
            if label.label_class is not LabelClass.DOUBTFUL
            and not is_near_seizure(label, recordings[header].seizures)
        ]
        for label in missing:
            end = f" to {label.offset_s:g} s" if label in paired.seizures else ""
            table = tables[header.path]
            message = f"{label.location}: {label.text!r}{end} is marked in the recording, but not in {table}"
            if header.path in corpus.reviewers:
                corpus.notes.append(f"{message}; the reviewer's decision stands")
            else:
                corpus.problems.append(
                    f"{message}. Add the seizure there, or put the text under labels.not_seizure in the config, "
                    "or overrule it with a name in the reviewer column of a seizures.csv"
                )


def _is_covered(label: Label, recording: Recording) -> bool:
    onset_s, offset_s = max(label.onset_s, 0), min(label.offset_s, recording.duration_s)
    return sum_durations(clip_intervals(recording.seizures, onset_s, offset_s)) >= _MIN_COVERAGE * (
        offset_s - onset_s
    )
