"""Siena as PhysioNet serves it: typed lists of wall-clock times, relative to each EDF header's start."""

import csv
import re
from collections import defaultdict
from pathlib import Path

from ictaflow.datasets.corpus import Corpus
from ictaflow.datasets.recording import Seizure
from ictaflow.errors import UserError
from ictaflow.files import read_text
from ictaflow.intervals import DAY_S
from ictaflow.io.reader import read_header

LAYOUT = "Siena: PNNN/Seizures-list-PNNN.txt beside the EDF files"
_LISTING_PATTERN = "PN*/Seizures-list-*.txt"
_RECORDING_COUNT = 41

# (person, text as published): (text as read, reason). The manual's page on data repeats this table.
_ERRATA = {
    ("PN00", "19.29.29"): ("18.29.29", "the recording ends at 18.57.13"),
    ("PN01", "PN01.edf"): ("PN01-1.edf", "the file's name"),
    ("PN06", "PNO6-"): ("PN06-", "a letter O for a zero"),
    ("PN10", "1 6.49.25"): ("16.49.25", "a stray space"),
    ("PN10", "11.41.04 opure 11.40.43"): ("11.41.04", "the first of two ends, which covers both"),
    ("PN10", "15.43.53 (CLINICAL ONSET); 15.43.59 (ELECTRIC ONSET)"): ("15.43.59", "the onset in the EEG"),
    ("PN11", "PN11-.edf"): ("PN11-1.edf", "the file's name"),
}
_KINDS = {"IAS": "sz_foc_ia", "WIAS": "sz_foc_a", "FBTC": "sz_foc_f2b"}

_FILE = re.compile(r"file name ?: ?(.+)")
_HEADING = re.compile(r"seizure n\.? ?\d+ ?(\([a-z ]*\))? ?:?")
_TIME = re.compile(
    r"(?:seizure )?(start|end) time ?: ?([01]?\d|2[0-3])[.:]([0-5]\d)[.:]([0-5]\d)(?: ?\([a-z ]*\))?"
)


def matches_layout(root: Path, files: list[Path]) -> bool:
    return any(root.glob(_LISTING_PATTERN)) or any(root.glob("Seizures-list-*.txt"))


def read(corpus: Corpus, files: list[Path]) -> None:
    path = corpus.root / "subject_info.csv"
    rows = csv.DictReader(read_text(path).splitlines(), skipinitialspace=True) if path.exists() else []
    subjects = {row.get("patient_id", ""): row for row in rows}
    for listing, person_files in corpus.find_listings(files, _LISTING_PATTERN):
        with corpus.collect_problems():
            _read_person(corpus, listing, person_files, subjects)
    corpus.is_complete = len(corpus.recordings) == _RECORDING_COUNT


def _read_person(corpus: Corpus, listing: Path, files: list[Path], subjects: dict[str, dict]) -> None:
    person = listing.stem.removeprefix("Seizures-list-")
    clock_times_s = parse_listing(listing, person, corpus.notes)
    subject = subjects.get(person, {})
    count = str(sum(map(len, clock_times_s.values())))
    if (declared := (subject.get("number_seizures") or count).strip()) != count:
        corpus.problems.append(
            f"{listing}: {count} seizures are listed, but subject_info.csv declares {declared}"
        )
    kind = _KINDS.get(subject.get("seizure", ""), "sz")
    for file in corpus.select_listed_files(files, clock_times_s, listing):
        with corpus.collect_problems():
            header = read_header(file)
            if (start := header.time_of_day) is None:
                raise UserError(f"{file}: clock times need a valid start time, which the header lacks")
            start_s = 3600.0 * start.hour + 60 * start.minute + start.second
            seizures = [
                Seizure((onset_s - start_s) % DAY_S, (offset_s - start_s) % DAY_S, kind)
                for onset_s, offset_s in clock_times_s[file.name.lower()]
            ]
            corpus.add_recording(header, person, seizures, listing)


def parse_listing(listing: Path, person: str, notes: list[str]) -> dict[str, list[tuple[int, int]]]:
    """Return each file's seizures, by lower-case name, as start and end in seconds after midnight."""
    edges: dict[str, list[tuple[str, int]]] = defaultdict(list)
    file = None
    heading_count = 0
    for line_number, raw_line in enumerate(read_text(listing).splitlines(), 1):
        line = " ".join(raw_line.split())
        for (erratum_person, published), (corrected, reason) in _ERRATA.items():
            if erratum_person == person and published in line:
                line = line.replace(published, corrected)
                notes.append(
                    f"{listing}, line {line_number}: {published!r} is read as {corrected!r}: {reason}"
                )
        line = line.lower()
        if match := _FILE.fullmatch(line):
            file = match[1]
        elif _HEADING.fullmatch(line):
            heading_count += 1
        elif file and (match := _TIME.fullmatch(line)):
            edges[file].append((match[1], 3600 * int(match[2]) + 60 * int(match[3]) + int(match[4])))
        elif re.search(r"seiz|onset|(start|end) time", line) and not line.startswith("registration"):
            raise UserError(
                f"{listing}, line {line_number}: {raw_line.strip()!r} looks like a seizure but is not understood"
            )
    clock_times_s = {}
    for name, entries in edges.items():
        if [edge for edge, _ in entries] != ["start", "end"] * (len(entries) // 2):
            raise UserError(f"{listing}: the start and end times of {name} do not pair up")
        clock_times_s[name] = [(a[1], b[1]) for a, b in zip(entries[::2], entries[1::2], strict=True)]
    if heading_count > sum(map(len, clock_times_s.values())):
        raise UserError(f"{listing}: {heading_count} seizures are announced, but not all have times")
    return clock_times_s
