"""However a recording is cut, renamed, archived and detected again, its events are those of the uncut file."""

import json
import random
from itertools import pairwise

import pytest
from support.loudness import LOUDNESS, Loudness, save_loudness
from support.recordings import PATIENT, simulate_scalp_eeg
from support.stays import make_burst_eeg, read_event_rows, write_part

import ictaflow
from ictaflow.detection.follow import LiveDetector

DURATION_S = 1200
SEIZURES = [(100, 130), (290, 320), (590, 650), (1010, 1025)]
EEG = {label: values for label, values in make_burst_eeg(DURATION_S, SEIZURES).items() if label.endswith("3")}
COLUMNS = ("start", "end", "duration_s", "confidence", "channels")
SEEDS = range(8)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ictaflow.load_model(save_loudness(tmp_path_factory.mktemp("model") / "model"), detector=LOUDNESS)


@pytest.fixture(scope="module")
def uncut_events(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uncut")
    ictaflow.detect(model, write_part(directory / "uncut.edf", EEG), out=directory / "out")
    events = read_events(directory / "out")
    assert len(events) == len(SEIZURES)
    return events


def read_events(output_directory):
    rows = read_event_rows(output_directory)
    assert len({row["stay"] for row in rows}) == 1
    return [tuple(row[name] for name in COLUMNS) for row in rows]


def draw_parts(rng):
    """Return the start and end of each file. At least one cut lies in a seizure."""
    cuts = {rng.randrange(*rng.choice(SEIZURES)), *rng.sample(range(10, DURATION_S - 10), rng.randint(1, 4))}
    return list(pairwise([0, *sorted(cuts), DURATION_S]))


class Ward:
    """A recorder's directory, in which files arrive, grow, and are renamed and archived at random."""

    def __init__(self, directory, rng, retained_s, eeg=EEG):
        """A file may be archived once `retained_s` have been detected after its end."""
        self.directory = directory / "ward"
        self.directory.mkdir()
        self._archive = directory / "archive"
        self._archive.mkdir()
        self._rng = rng
        self._eeg = eeg
        self._retained_s = retained_s
        self._patient = rng.choice([PATIENT, "X X X X"])
        self._reuses_name = rng.random() < 0.4
        self._ends_s = {}
        self._name_count = 0

    def record(self):
        """Yield the path of the file that changed, after each step of the recording."""
        for start_s, end_s in draw_parts(self._rng):
            path = self.directory / "current.edf" if self._reuses_name else self._make_path()
            if path.exists():
                self._rename(path)
            for until_s in sorted({end_s, self._rng.choice([end_s, self._rng.randint(start_s + 1, end_s)])}):
                write_part(path, self._eeg, start_s, until_s, patient=self._patient, records=-1)
                self._ends_s[path] = until_s
                yield path
            self._rearrange(end_s)

    def _make_path(self):
        self._name_count += 1
        return self.directory / f"{self._rng.randrange(100)}-{self._name_count}.edf"

    def _rename(self, path):
        self._ends_s[path.rename(self._make_path())] = self._ends_s.pop(path)

    def _rearrange(self, detected_s):
        for path, end_s in list(self._ends_s.items()):
            action = self._rng.choice(["keep", "rename", "archive"])
            if action == "rename":
                self._rename(path)
            elif action == "archive" and end_s + self._retained_s <= detected_s < DURATION_S:
                path.rename(self._archive / f"{self._ends_s.pop(path)}.edf")


def detect_as_recorded(model, ward, rng, output_directory):
    """Detect after each step, in the directory or in its changed file, with the user's repetitions."""

    def detect(path):
        try:
            ictaflow.detect(model, path, out=output_directory)
        except ictaflow.UserError as error:
            assert "could be analysed" in str(error)  # a file of a few seconds

    for path in ward.record():
        for given in rng.choices([ward.directory, path], k=rng.randint(1, 2)):
            detect(given)
    detect(ward.directory)


def follow_as_recorded(model, ward, rng, output_directory):
    lines = []
    follower = LiveDetector(model, [ward.directory], output_directory, lines.append)
    for _ in ward.record():
        follower.poll()
        if rng.random() < 0.3:
            follower.close()
            follower = LiveDetector(model, [ward.directory], output_directory, lines.append)
    follower.close()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("seed", SEEDS)
def test_detect_gives_uncut_events(model, uncut_events, tmp_path, seed):
    rng = random.Random(seed)
    detect_as_recorded(model, Ward(tmp_path, rng, Loudness.history_s), rng, tmp_path / "out")
    assert read_events(tmp_path / "out") == uncut_events


@pytest.mark.parametrize("seed", SEEDS)
def test_follow_prints_and_writes_uncut_events(model, uncut_events, tmp_path, seed):
    rng = random.Random(seed)
    lines = follow_as_recorded(model, Ward(tmp_path, rng, Loudness.history_s), rng, tmp_path / "out")
    assert [line["start"] for line in lines] == [start for start, *_ in uncut_events]
    assert read_events(tmp_path / "out") == uncut_events


@pytest.fixture(scope="module")
def scalp_eeg():
    """EEG in which `builtin` finds every seizure."""
    return simulate_scalp_eeg(DURATION_S, SEIZURES, "ann", 5, ["F3", "C3", "P3", "F4", "C4", "P4"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[:4])
@pytest.mark.parametrize("run", [detect_as_recorded, follow_as_recorded])
def test_archiving_the_history_counts_no_seizure_twice(scalp_eeg, tmp_path, run, seed):
    """`builtin` needs no history to find a clear seizure, so only the edges of events may move."""
    rng = random.Random(seed)
    model = ictaflow.load_model("builtin")
    uncut = model.detect(write_part(tmp_path / "uncut.edf", scalp_eeg)).events
    run(model, Ward(tmp_path, rng, 0, scalp_eeg), rng, tmp_path / "out")
    durations_s = [float(duration_s) for _, _, duration_s, *_ in read_events(tmp_path / "out")]
    assert len(uncut) == len(SEIZURES)
    assert durations_s == pytest.approx([event.offset_s - event.onset_s for event in uncut], abs=10)


def write_labelled_parts(directory, eeg, parts, names):
    rows = ["file,person,onset_s,offset_s"]
    for name, (start_s, end_s) in zip(names, parts, strict=True):
        write_part(directory / f"{name}.edf", eeg, start_s, end_s)
        # The last seizure has no label, so that it is a false event.
        inside = [(a, b) for a, b in SEIZURES[:-1] if a < end_s and b > start_s]
        times = [f"{max(a, start_s) - start_s},{min(b, end_s) - start_s}" for a, b in inside]
        rows += [f"{name}.edf,ann,{cells}" for cells in times or [","]]
    (directory / "seizures.csv").write_text("\n".join(rows) + "\n")
    return directory


@pytest.mark.slow
def test_evaluate_gives_uncut_counts(scalp_eeg, tmp_path):
    def evaluate(name, parts, file_names):
        corpus = write_labelled_parts(tmp_path / name / "data", scalp_eeg, parts, file_names)
        return ictaflow.evaluate("builtin", corpus, out=tmp_path / name / "out") | {"report": None}

    expected = evaluate("uncut", [(0, DURATION_S)], ["uncut"])
    assert (expected["seizures"], expected["found"], expected["false_events"]) == (3, 3, 1)
    for seed in SEEDS[:2]:
        rng = random.Random(seed)
        parts = draw_parts(rng)
        assert evaluate(str(seed), parts, rng.sample(range(100), len(parts))) == expected
