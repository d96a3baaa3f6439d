"""The TUH Seizure Corpus: official splits, and for each EDF file a file of seizures and a file of their types."""

import re
from pathlib import Path

from ictaflow.datasets.corpus import Corpus, ProblemCode, parse_seconds
from ictaflow.datasets.recording import Seizure
from ictaflow.datasets.vocabulary import BUILT_IN, CONFIG_ADVICE, LabelClass, Vocabulary
from ictaflow.errors import UserError
from ictaflow.files import read_text
from ictaflow.intervals import clip_intervals, sum_durations
from ictaflow.io.reader import read_header

LAYOUT = "TUSZ: <person>_sNNN_tNNN.edf with .csv_bi or .tse_bi files, below train, dev and eval"
_RECORDING_COUNT = 7361
_FILE_STEM = re.compile(r"(.+)_s\d+_t\d+")
_COLUMNS = ["channel", "start_time", "stop_time", "label", "confidence"]
_SPLITS = {"train": "train", "dev": "validation", "eval": "test"}


def matches_layout(root: Path, files: list[Path]) -> bool:
    return any(_FILE_STEM.fullmatch(file.stem) and _find_binary_file(file) for file in files)


def _find_binary_file(recording: Path) -> Path | None:
    """Return the file of seizure times: `.csv_bi`, or `.tse_bi` before version 2."""
    return next(filter(Path.exists, map(recording.with_suffix, (".csv_bi", ".tse_bi"))), None)


def read(corpus: Corpus, files: list[Path]) -> None:
    for file in files:
        with corpus.collect_problems():
            _read_recording(corpus, file)
    corpus.is_complete = len(corpus.recordings) >= _RECORDING_COUNT


def _read_recording(corpus: Corpus, file: Path) -> None:
    name = _FILE_STEM.fullmatch(file.stem)
    if not name:
        corpus.add_problem(ProblemCode.UNKNOWN_PERSON, f"{file}: not named <person>_sNNN_tNNN")
        return
    binary_file = _find_binary_file(file)
    if not binary_file:
        raise UserError(
            f"{file}: its .csv_bi is missing (or .tse_bi, before version 2), and unlabelled is not seizure-free"
        )
    rows = parse_labels(binary_file, corpus.vocabulary)
    types_file = file.with_suffix(binary_file.suffix.removesuffix("_bi"))
    typed_rows = _select_seizures(parse_labels(types_file, corpus.vocabulary)) if types_file.exists() else []
    seizures = [_assign_type(row, typed_rows) for row in _select_seizures(rows)]
    for row in rows:
        if row.kind != "bckg" and row.onset_s == row.offset_s:
            corpus.notes.append(
                f"{binary_file}: the seizure at {row.onset_s:g} s has no length, so it is left out"
            )
    for row in dict.fromkeys(typed_rows):
        if not clip_intervals(seizures, row.onset_s, row.offset_s):
            raise UserError(f"{types_file}: the seizure at {row.onset_s:g} s is not in {binary_file.name}")
    directories = (corpus.root.name, *file.relative_to(corpus.root).parts)
    split = next((_SPLITS[directory] for directory in reversed(directories) if directory in _SPLITS), None)
    background = tuple((row.onset_s, row.offset_s) for row in rows if row.kind == "bckg")
    corpus.add_recording(
        read_header(file), name[1], seizures, binary_file, split=split, background=background
    )


def _select_seizures(rows: list[Seizure]) -> list[Seizure]:
    return [row for row in rows if row.kind != "bckg" and row.onset_s != row.offset_s]


def parse_labels(path: Path, vocabulary: Vocabulary = BUILT_IN) -> list[Seizure]:
    """Return every row of a csv or tse file, with its label as the kind: `bckg` for all but seizures."""
    is_tse = path.suffix.startswith(".tse")
    columns = _COLUMNS[1:] if is_tse else _COLUMNS
    header = "version = tse_v1.0.0" if is_tse else ",".join(columns)
    compact_header = header.replace(" ", "")
    rows = []
    rows_by_cells: dict[tuple[str, ...], Seizure] = {}  # a file of types repeats a row for each channel
    has_header = False
    for line_number, raw_line in enumerate(read_text(path).splitlines(), 1):
        line = raw_line.strip().lower()
        if not line or line.startswith("#"):
            continue
        if line.replace(" ", "") == compact_header:
            has_header = True
            continue
        cells = line.split(None if is_tse else ",")
        if len(cells) != len(columns):
            raise UserError(f"{path}, line {line_number}: expected the columns {', '.join(columns)}")
        term_cells = tuple(cells[-4:-1])
        if term_cells not in rows_by_cells:
            rows_by_cells[term_cells] = _parse_row(term_cells, vocabulary, f"{path}, line {line_number}")
        rows.append(rows_by_cells[term_cells])
    if not has_header:
        raise UserError(f"{path}: the header {header} is missing")
    return rows


def _parse_row(cells: tuple[str, ...], vocabulary: Vocabulary, location: str) -> Seizure:
    start, stop, label = map(str.strip, cells)
    label_class = vocabulary.classify(label)
    if label_class not in (LabelClass.SEIZURE, LabelClass.NOT_SEIZURE):
        raise UserError(
            f"{location}: the label {label!r} is neither bckg nor a known seizure type; {CONFIG_ADVICE}"
        )
    kind = label if label_class is LabelClass.SEIZURE else "bckg"
    return Seizure(parse_seconds(start, location), parse_seconds(stop, location), kind)


def _assign_type(seizure: Seizure, typed_rows: list[Seizure]) -> Seizure:
    """Return the seizure with the type that covers most of it, summed over channels."""
    overlaps_s = {"sz": 0.0}
    for row in typed_rows:
        overlap_s = sum_durations(clip_intervals([row], seizure.onset_s, seizure.offset_s))
        overlaps_s[row.kind] = overlaps_s.get(row.kind, 0) + overlap_s
    return seizure._replace(kind=max(overlaps_s, key=lambda kind: overlaps_s[kind]))
