"""CHB-MIT as PhysioNet serves it: a directory for each case, labelled by its summary file."""

import re
from pathlib import Path

from ictaflow.datasets.corpus import Corpus
from ictaflow.datasets.recording import Seizure
from ictaflow.files import read_text
from ictaflow.io.reader import read_header

LAYOUT = "CHB-MIT: chbNN/chbNN-summary.txt beside the EDF files"
_SUMMARY_PATTERN = "chb*/chb*-summary.txt"
_RECORDING_COUNT = 686
# chb24's summary lists only its seizure files. These are the others.
_UNLISTED_SEIZURE_FREE = {f"chb24_{index:02}.edf" for index in (2, 5, 8, 10, 12, 16, 18, 19, 20, 22)}

_FILE = re.compile(r"file name ?: ?(.+)")
_COUNT = re.compile(r"number of seizures in file ?: ?(\d{1,6})")
_TIME = re.compile(r"seizure ?\d* ?(start|end) time ?: ?(\d{1,9}(?:\.\d+)?) ?(?:seconds?|secs?|s)?")


def matches_layout(root: Path, files: list[Path]) -> bool:
    return any(root.glob(_SUMMARY_PATTERN)) or any(root.glob("chb*-summary.txt"))


def read(corpus: Corpus, files: list[Path]) -> None:
    directory_names = set()
    for summary, case_files in corpus.find_listings(files, _SUMMARY_PATTERN):
        directory_names.add(summary.parent.name)
        with corpus.collect_problems():
            _read_case(corpus, summary, case_files)
    records = corpus.root / "RECORDS"
    if records.exists():
        cases = {record.split("/")[0] for record in read_text(records).split()}
        if missing := sorted(cases - directory_names):
            corpus.notes.append(f"{records}: cases not downloaded: {', '.join(missing)}")
    corpus.is_complete = len(corpus.recordings) == _RECORDING_COUNT


def _read_case(corpus: Corpus, summary: Path, files: list[Path]) -> None:
    seizures = parse_summary(summary, corpus.problems)
    for name in _UNLISTED_SEIZURE_FREE.intersection(file.name.lower() for file in files):
        seizures.setdefault(name, [])
    for file in corpus.select_listed_files(files, seizures, summary):
        with corpus.collect_problems():
            header = read_header(file, declared_length=True)  # the published times assume that length
            corpus.add_recording(
                header, summary.name.removesuffix("-summary.txt"), seizures[file.name.lower()], summary
            )


def parse_summary(summary: Path, problems: list[str]) -> dict[str, list[Seizure]]:
    """Return the seizures of each listed file, by lower-case name, and append to `problems`."""
    edges: dict[str, list[tuple[str, float]]] = {}
    declared_counts: dict[str, int] = {}
    name = None
    for line_number, raw_line in enumerate(read_text(summary).splitlines(), 1):
        line = " ".join(raw_line.lower().split())
        location = f"{summary}, line {line_number}"
        if match := _FILE.fullmatch(line):
            if (name := match[1]) in edges:
                problems.append(f"{location}: {name} is listed twice")
            edges[name] = []
            declared_counts.pop(name, None)
        elif name and name not in declared_counts and (match := _COUNT.fullmatch(line)):
            declared_counts[name] = int(match[1])
        elif name and (match := _TIME.fullmatch(line)):
            edges[name].append((match[1], float(match[2])))
        elif re.search(r"seiz|\bsz\b", line):
            problems.append(f"{location}: {raw_line.strip()!r} looks like a seizure but is not understood")
    seizures = {}
    for name, times in edges.items():
        seizures[name] = [Seizure(a[1], b[1]) for a, b in zip(times[::2], times[1::2], strict=False)]
        count = len(seizures[name])
        if [edge for edge, _ in times] != ["start", "end"] * count:
            problems.append(f"{summary}: the start and end times of {name} do not pair up")
        elif name not in declared_counts:
            problems.append(f"{summary}: {name} has no 'Number of Seizures in File'")
        elif declared_counts[name] != count:
            listed = f"{count} {'is' if count == 1 else 'are'} listed"
            problems.append(f"{summary}: {name} declares {declared_counts[name]} seizures, but {listed}")
    return seizures
