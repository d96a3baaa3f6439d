"""Several corpora read, named and checked as one cohort, from headers and annotations alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ictaflow.channels import montage
from ictaflow.datasets import annotated_corpus, bids, chbmit, siena, table_corpus, tusz
from ictaflow.datasets.corpus import Corpus, ProblemCode
from ictaflow.datasets.labels import find_person_stays
from ictaflow.datasets.recording import Recording, count_seizures
from ictaflow.datasets.settings import PersonSettings, SelectionSettings
from ictaflow.datasets.vocabulary import DEFAULT_LABEL_SETTINGS, LabelClass, LabelSettings, Vocabulary
from ictaflow.errors import UserError
from ictaflow.files import find_files, to_safe_name
from ictaflow.io.reader import find_recordings
from ictaflow.preprocessing.signal import RATE_HZ, label_windows, make_spans

# A user's own table comes first: it is how reviewed labels replace a corpus's.
# BIDS comes next, since its sourcedata directory may hold any of the others.
_READERS = (table_corpus, bids, chbmit, siena, tusz)
_TABLE_NAME = re.compile(r"seizures?( ?\(\d+\))?", re.IGNORECASE)


@dataclass
class Cohort:
    training: list[Corpus]
    test: list[Corpus]
    problems: list[str]

    @property
    def corpora(self) -> list[Corpus]:
        return self.training + self.test


def read_corpus(root: Path, name: str = "", labels: LabelSettings = DEFAULT_LABEL_SETTINGS) -> Corpus:
    """Return the corpus in `root`, recognised from its files, with every problem found."""
    corpus = Corpus(root, name or to_safe_name(root.name), vocabulary=Vocabulary(labels))
    with corpus.collect_problems():
        if root.is_file():
            raise UserError(f"{root}: a file; give the directory with the recordings and labels")
        if not root.is_dir():
            raise UserError(f"{root}: no such directory")
        files, corpus.unreadable = find_recordings(root)
        reader = select_reader(root, files)
        corpus.layout = reader.LAYOUT.split(":")[0]
        _report_unread_tables(corpus, reader)
        try:
            reader.read(corpus, files)
        except annotated_corpus.NoLabelsError:
            corpus.layout = ""
            corpus.problems.append(_format_layout_problem(root, len(files)))
        if not corpus.recordings and not corpus.problems and not corpus.unreadable:
            corpus.add_problem(ProblemCode.NO_RECORDINGS, f"{root}: no recordings")
    corpus.problems += corpus.unreadable.values()
    _report_duplicate_formats(corpus)
    _link_predecessors(corpus)
    return corpus


def select_reader(root: Path, files: list[Path]) -> ModuleType:
    """Return the module that reads `root`. Without a label file, labels can only be annotations."""
    return next((reader for reader in _READERS if reader.matches_layout(root, files)), annotated_corpus)


def _report_unread_tables(corpus: Corpus, reader: ModuleType) -> None:
    """Report seizure tables that are ignored because of their directory or name."""
    if reader is annotated_corpus:
        corpus.problems += [
            f"{table}: not read, since a table must be called seizures.csv or seizures.xlsx and lie directly "
            f"in {corpus.root}; give its directory as the data, or move the table"
            for table in find_files(corpus.root, (".csv", ".xlsx"))
            if _TABLE_NAME.fullmatch(table.stem)
        ]
    elif reader is table_corpus:  # a browser gives this name to a later download
        corpus.notes += [
            f"{table}: not read; if it is the newer table, give it the other one's name"
            for table in sorted(corpus.root.glob("seizures*([0-9]*).*"))
        ]


def _format_layout_problem(root: Path, file_count: int) -> str:
    layouts = "".join(f"\n  - {reader.LAYOUT}" for reader in (*_READERS, annotated_corpus))
    return (
        f"{root}: {file_count} recordings in no known layout, and no annotation in them names a seizure "
        f"(labels.seizure in the config adds words). The layouts are:{layouts}"
    )


def _report_duplicate_formats(corpus: Corpus) -> None:
    """Report a recording beside its own export to another format: its seizures would count twice."""
    first_paths: dict[tuple, Path] = {}
    for header in corpus.headers.values():
        key = header.path.with_suffix(""), round(header.duration_s)
        if (first_path := first_paths.setdefault(key, header.path)) != header.path:
            corpus.add_problem(
                ProblemCode.DUPLICATE_RECORDING,
                f"{first_path} and {header.path.name} look like one recording in two formats; keep one",
            )


def _link_predecessors(corpus: Corpus) -> None:
    """Set `predecessor` and `gap_s` where a recording continues another, as `detect` would join them."""
    recordings = {corpus.headers[recording.name]: recording for recording in corpus.recordings}
    for stay in find_person_stays({header: recording.case for header, recording in recordings.items()}):
        for earlier, later, gap_s in zip(stay.files, stay.files[1:], stay.gaps_s[1:], strict=False):
            recordings[later] = recordings[later]._replace(predecessor=recordings[earlier].name, gap_s=gap_s)
    corpus.recordings = list(recordings.values())


def read_cohort(
    training: Sequence[Path | Corpus],
    test: Sequence[Path],
    persons: PersonSettings,
    selection: SelectionSettings,
    labels: LabelSettings = DEFAULT_LABEL_SETTINGS,
) -> Cohort:
    """Return the corpora with unique names, person ids and the selection applied, and all their problems."""
    sources = [*training, *test]
    roots = [item.root if isinstance(item, Corpus) else item.expanduser().resolve() for item in sources]
    name_counts = Counter(root.name for root in roots)
    names = [to_safe_name(f"{r.parent.name}-{r.name}" if name_counts[r.name] > 1 else r.name) for r in roots]
    for index, root in enumerate(roots):
        for other, name in zip(roots[:index], names, strict=False):
            if root.is_relative_to(other) or other.is_relative_to(root):
                raise UserError(f"{root} and {other} hold the same recordings; give each once")
            if name == names[index]:
                raise UserError(f"{root} and {other} would both be called {name}; rename one")
    corpora = [
        source if isinstance(source, Corpus) else read_corpus(root, name, labels)
        for source, root, name in zip(sources, roots, names, strict=True)
    ]
    problems = [problem for corpus in corpora for problem in corpus.problems]
    problems += assign_person_ids(corpora, persons)
    cohort = Cohort(corpora[: len(training)], corpora[len(training) :], problems)
    training_persons = {recording.person for corpus in cohort.training for recording in corpus.recordings}
    for corpus in cohort.test:
        if shared := ", ".join(sorted(training_persons & {r.person for r in corpus.recordings})):
            problems.append(f"{corpus.root}: a test corpus shares persons with training: {shared}")
    for corpus in corpora:
        corpus.is_complete |= corpus.name in selection.full_corpora
        if corpus.recordings:
            _apply_selection(corpus, selection)
            if not corpus.recordings:
                problems.append(f"{corpus.root}: the selection by age and duration leaves no recording")
        _report_shared_splits(corpus)
    return cohort


def _apply_selection(corpus: Corpus, selection: SelectionSettings) -> None:
    def find_exclusion_reason(recording: Recording) -> str | None:
        if recording.recorded_s < selection.min_duration_s:
            return f"shorter than {selection.min_duration_s:g} s"
        if (min_age_years := selection.min_age_years) is None:
            return None
        if recording.age_years is None:
            return "of unknown age"
        return f"under {min_age_years} years" if recording.age_years < min_age_years else None

    for reason, count in Counter(filter(None, map(find_exclusion_reason, corpus.recordings))).items():
        corpus.notes.append(f"{corpus.root}: the selection leaves out {count} recordings {reason}")
    selected = {r.name: r for r in corpus.recordings if find_exclusion_reason(r) is None}
    corpus.recordings = [
        r if r.predecessor in selected else r._replace(predecessor=None, gap_s=0.0) for r in selected.values()
    ]


def _report_shared_splits(corpus: Corpus) -> None:
    splits = defaultdict(set)
    for recording in corpus.recordings:
        splits[recording.person].add(recording.split)
    if shared := ", ".join(sorted(person for person, names in splits.items() if len(names) > 1)):
        corpus.notes.append(f"{corpus.root}: {shared} are in several official splits; the last one counts")


_RESERVED_PERSON_ID = "always-on"


def get_public_person_id(case: str) -> str | None:
    """Return the person behind an id of CHB-MIT or Siena, wherever it appears."""
    if match := re.fullmatch(r"(?:sub-)?chb(\d\d)[abc]?", case, re.IGNORECASE):
        return "chb01" if match[1] == "21" else f"chb{match[1]}"
    if match := re.fullmatch(r"(?:sub-)?PN(\d\d)", case, re.IGNORECASE):
        return f"PN{match[1]}"
    return None


def assign_person_ids(corpora: Sequence[Corpus], settings: PersonSettings) -> list[str]:
    """Set every recording's person, and return the problems: ids that may or may not name one person."""
    cases = sorted({(corpus.name, r.case) for corpus in corpora for r in corpus.recordings})
    known_keys = {f"{corpus_name}/{case}" for corpus_name, case in cases}
    problems = [f"persons.aliases: no corpus has {key}" for key in settings.aliases if key not in known_keys]
    names: dict[tuple[str, str], str] = {}
    unaliased = set()
    keys_by_name = defaultdict(list)
    case_ids = {case for _, case in cases}
    for key, target in settings.aliases.items():
        if "/" in target and (target not in known_keys or target in settings.aliases):
            problems.append(f"persons.aliases: {key} names {target}, which is unknown or itself an alias")
        elif settings.same_id == "strangers" and target in case_ids and not get_public_person_id(target):
            problems.append(
                f"persons.aliases: with same_id: strangers, {target} is ambiguous; write corpus/{target}"
            )
    for corpus_name, case in cases:
        alias = settings.aliases.get(f"{corpus_name}/{case}", "")
        target_corpus, target_case = alias.split("/", 1) if "/" in alias else (corpus_name, case)
        is_plain_alias = alias and "/" not in alias
        name = (get_public_person_id(alias) or alias) if is_plain_alias else get_public_person_id(target_case)
        if name is None:
            name = f"{target_corpus}-{target_case}" if settings.same_id == "strangers" else target_case
            if not alias:
                unaliased.add((corpus_name, case))
        keys_by_name[to_safe_name(name).casefold()].append((corpus_name, case))
        names[corpus_name, case] = to_safe_name(name)
    for folded_name, keys in keys_by_name.items():
        names |= dict.fromkeys(keys, names[keys[0]])
        ambiguous = sorted(unaliased.intersection(keys))
        is_resolved = settings.same_id == "one-person" and len({key[1].casefold() for key in ambiguous}) == 1
        if folded_name == _RESERVED_PERSON_ID:
            problems.append(f"a person cannot be called {_RESERVED_PERSON_ID}, which names a table row")
        elif len(ambiguous) > 1 and not is_resolved:
            problems.append(
                f"{' and '.join(map('/'.join, ambiguous))} may or may not be one person. "
                "In the config, set persons.same_id to one-person or strangers, or name each in persons.aliases"
            )
    for corpus in corpora:
        corpus.recordings = [r._replace(person=names[r.corpus, r.case]) for r in corpus.recordings]
    return problems


# Bytes per recorded second that the three detectors' prepared inputs add to the shards.
_PREPARED_BYTES_PER_S = 6_500


def audit_cohort(cohort: Cohort) -> dict[str, Any]:
    """Return totals, the same for each corpus under `corpora`, and the lists `problems` and `notes`."""
    counts = [count_recordings(corpus.recordings) for corpus in cohort.corpora]
    corpora = [
        {
            "corpus": corpus.name,
            "layout": corpus.layout,
            "evidence": corpus.evidence,
            "role": "training" if index < len(cohort.training) else "test",
            **counts[index],
        }
        for index, corpus in enumerate(cohort.corpora)
    ]
    recordings = [recording for corpus in cohort.corpora for recording in corpus.recordings]
    return {
        **(counts[0] if len(counts) == 1 else count_recordings(recordings)),
        "corpora": corpora,
        "problems": cohort.problems,
        "notes": [note for corpus in cohort.corpora for note in corpus.notes],
    }


def strip_corpus_paths(notes: Sequence[str], roots: Mapping[str, Path]) -> list[str]:
    """Return the notes with each corpus's name in place of its directory, so that they hold no local path."""
    for corpus, root in sorted(roots.items(), key=lambda item: -len(str(item[1]))):
        notes = [note.replace(str(root.absolute()), corpus) for note in notes]
    return list(notes)


def list_label_texts(cohort: Cohort) -> list[dict[str, Any]]:
    """Return every distinct text of the annotations and tables, with its class: seizures first."""
    order = list(LabelClass)
    return [
        {
            "corpus": corpus.name,
            "text": text,
            "read_as": label_class.value,
            "count": file_counts.total(),
            "files": len(file_counts),
        }
        for corpus in cohort.corpora
        for (text, label_class), file_counts in sorted(
            corpus.text_counts.items(), key=lambda item: (order.index(item[0][1]), item[0][0])
        )
    ]


def count_recordings(recordings: Sequence[Recording]) -> dict[str, Any]:
    """Return the totals of some recordings. Windows last 5 s and overlap by half, as in the vae-trees paper."""
    window_count = seizure_window_count = 0
    for recording in recordings:
        for span in make_spans(recording.segments_s, 5, 2.5):
            window_count += span.windows
            seizure_window_count += int(label_windows(span.start_s, span.end_s, recording.seizures).sum())
    montages = Counter(recording.channels for recording in recordings)

    def count_with_pairs(pairs: Sequence[str]) -> int:
        derive = montage.find_derivable_channels
        return sum(count for names, count in montages.items() if len(derive(names, pairs)) == len(pairs))

    sample_bytes = sum(2 * RATE_HZ * len(r.channels) * r.recorded_s for r in recordings)
    recorded_s = sum(recording.recorded_s for recording in recordings)
    return {
        "persons": len({recording.person for recording in recordings}),
        "cases": len({(recording.corpus, recording.case) for recording in recordings}),
        "recordings": len(recordings),
        "seconds": round(recorded_s, 3),
        "seizures": count_seizures(recordings),
        "recordings_without_seizure": sum(not recording.seizures for recording in recordings),
        "seizure_seconds": round(sum(recording.seizure_s for recording in recordings), 3),
        "windows": window_count,
        "seizure_windows": seizure_window_count,
        "rates_hz": sorted({round(rate, 3) for recording in recordings for rate in recording.rates_hz}),
        "recordings_with": {
            "double banana": count_with_pairs(montage.DOUBLE_BANANA),
            "behind-the-ear": count_with_pairs(montage.BEHIND_THE_EAR_PAIRS),
            **{pair: count_with_pairs([pair]) for pair in montage.STANDARD_PAIRS},
        },
        "disk_bytes": round(sample_bytes + _PREPARED_BYTES_PER_S * recorded_s),
    }
