"""The result of reading a corpus, and the checks that all readers share."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from ictaflow.datasets.labels import Label, PairedLabels
from ictaflow.datasets.recording import Recording, Seizure
from ictaflow.datasets.seizure_table import Row
from ictaflow.datasets.vocabulary import BUILT_IN, LabelClass, Vocabulary
from ictaflow.errors import UserError, format_error
from ictaflow.intervals import Interval, clip_intervals
from ictaflow.io.header import Header

_END_TOLERANCE_S = 1.0  # annotations are often rounded up to a whole second past the last sample


class ProblemCode(Enum):
    """The kinds of problem that callers distinguish, so that none depends on a message's wording."""

    UNLABELLED_RECORDING = auto()
    UNKNOWN_PERSON = auto()
    DUPLICATE_RECORDING = auto()
    NO_RECORDINGS = auto()


class Problem(str):
    """A problem's message with its code."""

    code: ProblemCode


def get_problem_code(problem: str) -> ProblemCode | None:
    return problem.code if isinstance(problem, Problem) else None


@dataclass
class Corpus:
    """A directory's recordings. A problem would make labels wrong and stops a run; a note does not."""

    root: Path
    name: str = ""
    layout: str = ""
    is_complete: bool = False
    recordings: list[Recording] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    vocabulary: Vocabulary = BUILT_IN
    headers: dict[str, Header] = field(default_factory=dict, repr=False)  # by the recording's name
    unreadable: dict[Path, str] = field(default_factory=dict)  # the message for each file in another format
    unfinished_reviews: set[Path] = field(default_factory=set)  # files with undecided events
    reviewers: dict[Path, str] = field(default_factory=dict)  # of the files whose rows name one
    table_rows: dict[Path, list[Row]] = field(default_factory=dict, repr=False)  # of seizures.csv, by file
    is_counted_per_file: bool = False  # true in SzCORE's dialect, which counts events file by file
    # The count of each label text in each file, by the text and its class.
    text_counts: dict[tuple[str, LabelClass], Counter[Path]] = field(
        default_factory=lambda: defaultdict(Counter)
    )

    @property
    def evidence(self) -> str:
        """Return the label that every figure from this corpus carries."""
        if any(recording.simulated for recording in self.recordings):
            return "simulated"
        return "full-corpus" if self.is_complete else "excerpt"

    def collect_problems(self) -> AbstractContextManager[None]:
        """Turn an error in the block into a problem, so that one audit lists them all."""
        return collect_errors(self.problems)

    def add_problem(self, code: ProblemCode, message: str) -> None:
        problem = Problem(message)
        problem.code = code
        self.problems.append(problem)

    def count_texts(self, labels: Iterable[Label], file: Path) -> None:
        for label in labels:
            self.text_counts[label.text, label.label_class][file] += 1

    def find_listings(self, files: Iterable[Path], pattern: str) -> Iterator[tuple[Path, list[Path]]]:
        """Yield each case directory's listing, which matches the glob `pattern`, with the `files` beside it."""
        files_by_directory: dict[Path, list[Path]] = {path.parent: [] for path in self.root.glob(pattern)}
        for file in files:
            files_by_directory.setdefault(file.parent, []).append(file)
        name = Path(pattern).name
        for directory, case_files in sorted(files_by_directory.items()):
            listings = list(directory.glob(name))
            if len(listings) == 1:
                yield listings[0], case_files
            else:
                self.problems.append(f"{directory}: its EDF files need one {name}, not {len(listings)}")

    def select_listed_files(self, files: list[Path], names: Collection[str], listing: Path) -> Iterator[Path]:
        """Yield the `files` whose lower-case name is in `names`, and report unmatched files and names."""
        if missing := sorted(set(names) - {file.name.lower() for file in files}):
            self.notes.append(f"{listing}: listed but not downloaded: {', '.join(missing)}")
        for file in files:
            if file.name.lower() in names:
                yield file
            else:
                message = f"{listing}: {file.name} is not listed, and unlabelled is not seizure-free"
                self.add_problem(ProblemCode.UNLABELLED_RECORDING, message)

    def add_paired_labels(self, header: Header, case: str, paired: PairedLabels, source: Path | str) -> None:
        """Add a recording with the recorded part of each seizure, and a problem for each unresolved label."""
        self.problems += [label.format_problem() for label in paired.unresolved]
        seizures = []
        for label in paired.seizures:
            if parts := clip_intervals([label], 0.0, header.duration_s):
                seizures.append(Seizure(*parts[0], label.kind))
            else:
                self.notes.append(f"{label.location}: left out, as the seizure lies outside the recording")
        self.add_recording(header, case, seizures, source)

    def add_recording(
        self,
        header: Header,
        case: str,
        seizures: Iterable[Seizure],
        source: Path | str,
        *,
        split: str | None = None,
        background: tuple[Interval, ...] | None = None,
    ) -> None:
        """Add a recording of the person whom this corpus calls `case`, labelled in `source`."""
        name = header.path.relative_to(self.root).as_posix()
        self.notes += [f"{header.path}: {note}" for note in header.notes]
        if not header.channels:
            self.notes.append(f"{header.path}: no EEG channel among {', '.join(map(repr, header.labels))}")
        merged: list[Seizure] = []
        for seizure in sorted(seizures):
            check_seizure_times(seizure, header.duration_s, f"{source}: {name}")
            seizure = seizure._replace(offset_s=min(seizure.offset_s, header.duration_s))
            if not all(any(a <= time_s <= b for a, b in header.segments_s) for time_s in seizure[:2]):
                raise UserError(
                    f"{source}: {name}: the seizure at {seizure.onset_s:g} s starts or ends in a gap of the "
                    "recording; times count from its start, gaps included"
                )
            # Unlike in `merge_intervals`, seizures that only touch stay separate, and the first one's kind is kept.
            if merged and seizure.onset_s < merged[-1].offset_s:
                self.notes.append(f"{source}: overlapping seizures of {name} count as one")
                merged[-1] = merged[-1]._replace(offset_s=max(merged[-1].offset_s, seizure.offset_s))
            else:
                merged.append(seizure)
        self.headers[name] = header
        self.recordings.append(
            Recording(
                corpus=self.name,
                name=name,
                person=case,
                case=case,
                segments_s=tuple(header.segments_s),
                channels=header.channel_names,
                rates_hz=header.rates_hz,
                seizures=tuple(merged),
                background=background,
                split=split,
                age_years=header.age_years,
                simulated=header.simulated,
                sidecars=tuple(os.path.relpath(f, self.root) for f in header.files if f != header.path),
                is_counted_per_file=self.is_counted_per_file,
            )
        )


@contextmanager
def collect_errors(messages: list[str]) -> Iterator[None]:
    """Append the message of a UserError or OSError in the block to `messages`, and suppress the error."""
    try:
        yield
    except (UserError, OSError) as error:
        messages.append(format_error(error))


def check_label_onset(label: Label, duration_s: float) -> None:
    if not 0 <= label.onset_s <= duration_s + _END_TOLERANCE_S:
        raise UserError(
            f"{label.location}: {label.text!r} at {label.onset_s:g} s lies outside the recording's {duration_s:g} s"
        )


def check_seizure_times(seizure: Seizure, duration_s: float, location: str) -> None:
    subject = f"{location}: the seizure from {seizure.onset_s:g} to {seizure.offset_s:g} s"
    if not seizure.onset_s < seizure.offset_s:
        raise UserError(f"{subject} does not end after it starts")
    if not 0 <= seizure.onset_s < duration_s or seizure.offset_s > duration_s + _END_TOLERANCE_S:
        raise UserError(f"{subject} lies outside the recording's {duration_s:g} s")


def parse_seconds(text: str, location: str) -> float:
    """Return the finite number in a machine-written table's cell."""
    with suppress(ValueError):
        if math.isfinite(seconds := float(text)):
            return seconds
    raise UserError(f"{location}: {text!r} is not a number of seconds")
